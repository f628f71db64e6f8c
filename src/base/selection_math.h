// What sorting and suppression mean. Like scalar_math.h, it is also compiled into CUDA kernels.
#pragma once

#include "base/scalar_math.h"

namespace tenon::scalar {

/// The ascending order of a sort, in which NaN is the greatest.
template <typename T>
bool sorts_below(T left, T right) {
  return left < right || (equal(left, left) && not_equal(right, right));
}

struct Box {
  float top;
  float left;
  float bottom;
  float right;
  float area;

  /// From any two opposite corners.
  static Box between(float y1, float x1, float y2, float x2) {
    return {lesser(y1, y2), lesser(x1, x2), greater(y1, y2), greater(x1, x2),
            area_of(abs(y2 - y1), abs(x2 - x1))};
  }

  /// Intersection over union. A box without area overlaps nothing.
  float overlap(const Box& other) const {
    const float height = lesser(bottom, other.bottom) - greater(top, other.top);
    const float width = lesser(right, other.right) - greater(left, other.left);
    const float shared = area_of(greater(height, 0), greater(width, 0));
    return shared > 0 ? shared / (area + other.area - shared) : 0;
  }

  /// Never fused into a sum, whose last bit can decide whether an overlap passes its threshold.
  static float area_of(float height, float width) {
#ifdef __CUDACC_RTC__
    return __fmul_rn(height, width);
#else
    return height * width;
#endif
  }

  static float lesser(float a, float b) { return b < a ? b : a; }
  static float greater(float a, float b) { return a < b ? b : a; }
};

struct SuppressionRule {
  /// A box that overlaps a chosen one by more than this is dropped.
  float max_overlap;
  /// A box must score more than this.
  float min_score;
  /// If it is positive, overlap lowers a box's score instead of dropping it.
  float sigma;

  bool is_soft() const { return sigma > 0; }
  float decay(float overlap) const { return exp(-0.5F / sigma * overlap * overlap); }
};

}  // namespace tenon::scalar
