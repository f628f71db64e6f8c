// A graph after lowering: kernels in launch order, over numbered buffers.
#pragma once

#include <array>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "ir/program.h"

namespace tenon {

struct Buffer {
  enum class Role : std::uint8_t { input, output, constant, activation };

  Role role;
  DataType type;
  int64_t elements;
  /// The elements of a constant.
  Tensor data;
  /// Where an activation starts in the arena.
  int64_t arena_offset = 0;

  int64_t bytes() const { return elements * static_cast<int64_t>(size_of(type)); }
};

/// How a window moves along one spatial axis.
struct SweepAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;

  /// How many inputs lie under `count` neighbouring windows.
  int64_t extent_under(int64_t count) const {
    return (count - 1) * stride + (size - 1) * dilation + 1;
  }
  /// Whether some window reaches beyond the input.
  bool pads() const { return padding > 0 || extent_under(output) - padding > input; }
  /// Whether each window is just the pixel in its own place.
  bool keeps_pixels() const { return size == 1 && input == output && !pads(); }
};

/// A window sliding over images that always have three spatial axes: z, y and x.
/// A *row* is one place of the window in one image; a *tap* is one element of the window.
struct Sweep {
  int64_t images = 1;
  std::array<SweepAxis, 3> axes;

  int64_t rows() const { return images * axes[0].output * axes[1].output * axes[2].output; }
  int64_t taps() const { return axes[0].size * axes[1].size * axes[2].size; }
  /// Whether z plays no part.
  bool is_planar() const {
    return axes[0].input == 1 && axes[0].output == 1 && axes[0].size == 1 && axes[0].padding == 0;
  }
  /// Whether each row reads just its own pixel.
  bool is_plain_matrix() const { return std::ranges::all_of(axes, &SweepAxis::keeps_pixels); }
  /// The image, z, y and x that a tap of a row reads, guarded against padding.
  IndexMap read(const Expr& row, const Expr& tap) const;
};

// The problems that a kernel can solve. Each names the axes of its operand programs. The result
// program always runs over (group, row, column), with one group unless said otherwise.

/// Only the result program.
struct Pointwise {};

/// A convolution or a matrix product, for each of `groups`. Operands: the image over (group, image,
/// z, y, x, channel) and the filter over (group, tap, channel, column).
struct Contraction {
  Sweep sweep;
  int64_t groups;
  int64_t channels;
  int64_t features;
  /// If set, there is one tap, and each row of sums is divided by the root of this plus the
  /// variance of the image's row.
  std::optional<double> row_epsilon;
};

/// A pool or a depthwise convolution. Operands: the image over (1, image, z, y, x, column), and
/// perhaps weights over (tap, column).
struct Stencil {
  Sweep sweep;
  ScalarFunction combine;
};

/// The operand runs over (row, step, column).
struct Reduction {
  ScalarFunction combine;
};

/// Along each row of an operand over (1, row, column).
struct Normalization {
  NormalizeKind kind;
  double epsilon;
};

/// For each group, the softmax of the scores along the keys, times the values. Operands: queries
/// over (group, row, depth), keys over (group, key, depth), values over (group, key, column), and
/// the score over (group, row, key), whose accumulator is the product of a query and a key.
struct Attention {
  /// Whether a row whose softmax is NaN gives zeros.
  bool zeroes_nan;
};

/// A stencil on a convolution's result. Operands: the convolution's two, its result as a program
/// with an accumulator, and perhaps the stencil's weights.
struct ContractionThenStencil {
  Contraction contraction;
  Stencil stencil;
};

/// Two dense layers on the sum of each image's pixels. Operands: the images over (row, pixel,
/// channel), weights over (channel, unit), the first layer's result as a program with an
/// accumulator, and weights over (unit, column).
struct SqueezeExcite {
  /// What the sums are multiplied by.
  double factor;
};

/// Along each row of an operand over (1, row, column).
struct Scanning {
  ScalarFunction combine;
};

/// Along each row of an operand over (1, row, column), which may be longer than the result's.
struct Sorting {
  bool descending;
  /// The length of the runs that are sorted already.
  int64_t run;
};

/// Operands: the data over (group, row, column), the rows to update over (group, update), and the
/// updates over (group, update, column).
struct Scattering {
  ScalarFunction combine;
};

/// A problem for each row. Operands: scores over (1, row, box), boxes over (set, box, 4), and rules
/// over (row, 3). Neighbouring rows share a set.
struct Suppression {
  bool gives_scores;
};

class BoundPlugin;

/// Each operand loads one of a plugin's. The result loads and stores each of its results, and then
/// its workspace. These programs only name the buffers, and never run.
struct PluginCall {
  std::shared_ptr<const BoundPlugin> plugin;
};

using Problem = std::variant<Pointwise, Contraction, Stencil, Reduction, Normalization, Attention,
                             ContractionThenStencil, SqueezeExcite, Scanning, Sorting, Scattering,
                             Suppression, PluginCall>;

/// One dominant op, with its fused neighbours as programs.
struct Kernel {
  Problem problem;
  std::vector<Program> operands;
  Program result;
  Sources sources;
  /// Kernels of one stage do not depend on each other. Stages run in order.
  int stage = 0;
  /// Whether a run with only the first of the plan's examples needs only as much of this kernel,
  /// along the outermost axis of its result.
  bool follows_batch = false;
  /// What it may round FP32 factors to. With u8 it is a Contraction of levels, which it loads from
  /// bytes, and of constant whole weights that fit in signed bytes.
  DataType factors = DataType::f32;

  /// The buffers that it reads or writes, in order of first use.
  std::vector<int> reads() const;
  std::vector<int> writes() const;
};

/// The convolution of a ContractionThenStencil, whose result program stores nothing.
Kernel first_half(const Kernel& kernel);

/// The buffers of a PluginCall's operands, results and workspace.
std::vector<int> plugin_buffers(const Kernel& kernel);

/// Where FP32 values may be rounded to 16 bits.
struct Narrowing {
  /// The type to store activations in.
  DataType storage = DataType::f32;
  /// The type to multiply in.
  DataType factors = DataType::f32;
  /// The model's nodes whose kernels keep to FP32 in both.
  std::set<std::string> wide_nodes;
};

/// What lowering needs to know of a back end.
struct LoweringTarget {
  Narrowing narrowing;
  /// Whether it has fast kernels for products of levels.
  bool multiplies_bytes = false;
  /// Whether all its convolutions can compute their image on the way in, or only plain matrices.
  bool fuses_into_images = false;
  /// Whether independent kernels gain from sharing a stage.
  bool runs_side_by_side = false;
  /// Whether it has fast kernels for Attention and ContractionThenStencil.
  bool fuses_dominant_ops = false;
  /// If set, those kernels only save trips to memory, so they take over just what is too large
  /// for a cache of this size.
  int64_t cache_bytes = 0;
  bool has_tensor_cores = false;
  /// Whether several blocks can share the work of a SqueezeExcite.
  bool has_clusters = false;
};

/// The kernels from `first` up to `end` run over and over, for as long as the one truth value in
/// the buffer `flag` holds before a round. They share no stage with others.
struct Repeat {
  int first;
  int end;
  int flag;
};

/// Goes through the kernels from `first` up to `end`, of whose repeats `repeats` starts with the
/// first. For one of those, `on_repeat` gets the rest of that list, and its kernels are skipped.
template <typename OnKernel, typename OnRepeat>
void walk_kernels(int first, int end, std::span<const Repeat> repeats, const OnKernel& on_kernel,
                  const OnRepeat& on_repeat) {
  for (int kernel = first; kernel < end;) {
    if (repeats.empty() || repeats.front().first != kernel) {
      on_kernel(kernel++);
      continue;
    }
    on_repeat(repeats);
    kernel = repeats.front().end;
    repeats = {std::ranges::lower_bound(repeats, kernel, {}, &Repeat::first), repeats.end()};
  }
}

struct Schedule {
  /// The graph's inputs come first, then its outputs.
  std::vector<Buffer> buffers;
  int input_count = 0;
  std::vector<Extents> output_shapes;
  std::vector<Kernel> kernels;
  /// By their first kernels, which differ. Two of them are apart, or one lies within the other.
  std::vector<Repeat> repeats;
  int64_t arena_bytes = 0;
  /// The type that FP32 activations are stored in, but for levels and those that are kept wide.
  DataType real_storage = DataType::f32;

  int output_count() const { return count_of(output_shapes); }
  /// The constant that a program only loads from, if that is all it does.
  const Buffer* constant_behind(const Program& program) const;
  /// For each buffer, how many instructions read it.
  std::vector<int> count_loads() const;
};

/// A contraction, stencil or reduction by its definition: `combine` of `term` along the steps.
/// It is the general kernel of all three.
struct Summation {
  ScalarFunction combine;
  /// Over (group, row, step, column).
  Program term;
};

Summation as_summation(const Kernel& kernel);

/// Twice a kernel's multiply-adds, or else the number of elements that it combines.
double operations_of(const Kernel& kernel);
/// The least that a kernel must read and write, with its weights packed as it multiplies them.
double bytes_moved(const Schedule& schedule, const Kernel& kernel);

/// The kind of problem and its sizes, for people.
std::string describe(const Kernel& kernel);

/// Equal for kernels that differ only in where their data lies, so that they are tuned once.
std::string signature(const Schedule& schedule, const Kernel& kernel);

/// The part of an access's offset that belongs to the buffer's address rather than to the code:
/// a multiple of 16 elements, so that it changes no alignment.
inline int64_t base_offset(const Instruction& access) {
  return std::max<int64_t>(floor_div(access.offset.constant(), 16) * 16, 0);
}

}  // namespace tenon
