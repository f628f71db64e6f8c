// What is left of a layer norm inside a product: each row of sums is divided by the deviation of
// the row that was multiplied.
#pragma once

#include "backends/cuda/kernels/tensor_core.cuh"

namespace tenon {

/// The sum of a row, and the sum of its squares.
using Moments = Pack<float, 2>;

template <RowNorm norm>
float inverse_deviation(float mean, float variance) {
  // A row that is constant to the last digits of its halves must give zeros, not amplified
  // rounding.
  const bool is_constant = variance <= mean * mean * 0x1p-17F;
  return is_constant ? 0 : ptx::approximate_rsqrt(variance + __uint_as_float(norm.epsilon_bits));
}

template <RowNorm norm>
float inverse_deviation(const Moments& moments) {
  constexpr float share = 1.0F / norm.length;
  const float mean = moments.lane[0] * share;
  return inverse_deviation<norm>(mean, moments.lane[1] * share - mean * mean);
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
  void add(const unsigned (&rows)[4]) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const Stored<Half, 2> pair{{rows[word]}};
      Moments& moments = parts_[word];
      moments.lane[0] += pair.get(0) + pair.get(1);
      moments.lane[1] += pair.get(0) * pair.get(0);
      moments.lane[1] += pair.get(1) * pair.get(1);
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
