// One warp's product of 16 rows by 8 columns over 32 bytes of depth, for each element type.
#pragma once

#include "backends/cuda/kernels/basics.cuh"

namespace tenon {

constexpr int step_bytes = 32;
/// A row of a swizzled tile in shared memory.
constexpr int slab_bytes = 128;

/// A layer norm inside a product: see row_deviation.cuh. There is none if `length` is 0.
struct RowNorm {
  int length;
  unsigned epsilon_bits;
};

/// A convolution's sizes. `channels` is padded as the kernel needs.
struct ContractionShape {
  int groups;
  int images;
  SweepAxis z;
  SweepAxis y;
  SweepAxis x;
  int channels;
  int features;
  RowNorm norm;
};

/// Elements 0 and 1 lie in row `lane / 4`, from column `lane % 4 * 2` on; 2 and 3 lie 8 rows down.
struct FloatSums {
  float value[4];

  float total(int number) const { return value[number]; }
  void scale(int number, float factor) { value[number] *= factor; }
  void clear(int number) { value[number] = 0; }
};

struct IntegerSums {
  int value[4];

  float total(int number) const { return static_cast<float>(value[number]); }
};

/// For the types that tensor cores take as they are.
struct PlainFragments {
  template <int words>
  struct Fragment {
    unsigned value[words];
  };

  template <int words>
  static Fragment<words> prepare(const unsigned (&bits)[words]) {
    Fragment<words> fragment;
#pragma unroll
    for (int word = 0; word < words; ++word) {
      fragment.value[word] = bits[word];
    }
    return fragment;
  }
};

/// For Half and BFloat16.
template <typename Element>
struct TensorCore : PlainFragments {
  using Sums = FloatSums;

  /// Two tiles of sums, as the left operand of another product.
  static Fragment<4> from_sums(const float (*tiles)[4]) {
    return {{narrow_to_word<Element>(tiles[0]), narrow_to_word<Element>(tiles[0] + 2),
             narrow_to_word<Element>(tiles[1]), narrow_to_word<Element>(tiles[1] + 2)}};
  }

  /// Two right operands for `from_sums`, from a matrix that has a row for each step of depth.
  static void load_transposed(unsigned (&bits)[4], const char* corner, int pitch) {
    ptx::load_matrices_transposed(
        bits, corner + threadIdx.x % 16 * pitch + threadIdx.x / 16 % 2 * chunk_bytes);
  }

  static void multiply(Sums& sums, const Fragment<4>& left, const Fragment<2>& right) {
    if constexpr (same_type<Element, Half>) {
      ptx::multiply_halves(sums.value, left.value, right.value);
    } else {
      ptx::multiply_bfloats(sums.value, left.value, right.value);
    }
  }
};

/// The right operand holds signed bytes.
template <>
struct TensorCore<Level> : PlainFragments {
  using Sums = IntegerSums;

  static void multiply(Sums& sums, const Fragment<4>& left, const Fragment<2>& right) {
    ptx::multiply_bytes(sums.value, left.value, right.value);
  }
};

/// FP32 accuracy from TF32 units: each operand is a high part of 11 bits plus a low part, and three
/// of the four partial products matter. TF32 has FP32's exponents, so the whole range is covered.
template <>
struct TensorCore<float> {
  template <int words>
  struct Fragment {
    unsigned high[words];
    unsigned low[words];
  };

  struct Sums {
    float value[4];
    float correction[4];

    /// An infinity has no low part, and would turn the correction into NaN.
    float total(int number) const {
      return value[number] - value[number] == 0 ? value[number] + correction[number]
                                                : value[number];
    }
    void scale(int number, float factor) {
      value[number] *= factor;
      correction[number] *= factor;
    }
    void clear(int number) {
      value[number] = 0;
      correction[number] = 0;
    }
  };

  /// One tile of sums, as the left operand of another product, with its even columns first.
  static Fragment<4> from_sums(const float (*tiles)[4]) {
    return prepare({__float_as_uint(tiles[0][0]), __float_as_uint(tiles[0][2]),
                    __float_as_uint(tiles[0][1]), __float_as_uint(tiles[0][3])});
  }

  static void load_transposed(unsigned (&bits)[4], const char* corner, int pitch) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const char* const row = corner + (threadIdx.x % 4 * 2 + word % 2) * pitch;
      bits[word] =
          reinterpret_cast<const unsigned*>(row)[word / 2 * 8 + threadIdx.x % warp_size / 4];
    }
  }

  template <int words>
  static Fragment<words> prepare(const unsigned (&bits)[words]) {
    Fragment<words> fragment;
#pragma unroll
    for (int word = 0; word < words; ++word) {
      const float value = __uint_as_float(bits[word]);
      // One operand must be rounded, or the product of low parts that is left out would be a bias.
      // The right one is, except where that could overflow or spoil a NaN.
      const bool rounds = words == 2 && scalar::abs(value) < 3e38F;
      fragment.high[word] = (bits[word] + (rounds ? 0x1000U : 0U)) & ~0x1fffU;
      fragment.low[word] = __float_as_uint(value - __uint_as_float(fragment.high[word]));
    }
    return fragment;
  }

  static void multiply(Sums& sums, const Fragment<4>& left, const Fragment<2>& right) {
    // Tensor cores truncate as they accumulate, which would bias a long sum, so add outside them.
    float step[4] = {};
    ptx::multiply_tf32(step, left.high, right.high);
    ptx::multiply_tf32(sums.correction, left.low, right.high);
    ptx::multiply_tf32(sums.correction, left.high, right.low);
#pragma unroll
    for (int number = 0; number < 4; ++number) {
      sums.value[number] += step[number];
    }
  }
};

/// Starts a warpgroup's products of the first `bytes` of a slab, for tiles of 64 rows.
/// `Instruction::run` is one product, as wide as the sums.
template <typename Instruction, int bytes, int row_tiles, int column_tiles>
void start_warpgroup_products(typename Instruction::Sums (&sums)[row_tiles][column_tiles],
                              const char* left, const char* right) {
  const unsigned long long rows = ptx::swizzled_matrix(left);
  const unsigned long long columns = ptx::swizzled_matrix(right);
  ptx::begin_warpgroup_products();
#pragma unroll
  for (int offset = 0; offset < bytes; offset += step_bytes) {
#pragma unroll
    for (int row = 0; row < row_tiles; ++row) {
      // A description counts addresses in chunks.
      Instruction::run(sums[row], rows + (row * 64 * slab_bytes + offset) / chunk_bytes,
                       columns + offset / chunk_bytes);
    }
  }
  ptx::commit_warpgroup_products();
}

inline int swizzled(int row, int chunk) {
  return row * slab_bytes + (chunk ^ (row & 7)) * chunk_bytes;
}

/// What this lane names to load one step of its warp's 16 rows, in a warpgroup's swizzled slab.
inline const char* warp_row_in(const char* slab, int step) {
  return slab + swizzled(threadIdx.x / warp_size % 4 * 16 + threadIdx.x % 16,
                         2 * step + threadIdx.x / 16 % 2);
}

template <typename Sums, int row_tiles, int column_tiles>
void pin_sums(Sums (&sums)[row_tiles][column_tiles]) {
#pragma unroll
  for (int number = 0; number < row_tiles * column_tiles * 4; ++number) {
    ptx::pin_sum(sums[number / 4 / column_tiles][number / 4 % column_tiles].value[number % 4]);
  }
}

template <typename Sums, int row_tiles, int column_tiles>
void finish_warpgroup_products(Sums (&sums)[row_tiles][column_tiles]) {
  ptx::wait_for_warpgroup_products<0>();
  pin_sums(sums);
}

/// Adds a warpgroup's product of floats, in split form, over the first `bytes` of a slab of 64
/// rows. The weights are finite and were split when they were packed; the rows are split here.
template <typename Instruction, int bytes, int column_tiles>
void add_split_products(FloatSums (&sums)[1][column_tiles], const char* rows,
                        const char* high_weights, const char* low_weights) {
  constexpr int steps = bytes / step_bytes;
  unsigned whole[steps][4];
  unsigned high[steps][4];
  unsigned low[steps][4];
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    ptx::load_matrices(whole[step], warp_row_in(rows, step));
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      // An infinity takes part in the main product alone, since a correction would make it NaN.
      const float value = __uint_as_float(whole[step][word]);
      const float finite = scalar::abs(value) < __uint_as_float(0x7f800000U) ? value : 0;
      high[step][word] = __float_as_uint(finite) & ~0x1fffU;
      low[step][word] = __float_as_uint(finite - __uint_as_float(high[step][word]));
      ptx::pin(high[step][word]);
      ptx::pin(low[step][word]);
    }
  }
  // Tensor cores truncate as they accumulate, so small products go first, and slabs are added
  // outside.
  FloatSums slab[1][column_tiles];
  const unsigned long long high_columns = ptx::swizzled_matrix(high_weights);
  const unsigned long long low_columns = ptx::swizzled_matrix(low_weights);
  ptx::begin_warpgroup_products();
  Instruction::start(slab[0], low[0], high_columns);
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    if (step > 0) {
      Instruction::run(slab[0], low[step], high_columns + 2 * step);
    }
    Instruction::run(slab[0], high[step], low_columns + 2 * step);
  }
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    Instruction::run(slab[0], whole[step], high_columns + 2 * step);
  }
  ptx::commit_warpgroup_products();
  finish_warpgroup_products(slab);
#pragma unroll
  for (int number = 0; number < 4 * column_tiles; ++number) {
    sums[0][number / 4].value[number % 4] += slab[0][number / 4].value[number % 4];
  }
}

}  // namespace tenon
