#include "lowering/forms.h"

#include <algorithm>

namespace tenon {
namespace {

/// From `space`, whose row-major order visits the axes of `shape` in `order`, to `shape`.
IndexMap regroup(const Shape& space, const Shape& shape, const AxisOrder& order) {
  return IndexMap::reshape(permuted(shape, order), space).then(IndexMap::transpose(shape, order));
}

/// The fastest kernels are planar. A window within each frame of a video, or along time alone, is
/// too, once the axes that it leaves alone are joined.
Sweep flattened(const Sweep& sweep) {
  const auto& [z, y, x] = sweep.axes;
  if (z.keeps_pixels()) {
    return {sweep.images * z.input, {SweepAxis{}, y, x}};
  }
  if (y.keeps_pixels() && x.keeps_pixels()) {
    const int64_t pixels = y.input * x.input;
    return {sweep.images, {SweepAxis{}, z, {.input = pixels, .output = pixels}}};
  }
  return sweep;
}

Sweep make_sweep(const Node& node, const AxisRoles& roles, const Extents& sizes,
                 const Window& window) {
  const Extents image = to_extents(node.operands[0].shape());
  const std::vector<int> axes = roles.spatial_axes();
  Sweep sweep{.images = image[roles.axis_of('N')]};
  for (std::size_t number = 0; number < axes.size(); ++number) {
    sweep.axes[sweep.axes.size() - axes.size() + number] = {
        .input = image[axes[number]],
        .output = node.shape()[axes[number]].constant(),
        .size = sizes[number],
        .stride = window.strides[number],
        .dilation = window.dilations[number],
        .padding = window.before[number].constant()};
  }
  return flattened(sweep);
}

/// From (group, middle..., channel) to an image whose channels are the groups' one after another.
IndexMap grouped(int64_t groups, Shape middle, const Shape& shape, const AxisRoles& roles) {
  middle.emplace_back(groups);
  middle.push_back(shape[roles.axis_of('C')] / groups);
  AxisOrder group_first = first_integers(count_of(middle));
  std::rotate(group_first.begin(), group_first.end() - 2, group_first.end() - 1);
  return IndexMap::transpose(middle, group_first)
      .then(regroup(middle, shape, roles.channels_last()));
}

OperandForm image_form(const Sweep& sweep, int64_t groups, Value image, const AxisRoles& roles) {
  const Shape pixels{sweep.images, sweep.axes[0].input, sweep.axes[1].input, sweep.axes[2].input};
  return {grouped(groups, pixels, image.shape(), roles), OperandUse::image, roles.channels_last()};
}

Form conv_form(const Node& node, const Conv& conv) {
  const Shape& filter = node.operands[1].shape();
  AxisOrder filter_order = conv.filter_axes.spatial_axes();
  const Sweep sweep =
      make_sweep(node, conv.image_axes, to_extents(permuted(filter, filter_order)), conv.window);
  filter_order.push_back(conv.filter_axes.axis_of('I'));
  filter_order.push_back(conv.filter_axes.axis_of('O'));
  const int64_t channels = filter[conv.filter_axes.axis_of('I')].constant();
  const int64_t features = filter[filter_order.back()].constant() / conv.groups;

  if (conv.groups > 1 && channels == 1 && features == 1) {
    const IndexMap weights = regroup({sweep.taps(), conv.groups}, filter, filter_order);
    return {Stencil{sweep, ScalarFunction::add},
            {image_form(sweep, 1, node.operands[0], conv.image_axes),
             {weights, OperandUse::image, filter_order}},
            grouped(1, {sweep.rows()}, node.shape(), conv.image_axes)};
  }
  const Shape stored{sweep.taps(), channels, conv.groups, features};
  const IndexMap weights =
      IndexMap::transpose(stored, {2, 0, 1, 3}).then(regroup(stored, filter, filter_order));
  return {Contraction{sweep, conv.groups, channels, features},
          {image_form(sweep, conv.groups, node.operands[0], conv.image_axes),
           {weights, OperandUse::filter, filter_order}},
          grouped(conv.groups, {sweep.rows()}, node.shape(), conv.image_axes)};
}

Form pool_form(const Node& node, const Pool& pool) {
  const Sweep sweep = make_sweep(node, pool.image_axes, pool.sizes, pool.window);
  return {Stencil{sweep, pool.combine},
          {image_form(sweep, 1, node.operands[0], pool.image_axes)},
          grouped(1, {sweep.rows()}, node.shape(), pool.image_axes)};
}

/// A matrix product is a convolution with one tap, along a line of pixels.
Form matmul_form(const Node& node) {
  const Shape& left = node.operands[0].shape();
  const Shape& right = node.operands[1].shape();
  const int64_t batch = element_count(std::span(left).first(left.size() - 2)).constant();
  const int64_t height = left[left.size() - 2].constant();
  const int64_t groups = right.size() == 2 ? 1 : batch;
  Sweep sweep{.images = right.size() == 2 ? batch : 1};
  sweep.axes[2] = {.input = height, .output = height};
  const Contraction problem{sweep, groups, left.back().constant(), right.back().constant()};
  return {problem,
          {{IndexMap::reshape(left, {groups, sweep.images, 1, 1, height, left.back()}),
            OperandUse::image, first_integers(count_of(left))},
           {IndexMap::reshape(right, {groups, 1, left.back(), right.back()}), OperandUse::filter,
            first_integers(count_of(right))}},
          IndexMap::reshape(node.shape(), {groups, sweep.rows(), right.back()})};
}

/// The axes that lie inside all reduced ones in memory become the columns.
Form reduce_form(const Node& node, const Reduce& reduce, const AxisOrder& order) {
  const Shape& shape = node.operands[0].shape();
  AxisOrder outer;
  AxisOrder reduced;
  AxisOrder inner;
  for (const int axis : order) {
    if (shape[axis] == 1 || !std::ranges::contains(reduce.axes, axis)) {
      inner.push_back(axis);
      continue;
    }
    outer.append_range(inner);
    inner.clear();
    reduced.push_back(axis);
  }
  const auto count = [&](const AxisOrder& axes) { return element_count(permuted(shape, axes)); };
  AxisOrder all = outer;
  all.append_range(reduced);
  all.append_range(inner);
  return {
      Reduction{reduce.combine},
      {{regroup({count(outer), count(reduced), count(inner)}, shape, all), OperandUse::streamed}},
      regroup({1, count(outer), count(inner)}, node.shape(), all)};
}

/// A problem on each line along `axis`, which is the last of `order`.
Form line_form(const Node& node, const Problem& problem, int axis, const AxisOrder& order) {
  const auto lines = [&](const Shape& shape) {
    return regroup({1, element_count(shape) / shape[axis], shape[axis]}, shape, order);
  };
  return {problem, {{lines(node.operands[0].shape()), OperandUse::streamed}}, lines(node.shape())};
}

/// An operand whose elements a kernel picks as it likes.
OperandForm table_form(Value table) {
  return {IndexMap::identity(table.shape()), OperandUse::image, first_integers(table.rank())};
}

Form scatter_form(const Node& node, const Scatter& scatter) {
  const IndexMap whole = IndexMap::identity(node.shape());
  return {
      Scattering{scatter.combine},
      {{whole, OperandUse::streamed}, table_form(node.operands[1]), table_form(node.operands[2])},
      whole};
}

Form suppress_form(const Node& node, const Suppress& suppress) {
  const auto in_one_group = [](const Shape& shape) {
    return IndexMap::reshape(shape, {1, shape[0], shape[1]});
  };
  return {Suppression{suppress.gives_scores},
          {{in_one_group(node.operands[0].shape()), OperandUse::streamed},
           table_form(node.operands[1]),
           table_form(node.operands[2])},
          in_one_group(node.shape())};
}

}  // namespace

std::optional<int> line_axis(const Node& node) {
  if (const auto* const normalize = node.as<Normalize>()) {
    return normalize->axis;
  }
  if (const auto* const scan = node.as<Scan>()) {
    return scan->axis;
  }
  const auto* const sort = node.as<Sort>();
  return sort != nullptr ? std::optional(sort->axis) : std::nullopt;
}

bool is_dominant(const Node& node) {
  return node.as<Conv>() != nullptr || node.as<Pool>() != nullptr || node.as<MatMul>() != nullptr ||
         node.as<Reduce>() != nullptr || node.as<Scatter>() != nullptr ||
         node.as<Suppress>() != nullptr || line_axis(node);
}

Form form_of(const Node& node, const AxisOrder& order) {
  if (const auto* const conv = node.as<Conv>()) {
    return conv_form(node, *conv);
  }
  if (const auto* const pool = node.as<Pool>()) {
    return pool_form(node, *pool);
  }
  if (node.as<MatMul>() != nullptr) {
    return matmul_form(node);
  }
  if (const auto* const reduce = node.as<Reduce>()) {
    return reduce_form(node, *reduce, order);
  }
  if (const auto* const normalize = node.as<Normalize>()) {
    return line_form(node, Normalization{normalize->kind, normalize->epsilon}, normalize->axis,
                     order);
  }
  if (const auto* const scan = node.as<Scan>()) {
    return line_form(node, Scanning{scan->combine}, scan->axis, order);
  }
  if (const auto* const sort = node.as<Sort>()) {
    Form form = line_form(node, Sorting{sort->descending, sort->run}, sort->axis, order);
    if (sort->run > 1) {
      // A merge reads each element many times.
      form.operands[0].use = OperandUse::filter;
      form.operands[0].order = order;
    }
    return form;
  }
  if (const auto* const scatter = node.as<Scatter>()) {
    return scatter_form(node, *scatter);
  }
  if (const auto* const suppress = node.as<Suppress>()) {
    return suppress_form(node, *suppress);
  }
  return {Pointwise{}, {}, IndexMap::transpose(node.shape(), order)};
}

}  // namespace tenon
