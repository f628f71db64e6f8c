// The work that a routine can take over from a neighbouring kernel, and do while the tensor between
// them is in the cache.
#pragma once

#include "backends/cpu/pixel_table.h"
#include "backends/cpu/routine.h"

namespace tenon::cpu {

/// A routine has room for one piece of work of each kind. Returns whether that was still free.
template <typename Work>
bool fill_vacancy(std::optional<Work>& place, const Work& work) {
  if (place) {
    return false;
  }
  place = work;
  return true;
}

/// The first step of a sum over a layer's pixels: the sum of each line, or of each tile.
struct PartialSums {
  decltype(Simd::sum_rows) loop;
  /// The layer's result, over (pixel, channel).
  StridedOperand pixels;
  int64_t lines;
  int64_t length;
  int64_t channels;
  /// How many pixels in a row go into one of the final sums.
  int64_t span;
  /// Gets a row for each part.
  int buffer;

  void add_up(int64_t line, Addresses buffers) const;
  /// `line_sums` has room for `height` rows of the tile's columns.
  void add_up_tile(int64_t part, const Tile& first_line, int64_t height, Addresses buffers,
                   float* line_sums) const;
};

/// A scale and a shift for each channel, and then a clamp: a batch norm and a ReLU, or part of
/// that.
class Activation {
 public:
  /// If that is what a program over (pixel, channel) does to a tensor in memory.
  static std::optional<Activation> of(const Schedule& schedule, const Program& program);

  /// That tensor, as the image of a planar sweep.
  StridedOperand image_for(const Sweep& sweep) const;
  ChannelMap map(const float* padding) const {
    return {scales_.data(), shifts_.data(), low_, high_, padding};
  }
  void apply(const float* pixel, float* result) const;

 private:
  StridedOperand pixels_{};
  std::vector<float> scales_;
  std::vector<float> shifts_;
  float low_ = -INFINITY;
  float high_ = INFINITY;
};

/// A pool whose windows lie side by side, so that it can take an image a patch at a time.
class PatchPool {
 public:
  /// Whole windows, but at the image's edges.
  struct Patch {
    /// Where it starts among the image's pixels, its length and its channels.
    Tile first_line;
    int64_t lines;
    /// From its first element on. Its lines are `line_rows` apart.
    Plane pixels;
    int64_t line_rows;
  };

  static bool suits(const Stencil& problem);
  /// `image` is over (pixel, channel).
  PatchPool(const Job& job, StridedOperand image, bool is_only_reader);

  const Sweep& sweep() const { return sweep_; }
  /// Whether its image has the lines of this layer's result.
  bool follows(const Sweep& layer) const;
  /// Whether the image need not be stored.
  bool is_only_reader() const { return is_only_reader_; }
  int64_t scratch_bytes() const;

  /// The patch of the stored image.
  Patch stored(const Tile& first_line, int64_t lines, Addresses buffers) const;
  /// A line of the patch fits a tile.
  void run(const Patch& patch, Addresses buffers, std::byte* scratch) const;
  /// On whole lines of one stored image.
  void run_lines(int64_t first_line, int64_t lines, Addresses buffers, std::byte* scratch) const;

 private:
  Sweep sweep_;
  StridedOperand image_;
  bool is_only_reader_;
  StencilLoop loop_;
  std::vector<float> padding_;
  TileProgram result_;
};

}  // namespace tenon::cpu
