#include "lowering/stages.h"

#include <algorithm>
#include <ranges>

namespace tenon {

void remove_unread_stores(Schedule& schedule) {
  std::vector<bool> read(schedule.buffers.size(), false);
  for (Kernel& kernel : schedule.kernels | std::views::reverse) {
    kernel.result.keep_only([&](const Instruction& step) {
      return step.kind == Instruction::Kind::store &&
             (read[step.buffer] || schedule.buffers[step.buffer].role == Buffer::Role::output);
    });
    if (!kernel.result.instructions.empty()) {
      for (const int buffer : kernel.reads()) {
        read[buffer] = true;
      }
    }
  }
  std::erase_if(schedule.kernels,
                [](const Kernel& kernel) { return kernel.result.instructions.empty(); });
}

void assign_stages(Schedule& schedule, bool side_by_side) {
  // Each element is written once, so only reading after writing orders kernels.
  std::vector<int> readable_from(schedule.buffers.size(), 0);
  int next_stage = 0;
  for (Kernel& kernel : schedule.kernels) {
    kernel.stage = side_by_side ? 0 : next_stage++;
    for (const int buffer : kernel.reads()) {
      kernel.stage = std::max(kernel.stage, readable_from[buffer]);
    }
    for (const int buffer : kernel.writes()) {
      readable_from[buffer] = std::max(readable_from[buffer], kernel.stage + 1);
    }
  }
  // Only the first of a stage can load its weights during the stage before. A norm has next to
  // none.
  std::ranges::stable_sort(schedule.kernels, {}, [](const Kernel& kernel) {
    return std::pair(kernel.stage, std::holds_alternative<Normalization>(kernel.problem));
  });
}

}  // namespace tenon
