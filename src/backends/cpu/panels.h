// What all products share: weights in panels a few vectors wide, and blocks of rows times a panel.
#pragma once

#include <vector>

#include "backends/cpu/routine.h"

namespace tenon::cpu {

/// The shape of the block of sums that stays in registers, and how many rows of a panel are used
/// on all blocks of a tile before the next.
struct Blocking {
  int rows;
  int vectors;
  int64_t depth;
};

/// The tallest block of each width.
std::vector<Blocking> list_blockings(const Simd& simd, int64_t depth);

/// The cost model: a product of `rows` by `depth`, with `features` columns, on one thread.
double product_microseconds(const Simd& simd, const Blocking& blocking, int64_t rows, int64_t depth,
                            int64_t features);
/// What it adds to a kernel that its weights come from main memory.
double fetch_microseconds(int64_t weights);

/// The filter over (group, panel, tap, channel, column within the panel), padded with zeros.
Program as_panels(const Program& filter, int64_t width);
/// Runs such a program on the constant that it loads from. The result is aligned for vectors.
Tensor pack_panels(const Tensor& constant, const Program& panels);

class PanelProduct {
 public:
  PanelProduct(const Simd& simd, const Blocking& blocking, int64_t taps, int64_t channels);

  int64_t width() const { return width_; }
  int64_t panel_elements() const { return taps_ * channels_ * width_; }

  /// Row `r` reads its channels from `pixels[tap * rows + r] + offset`. The weights after the panel
  /// are fetched meanwhile, up to their `end`.
  void operator()(int64_t rows, const float* const* pixels, int64_t offset, const float* panel,
                  const float* end, const Ending& ending) const;

 private:
  int64_t width_;
  int64_t taps_;
  int64_t channels_;
  int64_t chunk_taps_;
  int64_t chunk_channels_;
  /// The loop for each number of rows, from 1 on.
  std::vector<ProductLoop> loops_;
};

}  // namespace tenon::cpu
