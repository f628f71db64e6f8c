#include "backends/cpu/tile_access.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/transpose.h"

namespace tenon::cpu {
namespace {

template <typename T>
T* typed_row(Plane plane, int64_t row) {
  return static_cast<T*>(plane.data) + row * plane.stride;
}

/// Neighbouring rows or columns.
struct Stretch {
  int64_t first;
  int64_t end;

  /// Keeps the places where `margin + stride * place` is not negative.
  void narrow(int64_t margin, int64_t stride) {
    if (stride > 0) {
      first = std::clamp(-floor_div(margin, stride), first, end);
    } else if (margin < 0) {
      end = first;
    } else if (stride < 0) {
      end = std::clamp(margin / -stride + 1, first, end);
    }
  }
};

}  // namespace

void TileProgram::convert(DataType from, const std::byte* source, DataType to, std::byte* target,
                          int64_t length) const {
  constexpr int64_t max_short_copy = 256;
  if (from == to && length <= max_short_copy) {
    std::memmove(target, source, length * element_bytes(to));
    return;
  }
  const int64_t done = convert_start_(from, source, to, target, length);
  convert_elements(from, source + done * element_bytes(from), to, target + done * element_bytes(to),
                   length - done);
}

/// Whether each row passes them in one stretch.
bool TileProgram::Access::has_straight_guards() const {
  return tile_.columns == 1 || std::ranges::all_of(step_.guards, &TileExpr::has_column_stride);
}

TileProgram::Access::Openings TileProgram::Access::find_openings() const {
  const auto [margins, firsts, ends] = work_;
  // Most guards cut off whole rows or whole columns.
  const auto cuts_rows = [](const TileExpr& guard) {
    return guard.is_same_in_columns() && guard.has_row_stride();
  };
  Stretch rows{0, tile_.rows};
  Stretch columns{0, tile_.columns};
  for (const TileExpr& guard : step_.guards) {
    if (cuts_rows(guard)) {
      rows.narrow(guard.at_row(tile_, 0), guard.row_stride());
    } else if (guard.is_same_in_rows()) {
      columns.narrow(guard.at_row(tile_, 0), guard.column_stride());
    }
  }
  std::fill_n(firsts, tile_.rows, columns.first);
  std::fill_n(ends, tile_.rows, columns.first);
  std::fill(ends + rows.first, ends + rows.end, columns.end);
  for (const TileExpr& guard : step_.guards) {
    if (cuts_rows(guard) || guard.is_same_in_rows()) {
      continue;
    }
    guard.fill_column(tile_, margins);
    for (int64_t row = rows.first; row < rows.end; ++row) {
      Stretch open{firsts[row], ends[row]};
      open.narrow(margins[row], guard.column_stride());
      std::tie(firsts[row], ends[row]) = std::pair(open.first, open.end);
    }
  }
  return {firsts, ends};
}

/// Makes the offsets negative where a guard fails.
void TileProgram::Access::mark_guarded(int64_t row, int64_t* offsets) const {
  int64_t* const margins = work_[1];
  for (const TileExpr& guard : step_.guards) {
    guard.fill_row(tile_, row, margins);
    std::transform(offsets, offsets + tile_.columns, margins, offsets,
                   [](int64_t offset, int64_t margin) { return margin < 0 ? -1 : offset; });
  }
}

void TileProgram::Access::guard(Plane operand, Plane result) const {
  with_element_type(step_.type, [&]<typename T>(T) {
    const T fill = *reinterpret_cast<const T*>(step_.row.data());
    if (has_straight_guards()) {
      const auto [firsts, ends] = find_openings();
      for (int64_t row = 0; row < tile_.rows; ++row) {
        T* const target = typed_row<T>(result, row);
        std::fill_n(target, tile_.columns, fill);
        std::copy_n(typed_row<T>(operand, row) + firsts[row], ends[row] - firsts[row],
                    target + firsts[row]);
      }
      return;
    }
    int64_t* const marks = work_[0];
    for (int64_t row = 0; row < tile_.rows; ++row) {
      std::fill_n(marks, tile_.columns, 0);
      mark_guarded(row, marks);
      std::transform(marks, marks + tile_.columns, typed_row<T>(operand, row),
                     typed_row<T>(result, row),
                     [&](int64_t mark, T value) { return mark < 0 ? fill : value; });
    }
  });
}

/// Whether the columns lie at a fixed stride or where a table says, with no guard or conversion.
bool TileProgram::Access::has_column_places() const {
  return step_.instruction.kind != Instruction::Kind::gather && step_.guards.empty() &&
         step_.type == step_.other_type &&
         (step_.offset.has_column_stride() || step_.offset.column_places(tile_) != nullptr);
}

/// Whether the tile's columns lie as rows in memory.
bool TileProgram::Access::transposes() const {
  const TileExpr& offset = step_.offset;
  return has_column_places() && step_.instruction.extent == 0 && element_bytes(step_.type) == 4 &&
         offset.has_row_stride() && offset.row_stride() == 1 && !offset.is_contiguous();
}

/// Calls `body` with those rows.
template <typename Body>
void TileProgram::Access::with_columns(const Body& body) const {
  if (step_.offset.has_column_stride()) {
    body(SpacedLines{place().data, step_.offset.column_stride()});
  } else {
    body(ListedLines{place().data, step_.offset.column_places(tile_)});
  }
}

template <bool stores>
void TileProgram::Access::move_rows(int64_t shift, Plane own) const {
  constexpr int64_t min_run = 16;
  const TileExpr& offset = step_.offset;
  const int64_t* const places = offset.column_places(tile_);
  offset.fill_column(tile_, work_[0]);
  with_element_type(step_.type, [&]<typename T>(T) {
    for (int64_t row = 0; row < tile_.rows; ++row) {
      T* const memory = reinterpret_cast<T*>(memory_) + shift + work_[0][row];
      T* const elements = typed_row<T>(own, row);
      const auto move_run = [=](int64_t column, int64_t place, int64_t length) {
        std::copy_n(stores ? elements + column : memory + place, length,
                    stores ? memory + place : elements + column);
      };
      const auto move_each = [&, end = tile_.columns](const auto& place_of) {
        for (int64_t column = 0; column < end; ++column) {
          T& stored = memory[place_of(column)];
          (stores ? stored : elements[column]) = stores ? elements[column] : stored;
        }
      };
      if (places == nullptr) {
        move_each([stride = offset.column_stride()](int64_t column) { return column * stride; });
      } else if (offset.column_run() < min_run) {
        move_each([places, first = *places](int64_t column) { return places[column] - first; });
      } else {
        offset.for_each_run(tile_, move_run);
      }
    }
  });
}

void TileProgram::Access::load(Plane positions, Plane result) const {
  const bool gathers = step_.instruction.kind == Instruction::Kind::gather;
  const bool is_line = tile_.columns == 1 || step_.offset.is_contiguous();
  const bool gathers_lines =
      gathers && (tile_.columns == 1 || program_.steps_[step_.instruction.operands[0]].by_row);
  if (tile_.columns == 1 && has_column_places()) {
    load_column(result);
  } else if (is_line && gathers == gathers_lines && has_straight_guards()) {
    load_lines(positions, result);
  } else if (transposes()) {
    with_columns([&](auto columns) {
      transpose_words(columns, SpacedLines{result.data, result.stride}, tile_.rows, tile_.columns);
    });
  } else if (has_column_places()) {
    move_rows<false>(0, result);
  } else if (gathers && step_.offset.is_same_in_columns() && step_.guards.empty() &&
             step_.type == step_.other_type) {
    pick_from_lines(positions, result);
  } else {
    load_each(positions, result);
  }
}

void TileProgram::Access::load_column(Plane result) const {
  int64_t* const offsets = work_[0];
  step_.offset.fill_column(tile_, offsets);
  with_element_type(step_.type, [&]<typename T>(T) {
    const auto* const source = reinterpret_cast<const T*>(memory_);
    for (int64_t row = 0, end = tile_.rows; row < end; ++row) {
      *typed_row<T>(result, row) = source[offsets[row]];
    }
  });
}

/// Each row's elements lie side by side, and a gather has one position for each row.
void TileProgram::Access::load_lines(Plane positions, Plane result) const {
  const auto [firsts, ends] = find_openings();
  int64_t* const offsets = work_[0];
  step_.offset.fill_column(tile_, offsets);
  for (int64_t row = 0; positions.data != nullptr && row < tile_.rows; ++row) {
    const int64_t position = *typed_row<int64_t>(positions, row);
    const bool is_inside = position >= 0 && position < step_.instruction.extent;
    offsets[row] += is_inside ? position * step_.instruction.stride : 0;
    ends[row] = is_inside ? ends[row] : firsts[row];
  }
  const int64_t size = element_bytes(step_.type);
  for (int64_t row = 0; row < tile_.rows; ++row) {
    std::byte* const target = row_of(result, row, size);
    const int64_t end = ends[row];
    const int64_t first = firsts[row];
    if (end - first < tile_.columns) {
      std::memset(target, 0, tile_.columns * size);
    }
    if (first < end) {
      program_.convert(step_.other_type, address(offsets[row] + first), step_.type,
                       target + first * size, end - first);
    }
  }
}

/// Each row gathers from one line of memory, with a position for each column.
void TileProgram::Access::pick_from_lines(Plane positions, Plane result) const {
  const int64_t extent = step_.instruction.extent;
  const int64_t stride = step_.instruction.stride;
  step_.offset.fill_column(tile_, work_[0]);
  with_element_type(step_.type, [&]<typename T>(T zero) {
    for (int64_t row = 0; row < tile_.rows; ++row) {
      const T* const line = reinterpret_cast<T*>(memory_) + work_[0][row];
      const int64_t* const own = typed_row<int64_t>(positions, row);
      std::transform(own, own + tile_.columns, typed_row<T>(result, row), [=](int64_t position) {
        return position >= 0 && position < extent ? line[position * stride] : zero;
      });
    }
  });
}

void TileProgram::Access::load_each(Plane positions, Plane result) const {
  const Instruction& load = step_.instruction;
  int64_t* const offsets = work_[0];
  for (int64_t row = 0; row < tile_.rows; ++row) {
    step_.offset.fill_row(tile_, row, offsets);
    if (positions.data != nullptr) {
      std::transform(offsets, offsets + tile_.columns, typed_row<int64_t>(positions, row), offsets,
                     [&](int64_t offset, int64_t position) {
                       const bool is_inside = position >= 0 && position < load.extent;
                       return is_inside ? offset + position * load.stride : -1;
                     });
    }
    mark_guarded(row, offsets);
    std::byte* const target = row_of(result, row, element_bytes(step_.type));
    std::byte* const picked =
        step_.type == step_.other_type ? target : reinterpret_cast<std::byte*>(work_[2]);
    with_element_type(step_.other_type, [&]<typename T>(T zero) {
      const auto* const source = reinterpret_cast<const T*>(memory_);
      std::transform(offsets, offsets + tile_.columns, reinterpret_cast<T*>(picked),
                     [&](int64_t offset) { return offset < 0 ? zero : source[offset]; });
    });
    if (picked != target) {
      program_.convert(step_.other_type, picked, step_.type, target, tile_.columns);
    }
  }
}

void TileProgram::Access::store(Plane values, const int64_t* position) const {
  if (position != nullptr && (*position < 0 || *position >= step_.instruction.extent)) {
    return;
  }
  const int64_t shift = position != nullptr ? *position * step_.instruction.stride : 0;
  if (step_.offset.is_contiguous()) {
    step_.offset.fill_column(tile_, work_[0]);
    for (int64_t row = 0; row < tile_.rows; ++row) {
      program_.convert(step_.type, row_of(values, row, element_bytes(step_.type)), step_.other_type,
                       address(shift + work_[0][row]), tile_.columns);
    }
  } else if (transposes()) {
    with_columns([&](auto columns) {
      transpose_words(SpacedLines{values.data, values.stride}, columns, tile_.columns, tile_.rows);
    });
  } else if (has_column_places()) {
    move_rows<true>(shift, values);
  } else {
    store_each(values, shift);
  }
}

void TileProgram::Access::store_each(Plane values, int64_t shift) const {
  int64_t* const offsets = work_[0];
  auto* const staged = reinterpret_cast<std::byte*>(work_[2]);
  for (int64_t row = 0; row < tile_.rows; ++row) {
    program_.convert(step_.type, row_of(values, row, element_bytes(step_.type)), step_.other_type,
                     staged, tile_.columns);
    step_.offset.fill_row(tile_, row, offsets);
    with_element_type(step_.other_type, [&]<typename T>(T) {
      T* const target = reinterpret_cast<T*>(memory_) + shift;
      for (int64_t column = 0; column < tile_.columns; ++column) {
        target[offsets[column]] = reinterpret_cast<const T*>(staged)[column];
      }
    });
  }
}

}  // namespace tenon::cpu
