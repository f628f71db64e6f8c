// What is left of a layer norm inside a product: each row of sums is divided by the deviation of
// the row that was multiplied.
#pragma once

#include "backends/cuda/kernels/tensor_core.cuh"

namespace tenon {

/// The sum of a row's distances from its first element, and the sum of their squares. Distances
/// from zero would lose a small variance beside a large mean.
using Moments = Pack<float, 2>;

template <RowNorm norm>
float inverse_deviation(float variance) {
  // A constant row must give zeros, not the product's rounding over the root of epsilon.
  return variance <= 0 ? 0 : ptx::approximate_rsqrt(variance + __uint_as_float(norm.epsilon_bits));
}

template <RowNorm norm>
float inverse_deviation(const Moments& moments) {
  constexpr float share = 1.0F / norm.length;
  const float mean = moments.lane[0] * share;
  return inverse_deviation<norm>(moments.lane[1] * share - mean * mean);
}

template <int width>
void scale_pack(Pack<float, width>& pack, float factor) {
#pragma unroll
  for (float& value : pack.lane) {
    value *= factor;
  }
}

/// Measures a warp's 16 rows of halves. It keeps off the tensor cores, where it would hold up the
/// products.
class RowMeter {
 public:
  /// `row` is where this lane's row of the first step starts, as for a matrix load.
  void start(const char* row) {
    unsigned bits[4];
    ptx::load_matrices(bits, row);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // The first of each four lanes has the row's first element.
      float first = threadIdx.x % 4 == 0 ? Stored<Half, 2>{{bits[half]}}.get(0) : 0;
      first += ptx::from_lane(first, 1);
      firsts_[half] = first + ptx::from_lane(first, 2);
    }
  }

  void add(const unsigned (&rows)[4]) {
#pragma unroll
    for (int item = 0; item < 8; ++item) {
      const int word = item / 2;
      const float distance = Stored<Half, 2>{{rows[word]}}.get(item % 2) - firsts_[word % 2];
      parts_[word].lane[0] += distance;
      parts_[word].lane[1] += distance * distance;
    }
  }

  /// Adds the first `bytes` of this warp's rows in a warpgroup's swizzled slab.
  template <int bytes>
  void add_slab(const char* slab, bool is_first) {
    if (is_first) {
      start(warp_row_in(slab, 0));
    }
#pragma unroll
    for (int step = 0; step < bytes / step_bytes; ++step) {
      unsigned rows[4];
      ptx::load_matrices(rows, warp_row_in(slab, step));
      add(rows);
    }
  }

  /// Those of row `8 * half + lane / 4`. The whole warp must ask.
  Moments moments(int half) const {
    Moments total;
#pragma unroll
    for (int power = 0; power < 2; ++power) {
      float value = parts_[half].lane[power] + parts_[half + 2].lane[power];
      value += ptx::from_lane(value, 1);
      total.lane[power] = value + ptx::from_lane(value, 2);
    }
    return total;
  }

 private:
  float firsts_[2] = {};
  Moments parts_[4] = {};
};

/// For the general kernel: a result program that first measures its row of `Rows`, by definition.
template <RowNorm norm, typename Rows, typename Result>
struct DividedByDeviation : Result {
  static void finish(const Parameters& parameters, const typename Result::Constants& constants,
                     const typename Result::Fetched& fetched, const Point<3>& at,
                     typename Result::Accumulator sums) {
    const auto element = [&](int number) {
      return evaluate<Rows>(parameters, Point<3>{{0, at.axis[1], number}}).lane[0];
    };
    float distances = 0;
    for (int number = 0; number < norm.length; ++number) {
      distances += element(number) - element(0);
    }
    const float mean = element(0) + distances / norm.length;
    float squares = 0;
    for (int number = 0; number < norm.length; ++number) {
      squares += (element(number) - mean) * (element(number) - mean);
    }
    scale_pack(sums, inverse_deviation<norm>(squares / norm.length));
    Result::finish(parameters, constants, fetched, at, sums);
  }
};

}  // namespace tenon
