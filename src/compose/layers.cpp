#include "compose/layers.h"

#include <algorithm>

#include "compose/math.h"
#include "compose/views.h"

namespace tenon {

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
  Shape lines(input.shape().begin(), input.shape().begin() + op.axis);
  lines.push_back(element_count(std::span(input.shape()).subspan(op.axis)));
  return reshape(builder, builder.add(op, {reshape(builder, input, lines)}), input.shape());
}

}  // namespace tenon
