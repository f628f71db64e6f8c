// An average over pixels commutes with a convolution that takes each pixel by itself. Done first,
// it leaves fewer pixels to multiply: a quarter, in a DenseNet's transitions.
#include <algorithm>

#include "compose/math.h"
#include "compose/views.h"
#include "ir/levels.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// Padding would leave some windows fewer copies of a bias than others.
bool sums_whole_windows(const Pool& pool) {
  const auto pads_nothing = [](const Expr& amount) { return provably_nonnegative(-amount); };
  return pool.combine == ScalarFunction::add &&
         std::ranges::all_of(pool.window.before, pads_nothing) &&
         std::ranges::all_of(pool.window.after, pads_nothing);
}

bool takes_single_pixels(Value value, const AxisRoles& image_axes) {
  const auto* const conv = value.produced_by<Conv>();
  if (conv == nullptr || conv->image_axes != image_axes) {
    return false;
  }
  const std::vector<int> axes = conv->filter_axes.spatial_axes();
  return conv->window == Window::dense(count_of(axes)) &&
         std::ranges::all_of(axes, [&](int axis) { return value.operand(1).shape()[axis] == 1; });
}

std::optional<Value> average_first(Builder& builder, const Node& node) {
  const auto* const op = node.as<Elementwise>();
  const DataType type = node.type().element;
  if (op == nullptr || op->function != ScalarFunction::mul ||
      (type != DataType::f32 && type != DataType::f64)) {
    return std::nullopt;
  }
  const Value sums = node.operands[0];
  const auto* const pool = sums.produced_by<Pool>();
  const std::optional<double> factor = uniform_value(node.operands[1]);
  if (pool == nullptr || !sums.has_one_use() || !sums_whole_windows(*pool) ||
      product(pool->window.strides) == 1 || !factor || !(*factor > 0 && *factor <= 1)) {
    return std::nullopt;
  }
  const int channel_axis = pool->image_axes.axis_of('C');
  const Value layer = sums.operand(0);
  const std::optional<Tensor> bias = is_function(layer, ScalarFunction::add)
                                         ? per_channel(layer.operand(1), channel_axis)
                                         : std::nullopt;
  const Value conv = bias ? layer.operand(0) : layer;
  if (!layer.has_one_use() || !conv.has_one_use() || !takes_single_pixels(conv, pool->image_axes) ||
      holds_levels(*conv.operand(0).node)) {
    return std::nullopt;
  }

  // The pool bears the layer's names too, and so stays in FP32 if that must.
  for (const Value part : {sums, layer, conv}) {
    inherit_sources(builder, part);
  }
  const Value means = Formula(builder, builder.add(*pool, {conv.operand(0)})) * *factor;
  const Value result = builder.add(conv.node->op, {means, conv.operand(1)});
  if (!bias) {
    return result;
  }
  const double copies = *factor * static_cast<double>(product(pool->sizes));
  const Value shift = Formula(builder, builder.constant(*bias)) * copies;
  return Formula(builder, result) + along_axis(builder, shift, result, channel_axis);
}

}  // namespace

void pool_before_convs(Graph& graph) { rewrite(graph, {average_first}); }

}  // namespace tenon
