// ONNX's elementwise ops, reductions and linear algebra.
#include <cmath>

#include "compose/einsum.h"
#include "compose/indexing.h"
#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "formats/onnx/onnx_model.h"
#include "import/importers.h"
#include "import/onnx/common.h"

namespace tenon {
namespace {

using F = ScalarFunction;

Value import_cast(Builder& builder, const NodeReader& node) {
  return cast(builder, node.input(0), onnx_element_type(node.attribute<int64_t>("to")));
}

Formula import_pow(Builder& /*builder*/, const NodeReader& node) {
  const DataType base = node.input(0).element();
  const DataType common = is_real(base) || !is_real(node.input(1).element()) ? base : DataType::f64;
  return node[0].as(common).call(F::pow, node[1].as(common)).as(base);
}

Formula import_clip(Builder& /*builder*/, const NodeReader& node) {
  Formula result = node[0];
  for (const auto& [name, input, function] : {std::tuple{"min", 1, F::max}, {"max", 2, F::min}}) {
    if (node.has_input(input)) {
      result = result.call(function, node[input]);
    } else if (node.has_attribute(name)) {
      result = result.call(function, node.attribute<double>(name));
    }
  }
  return result;
}

Formula import_leaky_relu(Builder& /*builder*/, const NodeReader& node) {
  return leaky_relu(node[0], node.attribute_or("alpha", 0.01));
}

Formula import_prelu(Builder& /*builder*/, const NodeReader& node) {
  return where(node[0] < 0.0, node[0] * node[1], node[0]);
}

Formula import_elu(Builder& /*builder*/, const NodeReader& node) {
  return elu(node[0], node.attribute_or("alpha", 1.0));
}

Formula import_hard_sigmoid(Builder& /*builder*/, const NodeReader& node) {
  return hard_sigmoid(node[0], node.attribute_or("alpha", 0.2), node.attribute_or("beta", 0.5));
}

Formula import_selu(Builder& /*builder*/, const NodeReader& node) {
  return elu(node[0], node.attribute_or("alpha", 1.6732632423543772)) *
         node.attribute_or("gamma", 1.0507009873554805);
}

Formula import_celu(Builder& /*builder*/, const NodeReader& node) {
  const double alpha = node.attribute_or("alpha", 1.0);
  return where(node[0] < 0.0, (node[0] / alpha).call(F::expm1) * alpha, node[0]);
}

Formula import_thresholded_relu(Builder& /*builder*/, const NodeReader& node) {
  return thresholded_relu(node[0], node.attribute_or("alpha", 1.0));
}

Formula import_swish(Builder& /*builder*/, const NodeReader& node) {
  return node[0] * (node[0] * node.attribute_or("alpha", 1.0)).call(F::sigmoid);
}

/// An activation of the first input, times the second.
Importer gated(Formula (*activation)(Builder&, const NodeReader&)) {
  return [activation](Builder& builder, const NodeReader& node) {
    return activation(builder, node) * node[1];
  };
}

/// Integers are taken as reals, for the functions that are not whole.
Formula as_real(Formula x) { return is_real(x.element()) ? widened(x) : x.as(DataType::f64); }

Formula import_shrink(Builder& /*builder*/, const NodeReader& node) {
  const Formula x = as_real(node[0]);
  const double bias = node.attribute_or("bias", 0.0);
  const double threshold = node.attribute_or("lambd", 0.5);
  return where(x < -threshold, x + bias, where(x.number(threshold) < x, x - bias, x.number(0)))
      .as(node[0].element());
}

Formula import_is_infinite(Builder& builder, const NodeReader& node) {
  const auto detects = [&](std::string_view name) {
    return builder.scalar(DataType::boolean, node.flag(name, true) ? 1 : 0);
  };
  return is_infinite(node[0]).call(
      F::logical_and, where(node[0] < 0.0, detects("detect_negative"), detects("detect_positive")));
}

Formula import_mean(Builder& builder, const NodeReader& node) {
  const Formula total(builder, chained(F::add)(builder, node).values.front());
  return total / static_cast<double>(node.input_count());
}

int bit_count(Formula integers) { return 8 * static_cast<int>(size_of(integers.element())); }

Value powers_of_two(Builder& builder, int count, DataType type) {
  std::vector<std::uint64_t> powers(count);
  for (int bit = 0; bit < count; ++bit) {
    powers[bit] = std::uint64_t{1} << bit;
  }
  return builder.constant(Tensor::from({count}, powers).cast(type));
}

/// Bits are taken apart along a further axis, since no kernel has functions for them.
Formula common_bits(Formula left, Formula right) {
  Builder& builder = left.builder();
  const int bits = bit_count(left);
  const DataType wide = bits > 32 ? DataType::u64 : DataType::u32;
  const Value places = powers_of_two(builder, bits, wide);
  const auto bits_of = [&](Formula integers) {
    return (Formula(builder, unsqueeze(builder, integers.as(wide), {-1})) / places)
        .call(F::rem, 2.0);
  };
  const Value total = matmul(builder, bits_of(left) * bits_of(right), places);
  return Formula(builder, total).as(left.element());
}

/// A sum counts the bits that both have twice: "or" wants them once, and "xor" not at all.
Importer sum_without_common_bits(double times) {
  return [times](Builder&, const NodeReader& node) {
    return node[0] + node[1] - common_bits(read_integers(node, 0), node[1]) * times;
  };
}

Formula import_bitwise_and(Builder& /*builder*/, const NodeReader& node) {
  return common_bits(read_integers(node, 0), node[1]);
}

Formula import_bitwise_not(Builder& /*builder*/, const NodeReader& node) {
  return read_integers(node, 0).call(F::neg) - 1.0;
}

/// A shift by all bits or more leaves only the sign.
Formula import_bit_shift(Builder& builder, const NodeReader& node) {
  const Formula given = read_integers(node, 0);
  const Formula amount = read_integers(node, 1).as(DataType::u64);
  const Formula fits = amount < bit_count(given);
  const Formula factor(builder, builder.add(Gather{0}, {powers_of_two(builder, 64, DataType::u64),
                                                        amount.as(DataType::i64)}));
  const Formula zero = given.number(0);
  if (read_choice(node, "direction", {"LEFT", "RIGHT"}) == "LEFT") {
    return where(fits, given * factor.as(given.element()), zero);
  }
  const auto flipped_if_negative = [&](Formula bits) {
    return where(given < 0.0, bits.call(F::neg) - 1.0, bits);
  };
  const Formula shifted = flipped_if_negative(given).as(DataType::u64) / factor;
  return flipped_if_negative(where(fits, shifted.as(given.element()), zero));
}

Value import_bit_cast(Builder& builder, const NodeReader& node) {
  const DataType from = node[0].element();
  const DataType to = read_type(node, "to", from);
  if (from != to && (is_real(from) || is_real(to) || size_of(from) != size_of(to))) {
    throw error("taking the bits of {} as {} is not supported", from, to);
  }
  return cast(builder, node.input(0), to);
}

Formula import_gelu(Builder& /*builder*/, const NodeReader& node) {
  const bool by_tanh = read_choice(node, "approximate", {"none", "tanh"}) == "tanh";
  return by_tanh ? gelu_by_tanh(node[0]) : gelu(node[0]);
}

Extents reduced_axes(const NodeReader& node) {
  Extents axes = node.attribute_or_input("axes", 1).value_or(Extents{});
  if (axes.empty() && !node.flag("noop_with_empty_axes")) {
    return axes_between(0, node.input(0).rank());
  }
  return axes;
}

Formula reduced(const NodeReader& node, F combine, Formula terms) {
  return {terms.builder(),
          reduce(terms.builder(), combine, terms, reduced_axes(node), node.flag("keepdims", true))};
}

Importer reduction(F combine) {
  return [combine](Builder&, const NodeReader& node) {
    const F logical = combine == F::max || combine == F::add ? F::logical_or : F::logical_and;
    return reduced(node, node[0].element() == DataType::boolean ? logical : combine, node[0]);
  };
}

Formula import_reduce_l1(Builder& /*builder*/, const NodeReader& node) {
  return reduced(node, F::add, node[0].call(F::abs));
}

Formula import_reduce_l2(Builder& /*builder*/, const NodeReader& node) {
  return reduced(node, F::add, square(as_real(node[0]))).call(F::sqrt).as(node[0].element());
}

Formula import_reduce_squares(Builder& /*builder*/, const NodeReader& node) {
  return reduced(node, F::add, square(node[0]));
}

Formula import_reduce_log_sum(Builder& /*builder*/, const NodeReader& node) {
  return reduced(node, F::add, as_real(node[0])).call(F::log).as(node[0].element());
}

/// The greatest element is taken out first, if it is finite, so that nothing overflows.
Formula import_reduce_log_sum_exp(Builder& builder, const NodeReader& node) {
  const Formula x = as_real(node[0]);
  const Formula greatest(builder, reduce(builder, F::max, x, reduced_axes(node), true));
  const Formula shift = where(greatest.call(F::abs) < HUGE_VAL, greatest, x.number(0));
  const Formula total = reduced(node, F::add, (x - shift).call(F::exp));
  return (total.call(F::log) + reshape(builder, shift, total.shape())).as(node[0].element());
}

Value import_reduce_mean(Builder& builder, const NodeReader& node) {
  return mean(builder, node.input(0), reduced_axes(node), node.flag("keepdims", true));
}

Value import_matmul(Builder& builder, const NodeReader& node) {
  return matmul(builder, node.input(0), node.input(1));
}

Formula import_gemm(Builder& builder, const NodeReader& node) {
  const auto operand = [&](int number, std::string_view swap) {
    const Value given = node.input(number);
    return node.flag(swap) && given.rank() > 1 ? swap_last_axes(builder, given) : given;
  };
  const Value left = operand(0, "transA");
  const Formula product(builder, matmul(builder, left, operand(1, "transB")));
  const Formula scaled = product * node.attribute_or("alpha", 1.0);
  const double beta = node.attribute_or("beta", 1.0);
  // As in BLAS, a beta of zero means that the addend is not read, even if it is NaN.
  return node.has_input(2) && beta != 0 ? scaled + node[2] * beta : scaled;
}

/// Each row meets every group's matrix, since gathering a matrix for each row would cost more.
Value import_grouped_matmul(Builder& builder, const NodeReader& node) {
  const bool swaps = node.flag("transB");
  Formula products(builder,
                   einsum(builder, swaps ? "mk,gnk->mgn" : "mk,gkn->mgn", node.inputs(0, 2)));
  if (node.has_input(3)) {
    products = products + node[3];
  }
  return gather_batched(builder, products, node.input(2), 1, 1);
}

Value import_einsum(Builder& builder, const NodeReader& node) {
  return einsum(builder, node.attribute<std::string>("equation"), node.inputs());
}

/// Gaussian elimination, in which the row with the greatest leading element is the pivot.
Value import_determinant(Builder& builder, const NodeReader& node) {
  constexpr int64_t max_size = 64;
  const Shape& shape = node.input(0).shape();
  const int rows = normalize_axis(-2, count_of(shape));
  if (shape[rows] != shape.back() || !shape.back().is_constant() ||
      shape.back().constant() > max_size) {
    throw error("expected square matrices of a known size up to {}, found {}", max_size, shape);
  }
  Formula rest = widened(node[0]);
  Formula total(builder, broadcast_to(builder, rest.number(1), {shape.begin(), shape.end() - 2}));
  const auto part = [&](Value matrices, int axis, const Range& range) {
    return Formula(builder, slice(builder, matrices, axis, range));
  };
  for (int64_t size = shape.back().constant(); size > 0; --size) {
    const Value leading = part(rest, rows + 1, {0, 1}).call(F::abs);
    const Formula best(builder, position_of_extreme(builder, F::max, leading, rows));
    const Formula is_best = best.call(F::equal, positions_along(builder, {size, 1}, 0));
    const Value pivot_row =
        reduce(builder, F::add, where(is_best, rest, rest.number(0)), {rows}, true);
    const Formula pivot = part(pivot_row, rows + 1, {0, 1});
    total = total * squeeze(builder, where(best < 1.0, pivot, pivot.call(F::neg)), {-2, -1});
    const Value others = part(where(is_best, part(rest, rows, {0, 1}), rest), rows, {1, size - 1});
    const Formula factors =
        where(pivot.call(F::equal, 0.0), pivot, part(others, rows + 1, {0, 1}) / pivot);
    rest =
        part(others, rows + 1, {1, size - 1}) - factors * part(pivot_row, rows + 1, {1, size - 1});
  }
  return total.as(node[0].element());
}

Value import_cast_like(Builder& builder, const NodeReader& node) {
  return cast(builder, node.input(0), node.input(1).element());
}

Formula import_mod(Builder& /*builder*/, const NodeReader& node) {
  return node[0].call(node.flag("fmod") ? F::rem : F::floor_mod, node[1]);
}

}  // namespace

ImporterTable onnx_math_importers() {
  return {
      {"Abs", elementwise(F::abs)},
      {"Acos", elementwise(F::acos)},
      {"Acosh", elementwise(F::acosh)},
      {"Add", elementwise(F::add)},
      {"And", elementwise(F::logical_and)},
      {"Asin", elementwise(F::asin)},
      {"Asinh", elementwise(F::asinh)},
      {"Atan", elementwise(F::atan)},
      {"Atanh", elementwise(F::atanh)},
      {"BitCast", import_bit_cast},
      {"BitShift", import_bit_shift},
      {"BitwiseAnd", import_bitwise_and},
      {"BitwiseNot", import_bitwise_not},
      {"BitwiseOr", sum_without_common_bits(1)},
      {"BitwiseXor", sum_without_common_bits(2)},
      {"Cast", import_cast},
      {"CastLike", import_cast_like},
      {"Ceil", elementwise(F::ceil)},
      {"Celu", import_celu},
      {"Clip", import_clip},
      {"Cos", elementwise(F::cos)},
      {"Cosh", elementwise(F::cosh)},
      {"Det", import_determinant},
      {"Div", elementwise(F::div)},
      {"Einsum", import_einsum},
      {"Elu", import_elu},
      {"Equal", elementwise(F::equal)},
      {"Erf", elementwise(F::erf)},
      {"Exp", elementwise(F::exp)},
      {"Expm1", elementwise(F::expm1)},
      {"Floor", elementwise(F::floor)},
      {"GeGLU", gated(import_gelu)},
      {"Gelu", import_gelu},
      {"Gemm", import_gemm},
      {"Greater", mirrored(F::less)},
      {"GreaterOrEqual", mirrored(F::less_equal)},
      {"GroupedMatMul", import_grouped_matmul},
      {"HardSigmoid", import_hard_sigmoid},
      {"HardSwish", unary([](Formula x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); })},
      {"IsInf", import_is_infinite},
      {"IsNaN", unary(is_nan)},
      {"LeakyRelu", import_leaky_relu},
      {"Less", elementwise(F::less)},
      {"LessOrEqual", elementwise(F::less_equal)},
      {"Log", elementwise(F::log)},
      {"Log1p", elementwise(F::log1p)},
      {"MatMul", import_matmul},
      {"Max", chained(F::max)},
      {"Mean", import_mean},
      {"Min", chained(F::min)},
      {"Mish", unary([](Formula x) { return x * softplus(x).call(F::tanh); })},
      {"Mod", import_mod},
      {"Mul", elementwise(F::mul)},
      {"Neg", elementwise(F::neg)},
      {"Not", elementwise(F::logical_not)},
      {"Or", elementwise(F::logical_or)},
      {"PRelu", import_prelu},
      {"Pow", import_pow},
      {"Range", import_range},
      {"Reciprocal", unary([](Formula x) { return x.number(1) / x; })},
      {"ReduceL1", import_reduce_l1},
      {"ReduceL2", import_reduce_l2},
      {"ReduceLogSum", import_reduce_log_sum},
      {"ReduceLogSumExp", import_reduce_log_sum_exp},
      {"ReduceMax", reduction(F::max)},
      {"ReduceMean", import_reduce_mean},
      {"ReduceMin", reduction(F::min)},
      {"ReduceProd", reduction(F::mul)},
      {"ReduceSum", reduction(F::add)},
      {"ReduceSumSquare", import_reduce_squares},
      {"Relu", unary(relu)},
      {"Round", elementwise(F::round)},
      {"Selu", import_selu},
      {"Shrink", import_shrink},
      {"Sigmoid", elementwise(F::sigmoid)},
      {"Sign", unary(sign)},
      {"Sin", elementwise(F::sin)},
      {"Sinh", elementwise(F::sinh)},
      {"Softplus", unary(softplus)},
      {"Softsign", unary(softsign)},
      {"Sqrt", elementwise(F::sqrt)},
      {"Sub", elementwise(F::sub)},
      {"Sum", chained(F::add)},
      {"SwiGLU", gated(import_swish)},
      {"Swish", import_swish},
      {"Tan", elementwise(F::tan)},
      {"Tanh", elementwise(F::tanh)},
      {"ThresholdedRelu", import_thresholded_relu},
      {"Where", elementwise(F::select)},
      {"Xor", elementwise(F::not_equal)},
  };
}

}  // namespace tenon
