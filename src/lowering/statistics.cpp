#include "lowering/statistics.h"

#include <algorithm>
#include <cmath>

namespace tenon {
namespace {

using Kind = Instruction::Kind;

struct Uses {
  bool summed = false;
  bool in_softmax = false;
  /// By anything but tensor cores, which round their operands to halves anyway.
  bool in_full = false;
};

bool sums_plainly(const Kernel& kernel) {
  const auto* const pool = std::get_if<Stencil>(&kernel.problem);
  return std::holds_alternative<Reduction>(kernel.problem) ||
         (pool != nullptr && pool->combine == ScalarFunction::add && kernel.operands.size() == 1);
}

const Program* softmax_operand(const Kernel& kernel) {
  if (const auto* const norm = std::get_if<Normalization>(&kernel.problem)) {
    return norm->kind != NormalizeKind::standardize ? kernel.operands.data() : nullptr;
  }
  return std::holds_alternative<Attention>(kernel.problem) ? &kernel.operands[3] : nullptr;
}

std::vector<Uses> find_uses(const Schedule& schedule) {
  std::vector<Uses> uses(schedule.buffers.size());
  for (const Kernel& kernel : schedule.kernels) {
    const bool multiplies = std::holds_alternative<Contraction>(kernel.problem);
    const Instruction* const rounded = multiplies ? kernel.operands[0].as_load() : nullptr;
    for (const int buffer : kernel.reads()) {
      uses[buffer].summed |= sums_plainly(kernel);
      uses[buffer].in_full |= rounded == nullptr || rounded->buffer != buffer;
    }
    if (const Program* const scores = softmax_operand(kernel)) {
      for (const Instruction& step : scores->instructions) {
        if (step.reads_memory()) {
          uses[step.buffer].in_softmax = true;
        }
      }
    }
  }
  return uses;
}

bool grows_quickly(const Instruction& step) {
  return step.kind == Kind::apply &&
         (step.function == ScalarFunction::exp ||
          (step.function == ScalarFunction::mul && step.operands[0] == step.operands[1]));
}

/// Whether a program adds, multiplies by or selects a number that no half holds. Exporters also
/// give such numbers as the bounds of a clamp, which is harmless.
bool uses_huge_number(const Program& program) {
  constexpr double largest_half = 65504;
  const auto is_huge = [&](int operand) {
    const Instruction& step = program.instructions[operand];
    return step.kind == Kind::constant && step.type == DataType::f32 && std::isfinite(step.value) &&
           std::abs(step.value) > largest_half;
  };
  using F = ScalarFunction;
  constexpr std::array passes_on{F::add, F::sub, F::mul, F::select};
  return std::ranges::any_of(program.instructions, [&](const Instruction& step) {
    return step.kind == Kind::apply && std::ranges::contains(passes_on, step.function) &&
           std::ranges::any_of(step.operands, is_huge);
  });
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
      if (step.kind != Kind::store || step.type != DataType::f32 ||
          schedule.buffers[step.buffer].type == DataType::u8) {
        continue;
      }
      const Uses& use = uses[step.buffer];
      const bool is_large_term =
          use.summed && grows_quickly(kernel.result.instructions[step.operands[0]]);
      if ((use.in_full && (makes_statistics || uses_huge_number(kernel.result))) || is_large_term ||
          use.in_softmax) {
        is_statistic[step.buffer] = makes_statistics;
        schedule.buffers[step.buffer].type = DataType::f32;
      }
    }
  }
}

}  // namespace tenon
