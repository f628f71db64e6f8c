// The CPU's inner loops. Each is compiled for every instruction set, and Highway picks at run time.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>

#include "base/selection_math.h"
#include "ir/ops.h"

namespace tenon::cpu {

/// Rows of contiguous elements, `stride` elements apart. A stride of 0 repeats one row.
struct Plane {
  void* data = nullptr;
  int64_t stride = 0;
};

/// Applies a scalar function to planes. The result may be one of the operands.
using PlaneLoop = void (*)(const Plane* operands, Plane result, int64_t rows, int64_t columns);

/// Reduces each row of a plane to one of `totals`.
using LineLoop = void (*)(Plane terms, void* totals, int64_t rows, int64_t columns);

/// The commonest scalar functions after a layer, in one loop. The operands are a value, perhaps a
/// factor, the addends, and the last factors.
struct Chain {
  enum class End : std::uint8_t { none, clamp, swish, leak, gate, gelu };
  static constexpr int max_operands = 6;

  bool scales = false;
  int addends = 0;
  End end = End::none;
  float low = -INFINITY;
  float high = INFINITY;
  /// A leak is the greater of the value and this many times it.
  float slope = 1;
  /// A gate, such as a hard swish, is `x * (gain * clamp(slope * x + shift))`. A GELU is
  /// `x * (gain * erfc(slope * x))`.
  float shift = 0;
  float gain = 1;
  /// How many factors follow the end, up to 2.
  int last_factors = 0;
  /// Which operands have one value in each row, in its first column.
  std::array<bool, max_operands> is_by_row{};

  /// Whether it is no more than a scale and sums so far.
  bool is_open() const { return end == End::none && last_factors == 0; }
};

/// What a layer's own loop does with its sums: it adds up to two planes, clamps and stores. Its
/// stores then overlap with its arithmetic, which those of a later pass would not.
struct Ending {
  Plane result;
  std::array<Plane, 2> addends;
  int addend_count = 0;
  float low = -INFINITY;
  float high = INFINITY;

  /// Whether the planes are too large to be in the cache.
  bool is_far = false;

  bool only_stores() const { return addend_count == 0 && low == -INFINITY && high == INFINITY; }

  /// The same, from another place on.
  Ending at(int64_t row, int64_t column) const {
    Ending moved = *this;
    for (Plane* const plane : {&moved.result, moved.addends.data(), &moved.addends[1]}) {
      auto* const first = static_cast<float*>(plane->data);
      plane->data = first == nullptr ? first : first + row * plane->stride + column;
    }
    return moved;
  }
};

/// Multiplies a few rows of an image by a panel of weights that is a few vectors wide.
struct ProductBlock {
  /// Where each row's channels start, for each tap: `pixels[tap * pixel_stride + row]`.
  const float* const* pixels;
  int64_t pixel_stride;
  int64_t taps;
  int64_t first_channel;
  int64_t channels;
  /// A row of the panel for each tap and channel.
  const float* weights;
  /// The block's rows start at `first_row` of it, and are as wide as the panel.
  const Ending* ending;
  int64_t first_row;
  /// Whether the result holds the sums of earlier channels.
  bool resumes;
  /// Memory to fetch into the cache meanwhile, `upcoming_step` floats for each row of the panel.
  const float* upcoming;
  int64_t upcoming_step;
};

using ProductLoop = void (*)(const ProductBlock&);

constexpr int max_block_rows = 8;
constexpr int max_block_vectors = 4;

/// Winograd's method along one axis: `size` pixels give `outputs`.
struct WinogradAxis {
  int size;
  int outputs;

  constexpr int taps() const { return size - outputs + 1; }
};

/// The points are 0, these with both signs, and infinity. They are chosen for a low rounding error.
constexpr double winograd_point(int size, int pair) {
  constexpr std::array<std::array<double, 3>, 3> points{{{1}, {0.625, 1.5}, {0.5, 1, 2}}};
  return points[size / 2 - 2][pair];
}

/// Makes `clamp(x * scale + shift)` of each channel of a pixel, but leaves the padding at zero.
struct ChannelMap {
  const float* scales;
  const float* shifts;
  float low;
  float high;
  const float* padding;
};

/// One tile, whose pixels' channels start at `pixels[pixel * pixel_stride]`.
struct WinogradInput {
  const float* const* pixels;
  int64_t pixel_stride;
  int64_t first_channel;
  /// At least a vector of them.
  int64_t channels;
  float* points;
  int64_t point_stride;
  /// How far ahead of each pixel lies one of a later tile, to fetch into the cache meanwhile.
  int64_t lead;
  /// For `to_mapped_points`.
  ChannelMap map;
};

struct WinogradOutput {
  /// Dense rows of `columns`, which are whole vectors.
  const float* points;
  int64_t columns;
  /// The tile's pixels start at `first_row` of it, and its lines are `line_rows` apart.
  const Ending* ending;
  int64_t first_row;
  int64_t line_rows;
};

struct WinogradForm {
  WinogradAxis down;
  WinogradAxis across;
  void (*to_points)(const WinogradInput&);
  void (*to_mapped_points)(const WinogradInput&);
  /// Returns the sizes of its lines' sums, added up, which is finite only if all results were.
  float (*from_points)(const WinogradOutput&);

  constexpr int points() const { return down.size * across.size; }
};

enum class StencilKind : std::uint8_t { sum, weighted_sum, maximum };

/// Combines the taps of some rows, for a range of channels.
struct StencilBlock {
  const float* const* pixels;
  int64_t pixel_stride;
  int64_t taps;
  int64_t rows;
  int64_t first_channel;
  int64_t channels;
  /// A row for each tap, or nothing for a pool.
  const float* weights;
  int64_t weight_stride;
  Ending ending;
};

using StencilLoop = void (*)(const StencilBlock&);

/// Combines the terms of each window in a few lines, for up to `max_planar_features` results.
struct PlanarBlock {
  const float* planes;
  /// Where each term of the first window lies.
  std::span<const int64_t> terms;
  /// A row for each term, or nothing for a pool.
  const float* weights;
  int64_t weight_stride;
  int64_t lines;
  int64_t length;
  /// From the windows of one line to those of the next.
  int64_t pitch;
  /// A row for each feature, with the lines end to end and then a vector to spare.
  Plane result;
};

using PlanarLoop = void (*)(const PlanarBlock&);

constexpr int64_t max_planar_features = 4;

/// Boxes field by field. A place that holds zeros overlaps nothing.
struct BoxGroup {
  static constexpr int size = 16;
  std::array<float, size> top;
  std::array<float, size> left;
  std::array<float, size> bottom;
  std::array<float, size> right;
  std::array<float, size> area;

  scalar::Box operator[](int place) const {
    return {top[place], left[place], bottom[place], right[place], area[place]};
  }
};

struct NarrowLoops;

/// The loops of the best instruction set that this processor has.
struct Simd {
  std::string name;
  int lanes;
  int registers;
  /// Converts as many of the first elements as it can do quickly, and returns their number.
  int64_t (*convert_start)(DataType from, const void* source, DataType to, void* target,
                           int64_t length);
  /// Nothing for reductions that are too rare to have a loop of their own.
  LineLoop (*line_loop)(ScalarFunction combine, DataType);
  /// Nothing for functions and types that are too rare to have a loop of their own.
  PlaneLoop (*plane_loop)(ScalarFunction, DataType);
  /// For `select(comparison(a, b), c, d)` with floats `a` and `b`, and elements of four bytes.
  PlaneLoop (*choice_loop)(ScalarFunction comparison);
  void (*chain)(const Chain&, const Plane* operands, Plane result, int64_t rows, int64_t columns);
  ProductLoop (*product_loop)(int rows, int vectors);
  std::span<const WinogradForm> winograd_forms;
  /// The greatest absolute value among a vector of elements or more, which are numbers.
  float (*greatest_size)(const float* elements, int64_t count);
  StencilLoop (*stencil_loop)(StencilKind);
  /// A loop that makes 6, 7 or 8 neighbours along x, and so loads each pixel once. Its block has a
  /// vector of channels or more, and its `taps` are the window's lines, each with the pixels that
  /// lie under those neighbours. Nothing for a window of an uncommon breadth or stride.
  StencilLoop (*sliding_loop)(StencilKind, int64_t rows, int64_t breadth, int64_t stride);
  /// Adds a plane's rows, in their order.
  void (*sum_rows)(Plane terms, float* totals, int64_t rows, int64_t columns);
  PlanarLoop (*planar_loop)(StencilKind, int features);
  /// The result may be the operand.
  void (*normalize)(NormalizeKind, float epsilon, Plane operand, Plane result, int64_t rows,
                    int64_t columns);
  /// Whether a box overlaps any in `count` groups by more than `limit`, which is not negative.
  bool (*overlaps_any)(scalar::Box, const BoxGroup* groups, int64_t count, float limit);
  const NarrowLoops& (*narrow_loops)();
};

Simd best_simd();

}  // namespace tenon::cpu
