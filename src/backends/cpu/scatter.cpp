#include <algorithm>
#include <cstring>

#include "backends/cpu/routine.h"

namespace tenon::cpu {
namespace {

/// A group's rows are taken end to end, so that tiles are long even where rows are short.
Program end_to_end(const Program& program) {
  return program.reshaped({program.shape[0], 1, program.shape[1] * program.shape[2]});
}

class ScatterRoutine : public Routine {
 public:
  ScatterRoutine(const Job& job, const Scattering& problem)
      : data_(job.compile(end_to_end(job.kernel.operands[0]))),
        result_(job.compile(end_to_end(job.kernel.result))),
        rows_(job.kernel.operands[1]),
        updates_(job.kernel.operands[2]),
        update_count_(job.kernel.operands[1].shape[1]),
        columns_(job.kernel.result.shape[2]),
        type_(job.kernel.operands[0].type()),
        stored_type_(job.kernel.operands[2].instructions.back().type),
        combine_(problem.combine == Scatter::replace ? nullptr
                                                     : scalar_loop(problem.combine, type_)),
        tiling_(end_to_end(job.kernel.result).shape, 1, max_tile_elements) {
    reserve(std::max(data_.scratch_bytes(), result_.scratch_bytes()));
    totals_ = reserve(max_tile_elements * size_of(type_));
    terms_ = reserve(max_tile_elements * size_of(type_));
    set_task_count(tiling_.count());
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const Tile tile = tiling_[task];
    const int64_t group = tile.origin[0];
    const int64_t start = tile.origin[2];
    const int64_t end = start + tile.columns;
    std::byte* const totals = scratch + totals_;
    std::memcpy(totals, data_.run(tile, {}, buffers, scratch).data, tile.columns * size_of(type_));

    const std::span rows(reinterpret_cast<const int64_t*>(rows_.row(buffers, group)),
                         update_count_);
    const int64_t first_row = start / columns_;
    const int64_t last_row = (end - 1) / columns_;
    for (int64_t update = std::ranges::lower_bound(rows, first_row) - rows.begin();
         update < update_count_ && rows[update] >= first_row && rows[update] <= last_row;
         ++update) {
      const int64_t row_start = rows[update] * columns_;
      const int64_t first = std::max(row_start, start);
      take(updates_.row(buffers, group, update) + (first - row_start) * size_of(stored_type_),
           totals + (first - start) * size_of(type_), std::min(row_start + columns_, end) - first,
           scratch);
    }
    result_.run(tile, {totals, tile.columns}, buffers, scratch);
  }

 private:
  void take(const std::byte* terms, std::byte* totals, int64_t count, std::byte* scratch) const {
    if (stored_type_ != type_) {
      convert_elements(stored_type_, terms, type_, scratch + terms_, count);
      terms = scratch + terms_;
    }
    if (combine_ == nullptr) {
      std::memcpy(totals, terms, count * size_of(type_));
    } else {
      combine_(std::array<const void*, 2>{totals, terms}.data(), totals, count);
    }
  }

  TileProgram data_;
  TileProgram result_;
  Table rows_;
  Table updates_;
  int64_t update_count_;
  int64_t columns_;
  DataType type_;
  DataType stored_type_;
  ScalarLoop combine_;
  Tiling tiling_;
  int64_t totals_ = 0;
  int64_t terms_ = 0;
};

}  // namespace

std::unique_ptr<Routine> make_scatter_routine(const Job& job, const Scattering& problem) {
  return std::make_unique<ScatterRoutine>(job, problem);
}

}  // namespace tenon::cpu
