#include "backends/cpu/neighbours.h"

#include <algorithm>
#include <cmath>

namespace tenon::cpu {
namespace {

constexpr int64_t totals_bytes = max_tile_elements * sizeof(float);

Plane plane_from(const StridedOperand& pixels, int64_t row, int64_t column, Addresses buffers) {
  const int64_t stride = pixels.strides[0];
  return {const_cast<float*>(pixels.data(buffers)) + row * stride + column, stride};
}

bool takes_maximum(const Kernel& pool) {
  return std::get<Stencil>(pool.problem).combine == ScalarFunction::max;
}

/// Goes back from the value of a program over (pixel, channel).
class Unwrapper {
 public:
  Unwrapper(const Schedule& schedule, const Program& program)
      : schedule_(schedule), program_(program), step_(&program.instructions.back()) {}

  /// If the value is `function` of another and of constants for the channels, moves on to that
  /// other, and returns them. Otherwise returns `neutral` for each channel.
  std::vector<float> take(ScalarFunction function, float neutral) {
    const bool matches = step_->kind == Instruction::Kind::apply && step_->function == function &&
                         step_->type == DataType::f32;
    for (int side = 0; matches && side < 2; ++side) {
      if (const auto constants = per_channel(program_.instructions[step_->operands[side]])) {
        step_ = &program_.instructions[step_->operands[1 - side]];
        return constants->to_vector<float>();
      }
    }
    return std::vector(program_.shape[1], neutral);
  }

  /// The value, if it lies in memory.
  std::optional<StridedOperand> rest() const {
    return step_->kind == Instruction::Kind::load
               ? StridedOperand::of(schedule_, {program_.shape, {*step_}})
               : std::nullopt;
  }

 private:
  std::optional<Tensor> per_channel(const Instruction& step) const {
    const Extents row{1, program_.shape[1]};
    if (step.kind == Instruction::Kind::constant) {
      return filled(DataType::f32, row, step.value);
    }
    const Program load{row, {step}};
    const Buffer* const constant = schedule_.constant_behind(load);
    if (constant == nullptr || step.offset.depends_on(0) || !step.guards.empty()) {
      return std::nullopt;
    }
    return load_everywhere(constant->data, load, DataType::f32);
  }

  const Schedule& schedule_;
  const Program& program_;
  const Instruction* step_;
};

}  // namespace

std::optional<Activation> Activation::of(const Schedule& schedule, const Program& program) {
  Unwrapper unwrapper(schedule, program);
  const std::vector<float> highs = unwrapper.take(ScalarFunction::min, INFINITY);
  const std::vector<float> lows = unwrapper.take(ScalarFunction::max, -INFINITY);
  Activation activation;
  activation.shifts_ = unwrapper.take(ScalarFunction::add, 0);
  activation.scales_ = unwrapper.take(ScalarFunction::mul, 1);
  activation.low_ = lows.front();
  activation.high_ = highs.front();
  const auto is_one_number = [](const std::vector<float>& bounds) {
    return std::ranges::count(bounds, bounds.front()) == count_of(bounds);
  };
  const std::optional<StridedOperand> pixels = unwrapper.rest();
  if (!pixels || !is_one_number(lows) || !is_one_number(highs) || lows.front() > highs.front()) {
    return std::nullopt;
  }
  activation.pixels_ = *pixels;
  return activation;
}

StridedOperand Activation::image_for(const Sweep& sweep) const {
  const int64_t pixel = pixels_.strides[0];
  const int64_t line = sweep.axes[2].input * pixel;
  return {pixels_.buffer, pixels_.start, {0, sweep.axes[1].input * line, 0, line, pixel, 1}};
}

void Activation::apply(const float* pixel, float* result) const {
  for (std::size_t channel = 0; channel < scales_.size(); ++channel) {
    result[channel] = std::clamp(pixel[channel] * scales_[channel] + shifts_[channel], low_, high_);
  }
}

void PartialSums::add_up(int64_t line, Addresses buffers) const {
  float* const totals = reinterpret_cast<float*>(buffers[buffer]) + line * channels;
  loop(plane_from(pixels, line * length, 0, buffers), totals, length, channels);
}

void PartialSums::add_up_tile(int64_t part, const Tile& first_line, int64_t height,
                              Addresses buffers, float* line_sums) const {
  const int64_t column = first_line.origin[2];
  const int64_t columns = first_line.columns;
  for (int64_t line = 0; line < height; ++line) {
    loop(plane_from(pixels, first_line.origin[1] + line * length, column, buffers),
         line_sums + line * columns, first_line.rows, columns);
  }
  float* const totals = reinterpret_cast<float*>(buffers[buffer]) + part * channels + column;
  loop({line_sums, columns}, totals, height, columns);
}

bool PatchPool::suits(const Stencil& problem) {
  const auto lies_side_by_side = [](const SweepAxis& axis) {
    return axis.size == axis.stride && axis.dilation == 1 && axis.padding == 0 &&
           axis.output <= ceil_div(axis.input, axis.size);
  };
  return (problem.combine == ScalarFunction::add || problem.combine == ScalarFunction::max) &&
         problem.sweep.is_planar() && std::ranges::all_of(problem.sweep.axes, lies_side_by_side);
}

PatchPool::PatchPool(const Job& job, StridedOperand image, bool is_only_reader)
    : sweep_(std::get<Stencil>(job.kernel.problem).sweep),
      image_(std::move(image)),
      is_only_reader_(is_only_reader),
      loop_(job.simd.stencil_loop(takes_maximum(job.kernel) ? StencilKind::maximum
                                                            : StencilKind::sum)),
      padding_(job.kernel.result.shape[2], takes_maximum(job.kernel) ? -INFINITY : 0),
      result_(job.compile(job.kernel.result)) {}

bool PatchPool::follows(const Sweep& layer) const {
  return std::ranges::equal(layer.axes, sweep_.axes, {}, &SweepAxis::output, &SweepAxis::input);
}

int64_t PatchPool::scratch_bytes() const {
  const int64_t windows = std::min(sweep_.axes[2].output, max_tile_elements);
  return result_.scratch_bytes() + totals_bytes + sweep_.taps() * windows * int64_t{sizeof(float*)};
}

PatchPool::Patch PatchPool::stored(const Tile& first_line, int64_t lines, Addresses buffers) const {
  const Plane pixels = plane_from(image_, first_line.origin[1], first_line.origin[2], buffers);
  return {first_line, lines, pixels, sweep_.axes[2].input};
}

void PatchPool::run_lines(int64_t first_line, int64_t lines, Addresses buffers,
                          std::byte* scratch) const {
  const SweepAxis& across = sweep_.axes[2];
  const int64_t channels = count_of(padding_);
  const int64_t columns = std::min(channels, max_tile_elements);
  const int64_t pixels = max_tile_elements / columns * across.size;
  for (int64_t x = 0; x < across.input; x += pixels) {
    for (int64_t column = 0; column < channels; column += columns) {
      const Tile top{{0, first_line * across.input + x, column},
                     std::min(pixels, across.input - x),
                     std::min(columns, channels - column)};
      run(stored(top, lines, buffers), buffers, scratch);
    }
  }
}

void PatchPool::run(const Patch& patch, Addresses buffers, std::byte* scratch) const {
  const SweepAxis& down = sweep_.axes[1];
  const SweepAxis& across = sweep_.axes[2];
  const Tile& first = patch.first_line;
  const int64_t image = first.origin[1] / across.input / down.input;
  const int64_t top = first.origin[1] / across.input % down.input / down.size;
  const int64_t left = first.origin[1] % across.input / across.size;
  const int64_t lines = std::min(ceil_div(patch.lines, down.size), down.output - top);
  const int64_t windows = std::min(ceil_div(first.rows, across.size), across.output - left);

  std::byte* const totals = scratch + result_.scratch_bytes();
  auto* const table = reinterpret_cast<const float**>(totals + totals_bytes);
  const auto* const start = static_cast<const float*>(patch.pixels.data);
  for (int64_t line = 0; line < lines && windows > 0; ++line) {
    const float** entry = table;
    for (int64_t y = line * down.size; y < (line + 1) * down.size; ++y) {
      for (int64_t tap = 0; tap < across.size; ++tap) {
        for (int64_t x = tap; x < windows * across.size; x += across.size) {
          *entry++ = y < patch.lines && x < first.rows
                         ? start + (y * patch.line_rows + x) * patch.pixels.stride
                         : padding_.data();
        }
      }
    }
    const int64_t row = (image * down.output + top + line) * across.output + left;
    const Tile tile{{0, row, first.origin[2]}, windows, first.columns};
    const std::optional<Ending> ending = result_.as_ending(tile, buffers);
    const StencilBlock block{.pixels = table,
                             .pixel_stride = windows,
                             .taps = sweep_.taps(),
                             .rows = windows,
                             .channels = tile.columns,
                             .ending = ending.value_or(Ending{{totals, tile.columns}})};
    loop_(block);
    if (!ending) {
      result_.run(tile, block.ending.result, buffers, scratch);
    }
  }
}

}  // namespace tenon::cpu
