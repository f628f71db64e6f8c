#include "lowering/layouts.h"

#include <algorithm>
#include <ranges>

#include "lowering/forms.h"

namespace tenon {
namespace {

AxisOrder with_last(AxisOrder order, int axis) {
  std::erase(order, axis);
  order.push_back(axis);
  return order;
}

/// The order that a node's op insists on, for its result and its first operand.
std::optional<AxisOrder> required_order(const Node& node) {
  if (const auto* const conv = node.as<Conv>()) {
    return conv->image_axes.channels_last();
  }
  if (const auto* const pool = node.as<Pool>()) {
    return pool->image_axes.channels_last();
  }
  if (node.as<MatMul>() != nullptr || node.as<Scatter>() != nullptr ||
      node.as<Suppress>() != nullptr) {
    return first_integers(node.type().rank());
  }
  return std::nullopt;
}

bool keeps_axes(const Node& node) {
  return node.as<Elementwise>() != nullptr || node.as<Cast>() != nullptr ||
         node.as<Concat>() != nullptr;
}

std::optional<AxisOrder> inherited_order(const Node& node, const Layouts& layouts) {
  const auto decided = std::ranges::find_if(
      node.operands, [&](Value operand) { return layouts.contains(operand.node); });
  if (decided == node.operands.end() || node.as<Gather>() != nullptr) {
    return std::nullopt;
  }
  const AxisOrder& order = layouts.at(decided->node);
  if (const auto* const view = node.as<View>()) {
    const bool broadcasts =
        view->map.guards.empty() &&
        element_count(node.shape()).constant() > element_count(decided->shape()).constant();
    const Expr offset = view->map.apply(dense_offset(decided->shape(), order));
    return broadcasts ? std::nullopt : std::optional(order_in_memory(offset, node.type().rank()));
  }
  return order;
}

}  // namespace

AxisOrder order_in_memory(const Expr& offset, int rank) {
  Extents position(rank, 0);
  const int64_t origin = offset.evaluate(position);
  Extents steps(rank);
  for (int axis = 0; axis < rank; ++axis) {
    position[axis] = 1;
    const int64_t step = std::abs(offset.evaluate(position) - origin);
    position[axis] = 0;
    // An axis that does not move says nothing, and is harmless on the outside.
    steps[axis] = step == 0 ? Bounds::unbounded : step;
  }
  AxisOrder order = first_integers(rank);
  std::ranges::stable_sort(order, std::greater{}, [&](int axis) { return steps[axis]; });
  return order;
}

Layouts assign_layouts(const Graph& graph) {
  Layouts layouts;
  for (const auto& node : graph.nodes()) {
    std::optional<AxisOrder> order = required_order(*node);
    if (!order) {
      order = inherited_order(*node, layouts);
    }
    if (const std::optional<int> axis = line_axis(*node)) {
      order = with_last(order.value_or(first_integers(node->type().rank())), *axis);
    }
    if (order) {
      layouts[node.get()] = *order;
    }
  }
  // Concatenations cost nothing in any order, so their readers' wish outweighs their writers'.
  Layouts wishes;
  for (const auto& node : graph.nodes() | std::views::reverse) {
    const auto wish = wishes.find(node.get());
    if (wish != wishes.end() && keeps_axes(*node)) {
      if (node->as<Concat>() != nullptr || !layouts.contains(node.get())) {
        layouts[node.get()] = wish->second;
      }
      for (const Value operand : node->operands) {
        wishes.try_emplace(operand.node, wishes.at(node.get()));
      }
    } else if (const auto required = required_order(*node)) {
      wishes.try_emplace(node->operands[0].node, *required);
    }
    layouts.try_emplace(node.get(), first_integers(node->type().rank()));
  }
  return layouts;
}

}  // namespace tenon
