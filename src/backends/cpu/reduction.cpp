// Reductions, and any contraction or stencil by its definition.
#include <algorithm>
#include <cstring>

#include "backends/cpu/routine.h"

namespace tenon::cpu {
namespace {

/// Combines a plane of terms at a time into a plane of partial results, which is folded at the end.
/// With one column, the steps take the columns' place, so that the loops are still long.
class SummationRoutine : public Routine {
 public:
  SummationRoutine(const Job& job, const Summation& summation)
      : steps_(summation.term.shape[2]),
        along_steps_(summation.term.shape[3] == 1),
        term_(job.compile(along_steps_ ? summation.term.reshaped({summation.term.shape[0],
                                                                  summation.term.shape[1], steps_})
                                       : summation.term)),
        result_(job.compile(job.kernel.result)),
        combine_(job.simd, summation.combine, summation.term.type()),
        size_(static_cast<int64_t>(size_of(summation.term.type()))),
        identities_(filled(summation.term.type(), {max_tile_elements},
                           identity_of(summation.combine, summation.term.type()))),
        tiling_(job.kernel.result.shape, along_steps_ ? 16 : 1, 256) {
    reserve(std::max(term_.scratch_bytes(), result_.scratch_bytes()));
    partials_ = reserve(max_tile_elements * size_);
    set_ordered_tasks(tiling_.count(), tiling_.side_by_side());
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const Tile tile = tiling_[task];
    const int64_t breadth = tile.rows * tile.columns;
    const int64_t chunk = std::clamp<int64_t>(steps_, 1, max_tile_elements / breadth);
    std::byte* const partials = scratch + partials_;
    std::memcpy(partials, identities_.data(), chunk * breadth * size_);
    const Plane totals{partials, along_steps_ ? chunk : tile.columns};
    const auto [group, row, column] = std::tie(tile.origin[0], tile.origin[1], tile.origin[2]);
    for (int64_t step = 0; step < steps_; step += chunk) {
      const int64_t count = std::min(chunk, steps_ - step);
      const Tile terms = along_steps_ ? Tile{{group, row, step}, tile.rows, count}
                                      : Tile{{group, row, step, column}, count, tile.columns};
      const std::array operands{totals, term_.run(terms, {}, buffers, scratch)};
      combine_(operands.data(), totals, terms.rows, terms.columns);
    }
    for (int64_t left = chunk; left > 1; left -= left / 2) {
      const int64_t half = left / 2;
      const Plane upper{partials + (left - half) * tile.columns * size_, totals.stride};
      const std::array operands{totals, upper};
      combine_(operands.data(), totals, along_steps_ ? tile.rows : half,
               along_steps_ ? half : tile.columns);
    }
    result_.run(tile, totals, buffers, scratch);
  }

 private:
  int64_t steps_;
  bool along_steps_;
  TileProgram term_;
  TileProgram result_;
  PlaneFunction combine_;
  int64_t size_;
  Tensor identities_;
  Tiling tiling_;
  int64_t partials_ = 0;
};

/// The commonest reductions of long lines, whose elements have four bytes.
class LineReductionRoutine : public Routine {
 public:
  LineReductionRoutine(const Job& job, const Summation& summation, LineLoop reduce)
      : reduce_(reduce),
        lines_(summation.term.shape.begin(), summation.term.shape.end() - 1),
        term_(job.compile(summation.term.reshaped(lines_))),
        result_(job.compile(job.kernel.result)),
        tiling_(job.kernel.result.shape, std::max<int64_t>(max_tile_elements / lines_[2], 1), 1) {
    reserve(std::max(term_.scratch_bytes(), result_.scratch_bytes()));
    totals_ = reserve(tiling_.tile_rows() * int64_t{sizeof(float)});
    set_ordered_tasks(tiling_.count(), 1);
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const Tile tile = tiling_[task];
    const Plane terms = term_.run({tile.origin, tile.rows, lines_[2]}, {}, buffers, scratch);
    reduce_(terms, scratch + totals_, tile.rows, lines_[2]);
    result_.run(tile, {scratch + totals_, 1}, buffers, scratch);
  }

 private:
  LineLoop reduce_;
  Extents lines_;
  TileProgram term_;
  TileProgram result_;
  Tiling tiling_;
  int64_t totals_ = 0;
};

}  // namespace

std::unique_ptr<Routine> make_summation_routine(const Job& job) {
  const Summation summation = as_summation(job.kernel);
  const Extents& shape = summation.term.shape;
  const LineLoop reduce = job.simd.line_loop(summation.combine, summation.term.type());
  if (reduce != nullptr && shape[3] == 1 && shape[2] >= 32 && shape[2] <= max_tile_elements) {
    return std::make_unique<LineReductionRoutine>(job, summation, reduce);
  }
  return std::make_unique<SummationRoutine>(job, summation);
}

}  // namespace tenon::cpu
