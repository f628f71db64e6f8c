// ONNX's convolutions and pools, and its moves between space and depth.
#include "compose/layers.h"
#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"
#include "import/onnx/common.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// A window that is just too large would otherwise leave an empty result.
void require_a_window(Builder& builder, Value image, const Shape& result) {
  for (const Expr& extent : std::span(result).subspan(2)) {
    builder.require_equal(min(extent, 1), 1,
                          [&] { return error("its window does not fit in {}", image); });
  }
}

Formula import_conv(Builder& builder, const NodeReader& node) {
  const Value sums = builder.add(read_conv(node, node.input(0), node.input(1)), node.inputs(0, 2));
  require_a_window(builder, node.input(0), sums.shape());
  return with_bias(node, 2, {builder, sums});
}

/// A depthwise convolution along time, whose state is the samples that the next call looks back on.
std::vector<Value> import_causal_conv(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const Value filter = node.input(1);
  if (input.rank() != 3 || filter.rank() != 3 || !input.shape()[1].is_constant()) {
    throw error("cannot convolve each channel of {} with {}", input, filter);
  }
  Conv conv = read_conv(node, input, filter);
  conv.groups = input.shape()[1].constant();
  conv.window.dilations = {node.attribute_or<int64_t>("dilation", 1)};
  require_window_rank(conv.window, 1);
  const Expr history = conv.window.span(0, filter.shape()[2]) - 1;
  const Value samples = node.has_input(3) ? concatenate(builder, {node.input(3), input}, 2)
                                          : pad(builder, input, {0, 0, history}, Shape(3));
  builder.require_equal(samples.shape()[2], history + input.shape()[2],
                        [&] { return error("its state must have {} samples", history); });
  const Formula sums = with_bias(node, 2, {builder, builder.add(conv, {samples, filter})});
  const bool is_plain = read_choice(node, "activation", {"none", "silu", "swish"}) == "none";
  return {is_plain ? sums : (widened(sums) * widened(sums).call(F::sigmoid)).as(sums.element()),
          slice(builder, samples, 2, {input.shape()[2], history})};
}

/// Pads the end further, so that a last partial window counts, unless it starts beyond the image.
void round_window_count_up(Pool& pool, const Shape& image_extents) {
  Window& window = pool.window;
  for (int axis = 0; axis < count_of(image_extents); ++axis) {
    const int64_t stride = window.strides[axis];
    const Expr span = window.span(axis, pool.sizes[axis]);
    const Expr end = image_extents[axis] + window.before[axis];
    const Expr last = min(ceil_div(end + window.after[axis] - span, stride), (end - 1) / stride);
    window.after[axis] = last * stride + span - end;
  }
}

/// The pool as its padding is written, which `ceil_mode` may yet widen.
Pool read_padded_pool(const NodeReader& node, F combine) {
  Pool pool{.combine = combine, .image_axes = image_axes_of(node.input(0))};
  const Shape extents = spatial_shape(node.input(0), pool.image_axes);
  pool.sizes = read_per_axis(node, "kernel_shape", Extents(extents.size(), 0));
  pool.window = read_window(node, extents, to_shape(pool.sizes));
  require_window_rank(pool.window, extents.size());
  return pool;
}

Pool read_pool(const NodeReader& node, F combine) {
  Pool pool = read_padded_pool(node, combine);
  if (node.flag("ceil_mode")) {
    round_window_count_up(pool, spatial_shape(node.input(0), pool.image_axes));
  }
  require_a_window(node[0].builder(), node.input(0), pool.infer({node.input(0).type()}).shape);
  return pool;
}

Value import_average_pool(Builder& builder, const NodeReader& node) {
  const Pool pool = read_pool(node, F::add);
  const Window counted = node.flag("count_include_pad") ? read_padded_pool(node, F::add).window
                                                        : Window::dense(count_of(pool.sizes));
  return average_pool(builder, pool, node.input(0), counted.before, counted.after);
}

std::vector<Value> import_max_pool(Builder& builder, const NodeReader& node) {
  const Value image = node.input(0);
  const Pool pool = read_pool(node, F::max);
  const Value maxima = builder.add(pool, {image});
  if (node.output_count() < 2) {
    return {maxima};
  }
  const Value offsets = offsets_of_maxima(builder, pool, image);
  if (!node.flag("storage_order")) {
    return {maxima, offsets};
  }
  // The pixels of each channel are then counted by columns.
  AxisOrder order = first_integers(image.rank());
  std::reverse(order.begin() + 2, order.end());
  const Value by_columns = builder.add(Iota{{image.shape(), {dense_offset(image.shape(), order)}}});
  return {maxima, builder.add(Gather{0}, {flatten_from(builder, by_columns, 0), offsets})};
}

/// The Lp norm of what `total` adds up.
Formula lp_norm(const NodeReader& node, const std::function<Value(Value)>& total) {
  const auto order = static_cast<double>(node.attribute_or<int64_t>("p", 2));
  const Formula sizes = widened(node[0]).call(F::abs);
  const Formula sums(sizes.builder(), total(sizes.call(F::pow, order)));
  return sums.call(F::pow, 1 / order).as(node[0].element());
}

Formula import_lp_pool(Builder& builder, const NodeReader& node) {
  return lp_norm(node,
                 [&](Value powers) { return builder.add(read_pool(node, F::add), {powers}); });
}

Extents spatial_axes_of(Value image) { return axes_between(2, image.rank()); }

Formula import_global_lp_pool(Builder& builder, const NodeReader& node) {
  return lp_norm(node, [&](Value powers) {
    return reduce(builder, F::add, powers, spatial_axes_of(powers), true);
  });
}

Value import_global_average_pool(Builder& builder, const NodeReader& node) {
  return mean(builder, node.input(0), spatial_axes_of(node.input(0)), true);
}

Value import_global_max_pool(Builder& builder, const NodeReader& node) {
  return reduce(builder, F::max, node.input(0), spatial_axes_of(node.input(0)), true);
}

Value import_max_unpool(Builder& builder, const NodeReader& node) {
  const Value maxima = node.input(0);
  const Pool pool = read_padded_pool(node, F::max);
  Shape shape = maxima.shape();
  for (int axis = 0; axis < count_of(pool.sizes); ++axis) {
    const Window& window = pool.window;
    shape[2 + axis] = (shape[2 + axis] - 1) * window.strides[axis] + pool.sizes[axis] -
                      window.before[axis] - window.after[axis];
  }
  const Shape given = node.has_input(2) ? node.sizes(2) : shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    builder.require_equal(given.size() == shape.size() ? given[axis] : -1, shape[axis], [&] {
      return error("an output_shape other than {} is not supported", shape)
          .note("ONNX's examples and ONNX Runtime differ on what the indices then mean");
    });
  }
  const Value zeros = broadcast_to(builder, node[0].number(0), {element_count(shape)});
  return reshape(builder, scatter_rows(builder, Scatter::replace, zeros, node.input(1), maxima),
                 shape);
}

/// Each pixel adds up the taps that land on it.
Value import_columns_to_image(Builder& builder, const NodeReader& node) {
  const Value columns = node.input(0);
  const Shape extents = node.sizes(1);
  const Shape sizes = to_shape(node.integers(2));
  const int axes = count_of(extents);
  if (columns.rank() != 3 || count_of(sizes) != axes || element_count(sizes).constant() < 1) {
    throw error("cannot make an image of {} from blocks of {} in {}", extents, sizes, columns);
  }
  const Window window = read_window(node, extents, sizes);
  require_window_rank(window, axes);
  const Expr taps = element_count(sizes);
  IndexMap map{.shape{columns.shape()[0], columns.shape()[1] / taps}};
  map.shape.insert(map.shape.end(), extents.begin(), extents.end());
  map.shape.push_back(taps);
  const std::vector<Expr> at = index_variables(map.shape);
  const std::vector<Expr> tap = delinearize(at.back(), sizes);
  Shape blocks{map.shape[0], map.shape[1], taps};
  map.source = {at[0], at[1], at.back()};
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = window.strides[axis];
    const Expr padded = extents[axis] + window.before[axis] + window.after[axis];
    const Expr start = at[2 + axis] + window.before[axis] - tap[axis] * window.dilations[axis];
    blocks.push_back((padded - window.span(axis, sizes[axis])) / stride + 1);
    map.source.push_back(start / stride);
    map.require(-(start % stride));
  }
  map.require_within(blocks);
  return reduce(builder, F::add, builder.view(reshape(builder, columns, blocks), map), {-1}, false);
}

Importer depth_move(decltype(depth_to_space)* move) {
  return [move](Builder& builder, const NodeReader& node) {
    const bool pixels_inner = read_choice(node, "mode", {"DCR", "CRD"}) == "CRD";
    return move(builder, node.input(0), {"NCHW"}, node.attribute<int64_t>("blocksize"),
                pixels_inner ? BlockOrder::pixels_inner : BlockOrder::channels_inner);
  };
}

Formula import_conv_transpose(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const Value filter = node.input(1);
  Conv forward = read_conv(node, input, filter);
  Window& window = forward.window;
  const Shape sizes = spatial_shape(filter, forward.filter_axes);
  const Extents extra = read_per_axis(node, "output_padding", Extents(sizes.size(), 0));
  const auto mode = node.attribute_or<std::string>("auto_pad", "");
  const auto wanted = node.attribute_or<Extents>("output_shape", {});
  Shape extents = spatial_shape(input, forward.image_axes);
  // Some exporters list the batch and the channels too.
  const int listed_before = count_of(wanted) - count_of(extents);
  if (!wanted.empty() && listed_before != 0 && listed_before != 2) {
    throw error("output_shape is {}; expected {} entries", wanted, extents.size());
  }
  for (int axis = 0; axis < count_of(extents); ++axis) {
    Expr& extent = extents[axis];
    const Expr unpadded =
        (extent - 1) * window.strides[axis] + window.span(axis, sizes[axis]) + extra[axis];
    if (wanted.empty() && !mode.starts_with("SAME")) {
      extent = unpadded - window.before[axis] - window.after[axis];
      continue;
    }
    extent = wanted.empty() ? min(extent * window.strides[axis], unpadded)
                            : wanted[listed_before + axis];
    const Expr padding = max(unpadded - extent, 0);
    window.before[axis] = mode == "SAME_UPPER" ? padding / 2 : padding - padding / 2;
    window.after[axis] = padding - window.before[axis];
  }
  return with_bias(node, 2, {builder, conv_transpose(builder, forward, input, filter, extents)});
}

}  // namespace

ImporterTable onnx_layer_importers() {
  return {
      {"AveragePool", import_average_pool},
      {"CausalConvWithState", import_causal_conv},
      {"Col2Im", import_columns_to_image},
      {"Conv", import_conv},
      {"ConvTranspose", import_conv_transpose},
      {"DepthToSpace", depth_move(depth_to_space)},
      {"GlobalAveragePool", import_global_average_pool},
      {"GlobalLpPool", import_global_lp_pool},
      {"GlobalMaxPool", import_global_max_pool},
      {"LpPool", import_lp_pool},
      {"MaxPool", import_max_pool},
      {"MaxUnpool", import_max_unpool},
      {"SpaceToDepth", depth_move(space_to_depth)},
  };
}

}  // namespace tenon
