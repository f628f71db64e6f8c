#include "compose/layers.h"

#include <algorithm>

#include "compose/math.h"
#include "compose/views.h"

namespace tenon {
namespace {

Value channels_last(Builder& builder, Value image, const AxisRoles& roles, int64_t block) {
  if (image.rank() != 4 || block < 1) {
    throw error("cannot move blocks of {} pixels in {}", block, image);
  }
  return move_axis(builder, image, roles.axis_of('C'), 3);
}

}  // namespace

void require_window_rank(const Window& window, std::size_t rank) {
  const auto positive = [](int64_t step) { return step > 0; };
  if (window.strides.size() != rank || window.dilations.size() != rank ||
      window.before.size() != rank || window.after.size() != rank ||
      !std::ranges::all_of(window.strides, positive) ||
      !std::ranges::all_of(window.dilations, positive)) {
    throw error("expected a positive stride and dilation, and padding, for each of {} spatial axes",
                rank);
  }
}

void pad_to_same(Window& window, const Shape& image_extents, const Shape& sizes, OddPadding odd) {
  require_window_rank(window, sizes.size());
  require_window_rank(window, image_extents.size());
  for (int axis = 0; axis < count_of(sizes); ++axis) {
    const Expr& extent = image_extents[axis];
    const int64_t stride = window.strides[axis];
    const Expr last_start = (ceil_div(extent, stride) - 1) * stride;
    const Expr overhang = last_start + window.span(axis, sizes[axis]) - extent;
    const Expr total = max(overhang, 0);
    window.before[axis] = odd == OddPadding::after ? total / 2 : total - total / 2;
    // Cropping what no window reads gives all layers of one stride one expression for their extent.
    window.after[axis] = (extent.is_constant() ? total : overhang) - window.before[axis];
  }
}

Shape spatial_shape(Value tensor, const AxisRoles& roles) {
  if (count_of(roles.letters) != tensor.rank()) {
    throw error("expected the {} axes {}, found {}", roles.letters.size(), roles.letters, tensor);
  }
  return permuted(tensor.shape(), roles.spatial_axes());
}

Value average_pool(Builder& builder, const Pool& sum, Value image, const Shape& counted_before,
                   const Shape& counted_after) {
  const DataType wide = compute_type(image.element());
  const Value totals = builder.add(sum, {cast(builder, image, wide)});
  const std::vector<int> axes = sum.image_axes.spatial_axes();
  Shape shape(image.rank(), 1);
  Expr count = 1;
  for (int number = 0; number < count_of(axes); ++number) {
    const int axis = axes[number];
    const int64_t dilation = sum.window.dilations[number];
    const Expr start = Expr::index(axis, totals.shape()[axis]) * sum.window.strides[number] -
                       sum.window.before[number];
    const Expr end = image.shape()[axis] + counted_after[number];
    const Expr first_tap = max(ceil_div(-counted_before[number] - start, dilation), 0);
    const Expr taps = min(ceil_div(end - start, dilation), sum.sizes[number]) - first_tap;
    count *= taps;
    shape[axis] = taps.depends_on(axis) ? totals.shape()[axis] : 1;
  }
  const Formula counts(builder, cast(builder, builder.add(Iota{{shape, {count}}}), wide));
  const Formula sums(builder, totals);
  return cast(builder, is_real(wide) ? sums * (counts.number(1) / counts) : sums / counts,
              image.element());
}

IndexMap window_map(const Pool& pool, const TensorType& image) {
  IndexMap map{.shape = pool.infer({image}).shape};
  map.shape.insert(map.shape.end(), pool.sizes.begin(), pool.sizes.end());
  const std::vector<Expr> at = index_variables(map.shape);
  map.source.assign(at.begin(), at.begin() + image.rank());
  const std::vector<int> axes = pool.image_axes.spatial_axes();
  for (int number = 0; number < count_of(axes); ++number) {
    map.source[axes[number]] = at[axes[number]] * pool.window.strides[number] +
                               at[image.rank() + number] * pool.window.dilations[number] -
                               pool.window.before[number];
  }
  map.require_within(image.shape);
  return map;
}

Value offsets_of_maxima(Builder& builder, const Pool& pool, Value image) {
  using F = ScalarFunction;
  const IndexMap windows = window_map(pool, image.type());
  const Extents window_axes = axes_between(image.rank(), count_of(windows.shape));
  const Value offsets = builder.add(Iota{{image.shape(), {row_major_offset(image.shape())}}});
  const Formula places(builder, builder.view(offsets, windows, max_extent));
  const Formula pixels(builder, image);
  const double lowest = identity_of(F::max, image.element());
  const Formula keys(
      builder, builder.view(where(is_nan(pixels), pixels.number(lowest), image), windows, lowest));
  const Formula is_best = keys.call(F::equal, reduce(builder, F::max, keys, window_axes, true));
  const Value best = reduce(builder, F::min, where(is_best, places, places.number(max_extent)),
                            window_axes, false);
  const Value first = reduce(builder, F::min, places, window_axes, false);
  const Value flat = flatten_from(builder, image, 0);
  return where(is_nan({builder, builder.add(Gather{0}, {flat, first})}), first, best);
}

Value neighbourhood_sums(Builder& builder, Value input, int axis, int64_t before, int64_t after) {
  if (std::min(before, after) < 0) {
    throw error("a neighbourhood cannot reach from {} to {}", -before, after);
  }
  const auto reach = [&](int64_t places) {
    return min(std::min(places, max_extent), input.shape()[axis]);
  };
  IndexMap windows = IndexMap::identity(input.shape());
  windows.shape.push_back(reach(before) + 1 + reach(after));
  windows.source[axis] += Expr::index(input.rank(), windows.shape.back()) - reach(before);
  windows.require_within(input.shape());
  return reduce(builder, ScalarFunction::add, builder.view(input, windows), {-1}, false);
}

Value space_to_depth(Builder& builder, Value image, const AxisRoles& roles, int64_t block,
                     BlockOrder order) {
  const Value last = channels_last(builder, image, roles, block);
  const Shape& from = last.shape();
  const Shape parts{from[0], from[1] / block, block, from[2] / block, block, from[3]};
  const Value swapped = transpose(
      builder, reshape(builder, last, parts),
      order == BlockOrder::pixels_inner ? Extents{0, 1, 3, 5, 2, 4} : Extents{0, 1, 3, 2, 4, 5});
  const Value moved =
      reshape(builder, swapped, {from[0], parts[1], parts[3], from[3] * block * block});
  return move_axis(builder, moved, 3, roles.axis_of('C'));
}

Value depth_to_space(Builder& builder, Value image, const AxisRoles& roles, int64_t block,
                     BlockOrder order) {
  const Value last = channels_last(builder, image, roles, block);
  const Shape& from = last.shape();
  const Expr depth = from[3] / (Expr(block) * block);
  const bool pixels_inner = order == BlockOrder::pixels_inner;
  Shape parts{from[0], from[1], from[2], block, block};
  parts.insert(parts.begin() + (pixels_inner ? 3 : 5), depth);
  const Value swapped =
      transpose(builder, reshape(builder, last, parts),
                pixels_inner ? Extents{0, 1, 4, 2, 5, 3} : Extents{0, 1, 3, 2, 4, 5});
  const Value moved = reshape(builder, swapped, {from[0], from[1] * block, from[2] * block, depth});
  return move_axis(builder, moved, 3, roles.axis_of('C'));
}

Moments moments_over(Builder& builder, Value input, const Extents& axes) {
  const Formula wide(builder, cast(builder, input, compute_type(input.element())));
  const Value centre = mean(builder, wide, axes, true);
  const Formula centred = wide - centre;
  return {centre, mean(builder, centred * centred, axes, true)};
}

Moments channel_moments(Builder& builder, Value input, int channel_axis) {
  Extents others = axes_between(0, input.rank());
  std::erase(others, channel_axis);
  const auto [centre, variance] = moments_over(builder, input, others);
  return {squeeze(builder, centre, others), squeeze(builder, variance, others)};
}

Value batch_norm(Builder& builder, Value input, int channel_axis,
                 const BatchNormParameters& parameters) {
  const DataType wide = compute_type(input.element());
  const auto widened = [&](Value value) { return Formula(builder, cast(builder, value, wide)); };
  const Formula deviation = widened(parameters.variance) + parameters.epsilon;
  const Formula factor = widened(parameters.scale) * deviation.call(ScalarFunction::rsqrt);
  const Formula shift = widened(parameters.offset) - widened(parameters.mean) * factor;
  const Formula scaled = widened(input) * along_axis(builder, factor, input, channel_axis);
  return cast(builder, scaled + along_axis(builder, shift, input, channel_axis), input.element());
}

Value normalize_trailing(Builder& builder, const Normalize& op, Value input) {
  return reshape(builder, builder.add(op, {flatten_from(builder, input, op.axis)}), input.shape());
}

}  // namespace tenon
