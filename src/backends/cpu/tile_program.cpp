#include "backends/cpu/tile_program.h"

#include <algorithm>
#include <cstring>
#include <ranges>

namespace tenon::cpu {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t cache_line = 64;

std::byte* row_of(Plane plane, int64_t row, int64_t element_size) {
  return static_cast<std::byte*>(plane.data) + row * plane.stride * element_size;
}

int64_t size(DataType type) {
  return with_element_type(type, [](auto zero) { return int64_t{sizeof(zero)}; });
}

bool is_selection(const Instruction& instruction) {
  return instruction.kind == Kind::apply && instruction.function == ScalarFunction::select;
}

}  // namespace

PlaneFunction::PlaneFunction(const Simd& simd, ScalarFunction function, DataType type)
    : float_loop_(type == DataType::f32 ? simd.float_loop(function) : nullptr),
      line_loop_(scalar_loop(function, type)),
      arity_(signature_of(function).arity),
      operand_sizes_{function == ScalarFunction::select ? 1 : size(type), size(type), size(type)},
      result_size_(signature_of(function).is_predicate ? 1 : size(type)) {}

void PlaneFunction::operator()(const Plane* operands, Plane result, int64_t rows,
                               int64_t columns) const {
  if (float_loop_ != nullptr) {
    float_loop_(operands, result, rows, columns);
    return;
  }
  std::array<const void*, 3> lines{};
  for (int64_t row = 0; row < rows; ++row) {
    for (int number = 0; number < arity_; ++number) {
      lines[number] = row_of(operands[number], row, operand_sizes_[number]);
    }
    line_loop_(lines.data(), row_of(result, row, result_size_), columns);
  }
}

/// One program on one tile. The scratch memory starts with each step's plane and three work rows.
class TileProgram::Run {
 public:
  Run(const TileProgram& program, const Tile& tile, Addresses buffers, std::byte* scratch)
      : steps_(program.steps_),
        tile_(tile),
        rows_(tile.rows),
        columns_(tile.columns),
        buffers_(buffers),
        scratch_(scratch),
        planes_(reinterpret_cast<Plane*>(scratch)),
        offsets_(reinterpret_cast<int64_t*>(planes_ + steps_.size())),
        margins_(offsets_ + program.max_run_),
        staged_(reinterpret_cast<std::byte*>(margins_ + program.max_run_)) {}

  Plane all(Plane accumulator) {
    for (std::size_t number = 0; number < steps_.size(); ++number) {
      const Step& step = steps_[number];
      const int64_t row_value_count = step.runs_across_rows ? rows_ : 1;
      tile_.rows = step.runs_across_rows ? 1 : rows_;
      tile_.columns = step.by_row ? row_value_count : columns_;
      planes_[number] = step.instruction.kind == Kind::accumulator ? accumulator : execute(step);
      if (step.spreads) {
        spread(step, planes_[number]);
      }
    }
    return planes_[steps_.size() - 1];
  }

 private:
  void spread(const Step& step, Plane plane) const {
    with_element_type(step.type, [&]<typename T>(T) {
      for (int64_t row = 0; row < tile_.rows; ++row) {
        T* const elements = reinterpret_cast<T*>(row_of(plane, row, sizeof(T)));
        std::fill_n(elements, columns_, T{elements[0]});
      }
    });
  }

  Plane execute(const Step& step) {
    const Kind kind = step.instruction.kind;
    if (kind == Kind::constant) {
      return {const_cast<std::byte*>(step.row.data()), 0};
    }
    if (kind == Kind::store) {
      store(step);
      return {};
    }
    if (step.in_place) {
      return place_of(step);
    }
    const Plane result = step.written_to >= 0 ? place_of(steps_[step.written_to])
                                              : Plane{scratch_ + step.slot,
                                                      step.by_row && !step.spreads ? 1 : columns_};
    if (is_selection(step.instruction) && !step.by_row &&
        steps_[step.instruction.operands[0]].by_row) {
      select_rows(step, result);
      return result;
    }
    if (kind == Kind::apply) {
      std::array<Plane, 3> operands{};
      std::ranges::transform(step.instruction.operands, operands.begin(),
                             [&](int number) { return planes_[number]; });
      step.function(operands.data(), result, tile_.rows, tile_.columns);
      return result;
    }
    for (int64_t row = 0; row < tile_.rows; ++row) {
      execute_row(step, row, row_of(result, row, size(step.type)));
    }
    return result;
  }

  void select_rows(const Step& step, Plane result) const {
    const int64_t element_size = size(step.type);
    for (int64_t row = 0; row < tile_.rows; ++row) {
      const int chosen = step.instruction.operands[*operand_row(step, row) != std::byte{0} ? 1 : 2];
      std::memmove(row_of(result, row, element_size), row_of(planes_[chosen], row, element_size),
                   tile_.columns * element_size);
    }
  }

  void execute_row(const Step& step, int64_t row, std::byte* result) {
    switch (step.instruction.kind) {
      case Kind::index:
        step.offset.fill_row(tile_, row, reinterpret_cast<int64_t*>(result));
        break;
      case Kind::cast:
        // Through the named type, which rounds if that is a 16-bit real.
        convert_elements(step.other_type, operand_row(step, row), step.instruction.type, staged_,
                         tile_.columns);
        convert_elements(step.instruction.type, staged_, step.type, result, tile_.columns);
        break;
      case Kind::guard:
        std::fill_n(offsets_, tile_.columns, 0);
        mark_guarded(step, row);
        choose(step, operand_row(step, row), result);
        break;
      default:
        load_row(step, row, result);
    }
  }

  Plane place_of(const Step& access) const {
    return {address(access, access.offset.at_row(tile_, 0)), access.offset.row_stride()};
  }

  std::byte* address(const Step& access, int64_t offset) const {
    return buffers_[access.instruction.buffer] + offset * size(access.other_type);
  }

  const std::byte* operand_row(const Step& step, int64_t row) const {
    const int operand = step.instruction.operands.front();
    return row_of(planes_[operand], row, size(steps_[operand].type));
  }

  /// Makes the offsets negative where a guard fails.
  void mark_guarded(const Step& step, int64_t row) {
    for (const TileExpr& guard : step.guards) {
      guard.fill_row(tile_, row, margins_);
      for (int64_t column = 0; column < tile_.columns; ++column) {
        offsets_[column] = margins_[column] < 0 ? -1 : offsets_[column];
      }
    }
  }

  void choose(const Step& step, const std::byte* operand, std::byte* result) const {
    with_element_type(step.type, [&]<typename T>(T) {
      const T fill = *reinterpret_cast<const T*>(step.row.data());
      for (int64_t column = 0; column < tile_.columns; ++column) {
        reinterpret_cast<T*>(result)[column] =
            offsets_[column] < 0 ? fill : reinterpret_cast<const T*>(operand)[column];
      }
    });
  }

  static bool is_contiguous(const Step& access) {
    return access.offset.has_column_stride() && access.offset.column_stride() == 1 &&
           std::ranges::all_of(access.guards, &TileExpr::is_same_in_columns);
  }

  /// Loads a row whose elements lie side by side.
  void copy_row(const Step& step, int64_t row, std::byte* result) const {
    const Instruction& load = step.instruction;
    const auto fails = [&](const TileExpr& guard) { return guard.at_row(tile_, row) < 0; };
    const bool gathers = load.kind == Kind::gather;
    const int64_t position =
        gathers ? *reinterpret_cast<const int64_t*>(operand_row(step, row)) : 0;
    if (std::ranges::any_of(step.guards, fails) ||
        (gathers && (position < 0 || position >= load.extent))) {
      std::memset(result, 0, tile_.columns * size(step.type));
      return;
    }
    const int64_t offset = step.offset.at_row(tile_, row) + position * load.stride;
    convert_elements(step.other_type, address(step, offset), step.type, result, tile_.columns);
  }

  void load_row(const Step& step, int64_t row, std::byte* result) {
    const std::vector<int>& operands = step.instruction.operands;
    if (step.by_row ||
        (is_contiguous(step) && (operands.empty() || steps_[operands.front()].by_row))) {
      copy_row(step, row, result);
      return;
    }
    step.offset.fill_row(tile_, row, offsets_);
    if (const Instruction& gather = step.instruction; gather.kind == Kind::gather) {
      const auto* const positions = reinterpret_cast<const int64_t*>(operand_row(step, row));
      for (int64_t column = 0; column < tile_.columns; ++column) {
        const int64_t position = positions[column];
        const bool inside = position >= 0 && position < gather.extent;
        offsets_[column] = inside ? offsets_[column] + position * gather.stride : -1;
      }
    }
    mark_guarded(step, row);
    std::byte* const picked = step.type == step.other_type ? result : staged_;
    with_element_type(step.other_type, [&]<typename T>(T zero) {
      const auto* const source = reinterpret_cast<const T*>(address(step, 0));
      std::transform(offsets_, offsets_ + tile_.columns, reinterpret_cast<T*>(picked),
                     [&](int64_t offset) { return offset < 0 ? zero : source[offset]; });
    });
    if (picked != result) {
      convert_elements(step.other_type, picked, step.type, result, tile_.columns);
    }
  }

  void store(const Step& step) {
    const int operand = step.instruction.operands.front();
    if (steps_[operand].written_to == &step - steps_.data()) {
      return;
    }
    int64_t shift = 0;
    if (const Instruction& moved = step.instruction; moved.operands.size() > 1) {
      const int64_t position = *static_cast<const int64_t*>(planes_[moved.operands[1]].data);
      if (position < 0 || position >= moved.extent) {
        return;
      }
      shift = position * moved.stride;
    }
    for (int64_t row = 0; row < tile_.rows; ++row) {
      if (is_contiguous(step)) {
        convert_elements(step.type, operand_row(step, row), step.other_type,
                         address(step, shift + step.offset.at_row(tile_, row)), tile_.columns);
        continue;
      }
      convert_elements(step.type, operand_row(step, row), step.other_type, staged_, tile_.columns);
      step.offset.fill_row(tile_, row, offsets_);
      with_element_type(step.other_type, [&]<typename T>(T) {
        auto* const target = reinterpret_cast<T*>(address(step, shift));
        for (int64_t column = 0; column < tile_.columns; ++column) {
          target[offsets_[column]] = reinterpret_cast<const T*>(staged_)[column];
        }
      });
    }
  }

  const std::vector<Step>& steps_;
  /// What the current step covers of the tile's rows and columns.
  Tile tile_;
  int64_t rows_;
  int64_t columns_;
  Addresses buffers_;
  std::byte* scratch_;
  Plane* planes_;
  int64_t* offsets_;
  int64_t* margins_;
  std::byte* staged_;
};

TileProgram::TileProgram(const Simd& simd, const Schedule& schedule, const Program& program)
    : max_columns_(std::min(program.shape.back(), max_tile_elements)),
      max_run_(std::max(max_columns_, std::min(program.shape.end()[-2], max_tile_elements))) {
  const int rank = count_of(program.shape);
  for (const Instruction& instruction : program.instructions) {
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
      step.row = filled(type, {max_run_}, instruction.value);
    }
    if (instruction.kind == Kind::store && step.in_place) {
      Step& source = steps_[instruction.operands.front()];
      const Kind made_by = source.instruction.kind;
      if (made_by != Kind::accumulator && made_by != Kind::constant && !source.in_place) {
        source.written_to = count_of(steps_);
      }
    }
    steps_.push_back(std::move(step));
  }
  if (max_columns_ > 1) {
    find_row_values();
  }
  assign_slots(std::min(max_tile_elements, max_columns_ * program.shape[rank - 2]));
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
    const bool copies_rows = kind == Kind::gather && same_guards &&
                             step.offset.has_column_stride() && step.offset.column_stride() == 1;
    // Such a position or condition picks a whole row.
    const bool picks_rows = copies_rows || is_selection(step.instruction);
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

void TileProgram::assign_slots(int64_t plane_elements) {
  std::vector<int> last_use(steps_.size(), count_of(steps_));
  int64_t widest = 1;
  for (int number = 0; number < count_of(steps_); ++number) {
    widest = std::max(widest, size(steps_[number].type));
    for (const int operand : steps_[number].instruction.operands) {
      last_use[operand] = number;
    }
  }
  const int64_t work_rows = 3 * max_run_ * size(DataType::i64);
  scratch_bytes_ = round_up(count_of(steps_) * int64_t{sizeof(Plane)} + work_rows, cache_line);
  std::vector<int64_t> free_slots;
  for (int number = 0; number < count_of(steps_); ++number) {
    Step& step = steps_[number];
    const Kind kind = step.instruction.kind;
    const bool needs_slot = kind != Kind::accumulator && kind != Kind::constant &&
                            kind != Kind::store && !step.in_place && step.written_to < 0;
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

Plane TileProgram::run(const Tile& tile, Plane accumulator, Addresses buffers,
                       std::byte* scratch) const {
  return Run(*this, tile, buffers, scratch).all(accumulator);
}

}  // namespace tenon::cpu
