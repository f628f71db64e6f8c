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
  bool is_strided() const { return row_terms_.is_constant() && has_column_stride(); }
  bool has_column_stride() const { return column_terms_.is_constant(); }
  bool is_same_in_columns() const { return has_column_stride() && column_stride_ == 0; }
  bool is_same_in_rows() const {
    return row_stride_ == 0 && row_terms_.is_constant() && !column_terms_.depends_on(rank_ - 2);
  }
  int64_t row_stride() const { return row_stride_; }
  int64_t column_stride() const { return column_stride_; }

  /// The columns come in aligned runs of this length, within which it counts up by 1.
  int64_t column_run() const { return column_run_; }

  /// Calls `body(column, value, length)` for each run in a row of the tile. Columns and values
  /// count from the row's start.
  template <typename Body>
  void for_each_run(const Tile& tile, const Body& body) const {
    const int64_t first = tile.origin[rank_ - 1];
    int64_t length = column_run_ - first % column_run_;
    for (int64_t column = 0; column < tile.columns; column += std::exchange(length, column_run_)) {
      body(column, column * column_stride_ + column_table_[first + column] - column_table_[first],
           std::min(length, tile.columns - column));
    }
  }

  /// The value at the start of one of the tile's rows.
  int64_t at_row(const Tile& tile, int64_t row) const;
  void fill_row(const Tile& tile, int64_t row, int64_t* values) const;

 private:
  int rank_ = 2;
  int64_t row_stride_ = 0;
  int64_t column_stride_ = 0;
  /// Terms of the other axes alone, those that also have the row, and those with the column.
  Expr outer_terms_;
  Expr row_terms_;
  Expr column_terms_;
  /// Their value in each row and in each column, if they depend on nothing else.
  std::vector<int64_t> row_table_;
  std::vector<int64_t> column_table_;
  int64_t column_run_ = 1;
};

}  // namespace tenon::cpu
