#include "compose/resize.h"

#include "compose/sizes.h"
#include "compose/views.h"
#include "reference/fold.h"

namespace tenon {

Formula real_extent(Builder& builder, const Expr& extent) {
  return Formula(builder, dimension_value(builder, extent)).as(DataType::f32);
}

Formula real_positions(Builder& builder, const Expr& count) {
  return Formula(builder, positions_along(builder, {count}, 0)).as(DataType::f32);
}

Formula sample_at(Value image, int axis, Formula coordinates) {
  Builder& builder = coordinates.builder();
  const Formula positions(builder, cast(builder, relu(coordinates), DataType::i32));
  const Value last = builder.dims(DataType::i32, {}, {image.shape()[axis] - 1});
  return {builder, builder.add(Gather{axis}, {image, positions.call(ScalarFunction::min, last)})};
}

Formula sample_linearly(Value image, int axis, Formula coordinates) {
  Builder& builder = coordinates.builder();
  const Formula below = coordinates.call(ScalarFunction::floor);
  const Formula low = sample_at(image, axis, below);
  const Formula high = sample_at(image, axis, coordinates.call(ScalarFunction::ceil));
  const Value weights = cast(builder, coordinates - below, image.element());
  return low + (high - low) * along_axis(builder, weights, low, axis);
}

Formula cubic_weight(Formula distance, double sharpness) {
  const Formula near = (distance * (sharpness + 2) - (sharpness + 3)) * distance * distance + 1.0;
  const Formula far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * sharpness;
  return where(distance < 1.0, near, where(distance < 2.0, far, distance.number(0)));
}

Formula sample_with_taps(Value image, int axis, Formula below, Formula fraction, const Taps& taps) {
  Builder& builder = below.builder();
  const Formula extent = real_extent(builder, image.shape()[axis]);
  const Formula zero = below.number(0);
  const auto spread = [&](Formula weights, Value like) {
    return along_axis(builder, cast(builder, weights, image.element()), like, axis);
  };
  Formula total(builder, builder.scalar(image.element(), 0));
  Formula total_weight = zero;
  for (int offset = 1 - taps.reach; offset <= taps.reach; ++offset) {
    const Formula tap = below + offset;
    Formula weight = taps.weight((fraction - offset).call(ScalarFunction::abs));
    if (taps.drops_outside) {
      weight = where(tap < 0.0, zero, where(tap < extent, weight, zero));
    }
    const Formula samples = sample_at(image, axis, tap);
    total = total + samples * spread(weight, samples);
    total_weight = total_weight + weight;
  }
  return total / spread(total_weight, total);
}

Expr tap_count(Formula wanted, const Expr& bound) {
  const Value count = clamp(wanted, 1, max_extent).as(DataType::i64);
  const std::optional<double> known = uniform_value(count);
  return known ? Extent{.bound = bound}.clamped(static_cast<int64_t>(*known))
               : wanted.builder().extent(count, bound);
}

Value sum_of_taps(Value image, int axis, Formula taps, Value weights) {
  Builder& builder = taps.builder();
  const Formula samples(builder, builder.add(Gather{axis}, {image, taps.as(DataType::i32)}));
  const Value spread = unsqueeze(builder, cast(builder, weights, image.element()),
                                 axes_between(2, image.rank() - axis + 1));
  return reduce(builder, ScalarFunction::add, samples * spread, {axis + 1}, false);
}

std::optional<Value> repeat_slices(Builder& builder, Value image, int axis, const Expr& to) {
  for (const int64_t factor : {1, 2, 4, 8}) {
    if (to == image.shape()[axis] * factor) {
      IndexMap map = IndexMap::identity(image.shape());
      map.shape[axis] = to;
      map.source[axis] = Expr::index(axis, to) / factor;
      return builder.view(image, map);
    }
  }
  return std::nullopt;
}

}  // namespace tenon
