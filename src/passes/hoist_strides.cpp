// A strided window of one pixel skips the pixels between. Where every reader of a tensor skips the
// same ones, the nodes before need not make them, as at the end of each stage of the first ResNets.
#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "compose/views.h"
#include "ir/nested.h"
#include "passes/passes.h"

namespace tenon {
namespace {

/// For each axis of a tensor, from one element that is needed to the next. Empty if all are.
using Steps = Extents;

/// What a convolution or a pool has in common.
struct Sliding {
  std::vector<int> axes;
  Shape sizes;
  Window window;
};

std::optional<Sliding> sliding_of(const Node& node) {
  if (const auto* const conv = node.as<Conv>()) {
    return Sliding{conv->image_axes.spatial_axes(),
                   permuted(node.operands[1].shape(), conv->filter_axes.spatial_axes()),
                   conv->window};
  }
  if (const auto* const pool = node.as<Pool>()) {
    return Sliding{pool->image_axes.spatial_axes(), to_shape(pool->sizes), pool->window};
  }
  return std::nullopt;
}

int64_t step_along(const Steps& steps, int axis) { return steps.empty() ? 1 : steps[axis]; }

/// What a window needs of its image, given what is needed of its own result.
Steps steps_in_image(const Node& node, const Sliding& sliding, const Steps& own) {
  const Shape& image = node.operands[0].shape();
  Steps steps(image.size(), 1);
  for (const auto [number, axis] : std::views::enumerate(sliding.axes)) {
    const int64_t stride = sliding.window.strides[number];
    // Open extents would come out in another form, which later nodes could not be sure to match.
    if (sliding.sizes[number] == 1 && sliding.window.before[number] == 0 &&
        image[axis].is_constant() && node.shape()[axis] == ceil_div(image[axis], stride)) {
      steps[axis] = std::min(stride * step_along(own, axis), image[axis].constant());
    }
  }
  return product(steps) > 1 ? steps : Steps{};
}

/// Whether a node can make just those elements.
bool can_skip(const Node& node, const Steps& steps) {
  const std::optional<Sliding> sliding = sliding_of(node);
  if (!sliding) {
    return node.as<Elementwise>() != nullptr || node.as<Cast>() != nullptr;
  }
  return !steps.empty() && product(permuted(steps, sliding->axes)) == product(steps);
}

class StrideHoister {
 public:
  explicit StrideHoister(const Graph& graph) {
    for (const Value output : graph.output_values()) {
      ask(output, {});
    }
    for (const auto& node : graph.nodes() | std::views::reverse) {
      Steps& own = steps_[node.get()];
      if (!own.empty() && !can_skip(*node, own)) {
        own.clear();
      }
      const std::optional<Sliding> sliding = sliding_of(*node);
      saves_products_ |= !own.empty() && node->as<Conv>() != nullptr;
      if (sliding) {
        ask(node->operands[0], steps_in_image(*node, *sliding, own));
      }
      for (const Value operand : node->operands | std::views::drop(sliding ? 1 : 0)) {
        ask(operand, sliding ? Steps{} : own);
      }
    }
  }

  bool saves_products() const { return saves_products_; }

  Values operator()(Builder& builder, const Node& node, Values operands) const {
    const Steps& own = steps_.at(&node);
    Op op = node.op;
    if (const std::optional<Sliding> sliding = sliding_of(node)) {
      Window& window =
          node.as<Conv>() != nullptr ? std::get<Conv>(op).window : std::get<Pool>(op).window;
      for (const auto [number, axis] : std::views::enumerate(sliding->axes)) {
        window.strides[number] *= step_along(own, axis);
        if (step_along(steps_.at(node.operands[0].node), axis) > 1) {
          window.strides[number] = 1;
          window.after[number] = 0;
        }
      }
    } else if (!own.empty()) {
      for (auto [operand, original] : std::views::zip(operands, node.operands)) {
        operand = steps_.at(original.node).empty() ? thinned(builder, operand, own) : operand;
      }
    }
    return add_all(builder, op, operands);
  }

 private:
  void ask(Value value, const Steps& steps) {
    if (const auto [known, is_new] = steps_.try_emplace(value.node, steps);
        known->second != steps) {
      known->second.clear();
    }
  }

  static Value thinned(Builder& builder, Value value, const Steps& steps) {
    for (int axis = 0; axis < value.rank(); ++axis) {
      const Range kept{0, ceil_div(value.shape()[axis], steps[axis]), steps[axis]};
      value = slice(builder, value, axis, kept);
    }
    return value;
  }

  std::unordered_map<const Node*, Steps> steps_;
  bool saves_products_ = false;
};

}  // namespace

void hoist_strides(Graph& graph) {
  const auto has_strides = [](const auto& node) {
    const std::optional<Sliding> sliding = sliding_of(*node);
    return sliding && !steps_in_image(*node, *sliding, {}).empty();
  };
  if (std::ranges::none_of(graph.nodes(), has_strides)) {
    return;
  }
  if (const StrideHoister hoister(graph); hoister.saves_products()) {
    graph = copy_graph(graph, std::cref(hoister));
    merge_views(graph);
  }
}

}  // namespace tenon
