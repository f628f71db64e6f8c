// Runs a tile program's steps.
#include <algorithm>
#include <cstring>

#include "backends/cpu/tile_program.h"
#include "backends/cpu/transpose.h"

namespace tenon::cpu {
namespace {

using Kind = Instruction::Kind;

std::byte* row_of(Plane plane, int64_t row, int64_t element_size) {
  return static_cast<std::byte*>(plane.data) + row * plane.stride * element_size;
}

int64_t size(DataType type) {
  // Each row of each step asks, so it is looked up in line.
  static const auto sizes = [] {
    std::array<int64_t, static_cast<std::size_t>(DataType::boolean) + 1> all{};
    for (std::size_t number = 0; number < all.size(); ++number) {
      all[number] = static_cast<int64_t>(size_of(static_cast<DataType>(number)));
    }
    return all;
  }();
  return sizes[static_cast<std::size_t>(type)];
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
        chain_loop_(program.chain_loop_),
        convert_start_(program.convert_start_),
        rank_(program.rank_),
        is_narrow_(program.is_narrow_),
        tile_(tile),
        rows_(tile.rows),
        columns_(tile.columns),
        buffers_(buffers),
        scratch_(scratch),
        planes_(reinterpret_cast<Plane*>(scratch)),
        offsets_(reinterpret_cast<int64_t*>(planes_ + steps_.size())),
        margins_(offsets_ + program.max_run_),
        staged_(reinterpret_cast<std::byte*>(margins_ + program.max_run_)) {}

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
  void convert(DataType from, const std::byte* source, DataType to, std::byte* target,
               int64_t length) const {
    const int64_t done = from == to ? 0 : convert_start_(from, source, to, target, length);
    convert_elements(from, source + done * size(from), to, target + done * size(to), length - done);
  }

  /// Whether an access has the tile's columns lying as rows in memory, and nothing else to it.
  static bool transposes(const Step& access) {
    return access.instruction.extent == 0 && access.instruction.kind != Kind::gather &&
           access.type == access.other_type && size(access.type) == 4 && access.guards.empty() &&
           !access.by_row && access.offset.is_strided() && access.offset.row_stride() == 1;
  }

  std::uint32_t* words_of(const Step& access) const {
    return static_cast<std::uint32_t*>(place_of(access).data);
  }

  /// The columns of a row that pass the guards, if each guard has a fixed stride.
  std::optional<std::pair<int64_t, int64_t>> open_columns(const Step& step, int64_t row) const {
    int64_t first = 0;
    int64_t end = tile_.columns;
    for (const TileExpr& guard : step.guards) {
      if (!guard.has_column_stride()) {
        return std::nullopt;
      }
      const int64_t margin = guard.at_row(tile_, row);
      const int64_t stride = guard.column_stride();
      if (stride > 0) {
        first = std::max(first, -floor_div(margin, stride));
      } else if (margin < 0) {
        end = 0;
      } else if (stride < 0) {
        end = std::min(end, margin / -stride + 1);
      }
    }
    return std::pair(std::min(first, end), end);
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
      return {const_cast<std::byte*>(step.row.data()) + tile_.origin[rank_ - 1] * size(step.type),
              is_narrow_ ? step.row.shape().back() : 0};
    }
    if (kind == Kind::store) {
      store(step);
      return {};
    }
    if (step.in_place) {
      return place_of(step);
    }
    const Plane result = result_of(step);
    if (step.is_selection() && !step.by_row && steps_[step.instruction.operands[0]].by_row) {
      select_rows(step, result);
      return result;
    }
    if (kind == Kind::apply) {
      std::array<Plane, Chain::max_operands> operands{};
      std::ranges::transform(step.instruction.operands, operands.begin(),
                             [&](int number) { return planes_[number]; });
      const int64_t joined = is_one_line(step, result) ? tile_.rows : 1;
      const int64_t rows = joined > 1 ? 1 : tile_.rows;
      if (step.chain) {
        chain_loop_(*step.chain, operands.data(), result, rows, joined * tile_.columns);
      } else {
        step.function(operands.data(), result, rows, joined * tile_.columns);
      }
      return result;
    }
    if (kind == Kind::load && step.by_row && step.guards.empty() && step.offset.is_strided() &&
        step.type == step.other_type) {
      copy_column(step, result);
      return result;
    }
    if (kind == Kind::load && transposes(step)) {
      transpose_words(words_of(step), step.offset.column_stride(),
                      static_cast<std::uint32_t*>(result.data), result.stride, tile_.rows,
                      tile_.columns);
      return result;
    }
    for (int64_t row = 0; row < tile_.rows; ++row) {
      execute_row(step, row, row_of(result, row, size(step.type)));
    }
    return result;
  }

  /// Whether the rows of a function's planes all lie end to end.
  bool is_one_line(const Step& step, Plane result) const {
    return is_narrow_ && !step.by_row && result.stride == tile_.columns &&
           std::ranges::all_of(step.instruction.operands, [&](int operand) {
             return steps_[operand].instruction.kind == Kind::constant ||
                    (planes_[operand].stride == tile_.columns && !steps_[operand].by_row);
           });
  }

  Plane result_of(const Step& step) const {
    if (step.written_to >= 0) {
      return place_of(steps_[step.written_to]);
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
        convert(step.other_type, operand_row(step, row), step.instruction.type, staged_,
                tile_.columns);
        convert(step.instruction.type, staged_, step.type, result, tile_.columns);
        break;
      case Kind::guard:
        guard_row(step, row, result);
        break;
      default:
        load_row(step, row, result);
    }
  }

  void guard_row(const Step& step, int64_t row, std::byte* result) {
    if (const auto open = open_columns(step, row)) {
      const int64_t first = open->first * size(step.type);
      std::memcpy(result, step.row.data(), tile_.columns * size(step.type));
      std::memcpy(result + first, operand_row(step, row) + first,
                  open->second * size(step.type) - first);
      return;
    }
    std::fill_n(offsets_, tile_.columns, 0);
    mark_guarded(step, row);
    choose(step, operand_row(step, row), result);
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

  void copy_column(const Step& step, Plane result) const {
    const Plane source = place_of(step);
    with_element_type(step.type, [&]<typename T>(T) {
      for (int64_t row = 0, end = tile_.rows; row < end; ++row) {
        static_cast<T*>(result.data)[row * result.stride] =
            static_cast<T*>(source.data)[row * source.stride];
      }
    });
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
    convert(step.other_type, address(step, offset), step.type, result, tile_.columns);
  }

  /// Loads or stores a row whose elements lie at a fixed stride, or in long runs, if they do.
  bool move_row(const Step& access, int64_t row, int64_t shift, std::byte* own) const {
    constexpr int64_t min_run = 4;
    const TileExpr& offset = access.offset;
    if (!offset.has_column_stride() && offset.column_run() < min_run) {
      return false;
    }
    const bool stores = access.instruction.kind == Kind::store;
    with_element_type(access.type, [&]<typename T>(T) {
      T* const memory = reinterpret_cast<T*>(address(access, shift + offset.at_row(tile_, row)));
      T* const elements = reinterpret_cast<T*>(own);
      if (!offset.has_column_stride()) {
        offset.for_each_run(tile_, [&](int64_t column, int64_t place, int64_t length) {
          std::copy_n(stores ? elements + column : memory + place, length,
                      stores ? memory + place : elements + column);
        });
        return;
      }
      const T* const source = stores ? elements : memory;
      T* const target = stores ? memory : elements;
      const int64_t source_stride = stores ? 1 : offset.column_stride();
      const int64_t target_stride = stores ? offset.column_stride() : 1;
      for (int64_t column = 0, end = tile_.columns; column < end; ++column) {
        target[column * target_stride] = source[column * source_stride];
      }
    });
    return true;
  }

  void load_row(const Step& step, int64_t row, std::byte* result) {
    const std::vector<int>& operands = step.instruction.operands;
    if (step.by_row ||
        (is_contiguous(step) && (operands.empty() || steps_[operands.front()].by_row))) {
      copy_row(step, row, result);
      return;
    }
    const bool is_line = step.instruction.kind == Kind::load && step.offset.has_column_stride() &&
                         step.offset.column_stride() == 1;
    if (const auto open = is_line ? open_columns(step, row) : std::nullopt) {
      const auto [first, end] = *open;
      std::memset(result, 0, tile_.columns * size(step.type));
      if (first < end) {
        convert(step.other_type, address(step, step.offset.at_row(tile_, row) + first), step.type,
                result + first * size(step.type), end - first);
      }
      return;
    }
    if (step.instruction.kind == Kind::load && step.guards.empty() &&
        step.type == step.other_type && move_row(step, row, 0, result)) {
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
      convert(step.other_type, picked, step.type, result, tile_.columns);
    }
  }

  void store(const Step& step) {
    const int operand = step.instruction.operands.front();
    if (steps_[operand].written_to == &step - steps_.data()) {
      return;
    }
    if (const Plane values = planes_[operand]; !is_contiguous(step) && transposes(step)) {
      transpose_words(static_cast<const std::uint32_t*>(values.data), values.stride, words_of(step),
                      step.offset.column_stride(), tile_.columns, tile_.rows);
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
        convert(step.type, operand_row(step, row), step.other_type,
                address(step, shift + step.offset.at_row(tile_, row)), tile_.columns);
        continue;
      }
      if (step.type == step.other_type &&
          move_row(step, row, shift, const_cast<std::byte*>(operand_row(step, row)))) {
        continue;
      }
      convert(step.type, operand_row(step, row), step.other_type, staged_, tile_.columns);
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
  decltype(Simd::chain) chain_loop_;
  decltype(Simd::convert_start) convert_start_;
  int rank_;
  bool is_narrow_;
  Plane target_;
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

Plane TileProgram::run(const Tile& tile, Plane accumulator, Addresses buffers,
                       std::byte* scratch) const {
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
