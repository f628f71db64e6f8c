// A tensor core sums 16 channels at a step, so a convolution in groups of fewer leaves it mostly
// idle and reads slivers of each pixel. Neighbouring groups become one, with a block-diagonal
// filter.
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace tenon {
namespace {

constexpr int64_t product_channels = 16;

std::optional<Value> widen(Builder& builder, const Node& node) {
  const auto* const conv = node.as<Conv>();
  if (conv == nullptr || element_count(node.shape()) == 0) {
    return std::nullopt;
  }
  const Value filter = node.operands[1];
  const int input_axis = conv->filter_axes.axis_of('I');
  const int output_axis = conv->filter_axes.axis_of('O');
  const int64_t channels = filter.shape()[input_axis].constant();
  const int64_t features = filter.shape()[output_axis].constant() / conv->groups;
  // A depthwise convolution has a kernel of its own.
  int64_t merged = channels == 0 || channels * features == 1 ? 1 : product_channels / channels;
  while (merged > 1 && conv->groups % merged != 0) {
    --merged;
  }
  if (merged <= 1) {
    return std::nullopt;
  }
  Shape shape = filter.shape();
  shape[input_axis] = channels * merged;
  IndexMap map = IndexMap::identity(shape);
  map.source[input_axis] =
      map.source[input_axis] - map.source[output_axis] / features % merged * channels;
  map.require_within(filter.shape());
  Conv wider = *conv;
  wider.groups /= merged;
  return builder.add(wider, {node.operands[0], builder.view(filter, map)});
}

}  // namespace

void widen_groups(Graph& graph) { rewrite(graph, {widen}); }

}  // namespace tenon
