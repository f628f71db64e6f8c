// Transposes elements of four bytes, in squares that every processor's narrowest vectors hold.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace tenon::cpu {

using Word [[gnu::may_alias]] = std::uint32_t;

/// The start of each line, where they are a fixed distance apart.
struct SpacedLines {
  void* first;
  int64_t stride;

  Word* operator()(int64_t line) const { return static_cast<Word*>(first) + line * stride; }
};

/// The same, where a table says how far each lies from the first.
struct ListedLines {
  void* first;
  const int64_t* places;

  Word* operator()(int64_t line) const {
    return static_cast<Word*>(first) + (places[line] - places[0]);
  }
};

namespace transposition {

using Four [[gnu::vector_size(16)]] = std::uint32_t;
/// Only for memory: GCC for aarch64 fails on an argument of such a type.
using StoredFour [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = std::uint32_t;
using TwoPairs [[gnu::vector_size(16)]] = std::uint64_t;

template <int count>
[[gnu::always_inline]] inline Four load(const Word* words) {
  if constexpr (count == 4) {
    return *reinterpret_cast<const StoredFour*>(words);
  } else if constexpr (count == 1) {
    return Four{*words};
  } else {
    std::uint64_t pair = 0;
    std::memcpy(&pair, words, sizeof pair);
    const auto low = reinterpret_cast<Four>(TwoPairs{pair});
    return count == 2 ? low : __builtin_shufflevector(low, Four{words[count - 1]}, 0, 1, 4, 5);
  }
}

template <int count>
[[gnu::always_inline]] inline void store(Four values, Word* words) {
  if constexpr (count == 4) {
    *reinterpret_cast<StoredFour*>(words) = values;
    return;
  }
  if constexpr (count >= 2) {
    const std::uint64_t pair = reinterpret_cast<TwoPairs>(values)[0];
    std::memcpy(words, &pair, sizeof pair);
  }
  if constexpr (count % 2 == 1) {
    words[count - 1] = values[count - 1];
  }
}

/// Up to four rows and columns of the target, from `row` and `column` on.
template <int rows, int columns, typename Source, typename Target>
[[gnu::always_inline]] inline void square(Source source, Target target, int64_t row,
                                          int64_t column) {
  const auto from = [&](int line) {
    return line < columns ? load<rows>(source(column + line) + row) : Four{};
  };
  const auto put = [&](int line, Four words) {
    if (line < rows) {
      store<columns>(words, target(row + line) + column);
    }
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

/// Calls `body.template operator()<count>()`, if `count` is 1, 2 or 3.
template <typename Body>
[[gnu::always_inline]] inline void with_remainder(int64_t count, const Body& body) {
  if (count == 1) {
    body.template operator()<1>();
  } else if (count == 2) {
    body.template operator()<2>();
  } else if (count == 3) {
    body.template operator()<3>();
  }
}

}  // namespace transposition

/// `target(row)[column] = source(column)[row]`
template <typename Source, typename Target>
[[gnu::flatten]] void transpose_words(Source source, Target target, int64_t rows, int64_t columns) {
  const int64_t whole_rows = rows / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  const auto band = [&]<int height>(int64_t row) {
    for (int64_t column = 0; column < whole_columns; column += 4) {
      transposition::square<height, 4>(source, target, row, column);
    }
  };
  for (int64_t row = 0; row < whole_rows && whole_columns > 0; row += 4) {
    band.template operator()<4>(row);
  }
  transposition::with_remainder(
      rows - whole_rows, [&]<int height>() { band.template operator()<height>(whole_rows); });
  transposition::with_remainder(columns - whole_columns, [&]<int breadth>() {
    for (int64_t row = 0; row < whole_rows; row += 4) {
      transposition::square<4, breadth>(source, target, row, whole_columns);
    }
    for (int64_t row = whole_rows; row < rows; ++row) {
      transposition::square<1, breadth>(source, target, row, whole_columns);
    }
  });
}

}  // namespace tenon::cpu
