// Turns a program into steps, and decides where each one's values lie.
#include "backends/cpu/tile_program.h"

#include <algorithm>
#include <ranges>

#include "backends/cpu/linear_ending.h"

namespace tenon::cpu {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t cache_line = 64;

/// A store rounds to its buffer's type, so a cast to that type just before it has nothing to do.
Program without_stored_casts(const Schedule& schedule, Program program) {
  for (Instruction& store : program.instructions) {
    const Instruction* const cast =
        store.kind == Kind::store ? &program.instructions[store.operands.front()] : nullptr;
    if (cast != nullptr && cast->kind == Kind::cast &&
        cast->type == schedule.buffers[store.buffer].type) {
      store.operands.front() = cast->operands.front();
      store.type = program.instructions[cast->operands.front()].type;
    }
  }
  program.keep_only([&](const Instruction& step) {
    return step.kind == Kind::store || &step == &program.instructions.back();
  });
  return program;
}

}  // namespace

TileProgram::TileProgram(const Simd& simd, const Schedule& schedule, const Program& program)
    : chain_loop_(simd.chain),
      convert_start_(simd.convert_start),
      rank_(count_of(program.shape)),
      is_narrow_(program.shape.back() > 0 && program.shape.back() < simd.lanes),
      max_columns_(std::min(program.shape.back(), max_tile_elements)),
      max_run_(std::max(max_columns_, std::min(program.shape.end()[-2], max_tile_elements))) {
  const int64_t plane_elements =
      std::min(max_tile_elements, max_columns_ * program.shape[rank_ - 2]);
  for (const Instruction& instruction : without_stored_casts(schedule, program).instructions) {
    const DataType type = compute_type(instruction.type);
    Step step{instruction, type, type, TileExpr(instruction.offset, program.shape)};
    for (const Expr& guard : instruction.guards) {
      step.guards.emplace_back(guard, program.shape);
    }
    if (instruction.buffer >= 0) {
      step.other_type = schedule.buffers[instruction.buffer].type;
      step.in_place = instruction.extent == 0 && instruction.kind != Kind::gather &&
                      step.other_type == type && step.guards.empty() && step.offset.is_strided() &&
                      (step.offset.column_stride() == 1 || max_columns_ == 1);
    } else if (instruction.kind == Kind::cast) {
      step.other_type = steps_[instruction.operands.front()].type;
    } else if (instruction.kind == Kind::apply) {
      step.function =
          PlaneFunction(simd, instruction.function, steps_[instruction.operands.back()].type);
    } else if (instruction.kind == Kind::constant || instruction.kind == Kind::guard) {
      step.row =
          filled(type, {std::max(max_run_, is_narrow_ ? plane_elements : 0)}, instruction.value);
    }
    if (plane_elements > 0 && program.shape.back() <= max_tile_elements) {
      tabulate(step, schedule, is_narrow_ ? plane_elements / max_columns_ : 1);
    }
    if (instruction.kind == Kind::store && step.in_place) {
      Step& source = steps_[instruction.operands.front()];
      const Kind made_by = source.instruction.kind;
      if (made_by != Kind::accumulator && made_by != Kind::constant && !source.in_place &&
          !source.is_tabulated) {
        source.written_to = count_of(steps_);
      }
    }
    steps_.push_back(std::move(step));
  }
  if (max_columns_ > 1) {
    find_row_values();
    find_chains(simd);
    find_spreads();
    find_ending();
    find_column_values();
  }
  assign_slots(plane_elements);
  if (steps_.back().other_type == DataType::u8 && program.shape.back() >= simd.lanes &&
      program.shape.back() <= max_tile_elements) {
    if (auto linear = LinearEnding::of(simd, schedule, program, DataType::f32)) {
      linear_ = std::make_shared<LinearEnding>(std::move(*linear));
      streams_ = true;
    }
  }
}

/// Works out beforehand, in as many copies as `rows`, a row that is known and the same everywhere.
void TileProgram::tabulate(Step& step, const Schedule& schedule, int64_t rows) const {
  const Instruction& own = step.instruction;
  const bool follows_columns = own.guards.empty() && own.offset.axes() == 1U << (rank_ - 1);
  Extents shape(rank_, 1);
  shape[rank_ - 2] = rows;
  shape.back() = max_columns_;
  if (own.kind == Kind::load && follows_columns && (is_narrow_ || !step.in_place) &&
      schedule.buffers[own.buffer].role == Buffer::Role::constant) {
    step.row = load_everywhere(schedule.buffers[own.buffer].data, {shape, {own}}, step.type);
  } else if (own.kind == Kind::index && follows_columns) {
    step.row = Tensor(DataType::i64, shape);
    for (int64_t row = 0; row < rows; ++row) {
      step.offset.fill_row({{}, 1, max_columns_}, 0,
                           &step.row.values<int64_t>()[row * max_columns_]);
    }
  } else if (own.kind == Kind::cast && steps_[own.operands.front()].is_tabulated) {
    step.row = steps_[own.operands.front()].row.cast(own.type).cast(step.type);
  } else {
    return;
  }
  step.is_tabulated = true;
  step.in_place = false;
}

void TileProgram::find_row_values() {
  for (Step& step : steps_) {
    const Kind kind = step.instruction.kind;
    const bool same_guards = std::ranges::all_of(step.guards, &TileExpr::is_same_in_columns);
    const auto is_same_in_columns = [&](int operand) {
      return steps_[operand].by_row || steps_[operand].instruction.kind == Kind::constant;
    };
    step.by_row = kind != Kind::accumulator && kind != Kind::constant && kind != Kind::store &&
                  step.offset.is_same_in_columns() && same_guards &&
                  std::ranges::all_of(step.instruction.operands, is_same_in_columns);
  }
}

void TileProgram::find_spreads() {
  for (Step& step : steps_) {
    const Kind kind = step.instruction.kind;
    if (step.chain) {
      std::ranges::transform(step.instruction.operands, step.chain->is_by_row.begin(),
                             [&](int operand) { return steps_[operand].by_row; });
      continue;
    }
    const bool same_guards = std::ranges::all_of(step.guards, &TileExpr::is_same_in_columns);
    const bool copies_rows = kind == Kind::gather && same_guards && step.offset.is_contiguous();
    // Such a position or condition picks a whole row.
    const bool picks_rows = copies_rows || step.is_selection();
    for (const int operand : step.instruction.operands | std::views::drop(picks_rows ? 1 : 0)) {
      steps_[operand].spreads |= steps_[operand].by_row && !step.by_row;
    }
  }
  steps_.back().spreads |= steps_.back().by_row;
  for (Step& step : steps_) {
    const Kind kind = step.instruction.kind;
    step.runs_across_rows =
        (kind == Kind::apply || kind == Kind::cast) && step.by_row && !step.spreads &&
        std::ranges::none_of(step.instruction.operands,
                             [&](int operand) { return steps_[operand].spreads; });
  }
}

void TileProgram::find_column_values() {
  const auto is_same = [](const TileExpr& value) { return value.is_same_in_rows(); };
  // The last step's value may be written to a caller's plane.
  for (Step& step : std::span(steps_).first(steps_.size() - 1)) {
    const Kind kind = step.instruction.kind;
    step.is_same_in_rows = kind != Kind::accumulator && kind != Kind::store && !step.by_row &&
                           step.written_to < 0 && is_same(step.offset) &&
                           std::ranges::all_of(step.guards, is_same) &&
                           std::ranges::all_of(
                               step.instruction.operands,
                               [&](int operand) { return steps_[operand].is_same_in_rows; });
  }
}

void TileProgram::assign_slots(int64_t plane_elements) {
  std::vector<int> last_use(steps_.size(), count_of(steps_));
  int64_t widest = 1;
  for (int number = 0; number < count_of(steps_); ++number) {
    widest = std::max(widest, static_cast<int64_t>(size_of(steps_[number].type)));
    for (const int operand : steps_[number].instruction.operands) {
      last_use[operand] = number;
    }
  }
  const int64_t work_rows = 3 * max_run_ * int64_t{sizeof(int64_t)};
  scratch_bytes_ = round_up(count_of(steps_) * int64_t{sizeof(Plane)} + work_rows, cache_line);
  std::vector<int64_t> free_slots;
  streams_ = !is_narrow_;
  for (int number = 0; number < count_of(steps_); ++number) {
    Step& step = steps_[number];
    const Kind kind = step.instruction.kind;
    const bool needs_slot = kind != Kind::accumulator && kind != Kind::constant &&
                            kind != Kind::store && !step.in_place && step.written_to < 0 &&
                            !step.is_absorbed;
    streams_ &= !needs_slot || (step.by_row && !step.spreads);
    if (needs_slot && free_slots.empty()) {
      step.slot = scratch_bytes_;
      scratch_bytes_ += round_up(plane_elements * widest, cache_line);
    } else if (needs_slot) {
      step.slot = free_slots.back();
      free_slots.pop_back();
    }
    for (const int operand : step.instruction.operands) {
      if (last_use[operand] == number && steps_[operand].slot != 0) {
        free_slots.push_back(steps_[operand].slot);
        last_use[operand] = -1;
      }
    }
  }
}

}  // namespace tenon::cpu
