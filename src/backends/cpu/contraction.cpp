// Convolutions and matrix products on floats: blocks of rows times packed panels of weights.
#include <algorithm>
#include <ranges>

#include "backends/cpu/bands.h"
#include "backends/cpu/neighbours.h"
#include "backends/cpu/panels.h"
#include "backends/cpu/planar.h"

namespace tenon::cpu {
namespace {

/// A larger result has left the second-level cache by the time that it is written again.
constexpr int64_t max_near_elements = 150'000;

/// A short product spends much of its time on its result, which is quickest in long rows.
int64_t tile_columns_for(const Contraction& problem, int64_t width) {
  const int64_t depth = problem.sweep.taps() * problem.channels;
  if (depth >= 512) {
    return width;
  }
  const int64_t wanted = depth < 128 ? 144 : 72;
  const int64_t panels = ceil_div(problem.features, width);
  return ceil_div(panels, ceil_div(panels, std::max<int64_t>(wanted / width, 1))) * width;
}

/// How many groups are taken as one, with one table of pixels. Finding those would take much of a
/// narrow group's time, and it would use only part of the memory that it fetches.
int64_t count_joint_groups(const Job& job, const Contraction& problem,
                           const std::optional<StridedOperand>& image) {
  const bool are_joint = image && image->interleaves_groups(problem.channels) &&
                         problem.sweep.taps() > 1 && problem.features <= 64 &&
                         job.schedule.constant_behind(job.kernel.operands[1]) != nullptr;
  return are_joint ? problem.groups : 1;
}

class ContractionRoutine : public BandRoutine {
 public:
  ContractionRoutine(const Job& job, const Contraction& problem,
                     const std::optional<StridedOperand>& image, const Blocking& blocking)
      : sweep_(problem.sweep),
        joint_groups_(count_joint_groups(job, problem, image)),
        groups_(problem.groups / joint_groups_),
        taps_(problem.sweep.taps()),
        channels_(problem.channels),
        table_(table_for(problem.sweep, image)),
        product_(job.simd, blocking, table_ ? table_->taps() : 1,
                 table_ ? table_->channels() / joint_groups_ : channels_),
        panels_(ceil_div(problem.features, product_.width())),
        result_(job.compile(job.kernel.result)),
        is_far_(product(job.kernel.result.shape) > max_near_elements) {
    const Program panels = as_panels(job.kernel.operands[1], product_.width());
    if (const Buffer* const constant = job.schedule.constant_behind(panels)) {
      const auto pack = [&] { return pack_panels(constant->data, panels); };
      packed_ = hold(job.pack(constant->data, panels, DataType::f32, pack));
    } else {
      packer_ = job.compile(panels);
    }
    if (!table_) {
      const Extents matrix{groups_, problem.sweep.rows(), channels_};
      prologue_ = job.compile(job.kernel.operands[0].reshaped(matrix));
    }

    // A task keeps the smaller operand whole and takes a strip of the larger, which is then read
    // once. An image that is computed is the one to take a strip of.
    by_panel_ = packer_ ||
                (table_ && joint_groups_ == 1 && problem.features * taps_ > problem.sweep.rows());
    tile_columns_ = packer_ ? product_.width() : tile_columns_for(problem, product_.width());
    // Rows that are narrower than a vector lie end to end, each written over the last one's spare
    // lanes. That needs each to be written only once.
    const bool is_narrow = problem.features < job.simd.lanes && taps_ * channels_ <= blocking.depth;
    sums_stride_ = is_narrow ? problem.features : tile_columns_;
    const int64_t blocks =
        std::min<int64_t>(max_tile_elements / tile_columns_ / blocking.rows, is_narrow ? 32 : 14);
    tiling_ = Tiling(job.kernel.result.shape, blocks * blocking.rows, tile_columns_, blocking.rows);
    strips_ = by_panel_ ? tiling_.column_tiles() : tiling_.row_tiles();
    // Strips are cut further only while there are too few for the threads to share evenly.
    const int64_t wanted = job.threads == 1 ? 1 : int64_t{prologue_ ? 2 : 8} * job.threads;
    pieces_ = std::min(strip_length({}), ceil_div(wanted, groups_ * strips_));

    const auto bytes_of = [](const std::optional<TileProgram>& program) {
      return program ? program->scratch_bytes() : 0;
    };
    constexpr int64_t size = sizeof(float);
    reserve(std::max({result_.scratch_bytes(), bytes_of(packer_), bytes_of(prologue_)}));
    const int64_t rows = tiling_.tile_rows();
    pixels_ = reserve(table_ ? table_->bytes_for(rows) : rows * int64_t{sizeof(float*)});
    image_ = reserve(prologue_ ? rows * image_stride() * size : 0);
    sums_ = reserve(rows * tile_columns_ * size);
    panel_ = reserve(packer_ ? product_.panel_elements() * size : 0);
  }

  int64_t take_sums(const PartialSums& sums) override {
    return work_in_bands(band_lines_) && fill_vacancy(sums_after_, sums) ? sums.lines : 0;
  }

  bool take_pool(const PatchPool& pool) override {
    if (pool_ || !pool.follows(sweep_) || !work_in_bands(pool.sweep().axes[1].size)) {
      return false;
    }
    pool_scratch_ = reserve(pool.scratch_bytes());
    return fill_vacancy(pool_, pool);
  }

  int64_t task_count(Share share) const override {
    if (sums_after_ || pool_) {
      return Routine::task_count(share);
    }
    const bool has_fewer_strips = groups_ * joint_groups_ == 1 && !by_panel_;
    return share.of(groups_) * (has_fewer_strips ? share.of(strips_) : strips_) * pieces_;
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    run_share(task, {}, buffers, scratch);
  }

  void run_share(int64_t task, Share share, Addresses buffers, std::byte* scratch) const override {
    if (sums_after_ || pool_) {
      run_lines(task, buffers, scratch);
      return;
    }
    const int64_t group = task / pieces_ / strips_;
    const int64_t strip = task / pieces_ % strips_;
    const int64_t first = task % pieces_ * strip_length(share) / pieces_;
    const int64_t end = (task % pieces_ + 1) * strip_length(share) / pieces_;
    const float* panels = nullptr;
    for (int64_t along = first; along < end; ++along) {
      const int64_t across = tiling_.column_tiles();
      const Tile tile = by_panel_ ? tiling_.at(group, along, strip)
                                  : tiling_.at(group + along / across, strip, along % across);
      if (by_panel_ || along == first) {
        find_pixels(tile, buffers, scratch);
      }
      if (!by_panel_ || along == first) {
        panels = find_panel(tile, buffers, scratch);
      }
      multiply(tile, panels, buffers, scratch);
    }
  }

  void run_band(const Band& band, Addresses buffers, std::byte* scratch) const override {
    const int64_t rows = band.end_row - band.first_row;
    const int64_t row_tiles = ceil_div(rows, tiling_.tile_rows());
    const int64_t across = tiling_.column_tiles();
    for (int64_t strip = 0; strip < joint_groups_ * across; ++strip) {
      const float* panels = nullptr;
      for (int64_t along = 0; along < row_tiles; ++along) {
        const int64_t first = along * rows / row_tiles;
        const Tile tile = tiling_.over_rows(band.group + strip / across, band.first_row + first,
                                            (along + 1) * rows / row_tiles - first, strip % across);
        if (strip == 0 || row_tiles > 1) {
          find_pixels(tile, buffers, scratch);
        }
        panels = along == 0 ? find_panel(tile, buffers, scratch) : panels;
        multiply(tile, panels, buffers, scratch);
      }
    }
  }

 private:
  /// Makes each task a band of an image's lines in all channels, and of a `multiple` of lines. That
  /// pays only if the result would leave the cache, and the weights stay there.
  bool work_in_bands(int64_t multiple) {
    // The sums' bits would vary if this followed the number of threads.
    constexpr int64_t min_bands = 12;
    const auto& [z, y, x] = sweep_.axes;
    const int64_t lines = round_up(ceil_div(tiling_.tile_rows(), x.output), multiple);
    const int64_t bands = sweep_.images * z.output * ceil_div(y.output, lines);
    if (!is_far_ || by_panel_ || bands < min_bands) {
      return false;
    }
    band_lines_ = lines;
    set_ordered_tasks(bands, groups_ * joint_groups_ > 1 ? bands : 0);
    return true;
  }

  void run_lines(int64_t task, Addresses buffers, std::byte* scratch) const {
    const int64_t height = sweep_.axes[1].output;
    const int64_t length = sweep_.axes[2].output;
    const int64_t bands = ceil_div(height, band_lines_);
    const int64_t top = task % bands * band_lines_;
    const int64_t first_line = task / bands * height + top;
    const int64_t end_line = first_line + std::min(band_lines_, height - top);
    for (int64_t row = first_line * length; row < end_line * length; row += tiling_.tile_rows()) {
      const int64_t end_row = std::min(row + tiling_.tile_rows(), end_line * length);
      for (int64_t group = 0; group < groups_; ++group) {
        run_band({group, row, end_row}, buffers, scratch);
      }
    }
    for (int64_t line = first_line; sums_after_ && line < end_line; ++line) {
      sums_after_->add_up(line, buffers);
    }
    if (pool_) {
      pool_->run_lines(first_line, end_line - first_line, buffers, scratch + pool_scratch_);
    }
  }

  std::optional<PixelTable> table_for(const Sweep& sweep,
                                      const std::optional<StridedOperand>& image) const {
    if (!image) {
      return std::nullopt;
    }
    return joint_groups_ > 1 ? PixelTable(sweep, *image, joint_groups_ * channels_, 0)
                             : PixelTable::joining(sweep, *image, channels_);
  }

  void multiply(const Tile& tile, const float* panels, Addresses buffers,
                std::byte* scratch) const {
    auto* const pixels = reinterpret_cast<const float**>(scratch + pixels_);
    const int64_t width = product_.width();
    const Ending to_sums{{scratch + sums_, sums_stride_}};
    std::optional<Ending> ending = result_.as_ending(tile, buffers);
    if (ending) {
      ending->is_far = is_far_;
    }
    const int64_t direct = ending ? tile.columns / width * width : 0;
    const int64_t first_channel = joint_groups_ > 1 ? tile.origin[0] * channels_ : 0;
    const float* const end = packer_ ? panels + product_.panel_elements() : end_of_weights<float>();
    for (int64_t column = 0; column < tile.columns; column += width) {
      product_(tile.rows, pixels, first_channel,
               panels + column / width * product_.panel_elements(), end,
               ending && column < direct ? ending->at(0, column) : to_sums.at(0, column - direct));
    }
    if (direct < tile.columns) {
      Tile rest{tile.origin, tile.rows, tile.columns - direct};
      rest.origin[2] += direct;
      result_.run(rest, to_sums.result, buffers, scratch);
    }
  }

  int64_t strip_length(Share share) const {
    if (!by_panel_) {
      return joint_groups_ * tiling_.column_tiles();
    }
    return groups_ == 1 ? share.of(tiling_.row_tiles()) : tiling_.row_tiles();
  }

  int64_t image_stride() const { return without_conflicts(channels_); }

  void find_pixels(const Tile& tile, Addresses buffers, std::byte* scratch) const {
    auto* const pixels = reinterpret_cast<const float**>(scratch + pixels_);
    if (table_) {
      const int64_t group = joint_groups_ > 1 ? 0 : tile.origin[0];
      table_->fill({{group, tile.origin[1]}, tile.rows}, buffers, pixels);
    } else if (prologue_) {
      auto* const image = reinterpret_cast<float*>(scratch + image_);
      prologue_->write({{tile.origin[0], tile.origin[1]}, tile.rows, channels_},
                       {image, image_stride()}, buffers, scratch);
      for (int64_t row = 0; row < tile.rows; ++row) {
        pixels[row] = image + row * image_stride();
      }
    }
  }

  const float* find_panel(const Tile& tile, Addresses buffers, std::byte* scratch) const {
    const int64_t group = tile.origin[0];
    const int64_t number = tile.origin[2] / product_.width();
    if (!packer_) {
      return static_cast<const float*>(packed_) +
             (group * panels_ + number) * product_.panel_elements();
    }
    auto* const panel = reinterpret_cast<float*>(scratch + panel_);
    const int64_t width = product_.width();
    for (int64_t tap = 0; tap < taps_; ++tap) {
      packer_->write({{group, number, tap}, channels_, width},
                     {panel + tap * channels_ * width, width}, buffers, scratch);
    }
    return panel;
  }

  Sweep sweep_;
  /// One of these two is 1.
  int64_t joint_groups_;
  int64_t groups_;
  int64_t taps_;
  int64_t channels_;
  /// An image is read where it lies, or else computed for a tile's rows.
  std::optional<PixelTable> table_;
  std::optional<TileProgram> prologue_;
  PanelProduct product_;
  int64_t panels_;
  TileProgram result_;
  bool is_far_;
  /// Constant weights are packed once; others a panel at a time, as they are needed.
  const void* packed_ = nullptr;
  std::optional<TileProgram> packer_;
  Tiling tiling_;
  int64_t tile_columns_ = 0;
  int64_t sums_stride_ = 0;
  bool by_panel_ = false;
  int64_t strips_ = 0;
  int64_t pieces_ = 1;
  int64_t pixels_ = 0;
  int64_t image_ = 0;
  int64_t sums_ = 0;
  int64_t panel_ = 0;
  /// The work of later kernels.
  std::optional<PartialSums> sums_after_;
  std::optional<PatchPool> pool_;
  int64_t pool_scratch_ = 0;
  int64_t band_lines_ = 1;
};

/// Whole weights, as in a quantised model or a count of neighbours, give exact sums, which a model
/// may compare or truncate. Winograd's transforms would round them.
bool has_fractions(const Tensor& weights) {
  const auto is_fraction = [&](int64_t number) {
    double weight = 0;
    convert_elements(weights.type(), weights.data() + number * size_of(weights.type()),
                     DataType::f64, &weight, 1);
    return std::isfinite(weight) && weight != std::floor(weight);
  };
  return std::ranges::any_of(std::views::iota(int64_t{0}, weights.size()), is_fraction);
}

}  // namespace

std::vector<BandTactic> blocked_tactics(const Job& job) {
  const auto& problem = std::get<Contraction>(job.kernel.problem);
  const std::vector<Program>& operands = job.kernel.operands;
  const auto image = StridedOperand::of(job.schedule, operands[0]);
  const bool is_matrix = problem.sweep.is_plain_matrix() && operands[0].type() == DataType::f32;
  if (!(image || is_matrix) || problem.channels == 0 || operands[1].type() != DataType::f32) {
    return {};
  }
  std::vector<BandTactic> tactics;
  const int64_t depth = problem.sweep.taps() * problem.channels;
  const double table_microseconds =
      static_cast<double>(problem.sweep.rows() * (problem.sweep.taps() + 2)) / 6000;
  for (const int64_t chunk : {512, 128}) {
    for (const Blocking& blocking : list_blockings(job.simd, chunk)) {
      const double each =
          product_microseconds(job.simd, blocking, problem.sweep.rows(), depth, problem.features) +
          fetch_microseconds(depth * problem.features) + table_microseconds;
      tactics.push_back(
          {{fmt::format("blocked {}x{} depth {}", blocking.rows, blocking.vectors, chunk),
            each * static_cast<double>(problem.groups) / job.threads},
           [=] { return std::make_unique<ContractionRoutine>(job, problem, image, blocking); }});
    }
    if (depth <= 128) {
      break;
    }
  }
  return tactics;
}

std::vector<CpuTactic> contraction_tactics(const Job& job, const Contraction& problem) {
  std::vector<CpuTactic> tactics;
  std::ranges::copy(blocked_tactics(job), std::back_inserter(tactics));
  if (tactics.empty()) {
    return {};
  }
  const auto plain = std::ranges::min(tactics, {}, [](const CpuTactic& one) {
                       return one.tactic.microseconds;
                     }).make;
  for (const CpuTactic& one : winograd_tactics(job, problem)) {
    // Kernels that differ only in their weights share a tactic, so all must have the same list.
    const Tensor weights = job.schedule.constant_behind(job.kernel.operands[1])->data;
    tactics.push_back({one.tactic, [=] { return has_fractions(weights) ? one.make() : plain(); }});
  }
  std::ranges::copy(planar_tactics(job, problem), std::back_inserter(tactics));
  return tactics;
}

}  // namespace tenon::cpu
