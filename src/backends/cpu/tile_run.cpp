// Runs a tile program's steps.
#include <algorithm>
#include <cstring>

#include "backends/cpu/linear_ending.h"
#include "backends/cpu/tile_access.h"

namespace tenon::cpu {
namespace {

using Kind = Instruction::Kind;

}  // namespace

PlaneFunction::PlaneFunction(const Simd& simd, ScalarFunction function, DataType type)
    : plane_loop_(simd.plane_loop(function, type)),
      line_loop_(scalar_loop(function, type)),
      arity_(signature_of(function).arity),
      operand_sizes_{function == ScalarFunction::select ? 1 : element_bytes(type),
                     element_bytes(type), element_bytes(type)},
      result_size_(signature_of(function).is_predicate ? 1 : element_bytes(type)) {}

void PlaneFunction::operator()(const Plane* operands, Plane result, int64_t rows,
                               int64_t columns) const {
  if (plane_loop_ != nullptr) {
    plane_loop_(operands, result, rows, columns);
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
      : program_(program),
        steps_(program.steps_),
        tile_(tile),
        rows_(tile.rows),
        columns_(tile.columns),
        buffers_(buffers),
        scratch_(scratch),
        planes_(reinterpret_cast<Plane*>(scratch)),
        work_rows_(reinterpret_cast<int64_t*>(planes_ + steps_.size())) {}

  /// The last step computes into `target`, if that is given and it is a function.
  Plane all(Plane accumulator, Plane target = {}) {
    target_ = target;
    for (std::size_t number = 0; number < steps_.size(); ++number) {
      const Step& step = steps_[number];
      if (step.is_absorbed) {
        continue;
      }
      const int64_t row_value_count = step.runs_across_rows ? rows_ : 1;
      tile_.rows = step.runs_across_rows || step.is_same_in_rows ? 1 : rows_;
      tile_.columns = step.by_row ? row_value_count : columns_;
      planes_[number] = step.instruction.kind == Kind::accumulator ? accumulator : execute(step);
      if (step.spreads) {
        spread(step, planes_[number]);
      }
    }
    return planes_[steps_.size() - 1];
  }

 private:
  Access access(const Step& step) const { return {program_, step, tile_, buffers_, work_rows_}; }
  Plane operand_of(const Step& step, int number = 0) const {
    const std::vector<int>& operands = step.instruction.operands;
    return number < count_of(operands) ? planes_[operands[number]] : Plane{};
  }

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
    if (step.is_tabulated) {
      return {const_cast<std::byte*>(step.row.data()) +
                  tile_.origin[program_.rank_ - 1] * element_bytes(step.type),
              program_.is_narrow_ ? step.row.shape().back() : 0};
    }
    if (kind == Kind::store) {
      if (steps_[step.instruction.operands.front()].written_to != &step - steps_.data()) {
        access(step).store(operand_of(step), static_cast<int64_t*>(operand_of(step, 1).data));
      }
      return {};
    }
    if (step.in_place) {
      return access(step).place();
    }
    const Plane result = result_of(step);
    switch (kind) {
      case Kind::apply:
        apply(step, result);
        break;
      case Kind::index:
        for (int64_t row = 0; row < tile_.rows; ++row) {
          step.offset.fill_row(tile_, row,
                               static_cast<int64_t*>(result.data) + row * result.stride);
        }
        break;
      case Kind::cast:
        cast(step, result);
        break;
      case Kind::guard:
        access(step).guard(operand_of(step), result);
        break;
      default:
        access(step).load(operand_of(step), result);
    }
    return result;
  }

  void apply(const Step& step, Plane result) const {
    if (step.is_selection() && !step.by_row && steps_[step.instruction.operands[0]].by_row) {
      select_rows(step, result);
      return;
    }
    std::array<Plane, Chain::max_operands> operands{};
    std::ranges::transform(step.instruction.operands, operands.begin(),
                           [&](int number) { return planes_[number]; });
    const int64_t joined = is_one_line(step, result) ? tile_.rows : 1;
    const int64_t rows = joined > 1 ? 1 : tile_.rows;
    if (step.chain) {
      program_.chain_loop_(*step.chain, operands.data(), result, rows, joined * tile_.columns);
    } else {
      step.function(operands.data(), result, rows, joined * tile_.columns);
    }
  }

  /// Whether the rows of a function's planes all lie end to end.
  bool is_one_line(const Step& step, Plane result) const {
    return program_.is_narrow_ && !step.by_row && result.stride == tile_.columns &&
           std::ranges::all_of(step.instruction.operands, [&](int operand) {
             return steps_[operand].instruction.kind == Kind::constant ||
                    (planes_[operand].stride == tile_.columns && !steps_[operand].by_row);
           });
  }

  Plane result_of(const Step& step) const {
    if (step.written_to >= 0) {
      return access(steps_[step.written_to]).place();
    }
    if (target_.data != nullptr && &step == &steps_.back()) {
      return target_;
    }
    if (step.is_same_in_rows) {
      return {scratch_ + step.slot, 0};
    }
    return {scratch_ + step.slot, step.by_row && !step.spreads ? 1 : columns_};
  }

  void select_rows(const Step& step, Plane result) const {
    const int64_t element_size = element_bytes(step.type);
    for (int64_t row = 0; row < tile_.rows; ++row) {
      const int chosen =
          step.instruction.operands[*row_of(operand_of(step), row, 1) != std::byte{0} ? 1 : 2];
      std::memmove(row_of(result, row, element_size), row_of(planes_[chosen], row, element_size),
                   tile_.columns * element_size);
    }
  }

  void cast(const Step& step, Plane result) const {
    const DataType named = step.instruction.type;
    for (int64_t row = 0; row < tile_.rows; ++row) {
      std::byte* const target = row_of(result, row, element_bytes(step.type));
      // A 16-bit real is held as a float, once it is rounded.
      std::byte* const rounded =
          named == step.type ? target : reinterpret_cast<std::byte*>(work_rows_);
      program_.convert(step.other_type,
                       row_of(operand_of(step), row, element_bytes(step.other_type)), named,
                       rounded, tile_.columns);
      if (rounded != target) {
        program_.convert(named, rounded, step.type, target, tile_.columns);
      }
    }
  }

  const TileProgram& program_;
  const std::vector<Step>& steps_;
  Plane target_;
  /// What the current step covers of the tile's rows and columns.
  Tile tile_;
  int64_t rows_;
  int64_t columns_;
  Addresses buffers_;
  std::byte* scratch_;
  Plane* planes_;
  int64_t* work_rows_;
};

Plane TileProgram::run(const Tile& tile, Plane accumulator, Addresses buffers,
                       std::byte* scratch) const {
  if (linear_ != nullptr) {
    linear_->run(tile, accumulator, buffers);
    return {};
  }
  return Run(*this, tile, buffers, scratch).all(accumulator);
}

void TileProgram::write(const Tile& tile, Plane target, Addresses buffers,
                        std::byte* scratch) const {
  const int64_t columns = std::min(tile.columns, max_columns_);
  const int64_t rows = max_tile_elements / columns;
  for (int64_t row = 0; row < tile.rows; row += rows) {
    for (int64_t column = 0; column < tile.columns; column += columns) {
      Tile part{tile.origin, std::min(rows, tile.rows - row),
                std::min(columns, tile.columns - column)};
      part.origin[rank_ - 2] += row;
      part.origin[rank_ - 1] += column;
      const Plane place{static_cast<float*>(target.data) + row * target.stride + column,
                        target.stride};
      const Plane values = Run(*this, part, buffers, scratch).all({}, place);
      for (int64_t line = 0; values.data != place.data && line < part.rows; ++line) {
        std::memcpy(row_of(place, line, sizeof(float)), row_of(values, line, sizeof(float)),
                    part.columns * sizeof(float));
      }
    }
  }
}

}  // namespace tenon::cpu
