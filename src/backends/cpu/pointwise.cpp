// Kernels that are only a program. Its axes are arranged so that tiles have long rows, and use all
// of the cache lines that they touch.
#include <algorithm>
#include <numeric>

#include "backends/cpu/routine.h"

namespace tenon::cpu {
namespace {

constexpr int group_axis = 0;
constexpr int row_axis = 1;
constexpr int column_axis = 2;
constexpr int64_t min_columns = 8;

/// The greatest common divisor of what an axis's index is divided by, or 0 if by nothing.
int64_t period_of(const Expr& value, int axis) {
  int64_t period = 0;
  for (const Term& term : value.terms()) {
    const Atom& atom = *term.factors.front();
    const bool divides = atom.kind == Atom::Kind::mod || atom.kind == Atom::Kind::floor_div;
    if (divides && atom.left.depends_on(axis) && atom.right.is_constant()) {
      const int64_t inner = period_of(atom.left, axis);
      period = std::gcd(period, inner != 0 ? inner : atom.right.constant());
    }
  }
  return period;
}

/// The extent of the innermost of the axes that lowering has joined into this one.
int64_t period_of(const Program& program, int axis) {
  int64_t period = program.shape[axis];
  for (const Instruction& step : program.instructions) {
    period = std::gcd(period, period_of(step.offset, axis));
    for (const Expr& guard : step.guards) {
      period = std::gcd(period, period_of(guard, axis));
    }
  }
  return period;
}

/// Whether an access has neighbouring rows side by side in memory, and its columns far apart.
bool transposes(const Program& program) {
  return program.shape[row_axis] > 1 &&
         std::ranges::any_of(program.instructions, [&](const Instruction& step) {
           const TileExpr offset(step.offset, program.shape);
           return step.buffer >= 0 && offset.has_row_stride() && offset.row_stride() == 1 &&
                  !offset.is_same_in_columns();
         });
}

/// Each row of a tile has a fixed cost, so very short rows are laid end to end if they lie so in
/// memory. Otherwise they become the columns.
Program with_long_rows(const Job& job) {
  const Program& program = job.kernel.result;
  const Extents& shape = program.shape;
  if (shape[column_axis] >= min_columns || shape[row_axis] <= shape[column_axis]) {
    return program;
  }
  Program joined = program.reshaped({1, shape[group_axis], shape[row_axis] * shape[column_axis]});
  const auto is_plain = [&](const Instruction& step) {
    const bool is_constant =
        step.buffer >= 0 && job.schedule.buffers[step.buffer].role == Buffer::Role::constant;
    return step.kind != Instruction::Kind::gather && step.guards.empty() &&
           (period_of(step.offset, column_axis) == 0 ||
            (is_constant && step.offset.axes() == 1U << column_axis));
  };
  if (std::ranges::all_of(joined.instructions, is_plain)) {
    return joined;
  }
  // Tasks must go through a batch in order.
  return job.kernel.follows_batch && shape[group_axis] == 1 ? program : transposed(program);
}

/// Takes the columns apart where a broadcast along them needs a division.
Program with_plain_columns(const Program& program) {
  const Extents& shape = program.shape;
  int64_t columns = period_of(program, column_axis);
  // A short period is repeated, so that its constants make a row worth a loop.
  const bool is_short = columns < min_columns;
  for (const int factor : {2, 3, 5, 7}) {
    while (is_short && columns < 256 && shape[column_axis] % (columns * factor) == 0) {
      columns *= factor;
    }
  }
  if (columns < min_columns || columns == shape[column_axis]) {
    return program;
  }
  return program.reshaped(
      {shape[group_axis] * shape[row_axis], shape[column_axis] / columns, columns});
}

/// Makes the inner part of the groups the rows, if it is those that lie side by side in some
/// buffer.
Program with_near_rows(const Kernel& kernel, const Program& program) {
  const Extents& shape = program.shape;
  const int64_t inner = period_of(program, group_axis);
  const int64_t outer = shape[group_axis] / inner;
  if (inner == 1 || transposes(program) || kernel.follows_batch) {
    return program;
  }
  const Extents split{outer, inner, shape[row_axis], shape[column_axis]};
  const Program swapped = program.reshaped(split)
                              .reindexed(IndexMap::transpose(to_shape(split), {0, 2, 1, 3}))
                              .reshaped({outer * shape[row_axis], inner, shape[column_axis]});
  const bool gathers = std::ranges::any_of(program.instructions, [&](const Instruction& step) {
    const TileExpr offset(step.offset, shape);
    return step.buffer >= 0 && !offset.is_same_in_columns() && !offset.is_contiguous();
  });
  return gathers && transposes(swapped) ? swapped : program;
}

class PointwiseRoutine : public Routine {
 public:
  PointwiseRoutine(const Job& job, const Program& program) : result_(job.compile(program)) {
    // A few short rows are all taken at once, since together they fill the cache lines.
    constexpr int64_t transposed_rows = 64;
    const int64_t rows = std::min(program.shape[row_axis], transposed_rows);
    const bool has_few_rows = rows < min_columns;
    tiling_ = Tiling(program.shape, max_tile_elements,
                     max_tile_elements / (transposes(program) || has_few_rows ? rows : 1));
    joins_tiles_ =
        result_.streams() && tiling_.column_tiles() == 1 && tiling_.tile_columns() >= min_columns;
    reserve(result_.scratch_bytes());
    set_ordered_tasks(ceil_div(tiling_.count(), tiles_per_task), tiling_.side_by_side());
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const int64_t end = std::min(tiling_.count(), (task + 1) * tiles_per_task);
    for (int64_t number = task * tiles_per_task; number < end;) {
      Tile tile = tiling_[number++];
      // Each run has a fixed cost, so tiles that follow each other go as one if they can.
      while (joins_tiles_ && number < end && number % tiling_.row_tiles() != 0) {
        tile.rows += tiling_[number++].rows;
      }
      result_.run(tile, {}, buffers, scratch);
    }
  }

 private:
  static constexpr int64_t tiles_per_task = 4;

  TileProgram result_;
  Tiling tiling_;
  bool joins_tiles_ = false;
};

}  // namespace

std::unique_ptr<Routine> make_pointwise_routine(const Job& job) {
  const Program program = with_plain_columns(with_long_rows(job));
  return std::make_unique<PointwiseRoutine>(job, with_near_rows(job.kernel, program));
}

}  // namespace tenon::cpu
