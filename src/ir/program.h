// The straight-line scalar code that a kernel runs around its dominant op: what fusion produces,
// what the CUDA back end prints and what the CPU back end interprets over tiles.
#pragma once

#include <vector>

#include "ir/index_map.h"
#include "ir/scalar.h"

namespace tenon {

/// Operands are the numbers of earlier instructions.
struct Instruction {
  enum class Kind : std::uint8_t {
    /// The dominant op's result at this position.
    accumulator,
    /// `value`.
    constant,
    /// The value of `offset`.
    index,
    /// `buffer[offset]`, or zero where a guard is negative.
    load,
    /// `buffer[offset + stride * operand]`, or zero unless the operand lies below `extent`.
    gather,
    /// `function` of the operands.
    apply,
    cast,
    /// The operand, or `value` where a guard is negative.
    guard,
    /// Writes the operand to `buffer[offset]`. A second operand, which must be the same everywhere,
    /// moves that place as in a gather; out of range, nothing is written.
    store,
  };

  Kind kind;
  /// The element type of the result, which is held in its compute type.
  DataType type;
  std::vector<int> operands;
  ScalarFunction function = ScalarFunction::add;
  double value = 0;
  int buffer = -1;
  Expr offset;
  std::vector<Expr> guards;
  int64_t extent = 0;
  int64_t stride = 0;

  bool reads_memory() const { return kind == Kind::load || kind == Kind::gather; }
  bool operator==(const Instruction&) const = default;
};

/// Runs once for each position of `shape`. Its value is that of its last instruction.
struct Program {
  Extents shape;
  std::vector<Instruction> instructions;

  /// Returns the instruction's number.
  int append(Instruction instruction);
  /// Appends a program over the same shape, and returns the number of its value.
  int append(const Program& other);
  /// Makes `value` of the instruction `operand` wherever a guard is negative.
  int append_guard(int operand, const std::vector<Expr>& guards, double value);

  /// Drops the instructions that none of the chosen ones needs.
  void keep_only(const std::function<bool(const Instruction&)>& chosen);

  DataType type() const { return compute_type(instructions.back().type); }
  /// The load, if the program is nothing else.
  const Instruction* as_load() const;
  /// Its strides, if it is an unguarded load that is linear in its axes.
  std::optional<Extents> strides() const;
  /// The same, if it is also contiguous in the last.
  std::optional<Extents> strides_in_place() const;
  /// The cost of its index arithmetic.
  int complexity() const;

  /// The same program over the result of `map`, whose source is this program's shape.
  /// Its value is `fill` where the map's guards fail.
  Program reindexed(const IndexMap& map, double fill = 0) const;
  Program reshaped(const Extents& target) const;
};

/// Runs a program that only loads from `constant`, at every position: this packs weights.
Tensor load_everywhere(const Tensor& constant, const Program& program, DataType type);

/// How neighbouring positions along an axis lie in memory, taken `width` at a time.
enum class Access : std::uint8_t {
  /// All at one address.
  uniform,
  /// Side by side, aligned to the width, and guarded alike.
  contiguous,
  scattered,
};

/// The map that splits the last axis of `shape` into packs of `width`, and a new axis of lanes.
IndexMap split_into_lanes(const Extents& shape, int width);

/// Classifies a load or store of a program that was reindexed by `split_into_lanes`.
Access access_of(const Instruction& instruction, int lane_axis, int width);

/// Whether a guard has one sign in all lanes of a pack.
inline bool is_same_in_lanes(const Expr& guard, int lane_axis, int width) {
  return !(guard / width).depends_on(lane_axis);
}

}  // namespace tenon
