// TensorFlow's convolutions, pools and normalisations.
#include "compose/layers.h"
#include "compose/views.h"
#include "import/importers.h"

namespace tenon {
namespace {

/// Keeping the author's axis order keeps every later reshape, slice and concat right.
AxisRoles read_image_axes(const NodeReader& node, int spatial_rank) {
  const AxisRoles last = AxisRoles::around_spatial("N", spatial_rank, "C");
  AxisRoles roles{node.attribute_or("data_format", last.letters)};
  if (roles != last && roles != AxisRoles::around_spatial("NC", spatial_rank, "")) {
    throw error("the data format '{}' is not supported", roles.letters);
  }
  return roles;
}

/// An attribute that has an entry for every axis.
Extents read_per_axis(const NodeReader& node, std::string_view name, const AxisRoles& roles) {
  // MaxPoolV2 takes as inputs what the other pools have as attributes.
  const bool is_input = !node.has_attribute("strides") && node.input_count() == 3 &&
                        (name == "ksize" || name == "strides");
  return is_input ? node.integers(name == "ksize" ? 1 : 2)
                  : node.attribute_or(name, Extents(roles.letters.size(), 1));
}

/// The spatial entries of such an attribute.
Extents read_spatial(const NodeReader& node, std::string_view name, const AxisRoles& roles) {
  const Extents all = read_per_axis(node, name, roles);
  if (all.size() != roles.letters.size() || all[roles.axis_of('N')] != 1 ||
      all[roles.axis_of('C')] != 1) {
    throw error("{} is {}; expected an entry for each of {}, with 1 for N and C", name, all,
                roles.letters);
  }
  return permuted(all, roles.spatial_axes());
}

Window read_window(const NodeReader& node, const AxisRoles& roles, const Shape& image_extents,
                   const Shape& sizes) {
  const std::vector<int> axes = roles.spatial_axes();
  Window window = Window::dense(count_of(axes));
  window.strides = read_spatial(node, "strides", roles);
  window.dilations = read_spatial(node, node.has_attribute("rates") ? "rates" : "dilations", roles);
  const auto& padding = node.attribute<std::string>("padding");
  if (padding == "SAME") {
    pad_to_same(window, image_extents, sizes, OddPadding::after);
  } else if (padding == "EXPLICIT") {
    const auto& amounts = node.attribute<Extents>("explicit_paddings");
    if (amounts.size() != 2 * roles.letters.size()) {
      throw error("explicit_paddings is {}; expected a pair for each axis", amounts);
    }
    for (std::size_t number = 0; number < axes.size(); ++number) {
      window.before[number] = amounts[2 * axes[number]];
      window.after[number] = amounts[2 * axes[number] + 1];
    }
  } else if (padding != "VALID") {
    throw error("the padding '{}' is not supported", padding);
  }
  return window;
}

/// TensorFlow has no group count: an image deeper than the filter makes a convolution grouped.
Conv read_conv(const NodeReader& node, int spatial_rank, const Shape& image, Value filter) {
  Conv conv{.image_axes = read_image_axes(node, spatial_rank),
            .filter_axes = AxisRoles::around_spatial("", spatial_rank, "IO")};
  const Shape sizes = spatial_shape(filter, conv.filter_axes);
  if (image.size() != conv.image_axes.letters.size()) {
    throw error("expected an image with the axes {}, found {}", conv.image_axes.letters, image);
  }
  conv.window =
      read_window(node, conv.image_axes, permuted(image, conv.image_axes.spatial_axes()), sizes);
  const Expr groups = image[conv.image_axes.axis_of('C')] / filter.shape()[spatial_rank];
  conv.groups = groups.is_constant() ? std::max<int64_t>(groups.constant(), 1) : 1;
  return conv;
}

Importer convolution(int spatial_rank) {
  return [spatial_rank](Builder& builder, const NodeReader& node) {
    const Value image = node.input(0);
    const Value filter = node.input(1);
    return builder.add(read_conv(node, spatial_rank, image.shape(), filter), {image, filter});
  };
}

Value import_depthwise(Builder& builder, const NodeReader& node) {
  const Value image = node.input(0);
  Shape shape = spatial_shape(node.input(1), {"HWIO"});
  const Expr channels = node.input(1).shape()[2];
  shape.insert(shape.end(), {1, channels * node.input(1).shape()[3]});
  const Value filter = reshape(builder, node.input(1), shape);
  Conv conv = read_conv(node, 2, image.shape(), filter);
  if (!channels.is_constant()) {
    throw error("the filter's channel count must be known when the engine is built");
  }
  conv.groups = channels.constant();
  return builder.add(conv, {image, filter});
}

Importer transposed_convolution(int spatial_rank) {
  return [spatial_rank](Builder& builder, const NodeReader& node) {
    const Value filter = node.input(1);
    const Value input = node.input(2);
    const Shape shape = node.dimensions(0);
    const Conv forward = read_conv(node, spatial_rank, shape, filter);
    const Shape expected = forward.infer({{input.element(), shape}, filter.type()}).shape;
    for (std::size_t axis = 0; axis < expected.size(); ++axis) {
      const Expr found = input.rank() == count_of(expected) ? input.shape()[axis] : -1;
      builder.require_equal(found, expected[axis], [&] {
        return error("a result of {} needs an input of {}, not {}", shape, expected, input.shape());
      });
    }
    return conv_transpose(builder, forward, input, filter,
                          permuted(shape, forward.image_axes.spatial_axes()));
  };
}

Importer pooling(ScalarFunction combine, int spatial_rank) {
  return [=](Builder& builder, const NodeReader& node) {
    const Value image = node.input(0);
    Pool pool{.combine = combine, .image_axes = read_image_axes(node, spatial_rank)};
    pool.sizes = read_spatial(node, "ksize", pool.image_axes);
    pool.window = read_window(node, pool.image_axes, spatial_shape(image, pool.image_axes),
                              to_shape(pool.sizes));
    const Shape no_padding(spatial_rank);
    return combine == ScalarFunction::add
               ? average_pool(builder, pool, image, no_padding, no_padding)
               : builder.add(pool, {image});
  };
}

/// A maximum may instead be taken over each run of channels, as maxout does.
Imported import_max_pool(Builder& builder, const NodeReader& node) {
  const AxisRoles roles = read_image_axes(node, 2);
  const Extents sizes = read_per_axis(node, "ksize", roles);
  const int64_t run = sizes.empty() ? 1 : sizes.back();
  if (run <= 1 || roles.letters != "NHWC" || sizes != Extents{1, 1, 1, run} ||
      sizes != read_per_axis(node, "strides", roles)) {
    return pooling(ScalarFunction::max, 2)(builder, node);
  }
  Shape runs = node.input(0).shape();
  runs[normalize_axis(-1, count_of(runs))] = -1;
  runs.emplace_back(run);
  return reduce(builder, ScalarFunction::max, reshape(builder, node.input(0), runs), {-1}, false);
}

int read_channel_axis(const NodeReader& node) {
  const bool first = node.attribute_or<std::string>("data_format", "NHWC").starts_with("NC");
  return normalize_axis(first ? 1 : -1, node.input(0).rank());
}

Formula import_bias_add(Builder& builder, const NodeReader& node) {
  return node[0] + along_axis(builder, node.input(1), node.input(0), read_channel_axis(node));
}

/// The results are the output, the running mean and variance, and the mean and variance used.
std::vector<Value> import_batch_norm(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const int channel_axis = read_channel_axis(node);
  BatchNormParameters parameters{node.input(1), node.input(2), node.input(3), node.input(4),
                                 node.attribute_or("epsilon", 1e-4)};
  std::vector<Value> results{input, parameters.mean, parameters.variance};
  // Graphs are often frozen in training mode, where the statistics are the batch's own.
  if (node.flag("is_training", true)) {
    const Moments moments = channel_moments(builder, input, channel_axis);
    parameters.mean = moments.mean;
    parameters.variance = moments.variance;
    const Expr count = element_count(input.shape()) / input.shape()[channel_axis];
    const auto real = [&](const Expr& number) {
      return Formula(builder, cast(builder, builder.dims(DataType::i64, {}, {number}),
                                   parameters.mean.element()));
    };
    const Formula unbiased = real(count) / real(max(count - 1, 1)) * parameters.variance;
    const double rate = node.attribute_or("exponential_avg_factor", 1.0);
    const auto running = [&](Formula fresh, int old) {
      return rate == 1 ? fresh : fresh * rate + node[old] * (1 - rate);
    };
    results[1] = running({builder, parameters.mean}, 3);
    results[2] = running(unbiased, 4);
  }
  results[0] = batch_norm(builder, input, channel_axis, parameters);
  results.insert(results.end(), {parameters.mean, parameters.variance});
  return results;
}

Importer normalization(NormalizeKind kind) {
  return [kind](Builder& builder, const NodeReader& node) {
    return builder.add(Normalize{kind, node.input(0).rank() - 1}, {node.input(0)});
  };
}

Formula import_local_response_norm(Builder& builder, const NodeReader& node) {
  const int channels = normalize_axis(-1, node.input(0).rank());
  const auto radius = node.attribute_or<int64_t>("depth_radius", 5);
  if (radius < 0 || radius > max_extent) {
    throw error("depth_radius cannot be {}", radius);
  }
  const Formula sums(builder,
                     neighbourhood_sums(builder, node[0] * node[0], channels, radius, radius));
  const Formula base = sums * node.attribute_or("alpha", 1.0) + node.attribute_or("bias", 1.0);
  return node[0] * base.call(ScalarFunction::pow, -node.attribute_or("beta", 0.5));
}

/// The windows whose sizes the attribute `sizes_name` gives.
Pool read_windows(const NodeReader& node, std::string_view sizes_name) {
  const AxisRoles roles{"NHWC"};
  const Extents sizes = read_spatial(node, sizes_name, roles);
  return {ScalarFunction::add, roles, sizes,
          read_window(node, roles, spatial_shape(node.input(0), roles), to_shape(sizes))};
}

Value import_patches(Builder& builder, const NodeReader& node) {
  const IndexMap map = window_map(read_windows(node, "ksizes"), node.input(0).type());
  const Shape& shape = map.shape;
  return reshape(builder, move_axis(builder, builder.view(node.input(0), map), 3, 5),
                 {shape[0], shape[1], shape[2], shape[3] * shape[4] * shape[5]});
}

std::vector<Value> import_pool_with_argmax(Builder& builder, const NodeReader& node) {
  using F = ScalarFunction;
  const Value image = node.input(0);
  const Formula chosen(builder, offsets_of_maxima(builder, read_windows(node, "ksize"), image));
  const Value flat = reshape(builder, image, {element_count(image.shape())});
  const Value per_image =
      builder.dims(DataType::i64, {}, {element_count(std::span(image.shape()).subspan(1))});
  const Value positions =
      node.flag("include_batch_in_index") ? chosen : chosen.call(F::rem, per_image);
  return {builder.add(Gather{0}, {flat, chosen}),
          cast(builder, positions, node.attribute_or("Targmax", DataType::i64))};
}

/// The loss of each row, and its gradient.
std::vector<Value> import_cross_entropy(Builder& builder, const NodeReader& node) {
  const Value logits = node.input(0);
  const Formula labels = node[1];
  const Value spread = broadcast_to(
      builder, logits, broadcast_shapes(builder, logits.shape(), Value(labels).shape()));
  const auto normalized = [&](NormalizeKind kind) {
    return Formula(builder, builder.add(Normalize{kind, 1}, {spread}));
  };
  const Formula losses = labels * normalized(NormalizeKind::log_softmax).call(ScalarFunction::neg);
  return {reduce(builder, ScalarFunction::add, losses, {1}, false),
          normalized(NormalizeKind::softmax) - labels};
}

std::vector<Value> import_sparse_cross_entropy(Builder& builder, const NodeReader& node) {
  const Value logits = node.input(0);
  const Value labels = cast(builder, unsqueeze(builder, node.input(1), {1}), DataType::i64);
  const Formula logarithms(builder,
                           builder.add(Normalize{NormalizeKind::log_softmax, 1}, {logits}));
  const Formula classes(builder,
                        builder.add(Iota{{logits.shape(), {Expr::index(1, logits.shape()[1])}}}));
  const Formula is_right = classes.call(ScalarFunction::equal, labels);
  const Formula losses =
      where(is_right, logarithms.call(ScalarFunction::neg), logarithms.number(0));
  return {reduce(builder, ScalarFunction::add, losses, {1}, false),
          logarithms.call(ScalarFunction::exp) - cast(builder, is_right, logits.element())};
}

}  // namespace

ImporterTable tensorflow_layer_importers() {
  return {
      {"AvgPool", pooling(ScalarFunction::add, 2)},
      {"AvgPool3D", pooling(ScalarFunction::add, 3)},
      {"BiasAdd", import_bias_add},
      {"BiasAddV1", import_bias_add},
      {"Conv2D", convolution(2)},
      {"Conv2DBackpropInput", transposed_convolution(2)},
      {"Conv3D", convolution(3)},
      {"Conv3DBackpropInputV2", transposed_convolution(3)},
      {"DepthwiseConv2dNative", import_depthwise},
      {"ExtractImagePatches", import_patches},
      {"FusedBatchNorm", import_batch_norm},
      {"FusedBatchNormV2", import_batch_norm},
      {"FusedBatchNormV3", import_batch_norm},
      {"LRN", import_local_response_norm},
      {"LogSoftmax", normalization(NormalizeKind::log_softmax)},
      {"MaxPool", import_max_pool},
      {"MaxPool3D", pooling(ScalarFunction::max, 3)},
      {"MaxPoolV2", import_max_pool},
      {"MaxPoolWithArgmax", import_pool_with_argmax},
      {"Softmax", normalization(NormalizeKind::softmax)},
      {"SoftmaxCrossEntropyWithLogits", import_cross_entropy},
      {"SparseSoftmaxCrossEntropyWithLogits", import_sparse_cross_entropy},
  };
}

}  // namespace tenon
