// The inner loops of products whose factors are narrower than floats. Neighbours along the depth
// share a *word* of 32 bits, and one instruction adds the products of two words to a sum.
#pragma once

#include <vector>

#include "backends/cpu/kernels/simd.h"

namespace tenon::cpu {

using Word = std::uint32_t;

/// What a word holds. Sums of bfloats are floats, and the others are integers.
enum class Packing : std::uint8_t {
  /// Four levels, or four signed weights.
  bytes,
  /// The same with 128 taken off the levels. A panel has one more row, which makes up for that.
  signed_bytes,
  /// Two levels or weights.
  shorts,
  bfloats,
};

constexpr int64_t factors_in_word(Packing packing) { return packing < Packing::shorts ? 4 : 2; }

/// Multiplies a few rows of words by a panel of weights. Strides count words.
struct NarrowBlock {
  const Word* rows;
  int64_t row_stride;
  int64_t words;
  /// A row of the panel for each word.
  const Word* weights;
  Word* sums;
  int64_t sums_stride;
  /// Memory to fetch into the cache meanwhile, `upcoming_step` words for each row of the panel.
  const Word* upcoming;
  int64_t upcoming_step;
};

using NarrowLoop = void (*)(const NarrowBlock&);

/// One instruction, and a shape of the block of sums that it works on.
struct Multiplier {
  std::string name;
  Packing packing;
  /// The columns of a panel.
  int64_t width;
  /// The loop for each multiple of `step` rows.
  std::vector<NarrowLoop> loops;
  /// How many sums get a word's products in one cycle.
  double sums_per_cycle;
  /// Whether that is more products than the processor makes of floats.
  bool beats_floats = true;
  /// Rows and words come in multiples of this.
  int64_t step = 1;
  /// A thread calls these before and after its loops.
  void (*acquire)() = [] {};
  void (*release)() = [] {};

  int64_t rows() const { return std::ssize(loops) * step; }
  DataType factors() const { return packing == Packing::bfloats ? DataType::bf16 : DataType::u8; }
};

/// Lays the taps of each row end to end, as words.
struct Gathering {
  /// Where each row's channels start, for each tap: `pixels[tap * rows + row]`. They are floats if
  /// they become bfloats, and else bytes.
  const void* const* pixels;
  int64_t taps;
  int64_t rows;
  int64_t channels;
  Word* target;
  int64_t row_stride;
};

/// `clamp(sums * scales + shifts + residual * residual_factor)`, stored as floats or as levels.
struct Rescaling {
  /// One for each column.
  const float* scales;
  const float* shifts;
  /// It may have no data.
  Plane residual;
  float residual_factor;
  float low;
  float high;
  Plane result;
};

using RescalingLoop = void (*)(const Rescaling&, Plane sums, int64_t rows, int64_t columns);

struct NarrowLoops {
  /// Those of this processor's vector unit.
  std::vector<Multiplier> multipliers;
  void (*gather)(Packing, const Gathering&);
  /// Each is u8 or f32, and the sums may also be i32.
  RescalingLoop (*rescaling_loop)(DataType sums, DataType residual, DataType result);
};

}  // namespace tenon::cpu
