#include "backends/cpu/tile.h"

#include <algorithm>
#include <functional>

namespace tenon::cpu {

TileExpr::TileExpr(const Expr& value, std::span<const int64_t> shape)
    : rank_(static_cast<int>(shape.size())) {
  std::vector<Term> outer;
  std::vector<Term> by_row;
  std::vector<Term> by_column;
  for (const Term& term : value.terms()) {
    const Expr part = term.expr();
    const bool linear = term.factors.size() == 1 && term.factors[0]->kind == Atom::Kind::index;
    if (part.depends_on(rank_ - 1) && linear) {
      column_stride_ = term.coefficient;
    } else if (part.depends_on(rank_ - 1)) {
      by_column.push_back(term);
    } else if (part.depends_on(rank_ - 2) && linear) {
      row_stride_ = term.coefficient;
    } else {
      (part.depends_on(rank_ - 2) ? by_row : outer).push_back(term);
    }
  }
  outer_terms_ = Expr::sum(value.constant(), std::move(outer));
  row_terms_ = Expr::sum(0, std::move(by_row));
  column_terms_ = Expr::sum(0, std::move(by_column));

  // Evaluating divisions costs many times as much as the load that they address.
  constexpr int64_t max_table_entries = int64_t{1} << 20;
  if (column_terms_.axes() == std::uint64_t{1} << (rank_ - 1) &&
      shape.back() <= max_table_entries) {
    Tile tile{};
    for (int64_t& column = tile.origin[rank_ - 1]; column < shape.back(); ++column) {
      column_table_.push_back(column_terms_.evaluate(tile.origin));
    }
  }
}

int64_t TileExpr::at_row(const Tile& tile, int64_t row) const {
  auto position = tile.origin;
  position[rank_ - 2] += row;
  const auto value = [&](const Expr& terms) {
    return terms.is_constant() ? terms.constant() : terms.evaluate(position);
  };
  return value(outer_terms_) + value(row_terms_) + value(column_terms_) +
         position[rank_ - 2] * row_stride_ + position[rank_ - 1] * column_stride_;
}

void TileExpr::fill_row(const Tile& tile, int64_t row, int64_t* values) const {
  auto position = tile.origin;
  position[rank_ - 2] += row;
  const int64_t start = at_row(tile, row) - column_terms_.evaluate(position);
  for (int64_t column = 0; column < tile.columns; ++column) {
    values[column] = start + column * column_stride_;
  }
  if (!column_table_.empty()) {
    const int64_t* const terms = &column_table_[position[rank_ - 1]];
    std::transform(values, values + tile.columns, terms, values, std::plus{});
    return;
  }
  for (int64_t column = 0; !has_column_stride() && column < tile.columns; ++column) {
    values[column] += column_terms_.evaluate(position);
    ++position[rank_ - 1];
  }
}

}  // namespace tenon::cpu
