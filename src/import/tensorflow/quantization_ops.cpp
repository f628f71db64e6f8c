// TensorFlow's fake quantisation, and its quantised weights.
#include <cmath>

#include "compose/views.h"
#include "import/importers.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// The range is first shifted so that zero is one of its levels.
Formula fake_quantize(const NodeReader& node, Formula lowest, Formula highest) {
  const auto bits = node.attribute_or<int64_t>("num_bits", 8);
  if (bits < 2 || bits > 16) {
    throw error("num_bits is {}; the range is 2 to 16", bits);
  }
  const Formula first = lowest.number(node.flag("narrow_range") ? 1 : 0);
  const Formula last = lowest.number(std::exp2(bits) - 1);
  const Formula step = (highest - lowest) / (last - first);
  const Formula zero =
      round_half_up((first - lowest / step).call(F::max, first).call(F::min, last));
  const Formula bottom = (first - zero) * step;
  const Formula clamped = node[0].call(F::min, (last - zero) * step).call(F::max, bottom);
  const Formula level = round_half_up((clamped - bottom) * ((last - first) / (highest - lowest)));
  return where(lowest.call(F::equal, highest), lowest.number(0), level * step + bottom);
}

Formula import_with_attributes(Builder& /*builder*/, const NodeReader& node) {
  const Formula lowest = node[0].number(node.attribute_or("min", -6.0));
  return fake_quantize(node, lowest, node[0].number(node.attribute_or("max", 6.0)));
}

Formula import_with_inputs(Builder& /*builder*/, const NodeReader& node) {
  return fake_quantize(node, node[1], node[2]);
}

Formula dequantize(const NodeReader& node, Formula levels, Formula lowest, Formula highest) {
  const double first = identity_of(F::max, node.input(0).element());
  const double last = identity_of(F::min, node.input(0).element());
  const auto mode = node.attribute_or<std::string>("mode", "MIN_COMBINED");
  if (mode == "SCALED") {
    const Formula upward = highest / last;
    const double bottom = first + (node.flag("narrow_range") ? 1 : 0);
    return levels * (first == 0 ? upward : upward.call(F::max, lowest / bottom));
  }
  const Formula step = (highest - lowest) / (last - first);
  if (mode == "MIN_COMBINED") {
    return (levels - first) * step + lowest;
  }
  if (mode != "MIN_FIRST") {
    throw error("the mode '{}' is not supported", mode);
  }
  const Formula bottom =
      where(lowest.call(F::equal, highest), lowest, round_half_away(lowest / step) * step);
  return levels * step + (bottom - step * first);
}

Value import_dequantize(Builder& builder, const NodeReader& node) {
  const Formula levels(builder, cast(builder, node.input(0), DataType::f32));
  const auto axis = node.attribute_or<int64_t>("axis", -1);
  const auto bound = [&](int number) {
    return Formula(builder, axis == -1 ? reshape(builder, node.input(number), {})
                                       : along_axis(builder, node.input(number), levels,
                                                    normalize_axis(axis, node.input(0).rank())));
  };
  const Formula lowest = bound(1);
  return cast(builder, dequantize(node, levels, lowest, bound(2)),
              node.attribute_or("dtype", DataType::f32));
}

}  // namespace

ImporterTable tensorflow_quantization_importers() {
  return {
      {"Dequantize", import_dequantize},
      {"FakeQuantWithMinMaxArgs", import_with_attributes},
      {"FakeQuantWithMinMaxVars", import_with_inputs},
      {"FakeQuantWithMinMaxVarsPerChannel", import_with_inputs},
  };
}

}  // namespace tenon
