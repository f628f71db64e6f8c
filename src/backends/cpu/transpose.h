#pragma once

#include <cstdint>
#include <cstring>

namespace tenon::cpu {

/// `target[row * target_stride + column] = source[column * source_stride + row]`, for elements of
/// four bytes, in squares that every processor's narrowest vectors hold.
inline void transpose_words(const std::uint32_t* source, int64_t source_stride,
                            std::uint32_t* target, int64_t target_stride, int64_t rows,
                            int64_t columns) {
  using Four [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = std::uint32_t;
  const int64_t whole_rows = rows / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t row = 0; row < whole_rows; row += 4) {
    for (int64_t column = 0; column < whole_columns; column += 4) {
      const auto from = [&](int64_t line) {
        return *reinterpret_cast<const Four*>(source + (column + line) * source_stride + row);
      };
      const auto put = [&](int64_t line, Four words) {
        *reinterpret_cast<Four*>(target + (row + line) * target_stride + column) = words;
      };
      const Four first_low = __builtin_shufflevector(from(0), from(1), 0, 4, 1, 5);
      const Four first_high = __builtin_shufflevector(from(0), from(1), 2, 6, 3, 7);
      const Four second_low = __builtin_shufflevector(from(2), from(3), 0, 4, 1, 5);
      const Four second_high = __builtin_shufflevector(from(2), from(3), 2, 6, 3, 7);
      put(0, __builtin_shufflevector(first_low, second_low, 0, 1, 4, 5));
      put(1, __builtin_shufflevector(first_low, second_low, 2, 3, 6, 7));
      put(2, __builtin_shufflevector(first_high, second_high, 0, 1, 4, 5));
      put(3, __builtin_shufflevector(first_high, second_high, 2, 3, 6, 7));
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      std::memcpy(target + row * target_stride + column, source + column * source_stride + row, 4);
    }
  }
}

}  // namespace tenon::cpu
