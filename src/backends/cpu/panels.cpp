#include "backends/cpu/panels.h"

#include <algorithm>

namespace tenon::cpu {

std::vector<Blocking> list_blockings(const Simd& simd, int64_t depth) {
  std::vector<Blocking> blockings;
  for (int vectors = 1; vectors <= max_block_vectors; ++vectors) {
    int rows = max_block_rows;
    while (simd.product_loop(rows, vectors) == nullptr) {
      --rows;
    }
    blockings.push_back({rows, vectors, depth});
  }
  return blockings;
}

// Two multiply-adds and two loads start each cycle, and a sum is busy for four.
double product_microseconds(const Simd& simd, const Blocking& blocking, int64_t rows, int64_t depth,
                            int64_t features) {
  const int64_t panels = ceil_div(features, int64_t{blocking.vectors} * simd.lanes);
  const int64_t blocks = ceil_div(rows, blocking.rows);
  const double height = static_cast<double>(rows) / static_cast<double>(blocks);
  const double cycles = std::max(height * blocking.vectors / 2, 4.0) +
                        (height + blocking.vectors) / 16 +
                        40.0 / static_cast<double>(std::min(blocking.depth, depth));
  return static_cast<double>(panels * blocks * depth) * cycles / 3000;
}

// At 20 GB/s, half of which is hidden behind the arithmetic.
double fetch_microseconds(int64_t weights) { return static_cast<double>(weights) / 1e4; }

Program as_panels(const Program& filter, int64_t width) {
  const Extents& shape = filter.shape;
  IndexMap map =
      IndexMap::identity({shape[0], ceil_div(shape[3], width), shape[1], shape[2], width});
  const std::vector<Expr> at = map.source;
  map.source = {at[0], at[2], at[3], at[1] * width + at[4]};
  map.require_within(to_shape(shape));
  return filter.reindexed(map);
}

Tensor pack_panels(const Tensor& constant, const Program& panels) {
  Tensor packed = load_everywhere(constant, panels, DataType::f32);
  if (packed.data() == constant.data()) {
    // Weights that are in order already may still not be aligned for vector loads.
    return Tensor::from_bytes(packed.type(), packed.shape(), packed.bytes());
  }
  return packed;
}

PanelProduct::PanelProduct(const Simd& simd, const Blocking& blocking, int64_t taps,
                           int64_t channels)
    : width_(int64_t{blocking.vectors} * simd.lanes),
      taps_(taps),
      channels_(channels),
      chunk_taps_(std::max<int64_t>(blocking.depth / channels, 1)),
      chunk_channels_(ceil_div(channels, ceil_div(channels, blocking.depth))) {
  for (int rows = 1; rows <= blocking.rows; ++rows) {
    loops_.push_back(simd.product_loop(rows, blocking.vectors));
  }
}

void PanelProduct::operator()(int64_t rows, const float* const* pixels, int64_t offset,
                              const float* panel, const float* end, const Ending& ending) const {
  // Blocks are of nearly equal height, since a low one would leave the multipliers idle.
  const auto blocks = static_cast<int>(ceil_div(rows, count_of(loops_)));
  const int height = static_cast<int>(rows) / blocks;
  const int taller = static_cast<int>(rows) % blocks;
  const Ending unfinished{ending.result};
  ProductBlock block{.pixel_stride = rows,
                     .weights = panel,
                     .upcoming_step = (static_cast<int>(width_) + blocks - 1) / blocks};
  for (int64_t tap = 0; tap < taps_; tap += chunk_taps_) {
    block.taps = std::min(chunk_taps_, taps_ - tap);
    for (int64_t channel = 0; channel < channels_; channel += chunk_channels_) {
      block.first_channel = offset + channel;
      block.channels = std::min(chunk_channels_, channels_ - channel);
      const int64_t depth = block.taps * block.channels;
      const float* const next_chunk = block.weights + depth * width_;
      block.pixels = pixels + tap * rows;
      block.ending = next_chunk == panel + panel_elements() ? &ending : &unfinished;
      block.first_row = 0;
      // Each fetch from a page that is not mapped walks the page tables, which can double a run.
      const int64_t fetched = depth * block.upcoming_step;
      const int64_t last_start = end - next_chunk - fetched;
      for (int number = 0; number < blocks; ++number) {
        const int own = number < taller ? height + 1 : height;
        block.upcoming = next_chunk + std::min(number * fetched, last_start);
        loops_[own - 1](block);
        block.pixels += own;
        block.first_row += own;
      }
      block.weights = next_chunk;
      block.resumes = true;
    }
  }
}

}  // namespace tenon::cpu
