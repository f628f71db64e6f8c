// ONNX's linear quantisation, and its products of quantised operands, which are exact in 32 bits.
#include "compose/layers.h"
#include "compose/views.h"
#include "import/importers.h"
#include "import/onnx/common.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// A scale or a zero point for each element of `like`: one for all, or one for each slice or for
/// each block of slices along `axis`.
Formula spread(Formula parameter, Value like, int64_t axis, int64_t block = 0) {
  Builder& builder = parameter.builder();
  if (element_count(parameter.shape()) == 1) {
    return {builder, reshape(builder, parameter, {})};
  }
  const int place = normalize_axis(axis, like.rank());
  if (block <= 0) {
    return {builder, along_axis(builder, parameter, like, place)};
  }
  Shape blocks = like.shape();
  blocks[place] = ceil_div(blocks[place], block);
  IndexMap map = IndexMap::identity(like.shape());
  map.source[place] = map.source[place] / block;
  return {builder, builder.view(broadcast_to(builder, parameter, blocks), map)};
}

/// Rounds to even, adds the zero point and saturates.
Formula quantized(Formula levels, Formula zero_point) {
  const DataType type = zero_point.element();
  if (!is_integer(type)) {
    throw error("cannot quantise to {}", type);
  }
  const Formula shifted = levels.as(DataType::f32).call(F::round) + zero_point.as(DataType::f32);
  return clamp(shifted, identity_of(F::max, type), identity_of(F::min, type)).as(type);
}

Formula read_parameter(const NodeReader& node, int number) {
  return spread(node[number], node.input(0), node.attribute_or<int64_t>("axis", 1),
                node.attribute_or<int64_t>("block_size", 0));
}

Formula import_quantize(Builder& builder, const NodeReader& node) {
  const DataType given = read_type(node, "precision", node[1].element());
  const DataType precision = is_real(given) ? given : DataType::f32;
  const Formula zero_point =
      node.has_input(2)
          ? read_parameter(node, 2)
          : Formula(builder, builder.scalar(read_type(node, "output_dtype", DataType::u8), 0));
  return quantized(node[0].as(precision) / read_parameter(node, 1).as(precision), zero_point);
}

Formula import_dequantize(Builder& /*builder*/, const NodeReader& node) {
  const DataType type = read_type(node, "output_dtype", node[1].element());
  const DataType wide = compute_type(type);
  const Formula levels = node[0].as(wide);
  const Formula centred = node.has_input(2) ? levels - read_parameter(node, 2).as(wide) : levels;
  return (centred * read_parameter(node, 1).as(wide)).as(type);
}

std::vector<Value> import_dynamic_quantize(Builder& builder, const NodeReader& node) {
  const auto extreme = [&](F function) {
    const Extents axes = axes_between(0, node.input(0).rank());
    return Formula(builder, reduce(builder, function, node.input(0), axes, false))
        .call(function, 0.0);
  };
  const Formula lowest = extreme(F::min);
  const Formula range = extreme(F::max) - lowest;
  const Formula scale = where(range.call(F::equal, 0.0), range.number(1), range / 255.0);
  const Formula zero_point =
      quantized(lowest.call(F::neg) / scale, {builder, builder.scalar(DataType::u8, 0)});
  return {quantized(node[0] / scale, zero_point), scale, zero_point};
}

/// A parameter of a product's left operand, which as a vector has an element for each row.
Formula for_rows(Formula parameter) {
  Builder& builder = parameter.builder();
  const bool is_list = parameter.shape().size() == 1 && parameter.shape()[0] != 1;
  return is_list ? Formula(builder, unsqueeze(builder, parameter, {1})) : parameter;
}

/// The numbers of the inputs that hold an operand and its zero point.
struct Operand {
  int levels;
  int zero_point;
};

Value centred(const NodeReader& node, Operand operand,
              const std::function<Formula(Formula)>& arrange) {
  const DataType type = node[operand.levels].element();
  if (type != DataType::u8 && type != DataType::i8) {
    throw error("expected integers of 8 bits, found {}", node.input(operand.levels));
  }
  const Formula levels = node[operand.levels].as(DataType::f32);
  return node.has_input(operand.zero_point)
             ? levels - arrange(node[operand.zero_point].as(DataType::f32))
             : levels;
}

/// An operand, and the axis that a product sums over.
struct Factor {
  Value levels;
  int axis;
};

/// A product of centred levels, as 32-bit integers. FP32 has the fast kernels, and sums this many
/// terms exactly, so the summed axis is cut into such runs. Each place on it stands for `taps`
/// terms.
Formula exact_product(Builder& builder, Factor left, Factor right, const Expr& taps,
                      const std::function<Value(Value, Value)>& multiply) {
  constexpr int64_t exact_terms = (1 << 24) / (255 * 255);
  const auto whole = [&](Value sums) {
    return Formula(builder, sums).call(F::round).as(DataType::i32);
  };
  const Expr& depth = right.levels.shape()[right.axis];
  if (provably_nonnegative(exact_terms - depth * taps)) {
    return whole(multiply(left.levels, right.levels));
  }
  // The groups of a convolution, which is then deeper than its filter, cannot be cut apart.
  if (!is_static({depth, taps}) || taps.constant() > exact_terms ||
      left.levels.shape()[left.axis] != depth) {
    return {builder, multiply(whole(left.levels), whole(right.levels))};
  }
  const int64_t count = ceil_div(depth.constant(), exact_terms / taps.constant());
  const int64_t run = ceil_div(depth.constant(), count);
  std::optional<Formula> total;
  for (int64_t first = 0; first < depth.constant(); first += run) {
    const Range part{first, min(depth - first, run)};
    const Value rows = slice(builder, left.levels, left.axis, part);
    const Formula sums = whole(multiply(rows, slice(builder, right.levels, right.axis, part)));
    total = total ? *total + sums : sums;
  }
  return *total;
}

Formula integer_product(Builder& builder, const NodeReader& node, Operand left, Operand right) {
  const Value rows = centred(node, left, for_rows);
  const Value columns = centred(node, right, std::identity{});
  return exact_product(builder, {rows, normalize_axis(-1, rows.rank())},
                       {columns, normalize_axis(columns.rank() > 1 ? -2 : 0, columns.rank())}, 1,
                       [&](Value first, Value second) { return matmul(builder, first, second); });
}

Formula integer_conv(Builder& builder, const NodeReader& node, Operand image, Operand filter) {
  const auto along = [&](Operand operand, int axis) {
    return centred(node, operand,
                   [&](Formula zero) { return spread(zero, node.input(operand.levels), axis); });
  };
  const Value pixels = along(image, 1);
  const Value weights = along(filter, 0);
  const Conv conv = read_conv(node, pixels, weights);
  return exact_product(
      builder, {pixels, 1}, {weights, 1}, element_count(spatial_shape(weights, conv.filter_axes)),
      [&](Value first, Value second) { return builder.add(conv, {first, second}); });
}

Formula import_integer_product(Builder& builder, const NodeReader& node) {
  return integer_product(builder, node, {0, 2}, {1, 3});
}

Formula import_integer_conv(Builder& builder, const NodeReader& node) {
  return integer_conv(builder, node, {0, 2}, {1, 3});
}

Formula import_quantized_product(Builder& builder, const NodeReader& node) {
  const Formula sums = integer_product(builder, node, {0, 2}, {3, 5});
  const auto scale = [&](int number) { return node[number].as(DataType::f32); };
  const Formula factor = for_rows(scale(1)) * scale(4) / for_rows(scale(6));
  return quantized(sums.as(DataType::f32) * factor, for_rows(node[7]));
}

Formula import_quantized_conv(Builder& builder, const NodeReader& node) {
  const Formula sums = with_bias(node, 8, integer_conv(builder, node, {0, 2}, {3, 5}));
  const Formula factor = spread(node[1] * node[4] / node[6], sums, 1);
  return quantized(sums.as(DataType::f32) * factor, spread(node[7], sums, 1));
}

}  // namespace

ImporterTable onnx_quantization_importers() {
  return {
      {"ConvInteger", import_integer_conv},
      {"DequantizeLinear", import_dequantize},
      {"DynamicQuantizeLinear", import_dynamic_quantize},
      {"MatMulInteger", import_integer_product},
      {"QLinearConv", import_quantized_conv},
      {"QLinearMatMul", import_quantized_product},
      {"QuantizeLinear", import_quantize},
  };
}

}  // namespace tenon
