#pragma once

#include <cstdint>
#include <iterator>
#include <numeric>
#include <vector>

#include "tenon/error.h"
#include "tenon/tensor.h"

namespace tenon {

using std::int64_t;

/// Quotient and remainder that round toward minus infinity, for a positive divisor.
constexpr int64_t floor_div(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}

constexpr int64_t floor_mod(int64_t value, int64_t divisor) {
  return value % divisor + (value % divisor < 0 ? divisor : 0);
}

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return -floor_div(-value, divisor); }

constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

inline int64_t checked_add(int64_t left, int64_t right) {
  int64_t sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) {
    throw Error("a size is too large: it overflows 64 bits");
  }
  return sum;
}

inline int64_t checked_multiply(int64_t left, int64_t right) {
  int64_t result = 0;
  if (__builtin_mul_overflow(left, right, &result)) {
    throw Error("a size is too large: it overflows 64 bits");
  }
  return result;
}

template <typename Range>
int64_t product(const Range& factors) {
  return std::accumulate(std::begin(factors), std::end(factors), int64_t{1}, checked_multiply);
}

/// The length of a container, in the type that counts axes, operands and kernels.
template <typename Range>
int count_of(const Range& range) {
  return static_cast<int>(std::size(range));
}

/// 0, 1, ... `count` - 1.
inline std::vector<int> first_integers(int count) {
  std::vector<int> integers(count);
  std::ranges::iota(integers, 0);
  return integers;
}

/// Steps a row-major position through `shape`; false once it wraps round to the start.
inline bool next_position(Extents& position, const Extents& shape) {
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    if (++position[axis] < shape[axis]) {
      return true;
    }
    position[axis] = 0;
  }
  return false;
}

/// Calls `visit` with every position within `shape`, in row-major order.
template <typename Visit>
void for_each_position(const Extents& shape, const Visit& visit) {
  if (product(shape) == 0) {
    return;
  }
  Extents position(shape.size(), 0);
  do {
    visit(std::as_const(position));
  } while (next_position(position, shape));
}

}  // namespace tenon
