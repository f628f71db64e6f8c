#include "lowering/widening.h"

#include <algorithm>
#include <ranges>

namespace tenon {

void widen_kernels(Schedule& schedule, const std::set<std::string>& wide_nodes) {
  if (wide_nodes.empty()) {
    return;
  }
  std::vector<bool> is_wide(schedule.buffers.size(), false);
  const auto widen = [&](const Program& program) {
    for (const Instruction& step : program.instructions) {
      if (step.buffer < 0 || step.type != DataType::f32) {
        continue;
      }
      is_wide[step.buffer] = true;
      DataType& stored = schedule.buffers[step.buffer].type;
      stored = stored == schedule.real_storage ? DataType::f32 : stored;
    }
  };
  for (Kernel& kernel : schedule.kernels | std::views::reverse) {
    const bool is_named = std::ranges::any_of(
        kernel.sources, [&](const std::string& source) { return wide_nodes.contains(source); });
    // A copy would only hand on what its own operand has lost.
    const bool feeds_wide =
        std::holds_alternative<Pointwise>(kernel.problem) &&
        std::ranges::any_of(kernel.writes(), [&](int buffer) { return is_wide[buffer]; });
    if (is_named || feeds_wide) {
      kernel.factors = kernel.factors == DataType::u8 ? DataType::u8 : DataType::f32;
      std::ranges::for_each(kernel.operands, widen);
      widen(kernel.result);
    }
  }
}

}  // namespace tenon
