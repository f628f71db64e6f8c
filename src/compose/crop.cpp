#include "compose/crop.h"

#include <limits>

#include "compose/resize.h"
#include "compose/sizes.h"
#include "compose/views.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// What is known of each box, ready to broadcast over its rows and columns.
Formula by_box(Builder& builder, Value values) {
  return {builder,
          values.rank() == 0 ? values : reshape(builder, values, {values.shape()[0], 1, 1})};
}

/// Where the `count` samples of each box lie along an image's axis, whose last pixel is `last`.
Formula sample_coordinates(Builder& builder, Value boxes, int axis, Formula last,
                           const Expr& count) {
  const Formula start = by_box(builder, slice(builder, boxes, 1, {axis, 1}));
  const Formula end = by_box(builder, slice(builder, boxes, 1, {axis + 2, 1}));
  const Formula steps = real_extent(builder, count - 1);
  const Formula positions(builder, unsqueeze(builder, real_positions(builder, count), {1 - axis}));
  // The last bit decides whether a sample on the edge is inside. A clamp that changes nothing keeps
  // a compiler from fusing a product into the sum, which would round differently.
  const auto rounded = [](Formula product) {
    return product.call(F::max, std::numeric_limits<float>::lowest());
  };
  const Formula spread =
      rounded(start * last) + rounded(positions * ((end - start) * last / steps));
  return where(steps < 1.0, (start + end) * 0.5 * last, spread);
}

}  // namespace

CropSource crop_source(Builder& builder, Value images, Value owners) {
  const Shape& from = images.shape();
  const Formula wide(builder, cast(builder, owners, DataType::i64));
  return {reshape(builder, cast(builder, images, DataType::f32),
                  {from[0] * from[1] * from[2], from[3]}),
          wide * dimension_value(builder, from[1] * from[2]), dimension_value(builder, from[1]),
          dimension_value(builder, from[2])};
}

Value crop_and_resize(Builder& builder, const CropSource& source, Value boxes, const Shape& size,
                      const CropOptions& options) {
  const auto converted = [&](Value number, DataType type) {
    return Formula(builder, cast(builder, number, type));
  };
  const Formula width = by_box(builder, source.width);
  const Formula last_row = converted(by_box(builder, source.height) - 1.0, DataType::f32);
  const Formula last_column = converted(width - 1.0, DataType::f32);
  const Formula y = sample_coordinates(builder, boxes, 0, last_row, size[0]);
  const Formula x = sample_coordinates(builder, boxes, 1, last_column, size[1]);

  const Formula first = by_box(builder, source.first_pixel);
  const auto pixel = [&](Value row, Value column) {
    const Value offsets =
        first + converted(row, DataType::i64) * width + converted(column, DataType::i64);
    return Formula(builder, builder.add(Gather{0}, {source.pixels, offsets}));
  };
  const auto in_channels = [&](Value value) {
    return Formula(builder, unsqueeze(builder, value, {3}));
  };
  const auto nearest = [](Formula at) {
    const Formula below = at.call(F::floor);
    return where(at - below < 0.5, below, below + 1.0);
  };
  const auto interpolated = [&](Formula at, const auto& sample) {
    const Formula below = at.call(F::floor);
    const Formula low = sample(below);
    return low + (sample(at.call(F::ceil)) - low) * in_channels(at - below);
  };
  const auto along_row = [&](Value row) {
    return interpolated(x, [&](Value column) { return pixel(row, column); });
  };
  const auto is_outside = [&](Formula at, Formula last) {
    return (at < 0.0).call(F::logical_or, last < at);
  };
  return where(in_channels(is_outside(y, last_row).call(F::logical_or, is_outside(x, last_column))),
               builder.scalar(DataType::f32, options.outside),
               options.takes_nearest ? pixel(nearest(y), nearest(x)) : interpolated(y, along_row));
}

}  // namespace tenon
