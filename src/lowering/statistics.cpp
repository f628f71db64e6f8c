#include "lowering/statistics.h"

#include <algorithm>

namespace tenon {
namespace {

using Kind = Instruction::Kind;

struct Uses {
  bool summed = false;
  /// By anything but tensor cores, which round their operands to halves anyway.
  bool in_full = false;
};

std::vector<Uses> find_uses(const Schedule& schedule) {
  std::vector<Uses> uses(schedule.buffers.size());
  for (const Kernel& kernel : schedule.kernels) {
    const bool multiplies = std::holds_alternative<Contraction>(kernel.problem);
    const Instruction* const rounded = multiplies ? kernel.operands[0].as_load() : nullptr;
    for (const int buffer : kernel.reads()) {
      uses[buffer].summed |= std::holds_alternative<Reduction>(kernel.problem);
      uses[buffer].in_full |= rounded == nullptr || rounded->buffer != buffer;
    }
  }
  return uses;
}

bool is_square(const Instruction& step) {
  return step.kind == Kind::apply && step.function == ScalarFunction::mul &&
         step.operands[0] == step.operands[1];
}

}  // namespace

void keep_statistics_wide(Schedule& schedule) {
  const std::vector<Uses> uses = find_uses(schedule);
  std::vector<bool> is_statistic(schedule.buffers.size(), false);
  const auto is_data = [&](int buffer) {
    return !is_statistic[buffer] && schedule.buffers[buffer].role != Buffer::Role::constant;
  };
  for (const Kernel& kernel : schedule.kernels) {
    const bool makes_statistics =
        std::holds_alternative<Reduction>(kernel.problem) ||
        (std::holds_alternative<Pointwise>(kernel.problem) &&
         std::ranges::none_of(kernel.reads(), is_data) &&
         std::ranges::any_of(kernel.reads(), [&](int buffer) { return is_statistic[buffer]; }));
    for (const Instruction& step : kernel.result.instructions) {
      if (step.kind != Kind::store || step.type != DataType::f32) {
        continue;
      }
      const Uses& use = uses[step.buffer];
      const bool is_summed_square =
          use.summed && is_square(kernel.result.instructions[step.operands[0]]);
      if ((makes_statistics && use.in_full) || is_summed_square) {
        is_statistic[step.buffer] = makes_statistics;
        schedule.buffers[step.buffer].type = DataType::f32;
      }
    }
  }
}

}  // namespace tenon
