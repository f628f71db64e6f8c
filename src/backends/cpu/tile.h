#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "ir/expr.h"

namespace tenon::cpu {

/// The most elements in a tile: few enough that a program's planes stay in the first-level cache.
constexpr int64_t max_tile_elements = 4096;

/// A rectangle in the last two axes of a program, at one position of the others.
struct Tile {
  /// The position of its first element, in as many entries as the program has axes.
  std::array<int64_t, 7> origin;
  int64_t rows;
  int64_t columns;
};

/// An expression over a program's axes, taken apart for quick evaluation across a tile.
class TileExpr {
 public:
  TileExpr() = default;
  TileExpr(const Expr& value, std::span<const int64_t> shape);

  /// Whether it moves by a fixed stride from row to row, and from column to column.
  bool is_strided() const { return has_row_stride() && has_column_stride(); }
  bool has_row_stride() const { return row_terms_.is_constant() && !columns_follow_row_; }
  bool has_column_stride() const { return column_terms_.is_constant(); }
  bool is_contiguous() const { return has_column_stride() && column_stride() == 1; }
  bool is_same_in_columns() const { return has_column_stride() && column_stride() == 0; }
  bool is_same_in_rows() const { return has_row_stride() && row_stride() == 0; }
  int64_t row_stride() const { return strides_[rank_ - 2]; }
  int64_t column_stride() const { return strides_[rank_ - 1]; }

  /// Without a stride, there may be a table: the value in each of the tile's columns, but for an
  /// amount that is the same for all.
  const int64_t* column_places(const Tile& tile) const {
    return column_table_.empty() ? nullptr : &column_table_[tile.origin[rank_ - 1]];
  }

  /// The columns come in aligned runs of this length, within which it counts up by 1.
  int64_t column_run() const { return column_run_; }

  /// Calls `body(column, value, length)` for each run in a row of the tile. Columns and values
  /// count from the row's start.
  template <typename Body>
  void for_each_run(const Tile& tile, const Body& body) const {
    const int64_t first = tile.origin[rank_ - 1];
    int64_t length = column_run_ - first % column_run_;
    for (int64_t column = 0; column < tile.columns; column += std::exchange(length, column_run_)) {
      body(column, column_table_[first + column] - column_table_[first],
           std::min(length, tile.columns - column));
    }
  }

  /// The value at the start of one of the tile's rows.
  int64_t at_row(const Tile& tile, int64_t row) const {
    int64_t value = constant_ + row * row_stride();
    for (int axis = 0; axis < rank_; ++axis) {
      value += strides_[axis] * tile.origin[axis];
    }
    return is_linear_ ? value : value + other_terms_at(tile, row);
  }
  void fill_row(const Tile& tile, int64_t row, int64_t* values) const;
  /// The values in the tile's first column.
  void fill_column(const Tile& tile, int64_t* values) const;

 private:
  int64_t other_terms_at(const Tile& tile, int64_t row) const;

  int rank_ = 2;
  int64_t constant_ = 0;
  /// The linear terms, but for the column's if that is part of a table.
  decltype(Tile::origin) strides_{};
  bool is_linear_ = true;
  bool columns_follow_row_ = false;
  /// The other terms: of the outer axes alone, those that also have the row, and those with the
  /// column.
  Expr outer_terms_;
  Expr row_terms_;
  Expr column_terms_;
  /// Their value in each row and in each column, if they depend on nothing else.
  std::vector<int64_t> row_table_;
  std::vector<int64_t> column_table_;
  int64_t column_run_ = 1;
};

}  // namespace tenon::cpu
