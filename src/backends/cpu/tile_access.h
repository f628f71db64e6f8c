#pragma once

#include "backends/cpu/tile_program.h"

namespace tenon::cpu {

inline std::byte* row_of(Plane plane, int64_t row, int64_t element_size) {
  return static_cast<std::byte*>(plane.data) + row * plane.stride * element_size;
}

/// Each row of each step asks, so it is looked up in line.
inline int64_t element_bytes(DataType type) {
  static const auto sizes = [] {
    std::array<int64_t, static_cast<std::size_t>(DataType::boolean) + 1> all{};
    for (std::size_t number = 0; number < all.size(); ++number) {
      all[number] = static_cast<int64_t>(size_of(static_cast<DataType>(number)));
    }
    return all;
  }();
  return sizes[std::to_underlying(type)];
}

/// One step that has an offset or guards, on one tile. It takes the quickest way that those allow.
class TileProgram::Access {
 public:
  Access(const TileProgram& program, const Step& step, const Tile& tile, Addresses buffers,
         int64_t* work_rows)
      : program_(program),
        step_(step),
        tile_(tile),
        memory_(step.instruction.buffer < 0 ? nullptr : buffers[step.instruction.buffer]),
        work_{work_rows, work_rows + program.max_run_, work_rows + 2 * program.max_run_} {}

  /// The tile in the buffer, if its offset has strides.
  Plane place() const {
    return {address(step_.offset.at_row(tile_, 0)), step_.offset.row_stride()};
  }

  /// Only a gather has `positions`.
  void load(Plane positions, Plane result) const;
  /// Only a store that moves has a `position`.
  void store(Plane values, const int64_t* position) const;
  void guard(Plane operand, Plane result) const;

 private:
  /// For each row, the columns that pass the guards.
  struct Openings {
    int64_t* firsts;
    int64_t* ends;
  };

  std::byte* address(int64_t offset) const {
    return memory_ + offset * element_bytes(step_.other_type);
  }
  bool has_straight_guards() const;
  Openings find_openings() const;
  void mark_guarded(int64_t row, int64_t* offsets) const;

  bool transposes() const;
  template <typename Body>
  void with_columns(const Body& body) const;

  bool has_column_places() const;
  template <bool stores>
  void move_rows(int64_t shift, Plane own) const;

  void load_column(Plane result) const;
  void load_lines(Plane positions, Plane result) const;
  void pick_from_lines(Plane positions, Plane result) const;
  void load_each(Plane positions, Plane result) const;
  void store_each(Plane values, int64_t shift) const;

  const TileProgram& program_;
  const Step& step_;
  const Tile& tile_;
  std::byte* memory_;
  /// Each is as long as the tile's rows or columns.
  std::array<int64_t*, 3> work_;
};

}  // namespace tenon::cpu
