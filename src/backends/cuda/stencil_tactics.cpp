// Configurations of kernels/stencil.cuh, and their cost model.
#include <algorithm>
#include <cmath>

#include "backends/cuda/rectangle.h"

namespace tenon::cuda {
namespace {

class StencilPlanner {
 public:
  StencilPlanner(const Job& job, const Stencil& problem)
      : job_(job),
        problem_(problem),
        y_(problem.sweep.axes[1]),
        x_(problem.sweep.axes[2]),
        weighted_(job.kernel.operands.size() > 1),
        element_bytes_(std::max(work_of(job, job.kernel.operands[0]).fetched_bytes, 2)),
        result_work_(work_of(job, job.kernel.result)) {}

  /// Nothing if it needs too many registers, or would take too long to compile.
  std::optional<double> estimate(const Rectangle& shape) const {
    const Sweep& sweep = problem_.sweep;
    const double weight_loads = weighted_ ? 2 * static_cast<double>(sweep.taps()) : 0;
    const double instructions = shape.instructions(sweep, result_work_) + 2 * weight_loads + 30;
    if (batch(shape) < 1 || instructions > 3000 || shape.inputs(sweep) * shape.outputs() > 4500) {
      return std::nullopt;
    }
    const double accesses =
        static_cast<double>(shape.inputs(sweep) + shape.outputs()) + weight_loads;
    const auto warps =
        static_cast<double>(ceil_div(blocks(shape), job_.target.multiprocessors) * threads(shape)) /
        32;
    const double registers = shape.registers(sweep, weighted_) +
                             static_cast<double>(batch(shape)) * row_registers(shape);
    const double passes = std::ceil(warps / std::min(2048 / registers, 64.0));
    const auto trips = static_cast<double>(ceil_div(y_.extent_under(shape.height), batch(shape)));
    const double moving = warps * accesses * std::max(shape.width * element_bytes_ / 3.0, 2.0);
    const double waiting =
        passes * (500 * trips + 1.5 * instructions + (passes > 1 && weighted_ ? 400 : 0));
    return soft_maximum(
        {std::ceil(warps / 4) * instructions, moving, waiting, memory_cycles(job_)});
  }

  Launch launch(const Rectangle& shape) const {
    const Kernel& kernel = job_.kernel;
    KernelSource source(job_);
    source.add_program("Image", kernel.operands[0], shape.width);
    const std::string_view weights = add_stencil_programs(
        source, problem_, weighted_ ? &kernel.operands[1] : nullptr, kernel.result, shape.width);
    return source.finish(
        "stencil.cuh",
        fmt::format("stencil<StencilConfig{{.rectangle = {},\n    .images = {}, .packs = {}, "
                    ".threads = {}}}, Combine, Image, {}, Result>(parameters)",
                    shape.text(problem_.sweep, batch(shape)), problem_.sweep.images,
                    kernel.result.shape[2] / shape.width, threads(shape), weights),
        {blocks(shape), threads(shape)});
  }

 private:
  int64_t items(const Rectangle& shape) const {
    return problem_.sweep.images * ceil_div(y_.output, shape.height) *
           ceil_div(x_.output, shape.length) * (job_.kernel.result.shape[2] / shape.width);
  }

  int threads(const Rectangle& shape) const {
    return items(shape) < int64_t{128} * job_.target.multiprocessors ? 64 : 128;
  }
  int64_t blocks(const Rectangle& shape) const { return ceil_div(items(shape), threads(shape)); }

  double row_registers(const Rectangle& shape) const {
    return static_cast<double>(x_.extent_under(shape.length) *
                               ceil_div(int64_t{shape.width} * element_bytes_, 4));
  }

  int64_t batch(const Rectangle& shape) const {
    const auto fitting = static_cast<int64_t>(
        std::min(224 - shape.registers(problem_.sweep, weighted_), 96.0) / row_registers(shape));
    const int64_t rows = y_.extent_under(shape.height);
    return fitting < 1 ? 0 : ceil_div(rows, ceil_div(rows, fitting));
  }

  Job job_;
  Stencil problem_;
  SweepAxis y_;
  SweepAxis x_;
  bool weighted_;
  int element_bytes_;
  ProgramWork result_work_;
};

}  // namespace

std::vector<CudaTactic> stencil_tactics(const Job& job, const Stencil& problem) {
  const auto& axes = problem.sweep.axes;
  const Program& image = job.kernel.operands[0];
  // A gather loads as it finishes, which it would do for padding too.
  const bool gathers =
      std::ranges::contains(image.instructions, Instruction::Kind::gather, &Instruction::kind);
  if (image.type() != DataType::f32 || !problem.sweep.is_planar() || !fits_in_int(problem.sweep) ||
      gathers) {
    return {};
  }
  const auto planner = std::make_shared<const StencilPlanner>(job, problem);
  std::vector<CudaTactic> tactics;
  for (int width = widest_pack(job.kernel.result, 8); width >= 1; width /= 2) {
    for (const int64_t height : tile_lengths(axes[1].output, {1, 2, 4, 8})) {
      for (const int64_t length : tile_lengths(axes[2].output, {1, 2, 4, 8})) {
        const Rectangle shape{width, height, length};
        const std::optional<double> cycles = planner->estimate(shape);
        if (cycles && (height <= length || axes[2].output < height)) {
          tactics.push_back({{fmt::format("stencil {}x{}x{}", height, length, width),
                              cycles_to_microseconds(*cycles)},
                             [planner, shape] { return planner->launch(shape); },
                             {height, length, width}});
        }
      }
    }
  }
  return tactics;
}

}  // namespace tenon::cuda
