#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/kernels/simd.h"
#include "backends/cpu/tile.h"
#include "ir/schedule.h"

namespace tenon::cpu {

/// The address of each of a schedule's buffers.
using Addresses = std::span<std::byte* const>;

class LinearEnding;

/// A scalar function over planes of any one type.
class PlaneFunction {
 public:
  PlaneFunction() = default;
  explicit PlaneFunction(PlaneLoop loop) : plane_loop_(loop) {}
  PlaneFunction(const Simd& simd, ScalarFunction function, DataType type);

  void operator()(const Plane* operands, Plane result, int64_t rows, int64_t columns) const;

 private:
  PlaneLoop plane_loop_ = nullptr;
  ScalarLoop line_loop_ = nullptr;
  int arity_ = 0;
  std::array<int64_t, 3> operand_sizes_{};
  int64_t result_size_ = 0;
};

/// Runs a Program a tile at a time: each instruction is one vector loop over a plane that is in
/// the cache, so the cost of interpreting is spread over thousands of elements.
class TileProgram {
 public:
  TileProgram(const Simd& simd, const Schedule& schedule, const Program& program);

  int64_t scratch_bytes() const { return scratch_bytes_; }

  /// Whether it goes from buffer to buffer, and keeps no more than a value for each row. A tile
  /// may then have more elements, in up to `max_tile_elements` rows and columns.
  bool streams() const { return streams_; }

  /// Returns the program's value, which is valid until `scratch` is used again.
  Plane run(const Tile& tile, Plane accumulator, Addresses buffers, std::byte* scratch) const;
  /// What it does from a tile's origin on, if that is no more than a layer's loop can do itself.
  std::optional<Ending> as_ending(const Tile& tile, Addresses buffers) const;
  /// Whether there is such an ending, and it adds the same to every row.
  bool ends_alike_in_rows() const;
  /// Writes the value of a program of floats, for a tile of any size.
  void write(const Tile& tile, Plane target, Addresses buffers, std::byte* scratch) const;

 private:
  struct Step {
    Instruction instruction;
    /// The type in which the result is held, and that of the buffer or of the cast's operand.
    DataType type;
    DataType other_type;
    TileExpr offset;
    std::vector<TileExpr> guards;
    PlaneFunction function;
    /// A constant's row, or all columns of a step that is known and the same in every row.
    Tensor row;
    bool is_tabulated = false;
    /// Whether the buffer's own memory can serve as the plane.
    bool in_place = false;
    /// Whether it has one value in each row, which is computed in the first column alone, and
    /// whether a reader needs that value in the other columns too.
    bool by_row = false;
    bool spreads = false;
    /// Whether its values and its operands' lie side by side, so that one loop serves all rows.
    bool runs_across_rows = false;
    /// Whether one row of it serves all.
    bool is_same_in_rows = false;
    /// Where its plane lies in the scratch memory.
    int64_t slot = 0;
    /// A store whose place this step can write to directly, or -1.
    int written_to = -1;
    /// If set, it stands for `function`, and for the earlier steps that it has absorbed.
    std::optional<Chain> chain;
    bool is_absorbed = false;

    bool is_selection() const {
      return instruction.kind == Instruction::Kind::apply &&
             instruction.function == ScalarFunction::select;
    }
  };

  class Access;
  class Run;
  class ChainFinder;

  void convert(DataType from, const std::byte* source, DataType to, std::byte* target,
               int64_t length) const;

  void tabulate(Step& step, const Schedule& schedule, int64_t rows) const;
  void find_row_values();
  void find_spreads();
  void find_column_values();
  void find_chains(const Simd& simd);
  void find_ending();
  void assign_slots(int64_t plane_elements);

  decltype(Simd::chain) chain_loop_;
  decltype(Simd::convert_start) convert_start_;
  int rank_;
  /// Whether a row is shorter than a vector. Constants are then repeated for all of a tile's rows,
  /// so that one loop can take those end to end.
  bool is_narrow_;
  std::vector<Step> steps_;
  int64_t max_columns_;
  /// The most elements that one loop takes, along a row or across the rows.
  int64_t max_run_;
  int64_t scratch_bytes_ = 0;
  bool streams_ = false;
  /// For `as_ending`: its limits, and the steps of its store and its addends.
  std::optional<Ending> ending_;
  std::vector<int> ending_steps_;
  /// If set, it stands for all the steps of a program that stores levels.
  std::shared_ptr<const LinearEnding> linear_;
};

}  // namespace tenon::cpu
