// Softmax and standardisation.
#include <algorithm>
#include <numeric>

#include "backends/cpu/line_routine.h"
#include "base/scalar_math.h"

namespace tenon::cpu {
namespace {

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

/// For lines of any length and type.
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
      const Plane in_place{line.elements};
      normalize_floats_(problem_.kind, static_cast<float>(problem_.epsilon), in_place, in_place, 1,
                        length());
    } else {
      normalize_doubles(problem_, line.operand<double>(length()));
    }
  }

  Normalization problem_;
  decltype(Simd::normalize) normalize_floats_;
  bool has_floats_;
};

/// Lines of floats that fit a tile are read and written where they lie.
class TileNormalizationRoutine : public Routine {
 public:
  TileNormalizationRoutine(const Job& job, const Normalization& problem)
      : problem_(problem),
        normalize_(job.simd.normalize),
        operand_(job.compile(job.kernel.operands[0])),
        result_(job.compile(job.kernel.result)),
        tiling_(job.kernel.result.shape, max_tile_elements, max_tile_elements) {
    reserve(std::max(operand_.scratch_bytes(), result_.scratch_bytes()));
    lines_ = reserve(tiling_.tile_rows() * tiling_.tile_columns() * int64_t{sizeof(float)});
    set_ordered_tasks(tiling_.count(), 0);
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const Tile tile = tiling_[task];
    const std::optional<Ending> ending = result_.as_ending(tile, buffers);
    const bool only_stores = ending && ending->only_stores();
    const Plane lines = only_stores ? ending->result : Plane{scratch + lines_, tile.columns};
    normalize_(problem_.kind, static_cast<float>(problem_.epsilon),
               operand_.run(tile, {}, buffers, scratch), lines, tile.rows, tile.columns);
    if (!only_stores) {
      result_.run(tile, lines, buffers, scratch);
    }
  }

 private:
  Normalization problem_;
  decltype(Simd::normalize) normalize_;
  TileProgram operand_;
  TileProgram result_;
  Tiling tiling_;
  int64_t lines_ = 0;
};

}  // namespace

std::unique_ptr<Routine> make_normalize_routine(const Job& job, const Normalization& problem) {
  const Program& operand = job.kernel.operands[0];
  if (operand.type() == DataType::f32 && operand.shape.back() <= max_tile_elements) {
    return std::make_unique<TileNormalizationRoutine>(job, problem);
  }
  return std::make_unique<NormalizationRoutine>(job, problem);
}

}  // namespace tenon::cpu
