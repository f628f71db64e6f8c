// Convolutions and matrix products on floats: blocks of rows times packed panels of weights.
#include <algorithm>
#include <cstring>

#include "backends/cpu/pixel_table.h"
#include "backends/cpu/routine.h"

namespace tenon::cpu {
namespace {

/// The shape of the block of sums that stays in registers, and how many rows of a panel are used
/// on all blocks of a tile before the next.
struct Blocking {
  int rows;
  int vectors;
  int64_t depth;
};

/// The filter over (group, panel, tap, channel, column within the panel), padded with zeros.
Program as_panels(const Program& filter, int64_t width) {
  const Extents& shape = filter.shape;
  IndexMap map =
      IndexMap::identity({shape[0], ceil_div(shape[3], width), shape[1], shape[2], width});
  const std::vector<Expr> at = map.source;
  map.source = {at[0], at[2], at[3], at[1] * width + at[4]};
  map.require_within(to_shape(shape));
  return filter.reindexed(map);
}

SharedWeights::Memory pack(const Tensor& constant, const Program& panels) {
  const auto packed = std::make_shared<Tensor>(load_everywhere(constant, panels, DataType::f32));
  if (packed->data() == constant.data()) {
    // Weights that are in order already may still not be aligned for vector loads.
    *packed = Tensor::from_bytes(packed->type(), packed->shape(), packed->bytes());
  }
  return {packed, packed->data()};
}

class ContractionRoutine : public Routine {
 public:
  ContractionRoutine(const Job& job, const Contraction& problem, const StridedOperand& image,
                     const Blocking& blocking)
      : blocking_(blocking),
        width_(int64_t{blocking.vectors} * job.simd.lanes),
        groups_(problem.groups),
        taps_(problem.sweep.taps()),
        channels_(problem.channels),
        table_(problem.sweep, image, channels_, 0),
        result_(job.compile(job.kernel.result)),
        tiling_(job.kernel.result.shape,
                std::min<int64_t>(max_tile_elements / width_ / blocking.rows, 12) * blocking.rows,
                width_) {
    for (int rows = 1; rows <= blocking.rows; ++rows) {
      loops_.push_back(job.simd.product_loop(rows, blocking.vectors));
    }
    const Program panels = as_panels(job.kernel.operands[1], width_);
    if (const Buffer* const constant = job.schedule.constant_behind(panels)) {
      packed_ = job.weights.find_or_make(constant->data, &panels, DataType::f32,
                                         [&] { return pack(constant->data, panels); });
    } else {
      packer_ = job.compile(panels);
    }
    reserve(std::max(result_.scratch_bytes(), packer_ ? packer_->scratch_bytes() : 0));
    pixels_ = reserve(table_.bytes_for(tiling_.tile_rows()));
    sums_ = reserve(max_tile_elements * sizeof(float));
    panel_ = reserve(packer_ ? panel_elements() * int64_t{sizeof(float)} : 0);

    // A task keeps the smaller operand whole and takes a strip of the larger, which is then read
    // once. Strips are cut further only while there are too few for the threads to share evenly.
    by_panel_ = packer_ || problem.features * taps_ > problem.sweep.rows();
    strips_ = by_panel_ ? tiling_.column_tiles() : tiling_.row_tiles();
    const int64_t wanted = job.threads == 1 ? 1 : int64_t{8} * job.threads;
    pieces_ = std::min(strip_length({}), ceil_div(wanted, groups_ * strips_));
  }

  int64_t task_count(Share share) const override {
    const bool has_fewer_strips = groups_ == 1 && !by_panel_;
    return share.of(groups_) * (has_fewer_strips ? share.of(strips_) : strips_) * pieces_;
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    run_share(task, {}, buffers, scratch);
  }

  void run_share(int64_t task, Share share, Addresses buffers, std::byte* scratch) const override {
    const int64_t group = task / pieces_ / strips_;
    const int64_t strip = task / pieces_ % strips_;
    const int64_t first = task % pieces_ * strip_length(share) / pieces_;
    const int64_t end = (task % pieces_ + 1) * strip_length(share) / pieces_;
    auto* const pixels = reinterpret_cast<const float**>(scratch + pixels_);
    auto* const sums = reinterpret_cast<float*>(scratch + sums_);
    const float* panel = nullptr;
    for (int64_t along = first; along < end; ++along) {
      const int64_t column_tile = by_panel_ ? strip : along;
      const Tile tile = tiling_.at(group, by_panel_ ? along : strip, column_tile);
      if (by_panel_ || along == first) {
        table_.fill(tile, buffers, pixels);
      }
      if (!by_panel_ || along == first) {
        panel = find_panel(group, column_tile, buffers, scratch);
      }
      multiply(tile.rows, pixels, panel, sums);
      result_.run(tile, {sums, width_}, buffers, scratch);
    }
  }

 private:
  int64_t strip_length(Share share) const {
    if (!by_panel_) {
      return tiling_.column_tiles();
    }
    return groups_ == 1 ? share.of(tiling_.row_tiles()) : tiling_.row_tiles();
  }

  int64_t panel_elements() const { return taps_ * channels_ * width_; }

  const float* find_panel(int64_t group, int64_t number, Addresses buffers,
                          std::byte* scratch) const {
    if (!packer_) {
      return static_cast<const float*>(packed_.get()) +
             (group * tiling_.column_tiles() + number) * panel_elements();
    }
    auto* const panel = reinterpret_cast<float*>(scratch + panel_);
    const int64_t chunk = max_tile_elements / width_;
    float* next = panel;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      for (int64_t channel = 0; channel < channels_; channel += chunk) {
        const Tile tile{
            {group, number, tap, channel}, std::min(chunk, channels_ - channel), width_};
        const Plane values = packer_->run(tile, {}, buffers, scratch);
        for (int64_t row = 0; row < tile.rows; ++row) {
          next = std::copy_n(static_cast<float*>(values.data) + row * values.stride, width_, next);
        }
      }
    }
    return panel;
  }

  void multiply(int64_t rows, const float* const* pixels, const float* panel, float* sums) const {
    const int64_t blocks = ceil_div(rows, blocking_.rows);
    const int64_t chunk_channels = ceil_div(channels_, ceil_div(channels_, blocking_.depth));
    const int64_t chunk_taps = std::max<int64_t>(blocking_.depth / channels_, 1);
    ProductBlock block{.pixel_stride = rows, .weights = panel};
    for (int64_t tap = 0; tap < taps_; tap += chunk_taps) {
      block.taps = std::min(chunk_taps, taps_ - tap);
      for (int64_t channel = 0; channel < channels_; channel += chunk_channels) {
        block.first_channel = channel;
        block.channels = std::min(chunk_channels, channels_ - channel);
        const int64_t depth = block.taps * block.channels;
        const float* const next_chunk = block.weights + depth * width_;
        for (int64_t number = 0; number < blocks; ++number) {
          const int64_t first = number * rows / blocks;
          block.pixels = pixels + tap * rows + first;
          block.sums = sums + first * width_;
          // The first blocks each fetch a part of the next chunk of weights.
          block.upcoming = next_chunk + std::min(number * 16, width_ - 1) / 16 * 16 * depth;
          loops_[(number + 1) * rows / blocks - first - 1](block);
        }
        block.weights = next_chunk;
        block.adds_to_sums = true;
      }
    }
  }

  Blocking blocking_;
  int64_t width_;
  int64_t groups_;
  int64_t taps_;
  int64_t channels_;
  PixelTable table_;
  TileProgram result_;
  Tiling tiling_;
  /// The loop for each number of rows, from 1 on.
  std::vector<ProductLoop> loops_;
  /// Constant weights are packed once; others a panel at a time, as they are needed.
  SharedWeights::Memory packed_;
  std::optional<TileProgram> packer_;
  bool by_panel_ = false;
  int64_t strips_ = 0;
  int64_t pieces_ = 1;
  int64_t pixels_ = 0;
  int64_t sums_ = 0;
  int64_t panel_ = 0;
};

/// Two multiply-adds and two loads start each cycle, and a sum is busy for four.
double estimate_microseconds(const Job& job, const Contraction& problem, const Blocking& blocking) {
  const int64_t panels = ceil_div(problem.features, int64_t{blocking.vectors} * job.simd.lanes);
  const int64_t blocks = ceil_div(problem.sweep.rows(), blocking.rows);
  const double rows = static_cast<double>(problem.sweep.rows()) / static_cast<double>(blocks);
  const double cycles = std::max(rows * blocking.vectors / 2, 4.0) + (rows + blocking.vectors) / 8 +
                        100.0 / static_cast<double>(blocking.depth);
  const int64_t steps = problem.groups * panels * blocks * problem.sweep.taps() * problem.channels;
  return static_cast<double>(steps) * cycles / 3000 / job.threads;
}

}  // namespace

std::vector<CpuTactic> contraction_tactics(const Job& job, const Contraction& problem) {
  const auto image = StridedOperand::of(job.schedule, job.kernel.operands[0]);
  if (!image || problem.channels == 0 || job.kernel.operands[1].type() != DataType::f32) {
    return {};
  }
  std::vector<CpuTactic> tactics;
  for (int vectors = 1; vectors <= max_block_vectors; ++vectors) {
    int rows = max_block_rows;
    while (job.simd.product_loop(rows, vectors) == nullptr) {
      --rows;
    }
    for (const int64_t depth : {512, 128}) {
      const Blocking blocking{rows, vectors, depth};
      tactics.push_back(
          {{fmt::format("blocked {}x{} depth {}", rows, vectors, depth),
            estimate_microseconds(job, problem, blocking)},
           [=] { return std::make_unique<ContractionRoutine>(job, problem, *image, blocking); }});
      if (problem.sweep.taps() * problem.channels <= 128) {
        break;
      }
    }
  }
  return tactics;
}

}  // namespace tenon::cpu
