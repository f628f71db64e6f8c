// Pools and depthwise convolutions on floats.
#include <cmath>

#include "backends/cpu/pixel_table.h"
#include "backends/cpu/routine.h"

namespace tenon::cpu {
namespace {

class StencilRoutine : public Routine {
 public:
  StencilRoutine(const Job& job, const Stencil& problem, const StridedOperand& image,
                 std::optional<StridedOperand> weights)
      : loop_(job.simd.stencil),
        takes_maximum_(problem.combine == ScalarFunction::max),
        taps_(problem.sweep.taps()),
        table_(problem.sweep, image, job.kernel.result.shape[2], takes_maximum_ ? -INFINITY : 0),
        weights_(std::move(weights)),
        result_(job.compile(job.kernel.result)),
        tiling_(job.kernel.result.shape, 64, 256) {
    reserve(result_.scratch_bytes());
    pixels_ = reserve(table_.bytes_for(tiling_.tile_rows()));
    totals_ = reserve(max_tile_elements * sizeof(float));
    set_ordered_tasks(tiling_.row_tiles(), 0);
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    auto* const pixels = reinterpret_cast<const float**>(scratch + pixels_);
    auto* const totals = reinterpret_cast<float*>(scratch + totals_);
    table_.fill(tiling_.at(0, task, 0), buffers, pixels);
    for (int64_t part = 0; part < tiling_.column_tiles(); ++part) {
      const Tile tile = tiling_.at(0, task, part);
      loop_({.pixels = pixels,
             .pixel_stride = tile.rows,
             .taps = taps_,
             .rows = tile.rows,
             .first_channel = tile.origin[2],
             .channels = tile.columns,
             .weights = weights_ ? weights_->data(buffers) : nullptr,
             .weight_stride = weights_ ? weights_->strides[0] : 0,
             .takes_maximum = takes_maximum_,
             .results = totals});
      result_.run(tile, {totals, tile.columns}, buffers, scratch);
    }
  }

 private:
  decltype(Simd::stencil) loop_;
  bool takes_maximum_;
  int64_t taps_;
  PixelTable table_;
  std::optional<StridedOperand> weights_;
  TileProgram result_;
  Tiling tiling_;
  int64_t pixels_ = 0;
  int64_t totals_ = 0;
};

}  // namespace

std::vector<CpuTactic> stencil_tactics(const Job& job, const Stencil& problem) {
  const std::vector<Program>& operands = job.kernel.operands;
  const bool weighted = operands.size() > 1;
  const auto image = StridedOperand::of(job.schedule, operands[0]);
  const auto weights = weighted ? StridedOperand::of(job.schedule, operands[1]) : std::nullopt;
  if (!image || weighted != weights.has_value() ||
      (problem.combine != ScalarFunction::add && problem.combine != ScalarFunction::max)) {
    return {};
  }
  const auto terms = static_cast<double>(product(job.kernel.result.shape) * problem.sweep.taps());
  return {{{"stencil", terms / 2e4},
           [=] { return std::make_unique<StencilRoutine>(job, problem, *image, weights); }}};
}

}  // namespace tenon::cpu
