// TensorFlow's elementwise ops, reductions and matrix products.
#include <limits>

#include "compose/einsum.h"
#include "compose/indexing.h"
#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"

namespace tenon {
namespace {

using F = ScalarFunction;

constexpr double infinity = std::numeric_limits<double>::infinity();

Value import_cast(Builder& builder, const NodeReader& node) {
  const auto type = node.attribute<DataType>("DstT");
  if (node.flag("Truncate") && is_real(type) && size_of(type) < size_of(node.input(0).element())) {
    throw error("narrowing a real by truncation is not supported");
  }
  return cast(builder, node.input(0), type);
}

Formula import_squared_difference(Builder& /*builder*/, const NodeReader& node) {
  return square(node[0] - node[1]);
}

Formula import_leaky_relu(Builder& /*builder*/, const NodeReader& node) {
  return leaky_relu(node[0], node.attribute_or("alpha", 0.2));
}

Formula import_clip(Builder& /*builder*/, const NodeReader& node) {
  return node[0].call(F::min, node[2]).call(F::max, node[1]);
}

Importer reduction(ScalarFunction combine) {
  return [combine](Builder& builder, const NodeReader& node) {
    return reduce(builder, combine, node.input(0), node.integers(1), node.flag("keep_dims"));
  };
}

Value import_mean(Builder& builder, const NodeReader& node) {
  return mean(builder, node.input(0), node.integers(1), node.flag("keep_dims"));
}

Importer matrix_product(std::string_view swap_left, std::string_view swap_right) {
  return [=](Builder& builder, const NodeReader& node) {
    const auto operand = [&](int number, std::string_view swap) {
      // BatchMatMulV3 may multiply in a wider type than its operands'.
      const Value matrices = cast(builder, node.input(number),
                                  node.attribute_or("Tout", node.input(number).element()));
      return node.flag(swap) ? swap_last_axes(builder, matrices) : matrices;
    };
    const Value left = operand(0, swap_left);
    return matmul(builder, left, operand(1, swap_right));
  };
}

Value import_einsum(Builder& builder, const NodeReader& node) {
  return einsum(builder, node.attribute<std::string>("equation"), node.inputs());
}

Importer position_of(ScalarFunction extreme) {
  return [extreme](Builder& builder, const NodeReader& node) {
    const int axis = normalize_axis(node.integer(1), node.input(0).rank());
    const Value positions = position_of_extreme(builder, extreme, node.input(0), axis);
    return cast(builder, squeeze(builder, positions, {axis}),
                node.attribute_or("output_type", DataType::i64));
  };
}

Formula import_one_hot(Builder& builder, const NodeReader& node) {
  const Shape depth = node.dimensions(1);
  if (depth.size() != 1) {
    throw error("{} is no depth", depth);
  }
  const auto axis = node.attribute_or<int64_t>("axis", -1);
  return where({builder, one_hot_mask(builder, node.input(0), depth[0], axis)}, node[2], node[3]);
}

/// Unlike in SelectV2, a vector of conditions chooses along the first axis.
Formula import_select(Builder& builder, const NodeReader& node) {
  const Value condition = node.input(0).rank() == 1 && node.input(1).rank() > 1
                              ? along_axis(builder, node.input(0), node.input(1), 0)
                              : node.input(0);
  return where({builder, condition}, node[1], node[2]);
}

/// Gives zero wherever one operand is zero, whatever `function` makes of that.
Importer zero_where_zero(int operand, Formula (*function)(Formula, Formula)) {
  return [=](Builder&, const NodeReader& node) {
    return where(node[operand].call(F::equal, 0.0), node[0].number(0), function(node[0], node[1]));
  };
}

Formula divide(Formula x, Formula y) { return x / y; }
Formula multiply(Formula x, Formula y) { return x * y; }
Formula times_log(Formula x, Formula y) { return x * y.call(F::log); }
Formula times_log1p(Formula x, Formula y) { return x * y.call(F::log1p); }
Formula reciprocal(Formula x) { return x.number(1) / x; }

Formula import_truncate_div(Builder& /*builder*/, const NodeReader& node) {
  const Formula quotient = node[0] / node[1];
  return is_real(node.input(0).element())
             ? where(quotient < 0.0, quotient.call(F::ceil), quotient.call(F::floor))
             : quotient;
}

Formula import_approximate_equal(Builder& /*builder*/, const NodeReader& node) {
  return (node[0] - node[1]).call(F::abs) < node.attribute_or("tolerance", 1e-5);
}

Formula import_l2_loss(Builder& builder, const NodeReader& node) {
  const Value halves =
      reshape(builder, square(node[0]) * 0.5, {element_count(node.input(0).shape())});
  return {builder, reduce(builder, F::add, halves, {0}, false)};
}

Formula import_euclidean_norm(Builder& builder, const NodeReader& node) {
  const Value total =
      reduce(builder, F::add, square(node[0]), node.integers(1), node.flag("keep_dims"));
  return Formula(builder, total).call(F::sqrt);
}

/// The ends are exact.
Formula import_lin_space(Builder& builder, const NodeReader& node) {
  const Shape count = node.sizes(2);
  if (count.size() != 1 || count.front().bounds().high < 1) {
    throw error("cannot take {} evenly spaced numbers", count);
  }
  const DataType type = node.input(0).element();
  const Formula positions(builder, positions_along(builder, count, 0));
  const Value last = builder.dims(DataType::i64, {}, {count.front() - 1});
  const Formula step = (node[1] - node[0]) / cast(builder, last, type);
  const Formula spaced = node[0] + step * cast(builder, positions, type);
  return where(positions < 1.0, node[0], where(positions < last, spaced, node[1]));
}

Value import_reverse_sequence(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const int axis = normalize_axis(node.attribute<int64_t>("seq_dim"), input.rank());
  const int batch_axis = normalize_axis(node.attribute_or<int64_t>("batch_dim", 0), input.rank());
  return reverse_sequences(builder, input, node.input(1), axis, batch_axis);
}

Formula selu(Formula x) { return elu(x, 1.6732632423543772) * 1.0507009873554805; }

Formula round_to_even(Formula x) { return is_real(Value(x).element()) ? x.call(F::round) : x; }

}  // namespace

ImporterTable tensorflow_math_importers() {
  return {
      {"Abs", elementwise(F::abs)},
      {"AccumulateNV2", chained(F::add)},
      {"Acos", elementwise(F::acos)},
      {"Acosh", elementwise(F::acosh)},
      {"Add", elementwise(F::add)},
      {"AddN", chained(F::add)},
      {"AddV2", elementwise(F::add)},
      {"All", reduction(F::logical_and)},
      {"Any", reduction(F::logical_or)},
      {"ApproximateEqual", import_approximate_equal},
      {"ArgMax", position_of(F::max)},
      {"ArgMin", position_of(F::min)},
      {"Asin", elementwise(F::asin)},
      {"Asinh", elementwise(F::asinh)},
      {"Atan", elementwise(F::atan)},
      {"Atan2", elementwise(F::atan2)},
      {"Atanh", elementwise(F::atanh)},
      {"BatchMatMul", matrix_product("adj_x", "adj_y")},
      {"BatchMatMulV2", matrix_product("adj_x", "adj_y")},
      {"BatchMatMulV3", matrix_product("adj_x", "adj_y")},
      {"Cast", import_cast},
      {"Ceil", elementwise(F::ceil)},
      {"ClipByValue", import_clip},
      {"Cos", elementwise(F::cos)},
      {"Cosh", elementwise(F::cosh)},
      {"Div", elementwise(F::div)},
      {"DivNoNan", zero_where_zero(1, divide)},
      {"Einsum", import_einsum},
      {"Elu", unary([](Formula x) { return elu(x, 1); })},
      {"Equal", elementwise(F::equal)},
      {"Erf", elementwise(F::erf)},
      {"Erfc", elementwise(F::erfc)},
      {"EuclideanNorm", import_euclidean_norm},
      {"Exp", elementwise(F::exp)},
      {"Expm1", elementwise(F::expm1)},
      {"Floor", elementwise(F::floor)},
      {"FloorDiv", elementwise(F::floor_div)},
      {"FloorMod", elementwise(F::floor_mod)},
      {"Greater", mirrored(F::less)},
      {"GreaterEqual", mirrored(F::less_equal)},
      {"Inv", unary(reciprocal)},
      {"IsFinite", unary([](Formula x) { return x.call(F::abs) < infinity; })},
      {"IsInf", unary(is_infinite)},
      {"IsNan", unary(is_nan)},
      {"L2Loss", import_l2_loss},
      {"LeakyRelu", import_leaky_relu},
      {"Less", elementwise(F::less)},
      {"LessEqual", elementwise(F::less_equal)},
      {"LinSpace", import_lin_space},
      {"Log", elementwise(F::log)},
      {"Log1p", elementwise(F::log1p)},
      {"LogicalAnd", elementwise(F::logical_and)},
      {"LogicalNot", elementwise(F::logical_not)},
      {"LogicalOr", elementwise(F::logical_or)},
      {"MatMul", matrix_product("transpose_a", "transpose_b")},
      {"Max", reduction(F::max)},
      {"Maximum", elementwise(F::max)},
      {"Mean", import_mean},
      {"Min", reduction(F::min)},
      {"Minimum", elementwise(F::min)},
      {"Mod", elementwise(F::rem)},
      {"Mul", elementwise(F::mul)},
      {"MulNoNan", zero_where_zero(1, multiply)},
      {"Neg", elementwise(F::neg)},
      {"NotEqual", elementwise(F::not_equal)},
      {"OneHot", import_one_hot},
      {"Pow", elementwise(F::pow)},
      {"Prod", reduction(F::mul)},
      {"Range", import_range},
      {"RealDiv", elementwise(F::div)},
      {"Reciprocal", unary(reciprocal)},
      {"Relu", unary(relu)},
      {"Relu6", unary([](Formula x) { return clamp(x, 0, 6); })},
      {"ReverseSequence", import_reverse_sequence},
      {"Rint", elementwise(F::round)},
      {"Round", unary(round_to_even)},
      {"Rsqrt", elementwise(F::rsqrt)},
      {"Select", import_select},
      {"SelectV2", elementwise(F::select)},
      {"Selu", unary(selu)},
      {"Sigmoid", elementwise(F::sigmoid)},
      {"Sign", unary(sign)},
      {"Sin", elementwise(F::sin)},
      {"Sinh", elementwise(F::sinh)},
      {"Softplus", unary(softplus)},
      {"Softsign", unary(softsign)},
      {"Sqrt", elementwise(F::sqrt)},
      {"Square", unary(square)},
      {"SquaredDifference", import_squared_difference},
      {"Sub", elementwise(F::sub)},
      {"Sum", reduction(F::add)},
      {"Tan", elementwise(F::tan)},
      {"Tanh", elementwise(F::tanh)},
      {"TruncateDiv", import_truncate_div},
      {"TruncateMod", elementwise(F::rem)},
      {"Xdivy", zero_where_zero(0, divide)},
      {"Xlog1py", zero_where_zero(0, times_log1p)},
      {"Xlogy", zero_where_zero(0, times_log)},
  };
}

}  // namespace tenon
