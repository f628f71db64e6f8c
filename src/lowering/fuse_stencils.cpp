#include <algorithm>

#include "lowering/handover.h"

namespace tenon {
namespace {

/// A small window, whose tiles overlap little and fit in a block.
bool is_compact(const Sweep& sweep, int64_t max_size) {
  return sweep.is_planar() && std::ranges::all_of(sweep.axes, [&](const SweepAxis& axis) {
           return axis.size <= max_size && axis.stride <= 2 && axis.dilation == 1 &&
                  axis.padding >= 0 && axis.padding < axis.size && axis.output <= axis.input + 1;
         });
}

/// A kernel that goes through memory in order pays where the convolution's result would leave the
/// cache, and a few of its lines would not. Deep windows are left to Winograd's method, and few
/// channels to the planar kernels.
bool saves_traffic(const Schedule& schedule, const Kernel& first, const Kernel& last,
                   int64_t cache_bytes) {
  const auto& conv = std::get<Contraction>(first.problem);
  const ScalarFunction combine = std::get<Stencil>(last.problem).combine;
  const auto all_floats = [&](const Kernel& kernel) {
    return std::ranges::all_of(kernel.operands, [&](const Program& operand) {
      return operand.as_load() != nullptr &&
             schedule.buffers[operand.as_load()->buffer].type == DataType::f32;
    });
  };
  constexpr int64_t kept_lines = 8;
  const int64_t line_bytes = conv.sweep.axes[2].output * conv.features * int64_t{sizeof(float)};
  return conv.sweep.axes[1].output * line_bytes > cache_bytes &&
         kept_lines * line_bytes < cache_bytes && (conv.sweep.taps() == 1 || conv.channels < 8) &&
         conv.features >= 16 &&
         (combine == ScalarFunction::add || combine == ScalarFunction::max) && all_floats(first) &&
         all_floats(last);
}

/// On a GPU, the fused kernel multiplies more slowly than the best lone one, so it pays where the
/// product is shallow beside the cost of storing it, or so small that starting a kernel costs more.
bool is_worth_fusing(const Kernel& kernel, const Contraction& conv) {
  const bool halves = kernel.factors != DataType::f32;
  const int64_t depth = conv.sweep.taps() * round_up(conv.channels, 8);
  const bool small = operations_of(kernel) < (halves ? 5e8 : 1e8);
  const int64_t deepest_if_large = halves ? 128 : 32;
  return depth <= (small ? 256 : deepest_if_large);
}

void try_stencil_at(Kernel& last, const Schedule& schedule, const LoweringTarget& target,
                    const Handovers& handovers) {
  const auto* const stencil = std::get_if<Stencil>(&last.problem);
  const Kernel* const first =
      stencil != nullptr ? handovers.sole_feeder(last.operands[0]) : nullptr;
  const auto* const conv = first != nullptr ? std::get_if<Contraction>(&first->problem) : nullptr;
  if (conv == nullptr || first->factors == DataType::u8 || conv->groups != 1 ||
      conv->channels == 0 || conv->features % 2 != 0 || conv->sweep.rows() > (1 << 27) ||
      !is_compact(conv->sweep, 4) || !is_compact(stencil->sweep, 5)) {
    return;
  }
  const bool pays = target.cache_bytes > 0
                        ? saves_traffic(schedule, *first, last, target.cache_bytes)
                        : is_worth_fusing(*first, *conv);
  const bool same_images = std::ranges::equal(conv->sweep.axes, stencil->sweep.axes, {},
                                              &SweepAxis::output, &SweepAxis::input);
  const bool constant_weights =
      schedule.constant_behind(first->operands[1]) != nullptr &&
      (last.operands.size() == 1 || schedule.constant_behind(last.operands[1]) != nullptr);
  if (!pays || !same_images || !constant_weights || first->operands[0].type() != DataType::f32 ||
      last.operands[0].type() != DataType::f32) {
    return;
  }
  Kernel merged{ContractionThenStencil{*conv, *stencil}, first->operands, last.result,
                first->sources};
  merged.operands.push_back(without_store(first->result));
  merged.operands.insert(merged.operands.end(), last.operands.begin() + 1, last.operands.end());
  merge_sources(merged.sources, last.sources);
  merged.factors = last.factors;
  last = std::move(merged);
}

}  // namespace

void fuse_stencils(Schedule& schedule, const LoweringTarget& target) {
  const Handovers handovers(schedule);
  for (Kernel& kernel : schedule.kernels) {
    try_stencil_at(kernel, schedule, target, handovers);
  }
}

}  // namespace tenon
