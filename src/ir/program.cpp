#include "ir/program.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/rearrange.h"

namespace tenon {

using Kind = Instruction::Kind;

int Program::append(Instruction instruction) {
  instructions.push_back(std::move(instruction));
  return count_of(instructions) - 1;
}

int Program::append(const Program& other) {
  const int shift = count_of(instructions);
  for (Instruction instruction : other.instructions) {
    for (int& operand : instruction.operands) {
      operand += shift;
    }
    append(std::move(instruction));
  }
  return count_of(instructions) - 1;
}

int Program::append_guard(int operand, const std::vector<Expr>& guards, double value) {
  const Instruction& guarded = instructions[operand];
  const bool loads_zero = guarded.kind == Kind::load && value == 0 && !std::signbit(value);
  if (guards.empty() || loads_zero) {
    return operand;
  }
  return append({.kind = Kind::guard,
                 .type = guarded.type,
                 .operands{operand},
                 .value = value,
                 .guards = guards});
}

void Program::keep_only(const std::function<bool(const Instruction&)>& chosen) {
  std::vector<bool> needed(instructions.size(), false);
  for (int number = count_of(instructions) - 1; number >= 0; --number) {
    if (needed[number] || chosen(instructions[number])) {
      needed[number] = true;
      for (const int operand : instructions[number].operands) {
        needed[operand] = true;
      }
    }
  }
  std::vector<int> new_numbers;
  for (Instruction& instruction : std::exchange(instructions, {})) {
    instruction.operands = permuted(new_numbers, instruction.operands);
    new_numbers.push_back(needed[new_numbers.size()] ? append(std::move(instruction)) : -1);
  }
}

const Instruction* Program::as_load() const {
  const bool only_loads = instructions.size() == 1 && instructions.front().kind == Kind::load;
  return only_loads ? instructions.data() : nullptr;
}

std::optional<Extents> Program::strides() const {
  const Instruction* const load = as_load();
  if (load == nullptr || !load->guards.empty()) {
    return std::nullopt;
  }
  return linear_strides(load->offset, count_of(shape));
}

std::optional<Extents> Program::strides_in_place() const {
  const std::optional<Extents> found = strides();
  return found && (found->back() == 1 || shape.back() == 1) ? found : std::nullopt;
}

int Program::complexity() const {
  int total = 0;
  for (const Instruction& instruction : instructions) {
    total += IndexMap{{}, {instruction.offset}, instruction.guards}.complexity();
  }
  return total;
}

Program Program::reindexed(const IndexMap& map, double fill) const {
  Program result{to_extents(map.shape), instructions};
  for (Instruction& instruction : result.instructions) {
    IndexMap conditions{.guards = instruction.reads_memory() ? map.guards : std::vector<Expr>{}};
    for (const Expr& guard : instruction.guards) {
      conditions.require(map.apply(guard));
    }
    instruction.offset = map.apply(instruction.offset);
    instruction.guards = std::move(conditions.guards);
  }
  result.append_guard(count_of(instructions) - 1, map.guards, fill);
  return result;
}

Program Program::reshaped(const Extents& target) const {
  return reindexed(IndexMap::reshape(to_shape(shape), to_shape(target)));
}

Tensor load_everywhere(const Tensor& constant, const Program& program, DataType type) {
  const Instruction& load = *program.as_load();
  const IndexMap map{to_shape(program.shape), {load.offset}, load.guards};
  return rearrange(constant.reshaped({constant.size()}), map, 0, type);
}

IndexMap split_into_lanes(const Extents& shape, int width) {
  Shape split = to_shape(shape);
  split.back() = ceil_div(shape.back(), width);
  split.emplace_back(width);
  IndexMap map = IndexMap::identity(split);
  const Expr lane = map.source.back();
  map.source.pop_back();
  map.source.back() = map.source.back() * width + lane;
  map.require(shape.back() - 1 - map.source.back());
  return map;
}

Access access_of(const Instruction& instruction, int lane_axis, int width) {
  const bool guarded_alike = std::ranges::all_of(instruction.guards, [&](const Expr& guard) {
    return is_same_in_lanes(guard, lane_axis, width);
  });
  if (!guarded_alike || instruction.kind == Kind::gather) {
    return Access::scattered;
  }
  if (!instruction.offset.depends_on(lane_axis)) {
    return Access::uniform;
  }
  const Expr start = instruction.offset - Expr::index(lane_axis, width);
  return !start.depends_on(lane_axis) && start % width == 0 ? Access::contiguous
                                                            : Access::scattered;
}

}  // namespace tenon
