// What is left of a layer norm inside a product: each row of sums is divided by the deviation of
// the row that was multiplied.
#pragma once

#include "backends/cuda/kernels/tensor_core.cuh"

namespace tenon {

/// The sum of a row, and the sum of its squares.
using Moments = Pack<float, 2>;

template <RowNorm norm>
float inverse_deviation(float mean, float variance) {
  // A row that is constant to the last digit of its halves must give zeros, not amplified rounding.
  const bool is_constant = variance <= mean * mean * 0x1p-20F;
  return is_constant ? 0 : scalar::rsqrt(variance + __uint_as_float(norm.epsilon_bits));
}

template <RowNorm norm>
float inverse_deviation(const Moments& moments) {
  const float mean = moments.lane[0] / norm.length;
  return inverse_deviation<norm>(mean, moments.lane[1] / norm.length - mean * mean);
}

template <int width>
void scale_pack(Pack<float, width>& pack, float factor) {
#pragma unroll
  for (float& value : pack.lane) {
    value *= factor;
  }
}

/// Measures a warp's 16 rows of halves on the tensor cores. Eight rows times themselves have their
/// squares on the diagonal, and eight rows of ones beneath them give their sums.
class RowMeter {
 public:
  void add(const unsigned (&rows)[4]) {
    constexpr unsigned ones = 0x3c003c00;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      ptx::multiply_halves(products_[half], {rows[half], ones, rows[half + 2], ones},
                           {rows[half], rows[half + 2]});
    }
  }

  /// Adds the first `bytes` of this warp's rows in a warpgroup's swizzled slab.
  template <int bytes>
  void add_slab(const char* slab) {
#pragma unroll
    for (int step = 0; step < bytes / step_bytes; ++step) {
      unsigned rows[4];
      load_warp_rows(rows, slab, step);
      add(rows);
    }
  }

  /// Those of row `8 * half + lane / 4`. The whole warp must ask.
  Moments moments(int half) const {
    const unsigned row = threadIdx.x % warp_size / 4;
    const auto on_diagonal = [&](float even, float odd) {
      float value = threadIdx.x % 4 == row / 2 ? (row % 2 == 0 ? even : odd) : 0;
      value += ptx::from_lane(value, 1);
      return value + ptx::from_lane(value, 2);
    };
    return {{on_diagonal(products_[half][2], products_[half][3]),
             on_diagonal(products_[half][0], products_[half][1])}};
  }

 private:
  float products_[2][4] = {};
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
    float mean = 0;
    for (int number = 0; number < norm.length; ++number) {
      mean += element(number);
    }
    mean /= norm.length;
    float squares = 0;
    for (int number = 0; number < norm.length; ++number) {
      squares += (element(number) - mean) * (element(number) - mean);
    }
    scale_pack(sums, inverse_deviation<norm>(mean, squares / norm.length));
    Result::finish(parameters, constants, fetched, at, sums);
  }
};

}  // namespace tenon
