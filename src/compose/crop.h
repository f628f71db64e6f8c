// TensorFlow's CropAndResize, which the detectors' plugins share.
#pragma once

#include "ir/builder.h"

namespace tenon {

/// The image that each box reads. The last three are 64-bit scalars, or have one element a box.
struct CropSource {
  /// [pixels, channels], in FP32.
  Value pixels;
  Value first_pixel;
  Value height;
  Value width;
};

/// For channels-last images, and the number of each box's own.
CropSource crop_source(Builder& builder, Value images, Value owners);

struct CropOptions {
  bool takes_nearest = false;
  /// What a sample beyond the image gives.
  double outside = 0;
};

/// Samples each of `boxes`, [B, 4] as (y1, x1, y2, x2) from 0 to 1, to [B, size..., channels].
Value crop_and_resize(Builder& builder, const CropSource& source, Value boxes, const Shape& size,
                      const CropOptions& options = {});

}  // namespace tenon
