// Pools and depthwise convolutions on floats.
#include <cmath>

#include "backends/cpu/bands.h"
#include "backends/cpu/neighbours.h"
#include "backends/cpu/planar.h"

namespace tenon::cpu {
namespace {

/// What both routines start from.
struct Operands {
  StencilKind kind;
  StridedOperand image;
  std::optional<StridedOperand> weights;

  PixelTable table(const Sweep& sweep, int64_t channels) const {
    return {sweep, image, channels, kind == StencilKind::maximum ? -INFINITY : 0};
  }

  StencilBlock block_for(const Tile& tile, Addresses buffers) const {
    return {.first_channel = tile.origin[2],
            .channels = tile.columns,
            .weights = weights ? weights->data(buffers) : nullptr,
            .weight_stride = weights ? weights->strides[0] : 0};
  }
};

/// For any window.
class StencilRoutine : public BandRoutine {
 public:
  StencilRoutine(const Job& job, const Sweep& sweep, const Operands& operands)
      : operands_(operands),
        loop_(job.simd.stencil_loop(operands.kind)),
        table_(operands.table(sweep, job.kernel.result.shape[2])),
        result_(job.compile(job.kernel.result)),
        tiling_(job.kernel.result.shape, 64, 256),
        rows_(sweep.rows()) {
    reserve(result_.scratch_bytes());
    pixels_ = reserve(table_.bytes_for(tiling_.tile_rows()));
    totals_ = reserve(max_tile_elements * sizeof(float));
    set_ordered_tasks(tiling_.row_tiles(), 0);
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    if (sums_) {
      run_band({0, task * sums_->length, (task + 1) * sums_->length}, buffers, scratch);
      sums_->add_up(task, buffers);
      return;
    }
    const Tile tile = tiling_.at(0, task, 0);
    run_rows(tile.origin[1], tile.rows, buffers, scratch);
  }

  /// A task then is a line.
  int64_t take_sums(const PartialSums& sums) override {
    set_ordered_tasks(sums.lines, 0);
    return fill_vacancy(sums_, sums) ? sums.lines : 0;
  }

  void run_band(const Band& band, Addresses buffers, std::byte* scratch) const override {
    for (int64_t row = band.first_row; row < band.end_row; row += tiling_.tile_rows()) {
      run_rows(row, std::min(tiling_.tile_rows(), band.end_row - row), buffers, scratch);
    }
  }

 private:
  void run_rows(int64_t first, int64_t rows, Addresses buffers, std::byte* scratch) const {
    auto* const pixels = reinterpret_cast<const float**>(scratch + pixels_);
    table_.fill({{0, first}, rows}, buffers, pixels);
    for (int64_t part = 0; part < tiling_.column_tiles(); ++part) {
      const Tile tile = tiling_.over_rows(0, first, rows, part);
      StencilBlock block = operands_.block_for(tile, buffers);
      block.pixels = pixels;
      block.pixel_stride = block.rows = tile.rows;
      block.taps = table_.taps();
      const std::optional<Ending> ending = result_.as_ending(tile, buffers);
      block.ending = ending.value_or(Ending{{scratch + totals_, tile.columns}});
      loop_(block);
      if (!ending) {
        result_.run(tile, block.ending.result, buffers, scratch);
      }
    }
  }

  Operands operands_;
  StencilLoop loop_;
  PixelTable table_;
  TileProgram result_;
  Tiling tiling_;
  int64_t rows_;
  std::optional<PartialSums> sums_;
  int64_t pixels_ = 0;
  int64_t totals_ = 0;
};

/// For the common windows. A task is one line of the result.
class SlidingRoutine : public BandRoutine {
 public:
  SlidingRoutine(const Job& job, const Sweep& sweep, const Operands& operands, StencilLoop loop,
                 int64_t rows)
      : operands_(operands),
        loop_(loop),
        rows_(rows),
        across_(sweep.axes[2]),
        span_(across_.extent_under(rows_)),
        channels_(job.kernel.result.shape[2]),
        parts_(ceil_div(channels_, 480)),
        table_(operands.table(sweep, channels_)),
        window_lines_(sweep.taps() / across_.size),
        result_(job.compile(job.kernel.result)) {
    reserve(result_.scratch_bytes());
    pixels_ = reserve(blocks() * window_lines_ * span_ * int64_t{sizeof(float*)});
    totals_ = reserve(max_tile_elements * sizeof(float));
    set_ordered_tasks(sweep.rows() / across_.output, 0);
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    auto* const pixels = reinterpret_cast<const float**>(scratch + pixels_);
    table_.fill_spans(task, blocks(), rows_, buffers, pixels);
    const auto [first_line, lines] = lines_that_count(pixels);
    for (int64_t part = 0; part < parts_; ++part) {
      const int64_t column = part_start(part);
      const int64_t columns = part_start(part + 1) - column;
      const int64_t most = max_tile_elements / columns / rows_ * rows_;
      for (int64_t x = 0; x < across_.output; x += most) {
        const Tile tile{
            {0, task * across_.output + x, column}, std::min(most, across_.output - x), columns};
        StencilBlock block = operands_.block_for(tile, buffers);
        block.taps = lines;
        block.weights += first_line * across_.size * block.weight_stride;
        const std::optional<Ending> ending = result_.as_ending(tile, buffers);
        const Ending to_totals{{scratch + totals_, columns}};
        const int64_t direct = ending ? tile.rows / rows_ * rows_ : 0;
        for (int64_t row = 0; row < tile.rows; row += rows_) {
          block.pixels = pixels + ((x + row) / rows_ * window_lines_ + first_line) * span_;
          block.ending =
              ending && row < direct ? ending->at(row, 0) : to_totals.at(row - direct, 0);
          loop_(block);
        }
        if (direct < tile.rows) {
          const Tile rest{{0, tile.origin[1] + direct, column}, tile.rows - direct, columns};
          result_.run(rest, to_totals.result, buffers, scratch);
        }
      }
    }
    if (sums_) {
      sums_->add_up(task, buffers);
    }
  }

  int64_t take_sums(const PartialSums& sums) override {
    return fill_vacancy(sums_, sums) ? sums.lines : 0;
  }

  void run_band(const Band& band, Addresses buffers, std::byte* scratch) const override {
    for (int64_t row = band.first_row; row < band.end_row; row += across_.output) {
      run(row / across_.output, buffers, scratch);
    }
  }

 private:
  /// The first and the number of a window's lines, without those in the padding above and below.
  std::pair<int64_t, int64_t> lines_that_count(const float* const* pixels) const {
    const auto is_padding = [&](int64_t line) {
      return pixels[line * span_ + across_.padding] == table_.padding();
    };
    int64_t first = 0;
    int64_t end = window_lines_;
    // The first block must have the image's first pixel to tell by.
    if (across_.padding >= 0 && across_.padding < span_) {
      while (first < end && is_padding(first)) {
        ++first;
      }
      while (first < end && is_padding(end - 1)) {
        --end;
      }
    }
    return {first, end - first};
  }

  int64_t blocks() const { return ceil_div(across_.output, rows_); }
  int64_t part_start(int64_t part) const {
    return part == parts_ ? channels_ : part * channels_ / parts_ / 16 * 16;
  }

  Operands operands_;
  StencilLoop loop_;
  /// How many the loop makes at once.
  int64_t rows_;
  SweepAxis across_;
  int64_t span_;
  int64_t channels_;
  /// The channels are cut so that one block of results fits a tile.
  int64_t parts_;
  PixelTable table_;
  int64_t window_lines_;
  TileProgram result_;
  std::optional<PartialSums> sums_;
  int64_t pixels_ = 0;
  int64_t totals_ = 0;
};

StencilKind kind_of(const Kernel& kernel) {
  if (std::get<Stencil>(kernel.problem).combine == ScalarFunction::max) {
    return StencilKind::maximum;
  }
  return kernel.operands.size() > 1 ? StencilKind::weighted_sum : StencilKind::sum;
}

std::optional<StridedOperand> weights_of(const Job& job) {
  const std::vector<Program>& operands = job.kernel.operands;
  return operands.size() > 1 ? StridedOperand::of(job.schedule, operands[1]) : std::nullopt;
}

}  // namespace

std::vector<BandTactic> window_tactics(const Job& job, const StridedOperand& image) {
  const Sweep& sweep = std::get<Stencil>(job.kernel.problem).sweep;
  const Operands operands{kind_of(job.kernel), image, weights_of(job)};
  std::vector<BandTactic> tactics;
  // Channels that do not fill a vector are taken one by one.
  const int64_t channels = job.kernel.result.shape[2];
  const int64_t steps = channels / job.simd.lanes + channels % job.simd.lanes;
  const double terms = static_cast<double>(sweep.rows() * sweep.taps()) / job.threads;
  tactics.push_back({{"stencil", terms * static_cast<double>(steps + 1) / 1500},
                     [=] { return std::make_unique<StencilRoutine>(job, sweep, operands); }});

  const SweepAxis& across = sweep.axes[2];
  const int64_t rows =
      std::ranges::min({8, 7, 6}, {}, [&](int count) { return round_up(across.output, count); });
  const StencilLoop loop = job.simd.sliding_loop(operands.kind, rows, across.size, across.stride);
  if (loop != nullptr && across.dilation == 1 && channels >= job.simd.lanes) {
    const double waste =
        static_cast<double>(round_up(across.output, rows)) / static_cast<double>(across.output);
    const auto vectors = static_cast<double>(ceil_div(channels, job.simd.lanes));
    tactics.push_back({{"sliding stencil", waste * terms * vectors / 3000}, [=] {
                         return std::make_unique<SlidingRoutine>(job, sweep, operands, loop, rows);
                       }});
  }
  return tactics;
}

std::vector<CpuTactic> stencil_tactics(const Job& job, const Stencil& problem) {
  const std::optional<StridedOperand> weights = weights_of(job);
  if ((job.kernel.operands.size() > 1 && !weights) ||
      (problem.combine != ScalarFunction::add && problem.combine != ScalarFunction::max)) {
    return {};
  }
  std::vector<CpuTactic> tactics = planar_tactics(job, problem.sweep, kind_of(job.kernel), weights);
  if (const auto image = StridedOperand::of(job.schedule, job.kernel.operands[0])) {
    std::ranges::copy(window_tactics(job, *image), std::back_inserter(tactics));
  }
  return tactics;
}

}  // namespace tenon::cpu
