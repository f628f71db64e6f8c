// Layers that are short compositions of Conv, Pool, Normalize and views.
#pragma once

#include "ir/builder.h"

namespace tenon {

/// Where the extra element goes when "same" padding is odd.
enum class OddPadding : std::uint8_t { after, before };

/// Throws unless the window has a positive stride and dilation, and padding, for `rank` axes.
void require_window_rank(const Window& window, std::size_t rank);

/// Sets the padding so that each extent becomes the image's over the stride, rounded up.
void pad_to_same(Window& window, const Shape& image_extents, const Shape& sizes, OddPadding odd);

/// Extents along the spatial axes.
Shape spatial_shape(Value tensor, const AxisRoles& roles);

/// The adjoint of `forward`: spreads `input`, which is shaped like that convolution's result, back
/// over an image with the spatial extents `extents`. The filter is the forward one.
Value conv_transpose(Builder& builder, const Conv& forward, Value input, Value filter,
                     const Shape& extents);

/// The mean of each window of `sum`. Its divisor counts the elements that lie within the image
/// widened by `counted_before` and `counted_after`.
Value average_pool(Builder& builder, const Pool& sum, Value image, const Shape& counted_before,
                   const Shape& counted_after);

/// Each window of a pool: the pool's result has a further axis for each of the window's.
IndexMap window_map(const Pool& pool, const TensorType& image);

/// The row-major offset in the image of each window's first greatest element. NaN wins only if it
/// comes first.
Value offsets_of_maxima(Builder& builder, const Pool& pool, Value image);

/// For each element, the sum of those from `before` places before it to `after` places after it.
Value neighbourhood_sums(Builder& builder, Value input, int axis, int64_t before, int64_t after);

/// What changes fastest along the channels that hold a block of pixels.
enum class BlockOrder : std::uint8_t { channels_inner, pixels_inner };

/// Moves square blocks of pixels into the channels of an image with 4 axes, and back.
Value space_to_depth(Builder& builder, Value image, const AxisRoles& roles, int64_t block,
                     BlockOrder order);
Value depth_to_space(Builder& builder, Value image, const AxisRoles& roles, int64_t block,
                     BlockOrder order);

/// In the compute type. The axes that they are taken over keep an extent of 1.
struct Moments {
  Value mean;
  Value variance;
};

Moments moments_over(Builder& builder, Value input, const Extents& axes);
/// The same over all other axes, as vectors.
Moments channel_moments(Builder& builder, Value input, int channel_axis);

/// The vectors of a batch norm, with an element for each channel.
struct BatchNormParameters {
  Value scale;
  Value offset;
  Value mean;
  Value variance;
  double epsilon;
};

Value batch_norm(Builder& builder, Value input, int channel_axis,
                 const BatchNormParameters& parameters);

/// Normalises over all axes from `op.axis` on, taken together.
Value normalize_trailing(Builder& builder, const Normalize& op, Value input);

}  // namespace tenon
