#include "backends/cpu/tile.h"

#include <algorithm>
#include <numeric>

namespace tenon::cpu {

namespace {

/// Evaluating divisions costs many times as much as the load that they address.
std::vector<int64_t> tabulate(const Expr& terms, int axis, int64_t extent, int64_t max_entries) {
  std::vector<int64_t> table;
  if (terms.axes() == std::uint64_t{1} << axis && extent <= max_entries) {
    Tile tile{};
    for (int64_t& place = tile.origin[axis]; place < extent; ++place) {
      table.push_back(terms.evaluate(tile.origin));
    }
  }
  return table;
}

}  // namespace

TileExpr::TileExpr(const Expr& value, std::span<const int64_t> shape)
    : rank_(static_cast<int>(shape.size())), constant_(value.constant()) {
  std::vector<Term> outer;
  std::vector<Term> by_row;
  std::vector<Term> by_column;
  for (const Term& term : value.terms()) {
    const Expr part = term.expr();
    const bool linear = term.factors.size() == 1 && term.factors[0]->kind == Atom::Kind::index;
    if (linear) {
      strides_[term.factors[0]->axis] = term.coefficient;
    } else if (part.depends_on(rank_ - 1)) {
      by_column.push_back(term);
    } else {
      (part.depends_on(rank_ - 2) ? by_row : outer).push_back(term);
    }
    is_linear_ &= linear;
  }
  outer_terms_ = Expr::sum(0, std::move(outer));
  row_terms_ = Expr::sum(0, std::move(by_row));
  column_terms_ = Expr::sum(0, std::move(by_column));
  columns_follow_row_ = column_terms_.depends_on(rank_ - 2);

  row_table_ = tabulate(row_terms_, rank_ - 2, shape[rank_ - 2], 1 << 16);
  column_table_ = tabulate(column_terms_, rank_ - 1, shape.back(), 1 << 20);
  if (!column_table_.empty()) {
    const int64_t stride = std::exchange(strides_[rank_ - 1], 0);
    int64_t run = 0;
    for (int64_t column = 1; column < shape.back(); ++column) {
      column_table_[column] += column * stride;
      run = column_table_[column] == column_table_[column - 1] + 1 ? run : std::gcd(run, column);
    }
    column_run_ = run == 0 ? shape.back() : run;
  }
}

int64_t TileExpr::other_terms_at(const Tile& tile, int64_t row) const {
  auto position = tile.origin;
  position[rank_ - 2] += row;
  const auto value = [&](const Expr& terms) {
    return terms.is_constant() ? 0 : terms.evaluate(position);
  };
  const int64_t by_column =
      column_table_.empty() ? value(column_terms_) : column_table_[position[rank_ - 1]];
  const int64_t by_row = row_table_.empty() ? value(row_terms_) : row_table_[position[rank_ - 2]];
  return value(outer_terms_) + by_row + by_column;
}

void TileExpr::fill_column(const Tile& tile, int64_t* values) const {
  const int64_t first = at_row(tile, 0);
  const int64_t stride = row_stride();
  const bool is_regular = has_row_stride();
  for (int64_t row = 0, rows = tile.rows; row < rows; ++row) {
    values[row] = is_regular ? first + row * stride : at_row(tile, row);
  }
}

void TileExpr::fill_row(const Tile& tile, int64_t row, int64_t* values) const {
  const int64_t first = at_row(tile, row);
  const int64_t columns = tile.columns;
  if (const int64_t* const places = column_places(tile)) {
    std::transform(places, places + columns, values,
                   [shift = first - *places](int64_t place) { return place + shift; });
    return;
  }
  auto position = tile.origin;
  position[rank_ - 2] += row;
  int64_t value = has_column_stride() ? first : first - column_terms_.evaluate(position);
  std::generate_n(values, columns,
                  [&, stride = column_stride()] { return std::exchange(value, value + stride); });
  for (int64_t column = 0; !has_column_stride() && column < columns; ++column) {
    values[column] += column_terms_.evaluate(position);
    ++position[rank_ - 1];
  }
}

}  // namespace tenon::cpu
