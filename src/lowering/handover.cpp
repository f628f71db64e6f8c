#include "lowering/handover.h"

#include <algorithm>

namespace tenon {

Handovers::Handovers(const Schedule& schedule)
    : schedule_(schedule), writers_(schedule.buffers.size()), loads_(schedule.count_loads()) {
  for (const Kernel& kernel : schedule.kernels) {
    for (const int buffer : kernel.writes()) {
      writers_[buffer].push_back(&kernel);
    }
  }
}

const Kernel* Handovers::sole_feeder(const Program& operand) const {
  const Kernel* const found = feeder(operand);
  return found != nullptr && loads_[operand.as_load()->buffer] == 1 ? found : nullptr;
}

const Kernel* Handovers::feeder(const Program& operand) const {
  const Instruction* const load = operand.as_load();
  if (load == nullptr || !load->guards.empty() || writers_[load->buffer].size() != 1 ||
      schedule_.buffers[load->buffer].role != Buffer::Role::activation) {
    return nullptr;
  }
  const Kernel* const writer = writers_[load->buffer].front();
  const Program& result = writer->result;
  const bool stores_once =
      std::ranges::count(result.instructions, Instruction::Kind::store, &Instruction::kind) == 1;
  if (!stores_once || result.shape.back() != operand.shape.back() ||
      product(result.shape) != product(operand.shape)) {
    return nullptr;
  }
  const Extents rows{product(result.shape) / result.shape.back(), result.shape.back()};
  const bool same_places =
      result.reshaped(rows).instructions.back().offset == operand.reshaped(rows).as_load()->offset;
  return same_places ? writer : nullptr;
}

const Contraction* as_dense_layer(const Schedule& schedule, const Kernel& kernel) {
  const auto* const layer = std::get_if<Contraction>(&kernel.problem);
  const bool dense = layer != nullptr && layer->groups == 1 && layer->channels > 0 &&
                     !layer->row_epsilon && kernel.factors != DataType::u8 &&
                     layer->sweep.is_plain_matrix() && kernel.operands[0].type() == DataType::f32 &&
                     schedule.constant_behind(kernel.operands[1]) != nullptr;
  return dense ? layer : nullptr;
}

Program without_store(Program program) {
  const Instruction& stored = program.instructions[program.instructions.back().operands[0]];
  program.keep_only([&](const Instruction& step) { return &step == &stored; });
  return program;
}

}  // namespace tenon
