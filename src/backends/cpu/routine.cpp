#include "backends/cpu/routine.h"

#include <algorithm>

namespace tenon::cpu {

bool is_brief(const Kernel& kernel) {
  const bool is_product = std::holds_alternative<Contraction>(kernel.problem);
  const bool has_known_cost = !std::holds_alternative<Suppression>(kernel.problem) &&
                              !std::holds_alternative<Sorting>(kernel.problem);
  return has_known_cost && product(kernel.result.shape) < 16'000 &&
         operations_of(kernel) < (is_product ? 4e5 : 5e4);
}

Packed Job::pack(const Tensor& constant, const Program& load, DataType type,
                 const std::function<Tensor()>& make, std::string_view variant) const {
  const auto make_shared = [&] { return std::make_shared<Tensor>(make()); };
  return std::static_pointer_cast<const Tensor>(
      weights.find_or_make(constant, &load, type, make_shared, variant));
}

Tiling::Tiling(const Extents& shape, int64_t max_rows, int64_t max_columns, int64_t row_multiple)
    : groups_(shape[0]),
      rows_(shape[1]),
      columns_(shape[2]),
      tile_columns_(std::min(columns_, max_columns)),
      tile_rows_(std::min(max_rows, max_tile_elements / tile_columns_)),
      row_tiles_(ceil_div(rows_, tile_rows_)),
      column_tiles_(ceil_div(columns_, tile_columns_)) {
  tile_rows_ = std::min(rows_, round_up(ceil_div(rows_, row_tiles_), row_multiple));
  row_tiles_ = ceil_div(rows_, tile_rows_);
}

Tile Tiling::at(int64_t group, int64_t row_tile, int64_t column_tile) const {
  const int64_t row = row_tile * tile_rows_;
  return over_rows(group, row, std::min(tile_rows_, rows_ - row), column_tile);
}

Tile Tiling::over_rows(int64_t group, int64_t first_row, int64_t rows, int64_t column_tile) const {
  const int64_t column = column_tile * tile_columns_;
  return {{group, first_row, column}, rows, std::min(tile_columns_, columns_ - column)};
}

Tile Tiling::operator[](int64_t number) const {
  const int64_t line = number / column_tiles_;
  return at(line / row_tiles_, line % row_tiles_, number % column_tiles_);
}

Program transposed(const Program& program) {
  return program.reindexed(IndexMap::transpose(to_shape(program.shape), {0, 2, 1}));
}

Table::Table(const Program& operand) {
  if (product(operand.shape) == 0) {
    return;
  }
  const std::optional<Extents> strides = operand.strides_in_place();
  ensure(strides.has_value(), "a table lies in memory");
  const auto size = static_cast<int64_t>(size_of(operand.as_load()->type));
  buffer_ = operand.as_load()->buffer;
  start_ = operand.as_load()->offset.constant() * size;
  strides_ = {(*strides)[0] * size, (*strides)[1] * size};
}

}  // namespace tenon::cpu
