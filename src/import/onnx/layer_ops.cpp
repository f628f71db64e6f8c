// ONNX's convolutions, pools and normalisations. Its images are always channels-first.
#include "compose/layers.h"
#include "compose/views.h"
#include "import/importers.h"
#include "import/onnx/resize.h"

namespace tenon {
namespace {

AxisRoles image_axes_of(Value image) {
  return AxisRoles::around_spatial("NC", image.rank() - 2, "");
}

Extents read_per_axis(const NodeReader& node, std::string_view name, const Extents& otherwise) {
  Extents values = node.attribute_or(name, otherwise);
  if (values.size() != otherwise.size()) {
    throw error("{} is {}; expected {} entries", name, values, otherwise.size());
  }
  return values;
}

Window read_window(const NodeReader& node, const Shape& image_extents, const Shape& sizes) {
  const int rank = count_of(image_extents);
  const Extents pads = read_per_axis(node, "pads", Extents(2 * image_extents.size(), 0));
  Window window{.strides = read_per_axis(node, "strides", Extents(rank, 1)),
                .dilations = read_per_axis(node, "dilations", Extents(rank, 1)),
                .before{pads.begin(), pads.begin() + rank},
                .after{pads.begin() + rank, pads.end()}};
  const auto mode = node.attribute_or<std::string>("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER" || mode == "SAME_LOWER") {
    pad_to_same(window, image_extents, sizes,
                mode == "SAME_UPPER" ? OddPadding::after : OddPadding::before);
  } else if (mode != "NOTSET" && mode != "VALID" && !mode.empty()) {
    throw error("auto_pad '{}' is not supported", mode);
  }
  return window;
}

Conv read_conv(const NodeReader& node) {
  const Value image = node.input(0);
  const Value filter = node.input(1);
  Conv conv{.image_axes = image_axes_of(image),
            .filter_axes = AxisRoles::around_spatial("OI", image.rank() - 2, ""),
            .groups = node.attribute_or<int64_t>("group", 1)};
  conv.window = read_window(node, spatial_shape(image, conv.image_axes),
                            spatial_shape(filter, conv.filter_axes));
  return conv;
}

Value with_bias(Builder& builder, const NodeReader& node, Value sums) {
  const Formula result(builder, sums);
  return node.has_input(2) ? result + along_axis(builder, node.input(2), result, 1) : result;
}

Value import_conv(Builder& builder, const NodeReader& node) {
  return with_bias(builder, node, builder.add(read_conv(node), node.inputs(0, 2)));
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

Importer pooling(ScalarFunction combine) {
  return [combine](Builder& builder, const NodeReader& node) {
    const Value image = node.input(0);
    Pool pool{.combine = combine, .image_axes = image_axes_of(image)};
    const Shape extents = spatial_shape(image, pool.image_axes);
    pool.sizes = read_per_axis(node, "kernel_shape", Extents(extents.size(), 0));
    pool.window = read_window(node, extents, to_shape(pool.sizes));
    const Window counted =
        node.flag("count_include_pad") ? pool.window : Window::dense(count_of(extents));
    if (node.flag("ceil_mode")) {
      round_window_count_up(pool, extents);
    }
    return combine == ScalarFunction::add
               ? average_pool(builder, pool, image, counted.before, counted.after)
               : builder.add(pool, {image});
  };
}

Extents spatial_axes_of(Value image) {
  Extents axes(std::max(image.rank() - 2, 0));
  std::iota(axes.begin(), axes.end(), 2);
  return axes;
}

Value import_global_average_pool(Builder& builder, const NodeReader& node) {
  return mean(builder, node.input(0), spatial_axes_of(node.input(0)), true);
}

Value import_global_max_pool(Builder& builder, const NodeReader& node) {
  return reduce(builder, ScalarFunction::max, node.input(0), spatial_axes_of(node.input(0)), true);
}

Value import_batch_norm(Builder& builder, const NodeReader& node) {
  if (node.flag("training_mode") || node.output_count() > 1) {
    throw error("training mode is not supported");
  }
  return batch_norm(builder, node.input(0), normalize_axis(1, node.input(0).rank()),
                    {node.input(1), node.input(2), node.input(3), node.input(4),
                     node.attribute_or("epsilon", 1e-5)});
}

Formula import_layer_norm(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const Normalize op{NormalizeKind::standardize,
                     normalize_axis(node.attribute_or<int64_t>("axis", -1), input.rank()),
                     node.attribute_or("epsilon", 1e-5)};
  const Formula scaled = Formula(builder, normalize_trailing(builder, op, input)) * node[1];
  return node.has_input(2) ? scaled + node[2] : scaled;
}

Importer normalization(NormalizeKind kind) {
  return [kind](Builder& builder, const NodeReader& node) {
    // Before opset 13, all axes from the given one on were taken together.
    const bool flattens = node.opset() < 13;
    const Value input = node.input(0);
    const Normalize op{
        kind, normalize_axis(node.attribute_or<int64_t>("axis", flattens ? 1 : -1), input.rank())};
    return flattens ? normalize_trailing(builder, op, input) : builder.add(op, {input});
  };
}

Value import_conv_transpose(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const Value filter = node.input(1);
  Conv forward = read_conv(node);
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
  return with_bias(builder, node, conv_transpose(builder, forward, input, filter, extents));
}

}  // namespace

ImporterTable onnx_layer_importers() {
  return {
      {"AveragePool", pooling(ScalarFunction::add)},
      {"BatchNormalization", import_batch_norm},
      {"Conv", import_conv},
      {"ConvTranspose", import_conv_transpose},
      {"GlobalAveragePool", import_global_average_pool},
      {"GlobalMaxPool", import_global_max_pool},
      {"LayerNormalization", import_layer_norm},
      {"LogSoftmax", normalization(NormalizeKind::log_softmax)},
      {"MaxPool", pooling(ScalarFunction::max)},
      {"Resize", import_resize},
      {"Softmax", normalization(NormalizeKind::softmax)},
      {"Upsample", import_resize},
  };
}

}  // namespace tenon
