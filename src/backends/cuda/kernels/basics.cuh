// What generated code and all kernels share. The generated file first defines `Index`, an integer
// wide enough for every offset, `buffer_count` and `has_tensor_map`.
//
// A fused program is a struct that works on packs of `width` neighbouring columns, in three phases,
// so that a kernel can start loads long before it needs them:
//   constants(parameters, at)  loads weights that depend on just the group and the pack;
//   fetch(parameters, at)      loads everything else, and converts nothing;
//   finish(parameters, constants, fetched, at, accumulator)  computes, stores, and returns the
//   value.
// A `direct` program only loads, and also has `address` and `inside`, for asynchronous copies.
#pragma once

#include "backends/cuda/kernels/fast_math.cuh"
#include "backends/cuda/kernels/launch_role.h"
#include "backends/cuda/kernels/ptx.cuh"
#include "base/scalar_math.h"

namespace tenon {

constexpr int warp_size = 32;
/// The widest load, and the unit in which operands move to shared memory.
constexpr int chunk_bytes = 16;

template <bool present>
struct TensorMapSlot {};

template <>
struct TensorMapSlot<true> {
  OpaqueTensorMap tensor_map;
};

struct Parameters : TensorMapSlot<has_tensor_map> {
  LaunchHeader header;
  void* buffers[buffer_count];

  template <typename T>
  T* buffer(int number) const {
    return static_cast<T*>(buffers[number]);
  }
};

/// A position in a program. The last coordinate counts packs.
template <int rank>
struct Point {
  Index axis[rank];
};

struct SweepAxis {
  int input;
  int output;
  int size;
  int stride;
  int dilation;
  int padding;
};

template <typename T>
constexpr T divide_up(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T smaller(T left, T right) {
  return left < right ? left : right;
}

template <typename Left, typename Right>
inline constexpr bool same_type = false;
template <typename T>
inline constexpr bool same_type<T, T> = true;

/// Division of a value that is known not to be negative, which is cheaper.
inline Index quotient(Index value, Index divisor) {
  return static_cast<Index>(static_cast<UnsignedIndex>(value) /
                            static_cast<UnsignedIndex>(divisor));
}

inline Index remainder_of(Index value, Index divisor) {
  return value - quotient(value, divisor) * divisor;
}

/// Takes the lowest digit off a number.
inline Index take_digit(Index& number, Index base) {
  const Index digit = remainder_of(number, base);
  number = quotient(number, base);
  return digit;
}

struct Half {
  unsigned short bits;
};

struct BFloat16 {
  unsigned short bits;
};

/// A float that is a whole number from 0 to 255.
struct Level {
  unsigned char bits;
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool has_bfloats = false;
#else
constexpr bool has_bfloats = true;
#endif

inline float widen(Level value) { return ptx::widen_level(value.bits, 0); }
inline float widen(Half value) { return ptx::widen_half(value.bits); }
inline float widen(BFloat16 value) { return __uint_as_float(unsigned{value.bits} << 16); }
template <typename T>
T widen(T value) {
  return value;
}

template <typename Stored, typename T>
Stored narrow(T value) {
  if constexpr (same_type<Stored, Half>) {
    return {static_cast<unsigned short>(ptx::narrow_to_halves(static_cast<float>(value), 0))};
  } else if constexpr (same_type<Stored, BFloat16>) {
    const unsigned bits = __float_as_uint(static_cast<float>(value));
    const unsigned rounded = value != value ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1);
    return {static_cast<unsigned short>(rounded >> 16)};
  } else if constexpr (same_type<Stored, Level>) {
    return {static_cast<unsigned char>(ptx::narrow_to_levels(value, 0, 0, 0))};
  } else {
    return scalar::cast<Stored>(value);
  }
}

/// How many elements of a type one instruction packs into a word, or 0.
template <typename T>
inline constexpr int per_word = 0;
template <>
inline constexpr int per_word<Half> = 2;
template <>
inline constexpr int per_word<BFloat16> = has_bfloats ? 2 : 0;
template <>
inline constexpr int per_word<Level> = 4;

template <typename T>
unsigned narrow_to_word(const float* values) {
  if constexpr (same_type<T, Half>) {
    return ptx::narrow_to_halves(values[0], values[1]);
  } else if constexpr (same_type<T, BFloat16>) {
    return ptx::narrow_to_bfloats(values[0], values[1]);
  } else {
    return ptx::narrow_to_levels(values[0], values[1], values[2], values[3]);
  }
}

/// Values in registers.
template <typename T, int width>
struct Pack {
  T lane[width];
};

/// Neighbouring elements as they lie in memory, aligned so that they move in one access.
template <typename T, int width, bool in_words = per_word<T> != 0 && width * sizeof(T) % 4 == 0>
struct alignas(smaller<int>(sizeof(T) * width, chunk_bytes)) Stored {
  T elements[width];

  auto get(int lane) const { return widen(elements[lane]); }

  template <typename Value>
  static Stored from(const Pack<Value, width>& values) {
    Stored stored;
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      stored.elements[lane] = narrow<T>(values.lane[lane]);
    }
    return stored;
  }
};

/// Narrow reals stay in whole words until they are used, since unpacking would wait for the load.
template <typename T, int width>
struct alignas(smaller<int>(sizeof(T) * width, chunk_bytes)) Stored<T, width, true> {
  unsigned words[width / per_word<T>];

  float get(int lane) const {
    if constexpr (same_type<T, Level>) {
      return ptx::widen_level(words[lane / 4], lane % 4);
    } else {
      return widen(T{static_cast<unsigned short>(words[lane / 2] >> lane % 2 * 16)});
    }
  }

  static Stored from(const Pack<float, width>& values) {
    Stored stored;
#pragma unroll
    for (int word = 0; word < width / per_word<T>; ++word) {
      stored.words[word] = narrow_to_word<T>(values.lane + word * per_word<T>);
    }
    return stored;
  }
};

template <int width, typename T>
Stored<T, width> load(const T* address, bool wanted = true) {
  Stored<T, width> stored{};
  if (wanted) {
    stored = *reinterpret_cast<const Stored<T, width>*>(address);
  }
  return stored;
}

template <typename T, typename Value, int width>
void store(T* address, const Pack<Value, width>& values) {
  *reinterpret_cast<Stored<T, width>*>(address) = Stored<T, width>::from(values);
}

/// All three phases at once.
template <typename Program, int rank>
auto evaluate(const Parameters& parameters, const Point<rank>& at,
              const typename Program::Accumulator& accumulator = {}) {
  return Program::finish(parameters, Program::constants(parameters, at),
                         Program::fetch(parameters, at), at, accumulator);
}

/// Spreads `rows` by `columns` items over a block so that each thread keeps to its columns, and
/// loads their constants once. Some threads may be left without work.
template <int threads, int rows, int columns>
struct Spread {
  static constexpr int lanes = smaller(columns, threads);
  static constexpr int slots = threads / lanes;
  static constexpr int row_rounds = divide_up(rows, slots);
  static constexpr int column_rounds = divide_up(columns, lanes);

  static int row(int round) { return static_cast<int>(threadIdx.x / lanes) + round * slots; }
  static int column(int round) { return static_cast<int>(threadIdx.x % lanes) + round * lanes; }
  static bool has_row(int round) {
    return (threads % lanes == 0 || threadIdx.x < slots * lanes) &&
           ((round + 1) * slots <= rows || row(round) < rows);
  }
  static bool has_column(int round) {
    return (round + 1) * lanes <= columns || column(round) < columns;
  }
};

// Kernels overlap: each starts while those before it still run, loads what is constant, and only
// then waits. See LaunchRole.

inline void begin_kernel(const Parameters& parameters) {
  const LaunchHeader& header = parameters.header;
  if (header.role != LaunchRole::late_leader) {
    ptx::launch_dependents();
  }
}

/// For the first `threads` of each block.
inline void prefetch_upcoming(const Parameters& parameters, unsigned threads) {
  const LaunchHeader& header = parameters.header;
  constexpr unsigned line_bytes = 128;
#pragma unroll 1
  for (unsigned line = blockIdx.x * threads + threadIdx.x;
       line < header.upcoming_bytes / line_bytes; line += gridDim.x * threads) {
    ptx::prefetch_to_l2(static_cast<const char*>(header.upcoming) + line * line_bytes);
  }
}

/// Waits for all threads of a cluster of so many blocks.
template <int blocks>
void sync_blocks() {
  if constexpr (blocks > 1) {
    ptx::sync_cluster();
  } else {
    __syncthreads();
  }
}

/// No activation may be read or written before this.
inline void await_previous_stage(const Parameters& parameters) {
  if (parameters.header.role != LaunchRole::follower) {
    ptx::wait_for_previous_kernel();
  }
  if (parameters.header.role == LaunchRole::late_leader) {
    ptx::launch_dependents();
  }
}

/// Both, for all threads.
inline void await_operands(const Parameters& parameters) {
  prefetch_upcoming(parameters, blockDim.x);
  await_previous_stage(parameters);
}

inline void end_kernel(const Parameters& parameters) {
  if (parameters.header.role == LaunchRole::follower && blockIdx.x == 0 && threadIdx.x == 0) {
    ptx::wait_for_previous_kernel();
  }
}

}  // namespace tenon
