// The general routine of each problem, for any element type and any operand programs.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cpu/line_routine.h"
#include "base/scalar_math.h"

#include "ir/plugin.h"

namespace tenon::cpu {
namespace {

constexpr int64_t min_columns = 8;

/// Each row of a tile has a fixed cost, so very short rows are laid end to end, if tables of their
/// addresses can then stand in for the divisions.
Program with_long_rows(const Program& program) {
  constexpr int64_t max_joined_columns = 1 << 17;
  const Extents& shape = program.shape;
  if (shape[2] >= min_columns || shape[1] * shape[2] > max_joined_columns) {
    return program;
  }
  const Program joined = program.reshaped({1, shape[0], shape[1] * shape[2]});
  const auto is_tabulated = [](const Expr& value) {
    return std::ranges::all_of(value.terms(), [](const Term& term) {
      return !term.expr().depends_on(1) || !term.expr().depends_on(2);
    });
  };
  const bool gains = std::ranges::all_of(joined.instructions, [&](const Instruction& step) {
    return is_tabulated(step.offset) && std::ranges::all_of(step.guards, is_tabulated);
  });
  return gains ? joined : program;
}

/// The greatest common divisor of what the column itself is divided by, or 0 if by nothing.
int64_t column_period(const Expr& value) {
  int64_t period = 0;
  for (const Term& term : value.terms()) {
    const Atom& atom = *term.factors.front();
    const bool divides = atom.kind == Atom::Kind::mod || atom.kind == Atom::Kind::floor_div;
    if (divides && atom.left.depends_on(2) && atom.right.is_constant()) {
      const int64_t inner = column_period(atom.left);
      period = std::gcd(period, inner != 0 ? inner : atom.right.constant());
    }
  }
  return period;
}

/// Lowering joins axes even where a broadcast then needs a division. This takes them apart again.
Program with_plain_columns(const Program& program) {
  const Extents& shape = program.shape;
  int64_t columns = shape[2];
  for (const Instruction& step : program.instructions) {
    columns = std::gcd(columns, column_period(step.offset));
    for (const Expr& guard : step.guards) {
      columns = std::gcd(columns, column_period(guard));
    }
  }
  if (columns == shape[2]) {
    return program;
  }
  // A short period is repeated, so that its constants make a row worth a loop.
  const bool is_short = columns < min_columns;
  for (const int factor : {2, 3, 5, 7}) {
    while (is_short && columns < 256 && shape[2] % (columns * factor) == 0) {
      columns *= factor;
    }
  }
  if (columns < min_columns) {
    return program;
  }
  return program.reshaped({shape[0] * shape[1], shape[2] / columns, columns});
}

/// A transposing access uses the cache lines that it touches only if the tile has several rows.
int64_t max_columns_of(const Program& program) {
  const bool transposes = std::ranges::any_of(program.instructions, [&](const Instruction& step) {
    const TileExpr offset(step.offset, program.shape);
    return step.buffer >= 0 && offset.column_stride() > 8 && offset.row_stride() == 1;
  });
  return transposes ? 64 : max_tile_elements;
}

class PointwiseRoutine : public Routine {
 public:
  PointwiseRoutine(const Job& job, const Program& program)
      : result_(job.compile(program)),
        tiling_(program.shape, max_tile_elements, max_columns_of(program)) {
    reserve(result_.scratch_bytes());
    set_ordered_tasks(ceil_div(tiling_.count(), tiles_per_task), tiling_.side_by_side());
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const int64_t end = std::min(tiling_.count(), (task + 1) * tiles_per_task);
    for (int64_t number = task * tiles_per_task; number < end; ++number) {
      result_.run(tiling_[number], {}, buffers, scratch);
    }
  }

 private:
  static constexpr int64_t tiles_per_task = 4;

  TileProgram result_;
  Tiling tiling_;
};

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

/// Sums or maxima of long lines of floats.
class LineReductionRoutine : public Routine {
 public:
  LineReductionRoutine(const Job& job, const Summation& summation)
      : reduce_(summation.combine == ScalarFunction::max ? job.simd.max_line : job.simd.sum_line),
        lines_(summation.term.shape.begin(), summation.term.shape.end() - 1),
        term_(job.compile(summation.term.reshaped(lines_))),
        result_(job.compile(job.kernel.result)),
        tiling_(job.kernel.result.shape, std::max<int64_t>(max_tile_elements / lines_[2], 1), 1) {
    reserve(std::max(term_.scratch_bytes(), result_.scratch_bytes()));
    totals_ = reserve(tiling_.tile_rows() * int64_t{sizeof(float)});
    set_ordered_tasks(tiling_.count(), 1);
  }

  static bool suits(const Summation& summation) {
    const Extents& shape = summation.term.shape;
    return summation.term.type() == DataType::f32 && shape[3] == 1 && shape[2] >= 32 &&
           shape[2] <= max_tile_elements &&
           (summation.combine == ScalarFunction::add || summation.combine == ScalarFunction::max);
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const Tile tile = tiling_[task];
    auto* const totals = reinterpret_cast<float*>(scratch + totals_);
    const Plane terms = term_.run({tile.origin, tile.rows, lines_[2]}, {}, buffers, scratch);
    for (int64_t row = 0; row < tile.rows; ++row) {
      totals[row] = reduce_(static_cast<float*>(terms.data) + row * terms.stride, lines_[2]);
    }
    result_.run(tile, {totals, 1}, buffers, scratch);
  }

 private:
  decltype(Simd::sum_line) reduce_;
  Extents lines_;
  TileProgram term_;
  TileProgram result_;
  Tiling tiling_;
  int64_t totals_ = 0;
};

void normalize_doubles(const Normalization& problem, std::span<double> line) {
  const auto count = static_cast<double>(line.size());
  const bool standardizes = problem.kind == NormalizeKind::standardize;
  const double centre =
      standardizes ? std::accumulate(line.begin(), line.end(), 0.0) / count
                   : std::accumulate(line.begin(), line.end(), -HUGE_VAL, scalar::max<double>);
  const double total = std::accumulate(line.begin(), line.end(), 0.0, [&](double sum, double x) {
    return sum + scalar::normalization_term(problem.kind, x - centre);
  });
  for (double& value : line) {
    value = scalar::normalized(problem.kind, value - centre, total, count, problem.epsilon);
  }
}

class NormalizationRoutine : public LineRoutine {
 public:
  NormalizationRoutine(const Job& job, const Normalization& problem)
      : LineRoutine(job),
        problem_(problem),
        normalize_floats_(job.simd.normalize),
        has_floats_(job.kernel.operands[0].type() == DataType::f32) {}

 private:
  void transform(const Line& line) const override {
    if (has_floats_) {
      normalize_floats_(problem_.kind, static_cast<float>(problem_.epsilon),
                        reinterpret_cast<float*>(line.elements), length());
    } else {
      normalize_doubles(problem_, line.operand<double>(length()));
    }
  }

  Normalization problem_;
  decltype(Simd::normalize) normalize_floats_;
  bool has_floats_;
};

class ScanRoutine : public LineRoutine {
 public:
  ScanRoutine(const Job& job, const Scanning& problem)
      : LineRoutine(job),
        combine_(scalar_loop(problem.combine, job.kernel.operands[0].type())),
        size_(size_of(job.kernel.operands[0].type())) {}

 private:
  void transform(const Line& line) const override {
    // The loop runs in order, so each step reads the total that the last one wrote.
    const std::array<const void*, 2> operands{line.elements, line.elements + size_};
    combine_(operands.data(), line.elements + size_, length() - 1);
  }

  ScalarLoop combine_;
  std::size_t size_;
};

/// One task, which the pool leaves to the calling thread.
class PluginRoutine : public Routine {
 public:
  PluginRoutine(const Kernel& kernel, const PluginCall& problem)
      : plugin_(problem.plugin), buffers_(plugin_buffers(kernel)) {
    if (!plugin_->instance().has_cpu()) {
      throw error("the plugin '{}' has no CPU function", plugin_->instance().spec().name)
          .hint("run it on a GPU, with --device cuda")
          .in(describe(kernel.sources));
    }
    set_task_count(1);
    reserve(count_of(buffers_) * int64_t{sizeof(void*)});
  }

  void run(int64_t /*task*/, Addresses buffers, std::byte* scratch) const override {
    const std::span addresses(reinterpret_cast<void**>(scratch), buffers_.size());
    std::ranges::transform(buffers_, addresses.begin(), [&](int own) { return buffers[own]; });
    plugin_->run_cpu(addresses);
  }

 private:
  std::shared_ptr<const BoundPlugin> plugin_;
  std::vector<int> buffers_;
};

}  // namespace

std::unique_ptr<Routine> make_general_routine(const Job& job) {
  if (const auto* const problem = std::get_if<PluginCall>(&job.kernel.problem)) {
    return std::make_unique<PluginRoutine>(job.kernel, *problem);
  }
  if (std::holds_alternative<Pointwise>(job.kernel.problem)) {
    return std::make_unique<PointwiseRoutine>(
        job, with_plain_columns(with_long_rows(job.kernel.result)));
  }
  if (const auto* const problem = std::get_if<Normalization>(&job.kernel.problem)) {
    return std::make_unique<NormalizationRoutine>(job, *problem);
  }
  if (const auto* const problem = std::get_if<Scanning>(&job.kernel.problem)) {
    return std::make_unique<ScanRoutine>(job, *problem);
  }
  if (const auto* const problem = std::get_if<Sorting>(&job.kernel.problem)) {
    return make_sort_routine(job, *problem);
  }
  if (const auto* const problem = std::get_if<Scattering>(&job.kernel.problem)) {
    return make_scatter_routine(job, *problem);
  }
  if (const auto* const problem = std::get_if<Suppression>(&job.kernel.problem)) {
    return make_suppress_routine(job, *problem);
  }
  const Summation summation = as_summation(job.kernel);
  if (LineReductionRoutine::suits(summation)) {
    return std::make_unique<LineReductionRoutine>(job, summation);
  }
  return std::make_unique<SummationRoutine>(job, summation);
}

}  // namespace tenon::cpu
