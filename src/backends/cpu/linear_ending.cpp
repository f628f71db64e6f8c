#include "backends/cpu/linear_ending.h"

#include <algorithm>
#include <functional>

namespace tenon::cpu {
namespace {

using Kind = Instruction::Kind;

constexpr int column_axis = 2;

/// A value of the program: `clamp(sums * scales + shifts + residual * residual_factor)`.
struct Line {
  std::vector<double> scales;
  std::vector<double> shifts;
  bool has_sums = false;
  const Instruction* residual = nullptr;
  double residual_factor = 0;
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  /// Whether it is rounded at last.
  bool is_level = false;

  bool has_residual() const { return residual != nullptr; }
  bool is_clamped() const { return low != -HUGE_VAL || high != HUGE_VAL; }
  bool is_constant() const { return !has_sums && !has_residual() && !is_clamped(); }
  bool is_number() const {
    return is_constant() && std::ranges::count(shifts, shifts[0]) == std::ssize(shifts);
  }
};

void combine(std::vector<double>& values, const std::vector<double>& others, const auto& function) {
  std::ranges::transform(values, others, values.begin(), function);
}

std::optional<Line> product_of(Line line, const Line& factor) {
  const bool scales_all_alike = factor.is_number() && factor.shifts[0] > 0;
  if (!factor.is_constant() || (!scales_all_alike && (line.is_clamped() || line.has_residual()))) {
    return std::nullopt;
  }
  combine(line.scales, factor.shifts, std::multiplies());
  combine(line.shifts, factor.shifts, std::multiplies());
  if (scales_all_alike) {
    line.residual_factor *= factor.shifts[0];
    line.low *= factor.shifts[0];
    line.high *= factor.shifts[0];
  }
  return line;
}

std::optional<Line> sum_of(Line line, const Line& addend) {
  if (addend.is_number()) {
    line.low += addend.shifts[0];
    line.high += addend.shifts[0];
  } else if (line.is_clamped() || addend.is_clamped() ||
             (line.has_residual() && addend.has_residual()) || (line.has_sums && addend.has_sums)) {
    return std::nullopt;
  }
  combine(line.scales, addend.scales, std::plus());
  combine(line.shifts, addend.shifts, std::plus());
  line.has_sums |= addend.has_sums;
  line.residual = line.has_residual() ? line.residual : addend.residual;
  line.residual_factor += addend.residual_factor;
  return line;
}

Line within(Line line, double low, double high) {
  line.low = std::clamp(line.low, low, high);
  line.high = std::clamp(line.high, low, high);
  return line;
}

std::optional<Line> applied(ScalarFunction function, Line left, Line right) {
  if (left.is_level || right.is_level) {
    return std::nullopt;
  }
  if (function == ScalarFunction::sub && right.is_constant()) {
    std::ranges::transform(right.shifts, right.shifts.begin(), std::negate());
    return sum_of(left, right);
  }
  if (left.is_constant()) {
    std::swap(left, right);
  }
  switch (function) {
    case ScalarFunction::add:
      return sum_of(left, right);
    case ScalarFunction::mul:
      return product_of(left, right);
    case ScalarFunction::max:
    case ScalarFunction::min:
      if (!right.is_number() || !std::isfinite(right.shifts[0])) {
        return std::nullopt;
      }
      return function == ScalarFunction::max ? within(left, right.shifts[0], HUGE_VAL)
                                             : within(left, -HUGE_VAL, right.shifts[0]);
    case ScalarFunction::level:
      left = within(left, 0, UINT8_MAX);
      left.is_level = true;
      // The loop makes the lower limit of NaN, whose level is 0.
      return left.low == 0 ? std::optional(left) : std::nullopt;
    default:
      return std::nullopt;
  }
}

bool has_plain_rows(const Schedule& schedule, const Program& program, const Instruction& access) {
  const DataType type = schedule.buffers[access.buffer].type;
  const TileExpr offset(access.offset, program.shape);
  return (type == DataType::f32 || type == DataType::u8) && access.guards.empty() &&
         access.extent == 0 && offset.is_strided() && offset.is_contiguous();
}

std::optional<Line> line_of(const Schedule& schedule, const Program& program,
                            const Instruction& step, const std::vector<Line>& earlier) {
  const int64_t columns = program.shape[column_axis];
  Line line{std::vector<double>(columns), std::vector<double>(columns)};
  if (step.type != DataType::f32) {
    return std::nullopt;
  }
  if (step.kind == Kind::apply) {
    return applied(step.function, earlier[step.operands.front()], earlier[step.operands.back()]);
  }
  if (step.kind == Kind::accumulator) {
    std::ranges::fill(line.scales, 1);
    line.has_sums = true;
    return line;
  }
  if (step.kind == Kind::constant) {
    std::ranges::fill(line.shifts, static_cast<float>(step.value));
    return line;
  }
  if (step.kind != Kind::load) {
    return std::nullopt;
  }
  const Buffer& buffer = schedule.buffers[step.buffer];
  if (buffer.role == Buffer::Role::constant && step.guards.empty() &&
      (step.offset.axes() & ~(1U << column_axis)) == 0) {
    line.shifts =
        load_everywhere(buffer.data, {{1, 1, columns}, {step}}, DataType::f32).to_vector<double>();
    return line;
  }
  line.residual = &step;
  line.residual_factor = 1;
  return has_plain_rows(schedule, program, step) ? std::optional(line) : std::nullopt;
}

/// Whether a float holds a constant that was multiplied out.
bool fits(double value) { return value == 0 || std::isnormal(static_cast<float>(value)); }

}  // namespace

std::optional<LinearEnding> LinearEnding::of(const Simd& simd, const Schedule& schedule,
                                             const Program& program, DataType sums) {
  const Instruction& store = program.instructions.back();
  if (program.shape.size() != column_axis + 1 || store.kind != Kind::store ||
      !has_plain_rows(schedule, program, store)) {
    return std::nullopt;
  }
  bool has_sums =
      std::ranges::contains(program.instructions, Kind::accumulator, &Instruction::kind);
  const Instruction* loaded_sums = nullptr;
  std::vector<Line> lines;
  for (const Instruction& step :
       std::span(program.instructions).first(program.instructions.size() - 1)) {
    std::optional<Line> line = line_of(schedule, program, step, lines);
    if (!line) {
      return std::nullopt;
    }
    if (!has_sums && line->residual == &step) {
      has_sums = true;
      loaded_sums = &step;
      line = line_of(schedule, program, {Kind::accumulator, DataType::f32}, lines);
    }
    lines.push_back(std::move(*line));
  }
  const Line& line = lines[store.operands.front()];
  const auto type_of = [&](const Instruction& access) {
    return schedule.buffers[access.buffer].type;
  };
  if (!line.has_sums || line.is_level != (type_of(store) == DataType::u8) ||
      !std::ranges::all_of(line.scales, fits) || !std::ranges::all_of(line.shifts, fits) ||
      !fits(line.residual_factor)) {
    return std::nullopt;
  }
  const auto place_of = [&](const Instruction& access) {
    return Place{access.buffer, static_cast<int64_t>(size_of(type_of(access))),
                 TileExpr(access.offset, program.shape)};
  };
  LinearEnding ending;
  ending.loop_ = simd.narrow_loops().rescaling_loop(
      loaded_sums != nullptr ? type_of(*loaded_sums) : sums,
      line.has_residual() ? type_of(*line.residual) : DataType::f32, type_of(store));
  ending.scales_.assign(line.scales.begin(), line.scales.end());
  ending.shifts_.assign(line.shifts.begin(), line.shifts.end());
  ending.loaded_sums_ = loaded_sums != nullptr ? place_of(*loaded_sums) : Place{};
  ending.residual_ = line.has_residual() ? place_of(*line.residual) : Place{};
  ending.residual_factor_ = static_cast<float>(line.residual_factor);
  ending.low_ = static_cast<float>(line.low);
  ending.high_ = static_cast<float>(line.high);
  ending.result_ = place_of(store);
  return ending;
}

Plane LinearEnding::Place::at(const Tile& tile, Addresses buffers) const {
  if (buffer < 0) {
    return {};
  }
  return {buffers[buffer] + offset.at_row(tile, 0) * element_size, offset.row_stride()};
}

void LinearEnding::run(const Tile& tile, Plane sums, Addresses buffers) const {
  const int64_t column = tile.origin[column_axis];
  loop_({&scales_[column], &shifts_[column], residual_.at(tile, buffers), residual_factor_, low_,
         high_, result_.at(tile, buffers)},
        loaded_sums_.buffer < 0 ? sums : loaded_sums_.at(tile, buffers), tile.rows, tile.columns);
}

}  // namespace tenon::cpu
