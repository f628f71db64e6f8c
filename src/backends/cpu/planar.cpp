// Convolutions and pools that fill their vectors with neighbouring pixels: for images whose
// channels are too few to fill one, or lie plane after plane.
#include "backends/cpu/planar.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/transpose.h"

namespace tenon::cpu {
namespace {

/// The most channels that a task takes apart, and that it makes.
constexpr int64_t max_channels = 16;

/// Copies of the lines under a patch of the result, with their padding. There is one plane for each
/// channel and each remainder of x by the stride, so that every tap reads neighbours.
class Planes {
 public:
  Planes(const Sweep& sweep, StridedOperand image, int64_t channels, const Tiling& patches,
         float padding, int lanes)
      : down_(sweep.axes[1]),
        across_(sweep.axes[2]),
        image_(std::move(image)),
        channels_(channels),
        interleaved_(image_.strides[x_axis]),
        padding_(padding),
        pitch_(round_up(length_under(patches.tile_columns()), lanes)),
        plane_size_(without_conflicts(down_.extent_under(patches.tile_rows()) * pitch_ + lanes)) {}

  int64_t bytes() const {
    return across_.stride * (channels_ * plane_size_ + interleaved_ * pitch_) *
           int64_t{sizeof(float)};
  }
  /// How far apart the pixels under neighbouring lines of the result are.
  int64_t line_step() const { return down_.stride * pitch_; }

  /// Where a tap of the patch's first window lies.
  int64_t place_of(int64_t tap, int64_t channel) const {
    const int64_t y = tap / across_.size * down_.dilation;
    const int64_t x = tap % across_.size * across_.dilation;
    const int64_t phase = x % across_.stride;
    const int64_t plane =
        (channel / interleaved_ * across_.stride + phase) * interleaved_ + channel % interleaved_;
    return plane * plane_size_ + y * pitch_ + x / across_.stride;
  }

  /// The patch's axes are (image, y, x).
  void fill(const Tile& patch, int64_t first_channel, int64_t count, Addresses buffers,
            float* planes) const {
    const int64_t phases = across_.stride * interleaved_;
    const int64_t length = length_under(patch.columns);
    const int64_t top = patch.origin[1] * down_.stride - down_.padding;
    const int64_t left = (patch.origin[2] * across_.stride - across_.padding) * interleaved_;
    float* const spare = planes + across_.stride * channels_ * plane_size_;
    for (int64_t channel = 0; channel < count; channel += interleaved_) {
      const float* const source = image_.data(buffers) +
                                  patch.origin[0] * image_.strides[image_axis] +
                                  (first_channel + channel) * image_.strides[channel_axis];
      for (int64_t line = 0; line < down_.extent_under(patch.rows); ++line) {
        float* const target = planes + channel * across_.stride * plane_size_ + line * pitch_;
        if (phases == 1) {
          copy_padded(source, top + line, left, length, target);
          continue;
        }
        const float* const whole = padded(source, top + line, left, length * phases, spare);
        take_apart(whole, phases, length, target);
      }
    }
  }

 private:
  int64_t length_under(int64_t columns) const {
    return ceil_div(across_.extent_under(columns), across_.stride);
  }
  bool has_line(int64_t y) const { return y >= 0 && y < down_.input; }

  void take_apart(const float* line, int64_t phases, int64_t length, float* planes) const {
    if (phases != 2) {
      transpose_words(SpacedLines{const_cast<float*>(line), phases},
                      SpacedLines{planes, plane_size_}, phases, length);
      return;
    }
    // The commonest stride, which the compiler has shuffles for.
    float* const odd = planes + plane_size_;
#pragma GCC ivdep
    for (int64_t x = 0; x < length; ++x) {
      planes[x] = line[2 * x];
      odd[x] = line[2 * x + 1];
    }
  }

  /// `count` elements of a line from `first` on, where they lie or else in `spare`.
  const float* padded(const float* image, int64_t y, int64_t first, int64_t count,
                      float* spare) const {
    if (has_line(y) && first >= 0 && first + count <= across_.input * interleaved_) {
      return image + y * image_.strides[y_axis] + first;
    }
    copy_padded(image, y, first, count, spare);
    return spare;
  }

  void copy_padded(const float* image, int64_t y, int64_t first, int64_t count,
                   float* target) const {
    const int64_t start = std::clamp<int64_t>(-first, 0, count);
    const int64_t end =
        has_line(y) ? std::clamp(across_.input * interleaved_ - first, start, count) : start;
    std::fill(target, target + start, padding_);
    if (start < end) {
      std::copy_n(image + y * image_.strides[y_axis] + first + start, end - start, target + start);
    }
    std::fill(target + end, target + count, padding_);
  }

  SweepAxis down_;
  SweepAxis across_;
  StridedOperand image_;
  int64_t channels_;
  /// How many channels of a pixel lie side by side in the image: all, or one.
  int64_t interleaved_;
  float padding_;
  int64_t pitch_;
  int64_t plane_size_;
};

/// What contractions and stencils have in common.
struct Windows {
  Sweep sweep;
  StencilKind kind;
  StridedOperand image;
  /// Whether each result takes all channels, or just its own.
  bool mixes_channels;
  /// A stencil's, which need not be constant.
  std::optional<StridedOperand> weights;
};

/// A task is a patch of the result, for some of its channels: whole lines, or part of one.
class PlanarRoutine : public Routine {
 public:
  PlanarRoutine(const Job& job, const Windows& windows)
      : windows_(windows),
        features_(job.kernel.result.shape[2]),
        task_features_(
            std::min(features_, windows.mixes_channels || windows.image.strides[x_axis] > 1
                                    ? max_channels
                                    : max_planar_features)),
        channels_(windows.mixes_channels ? job.kernel.operands[0].shape.back() : task_features_),
        patches_(cut_into_patches(windows.sweep, task_features_, channels_)),
        planes_(windows.sweep, windows.image, channels_, patches_,
                windows.kind == StencilKind::maximum ? -INFINITY : 0, job.simd.lanes),
        result_(job.compile(transposed(job.kernel.result.reshaped(
            {windows.sweep.images, windows.sweep.rows() / windows.sweep.images, features_})))),
        totals_stride_(
            without_conflicts(patches_.tile_rows() * patches_.tile_columns() + job.simd.lanes)) {
    for (int64_t tap = 0; tap < windows.sweep.taps(); ++tap) {
      for (int64_t channel = 0; channel < (windows.mixes_channels ? channels_ : 1); ++channel) {
        terms_.push_back(planes_.place_of(tap, channel));
      }
    }
    const int64_t blocks =
        windows.mixes_channels ? ceil_div(features_, max_planar_features) : task_features_;
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t first = block * task_features_ / blocks;
      const auto count = static_cast<int>((block + 1) * task_features_ / blocks - first);
      blocks_.push_back({first, windows.mixes_channels ? 0 : planes_.place_of(0, first),
                         job.simd.planar_loop(windows.kind, count)});
    }
    if (windows.mixes_channels) {
      const Program& filter = job.kernel.operands[1];
      filter_ = load_everywhere(job.schedule.constant_behind(filter)->data, filter, DataType::f32);
    }
    reserve(result_.scratch_bytes());
    planes_start_ = reserve(planes_.bytes());
    totals_ = reserve(task_features_ * totals_stride_ * int64_t{sizeof(float)});
    set_ordered_tasks(patches_.count() * parts(), patches_.column_tiles() * parts());
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const Tile patch = patches_[task / parts()];
    const int64_t first = task % parts() * task_features_;
    const int64_t count = std::min(task_features_, features_ - first);
    auto* const planes = reinterpret_cast<float*>(scratch + planes_start_);
    auto* const totals = reinterpret_cast<float*>(scratch + totals_);
    planes_.fill(patch, first, windows_.mixes_channels ? channels_ : count, buffers, planes);

    PlanarBlock block{.terms = terms_,
                      .lines = patch.rows,
                      .length = patch.columns,
                      .pitch = planes_.line_step()};
    for (const Block& own :
         std::span(blocks_).first(std::min<std::size_t>(blocks_.size(), count))) {
      block.planes = planes + own.plane;
      block.result = {totals + own.feature * totals_stride_, totals_stride_};
      point_at_weights(block, first + own.feature, buffers);
      own.loop(block);
    }
    const int64_t pixel = patch.origin[1] * windows_.sweep.axes[2].output + patch.origin[2];
    result_.run({{patch.origin[0], first, pixel}, count, patch.rows * patch.columns},
                {totals, totals_stride_}, buffers, scratch);
  }

 private:
  /// The results that one call of a loop makes.
  struct Block {
    int64_t feature;
    int64_t plane;
    PlanarLoop loop;
  };

  /// A patch's results fit a tile, and the pixels under it a few.
  static Tiling cut_into_patches(const Sweep& sweep, int64_t features, int64_t channels) {
    const auto& [z, y, x] = sweep.axes;
    const int64_t pixels = std::max<int64_t>(
        max_tile_elements / std::max(features, channels * y.stride * x.stride / 2), 1);
    return {{sweep.images, y.output, x.output}, std::max<int64_t>(pixels / x.output, 1), pixels};
  }

  int64_t parts() const { return ceil_div(features_, task_features_); }

  void point_at_weights(PlanarBlock& block, int64_t feature, Addresses buffers) const {
    if (windows_.mixes_channels) {
      block.weights = filter_.values<float>().data() + feature;
      block.weight_stride = features_;
    } else if (windows_.weights) {
      block.weights = windows_.weights->data(buffers) + feature;
      block.weight_stride = windows_.weights->strides[0];
    }
  }

  Windows windows_;
  int64_t features_;
  /// How many of them a task makes, and how many channels it reads.
  int64_t task_features_;
  int64_t channels_;
  Tiling patches_;
  Planes planes_;
  TileProgram result_;
  int64_t totals_stride_;
  std::vector<int64_t> terms_;
  std::vector<Block> blocks_;
  Tensor filter_;
  int64_t planes_start_ = 0;
  int64_t totals_ = 0;
};

/// The image, if its lines are dense: with a few channels in each pixel, or with one.
std::optional<StridedOperand> image_in_lines(const Job& job, const Sweep& sweep) {
  const Program& program = job.kernel.operands[0];
  std::optional<StridedOperand> image = StridedOperand::in_any_order(job.schedule, program);
  if (!image || !sweep.is_planar() || product(program.shape) == 0) {
    return std::nullopt;
  }
  const int64_t channels = program.shape.back();
  const Extents& strides = image->strides;
  const bool is_interleaved =
      channels <= max_channels && strides[x_axis] == channels && strides[channel_axis] == 1;
  return is_interleaved || strides[x_axis] == 1 ? image : std::nullopt;
}

std::vector<CpuTactic> tactics_for(const Job& job, const Windows& windows) {
  const Sweep& sweep = windows.sweep;
  const auto& [z, y, x] = sweep.axes;
  // The planes also hold what a window leaps over.
  constexpr int64_t max_waste = 16;
  if (y.stride * y.dilation * x.stride * x.dilation > max_waste * sweep.taps()) {
    return {};
  }
  const Extents& image = job.kernel.operands[0].shape;
  const int64_t results = product(job.kernel.result.shape);
  const int64_t vectors = results / x.output * ceil_div(x.output, job.simd.lanes);
  const int64_t terms = sweep.taps() * (windows.mixes_channels ? image.back() : 1);
  const bool shares_loads = windows.mixes_channels && job.kernel.result.shape[2] > 1;
  const double cycles = static_cast<double>(vectors * (terms + 4)) * (shares_loads ? 0.6 : 1) +
                        0.7 * static_cast<double>(product(image) + results);
  return {{{"planar", cycles / 3000 / job.threads},
           [=] { return std::make_unique<PlanarRoutine>(job, windows); }}};
}

}  // namespace

std::vector<CpuTactic> planar_tactics(const Job& job, const Contraction& problem) {
  const std::optional<StridedOperand> image = image_in_lines(job, problem.sweep);
  if (!image || problem.groups != 1 ||
      std::max(problem.channels, problem.features) > max_channels ||
      job.schedule.constant_behind(job.kernel.operands[1]) == nullptr) {
    return {};
  }
  return tactics_for(job, {problem.sweep, StencilKind::weighted_sum, *image, true});
}

std::vector<CpuTactic> planar_tactics(const Job& job, const Sweep& sweep, StencilKind kind,
                                      const std::optional<StridedOperand>& weights) {
  const std::optional<StridedOperand> image = image_in_lines(job, sweep);
  return image ? tactics_for(job, {sweep, kind, *image, false, weights}) : std::vector<CpuTactic>{};
}

}  // namespace tenon::cpu
