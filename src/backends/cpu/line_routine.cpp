#include "backends/cpu/line_routine.h"

#include <algorithm>
#include <cstring>

namespace tenon::cpu {

LineRoutine::LineRoutine(const Job& job) : LineRoutine(job, job.kernel.operands[0].type()) {}

LineRoutine::LineRoutine(const Job& job, DataType result_type)
    : operand_(job.compile(job.kernel.operands[0])),
      result_(job.compile(job.kernel.result)),
      rows_(job.kernel.result.shape[1]),
      length_(job.kernel.operands[0].shape[2]),
      result_length_(job.kernel.result.shape[2]),
      size_(static_cast<int64_t>(size_of(job.kernel.operands[0].type()))),
      result_size_(static_cast<int64_t>(size_of(result_type))),
      line_bytes_(round_up(std::max(length_ * size_, result_length_ * result_size_),
                           std::max(size_, result_size_))),
      rows_per_task_(Tiling({1, rows_, std::max(length_, result_length_)}, max_tile_elements,
                            max_tile_elements)
                         .tile_rows()) {
  reserve(std::max(operand_.scratch_bytes(), result_.scratch_bytes()));
  lines_ = reserve(rows_per_task_ * line_bytes_);
  set_ordered_tasks(ceil_div(rows_, rows_per_task_), 0);
}

void LineRoutine::run(int64_t task, Addresses buffers, std::byte* scratch) const {
  const int64_t first_row = task * rows_per_task_;
  const int64_t rows = std::min(rows_per_task_, rows_ - first_row);
  const auto tile_at = [&](int64_t column, int64_t length) {
    return Tile{{0, first_row, column}, rows, std::min(max_tile_elements, length - column)};
  };
  std::byte* const lines = scratch + lines_;
  for (int64_t column = 0; column < length_; column += max_tile_elements) {
    const Tile tile = tile_at(column, length_);
    const Plane values = operand_.run(tile, {}, buffers, scratch);
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(lines + row * line_bytes_ + column * size_,
                  static_cast<std::byte*>(values.data) + row * values.stride * size_,
                  tile.columns * size_);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    transform({first_row + row, lines + row * line_bytes_, buffers, scratch});
  }
  for (int64_t column = 0; column < result_length_; column += max_tile_elements) {
    result_.run(tile_at(column, result_length_),
                {lines + column * result_size_, line_bytes_ / result_size_}, buffers, scratch);
  }
}

}  // namespace tenon::cpu
