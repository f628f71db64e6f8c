// The CPU's inner loops. Each is compiled for every instruction set, and Highway picks at run time.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/selection_math.h"
#include "ir/ops.h"

namespace tenon::cpu {

/// Rows of contiguous elements, `stride` elements apart. A stride of 0 repeats one row.
struct Plane {
  void* data = nullptr;
  int64_t stride = 0;
};

/// Applies a scalar function to planes of floats. The result may be one of the operands.
using FloatLoop = void (*)(const Plane* operands, Plane result, int64_t rows, int64_t columns);

/// Multiplies a few rows of an image by a panel of weights that is a few vectors wide.
struct ProductBlock {
  /// Where each row's channels start, for each tap: `pixels[tap * pixel_stride + row]`.
  const float* const* pixels;
  int64_t pixel_stride;
  int64_t taps;
  int64_t first_channel;
  int64_t channels;
  /// A row of the panel for each tap and channel.
  const float* weights;
  /// Rows as wide as the panel.
  float* sums;
  bool adds_to_sums;
  /// Memory to fetch into the cache meanwhile, a line for each row of the panel.
  const float* upcoming;
};

using ProductLoop = void (*)(const ProductBlock&);

constexpr int max_block_rows = 8;
constexpr int max_block_vectors = 4;

/// Combines the taps of some rows, for a range of channels.
struct StencilBlock {
  const float* const* pixels;
  int64_t pixel_stride;
  int64_t taps;
  int64_t rows;
  int64_t first_channel;
  int64_t channels;
  /// A row for each tap, or nothing for a pool.
  const float* weights;
  int64_t weight_stride;
  /// Whether to take the maximum rather than the sum.
  bool takes_maximum;
  /// Dense rows of `channels`.
  float* results;
};

/// Boxes field by field. A place that holds zeros overlaps nothing.
struct BoxGroup {
  static constexpr int size = 16;
  std::array<float, size> top;
  std::array<float, size> left;
  std::array<float, size> bottom;
  std::array<float, size> right;
  std::array<float, size> area;

  scalar::Box operator[](int place) const {
    return {top[place], left[place], bottom[place], right[place], area[place]};
  }
};

/// The loops of the best instruction set that this processor has.
struct Simd {
  std::string name;
  int lanes;
  int registers;
  /// Nothing for a function whose operands or result are not all floats.
  FloatLoop (*float_loop)(ScalarFunction);
  ProductLoop (*product_loop)(int rows, int vectors);
  void (*stencil)(const StencilBlock&);
  void (*normalize)(NormalizeKind, float epsilon, float* line, int64_t length);
  /// Whether a box overlaps any in `count` groups by more than `limit`, which is not negative.
  bool (*overlaps_any)(scalar::Box, const BoxGroup* groups, int64_t count, float limit);
};

Simd best_simd();

}  // namespace tenon::cpu
