// A tensor core sums 16 channels at a step, and a network's first layer has about 3. Moving each
// stride-sized block of pixels into the channels (space to depth) fills that step with real work:
// a 7x7 filter of stride 2 on 3 channels becomes a 4x4 filter of stride 1 on 16. Without a stride,
// each row of the window moves there instead.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace tenon {
namespace {

constexpr int64_t max_shallow_channels = 8;
constexpr int64_t step_channels = 16;

/// Reads block `position` of `source`, shifted by `before`, into the channel axis.
IndexMap blocks_as_channels(const Shape& source, int channel_axis, const std::vector<int>& axes,
                            const Shape& block_counts, const Window& window, const Shape& before) {
  // The last axis is fastest, so that neighbouring channels come from neighbouring addresses.
  Shape digits = to_shape(window.strides);
  const bool channels_first = window.strides.back() % 4 == 0;
  // A fourth channel of zeros is free if the block would be padded to 16 anyway, and aligns it.
  const bool pads = !channels_first && source[channel_axis] == 3 && product(window.strides) == 4;
  const Expr channels = pads ? 4 : source[channel_axis];
  digits.insert(channels_first ? digits.begin() : digits.end(), channels);

  Shape shape = source;
  shape[channel_axis] = element_count(digits);
  for (std::size_t number = 0; number < axes.size(); ++number) {
    shape[axes[number]] = block_counts[number];
  }
  IndexMap map = IndexMap::identity(shape);
  const std::vector<Expr> within = delinearize(map.source[channel_axis], digits);
  map.source[channel_axis] = channels_first ? within.front() : within.back();
  for (std::size_t number = 0; number < axes.size(); ++number) {
    Expr& coordinate = map.source[axes[number]];
    coordinate = coordinate * window.strides[number] + within[number + (channels_first ? 1 : 0)] -
                 before[number];
  }
  map.require_within(source);
  return map;
}

std::optional<Value> deepen_strided(Builder& builder, const Node& node) {
  const auto* const conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || element_count(node.shape()) == 0) {
    return std::nullopt;
  }
  const Value image = node.operands[0];
  const Value filter = node.operands[1];
  const Window& window = conv->window;
  const int channel_axis = conv->image_axes.axis_of('C');
  if (image.shape()[channel_axis].constant() > max_shallow_channels ||
      product(window.strides) == 1 || product(window.dilations) != 1) {
    return std::nullopt;
  }
  const std::vector<int> image_axes = conv->image_axes.spatial_axes();
  const std::vector<int> filter_axes = conv->filter_axes.spatial_axes();
  Shape taps;
  Shape blocks;
  for (std::size_t number = 0; number < image_axes.size(); ++number) {
    taps.push_back(ceil_div(filter.shape()[filter_axes[number]], Expr(window.strides[number])));
    blocks.push_back(node.shape()[image_axes[number]] + taps.back() - 1);
  }
  const Value deep_image = builder.view(
      image,
      blocks_as_channels(image.shape(), channel_axis, image_axes, blocks, window, window.before));
  const Value deep_filter =
      builder.view(filter, blocks_as_channels(filter.shape(), conv->filter_axes.axis_of('I'),
                                              filter_axes, taps, window, Shape(taps.size())));
  Conv dense = *conv;
  dense.window = Window::dense(count_of(taps));
  return builder.add(dense, {deep_image, deep_filter});
}

/// Reads the `size` pixels from each position of `axis` on into the channels, in whole steps.
IndexMap row_as_channels(const Shape& source, int channel_axis, int axis, const Expr& positions,
                         const Expr& size, const Expr& before) {
  const Expr& channels = source[channel_axis];
  Shape shape = source;
  shape[channel_axis] = ceil_div(size * channels, Expr(step_channels)) * step_channels;
  shape[axis] = positions;
  IndexMap map = IndexMap::identity(shape);
  const Expr deep = map.source[channel_axis];
  map.source[channel_axis] = deep % channels;
  map.source[axis] += deep / channels - before;
  map.require(size * channels - 1 - deep);
  map.require_within(source);
  return map;
}

std::optional<Value> deepen_unstrided(Builder& builder, const Node& node) {
  const auto* const conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || element_count(node.shape()) == 0 ||
      product(conv->window.strides) != 1 || conv->window.dilations.back() != 1) {
    return std::nullopt;
  }
  const Value image = node.operands[0];
  const Value filter = node.operands[1];
  const int channel_axis = conv->image_axes.axis_of('C');
  const int row_axis = conv->image_axes.axis_of('W');
  const int filter_row_axis = conv->filter_axes.axis_of('W');
  const int64_t channels = image.shape()[channel_axis].constant();
  const Expr& size = filter.shape()[filter_row_axis];
  if (channels == 0 || channels >= max_shallow_channels || size == 1) {
    return std::nullopt;
  }
  const Value deep_image = builder.view(
      image, row_as_channels(image.shape(), channel_axis, row_axis, node.shape()[row_axis], size,
                             conv->window.before.back()));
  const Value deep_filter = builder.view(
      filter,
      row_as_channels(filter.shape(), conv->filter_axes.axis_of('I'), filter_row_axis, 1, size, 0));
  Conv narrow = *conv;
  narrow.window.before.back() = 0;
  narrow.window.after.back() = 0;
  return builder.add(narrow, {deep_image, deep_filter});
}

}  // namespace

void deepen_stems(Graph& graph) {
  // One after the other, or a convolution that has just lost its stride would be deepened again.
  rewrite(graph, {deepen_unstrided});
  rewrite(graph, {deepen_strided});
}

}  // namespace tenon
