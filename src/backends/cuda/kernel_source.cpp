#include "backends/cuda/kernel_source.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

namespace tenon::cuda {
namespace {

using Kind = Instruction::Kind;

/// Where an instruction's memory is, in the generated code.
struct Memory {
  int argument;
  DataType type;
  bool is_constant;
};

std::string function_name(ScalarFunction function, DataType type, DataType factors) {
  using F = ScalarFunction;
  constexpr std::array has_fast_form{F::exp, F::sigmoid, F::tanh, F::erf, F::min, F::max};
  const bool fast = factors != DataType::f32 && compute_type(type) == DataType::f32 &&
                    std::ranges::contains(has_fast_form, function);
  return fmt::format("{}::{}", fast ? "fast" : "scalar", name_of(function));
}

std::string for_each_lane(std::string_view statement, int step = 1) {
  return fmt::format("#pragma unroll\n    for (int lane = 0; lane < width; lane += {}) {{ {}; }}\n",
                     step, statement);
}

/// Prints the three phases of one program, whose last axis has been split into packs and lanes.
class StructWriter {
 public:
  StructWriter(const Program& lanes, const std::vector<Memory>& memories, DataType factors)
      : program_(lanes),
        factors_(factors),
        memories_(memories),
        lane_axis_(count_of(lanes.shape) - 1),
        width_(static_cast<int>(lanes.shape.back())) {
    for (int number = 0; number < count_of(lanes.instructions); ++number) {
      write(number, lanes.instructions[number]);
    }
  }

  std::string text(std::string_view name, std::optional<DataType> copied) const {
    const bool has_value = program_.instructions.back().kind != Kind::store;
    const bool only_constants = std::ranges::all_of(memories_, &Memory::is_constant);
    const bool direct = program_.as_load() != nullptr && memories_[0].type == copied &&
                        access(program_.instructions[0]) == Access::contiguous;
    const std::string value = has_value ? fmt::format("v{}", program_.instructions.size() - 1) : "";
    return fmt::format(
        R"(struct {name} {{
  using Value = {value_type};
  using At = Point<{rank}>;
  static constexpr int width = {width};
  using Accumulator = Pack<{accumulator_type}, width>;
  static constexpr bool direct = {direct};
  static constexpr bool is_constant = {is_constant};
  static constexpr bool only_loads = {only_loads};
  struct Constants {{
{constant_fields}  }};
  struct Fetched {{
{fetched_fields}  }};
{direct_members}  static Constants constants(const Parameters& parameters, const At& at) {{
    Constants constants;
{constant_loads}    return constants;
  }}
  static Fetched fetch(const Parameters& parameters, const At& at) {{
    Fetched fetched;
{fetched_loads}    return fetched;
  }}
  static auto finish(const Parameters& parameters, const Constants& constants, const Fetched& fetched,
                     const At& at, const Accumulator& accumulator) {{
{statements}    return {value};
  }}
}};
)",
        fmt::arg("name", name), fmt::arg("value_type", type_name(program_.type())),
        fmt::arg("rank", lane_axis_), fmt::arg("width", width_), fmt::arg("direct", direct),
        fmt::arg("is_constant", only_constants),
        fmt::arg("only_loads", program_.as_load() != nullptr),
        fmt::arg("constant_fields", constants_.fields), fmt::arg("fetched_fields", fetched_.fields),
        fmt::arg("direct_members", direct ? direct_members() : ""),
        fmt::arg("constant_loads", constants_.loads), fmt::arg("fetched_loads", fetched_.loads),
        fmt::arg("accumulator_type", type_name(accumulator_type_)),
        fmt::arg("statements", statements_), fmt::arg("value", value));
  }

 private:
  struct Phase {
    std::string_view variable;
    std::string fields;
    std::string loads;
  };

  Access access(const Instruction& step) const {
    const bool whole = width_ == 1 && step.kind != Kind::gather;
    return whole ? Access::contiguous : access_of(step, lane_axis_, width_);
  }

  std::string print(const Expr& value) const {
    return print_polynomial(value, [&](const Atom& atom) { return print(atom); });
  }

  std::string print(const Atom& atom) const {
    if (atom.kind == Atom::Kind::index) {
      return atom.axis == lane_axis_ ? "Index{lane}" : fmt::format("at.axis[{}]", atom.axis);
    }
    const bool nonnegative = atom.left.bounds().low >= 0;
    std::string_view function =
        atom.kind == Atom::Kind::min ? "scalar::min<Index>" : "scalar::max<Index>";
    if (atom.kind == Atom::Kind::floor_div) {
      function = nonnegative ? "quotient" : "scalar::floor_div<Index>";
    } else if (atom.kind == Atom::Kind::mod) {
      function = nonnegative ? "remainder_of" : "scalar::floor_mod<Index>";
    }
    return fmt::format("{}({}, {})", function, print(atom.left), print(atom.right));
  }

  /// An expression at the pack's first lane.
  Expr at_first_lane(const Expr& value) const {
    std::vector<Expr> position = index_variables(to_shape(program_.shape));
    position.back() = 0;
    return at_position(value, position);
  }

  std::string condition(const Instruction& step, bool per_lane) const {
    std::vector<std::string> tests;
    tests.reserve(step.guards.size());
    for (const Expr& guard : step.guards) {
      tests.push_back(print(per_lane ? guard : at_first_lane(guard)) + " >= 0");
    }
    return tests.empty() ? "true" : fmt::format("({})", fmt::join(tests, " && "));
  }

  std::string_view stored_name(int number) const {
    const DataType type = memories_[number].type;
    return is_real(program_.instructions[number].type) ? real_type_name(type) : type_name(type);
  }

  /// The instruction whose value a store takes. Storing a level rounds and clamps by itself.
  int stored_value(int number) const {
    const int operand = program_.instructions[number].operands[0];
    const Instruction& value = program_.instructions[operand];
    const bool is_level = value.kind == Kind::apply && value.function == ScalarFunction::level;
    return is_level && memories_[number].type == DataType::u8 ? value.operands[0] : operand;
  }

  std::string base(int number) const {
    return fmt::format("parameters.buffer<{}>({})", stored_name(number),
                       memories_[number].argument);
  }

  std::string address(int number, bool per_lane) const {
    const Expr& offset = program_.instructions[number].offset;
    return fmt::format("{} + ({})", base(number), print(per_lane ? offset : at_first_lane(offset)));
  }

  std::string direct_members() const {
    const Instruction& load = program_.instructions[0];
    return fmt::format(R"(  static bool inside(const At& at) {{ return {}; }}
  static const void* address(const Parameters& parameters, const At& at, bool wanted) {{
    return {} + (wanted ? {} : 0);
  }}
)",
                       condition(load, false), base(0), print(at_first_lane(load.offset)));
  }

  /// The most lanes of a scattered pack that still lie side by side.
  int widest_piece(const Instruction& load) const {
    for (int piece = width_ / 2; piece > 1; piece /= 2) {
      const Program pieces =
          Program{program_.shape, {load}}.reindexed(split_into_lanes(program_.shape, piece));
      if (access_of(pieces.instructions.front(), lane_axis_ + 1, piece) == Access::contiguous) {
        return piece;
      }
    }
    return 1;
  }

  /// Adds a load to its phase, and returns the expression for a lane of it.
  std::string write_load(int number, const Instruction& load) {
    const std::uint64_t group_pack_and_lane = 1 | std::uint64_t{3} << (lane_axis_ - 1);
    std::uint64_t axes = load.offset.axes();
    for (const Expr& guard : load.guards) {
      axes |= guard.axes();
    }
    const bool early = memories_[number].is_constant && (axes & ~group_pack_and_lane) == 0;
    Phase& phase = early ? constants_ : fetched_;
    const std::string field = fmt::format("{}.v{}", phase.variable, number);
    const std::string_view type = stored_name(number);
    if (access(load) == Access::scattered) {
      const int piece = widest_piece(load);
      phase.fields +=
          fmt::format("    Stored<{}, {}> v{}[{}];\n", type, piece, number, width_ / piece);
      phase.loads += for_each_lane(fmt::format("{}[lane / {}] = load<{}>({}, {})", field, piece,
                                               piece, address(number, true), condition(load, true)),
                                   piece);
      return fmt::format("{0}[lane / {1}].get(lane % {1})", field, piece);
    }
    const bool uniform = access(load) == Access::uniform;
    phase.fields += fmt::format("    Stored<{}, {}> v{};\n", type, uniform ? 1 : width_, number);
    phase.loads += fmt::format("    {} = load<{}>({}, {});\n", field, uniform ? 1 : width_,
                               address(number, false), condition(load, false));
    return field + (uniform ? ".get(0)" : ".get(lane)");
  }

  std::string lane_value(int number, const Instruction& step) {
    std::vector<std::string> operands;
    operands.reserve(step.operands.size());
    for (const int operand : step.operands) {
      operands.push_back(fmt::format("v{}.lane[lane]", operand));
    }
    switch (step.kind) {
      case Kind::accumulator:
        accumulator_type_ = compute_type(step.type);
        return "accumulator.lane[lane]";
      case Kind::constant:
        return literal(step.value, step.type);
      case Kind::index:
        return print(step.offset);
      case Kind::load:
        return write_load(number, step);
      case Kind::gather:
        return fmt::format("load<1>({0} + {1} * {2}, {3} && {1} >= 0 && {1} < {4}).get(0)",
                           address(number, true), operands[0], step.stride, condition(step, true),
                           step.extent);
      case Kind::apply:
        return fmt::format("{}({})", function_name(step.function, step.type, factors_),
                           fmt::join(operands, ", "));
      case Kind::cast:
        return fmt::format("widen(narrow<{}>({}))", type_name(step.type), operands[0]);
      default:
        return fmt::format("{} ? {} : {}", condition(step, true), operands[0],
                           literal(step.value, step.type));
    }
  }

  void write(int number, const Instruction& step) {
    if (step.kind != Kind::store) {
      statements_ +=
          fmt::format("    Pack<{}, width> v{};\n", type_name(compute_type(step.type)), number);
      statements_ +=
          for_each_lane(fmt::format("v{}.lane[lane] = {}", number, lane_value(number, step)));
    } else if (step.operands.size() > 1) {
      const std::string position = fmt::format("v{}.lane[0]", step.operands[1]);
      statements_ += for_each_lane(fmt::format(
          "if ({0} >= 0 && {0} < {1}) *({2} + {0} * {3}) = narrow<{4}>(v{5}.lane[lane])", position,
          step.extent, address(number, true), step.stride, stored_name(number), step.operands[0]));
    } else if (access(step) == Access::contiguous) {
      statements_ +=
          fmt::format("    store({}, v{});\n", address(number, false), stored_value(number));
    } else {
      statements_ +=
          for_each_lane(fmt::format("*({}) = narrow<{}>(v{}.lane[lane])", address(number, true),
                                    stored_name(number), stored_value(number)));
    }
  }

  const Program& program_;
  DataType factors_;
  const std::vector<Memory>& memories_;
  int lane_axis_;
  int width_;
  DataType accumulator_type_ = DataType::f32;
  Phase constants_{"constants"};
  Phase fetched_{"fetched"};
  std::string statements_;
};

/// A bound on the magnitude of an expression and of everything computed on the way to it.
int64_t magnitude(const Expr& value) {
  constexpr int64_t enough = int64_t{1} << 40;
  int64_t total = std::min(std::abs(value.constant()), enough);
  for (const Term& term : value.terms()) {
    const Bounds bounds = term.expr().bounds();
    total += std::min(std::max(-bounds.low, bounds.high), enough);
    for (const AtomPointer& factor : term.factors) {
      total = std::max({total, magnitude(factor->left), magnitude(factor->right)});
    }
  }
  return total;
}

}  // namespace

std::string_view type_name(DataType type) {
  constexpr std::array<std::string_view, 13> names{
      "Half", "BFloat16",  "float",         "double",         "signed char", "short",
      "int",  "long long", "unsigned char", "unsigned short", "unsigned",    "unsigned long long",
      "bool"};
  return names.at(std::to_underlying(type));
}

std::string_view real_type_name(DataType type) {
  return type == DataType::u8 ? "Level" : type_name(type);
}

std::string literal(double value, DataType type) {
  const DataType held = compute_type(type);
  if (!is_real(held)) {
    const int64_t whole = filled(held, {}, value).to_vector<int64_t>().front();
    return fmt::format("static_cast<{}>({:#x}ULL)", type_name(held),
                       static_cast<std::uint64_t>(whole));
  }
  const double rounded = filled(type, {}, value).to_vector<double>().front();
  if (!std::isfinite(rounded)) {
    return fmt::format("static_cast<{}>(__uint_as_float({:#x}U))", type_name(held),
                       std::bit_cast<std::uint32_t>(static_cast<float>(rounded)));
  }
  return fmt::format("{:a}{}", rounded, held == DataType::f32 ? "F" : "");
}

bool fits_in_int(const Sweep& sweep) {
  return sweep.rows() < max_config_size &&
         std::ranges::all_of(
             sweep.axes,
             [](const SweepAxis& axis) {
               return std::max({axis.input, axis.output * axis.stride, axis.size * axis.dilation,
                                std::abs(axis.padding)}) < max_config_size;
             });
}

std::string axis_text(const SweepAxis& axis) {
  return fmt::format(
      "{{.input = {}, .output = {}, .size = {}, .stride = {}, .dilation = {}, .padding = {}}}",
      axis.input, axis.output, axis.size, axis.stride, axis.dilation, axis.padding);
}

int widest_pack(const Program& program, int limit) {
  return static_cast<int>(std::gcd<int64_t>(program.shape.back(), limit));
}

int KernelSource::argument_for(int buffer, int64_t byte_offset) {
  // No two accesses share an argument, so equal layers get equal source whatever they alias.
  arguments_.push_back({buffer, byte_offset});
  return count_of(arguments_) - 1;
}

void KernelSource::add_program(std::string_view name, const Program& program, int width,
                               std::optional<DataType> copied) {
  Program lanes = program.reindexed(split_into_lanes(program.shape, width));
  std::vector<Memory> memories;
  for (Instruction& step : lanes.instructions) {
    if (step.buffer < 0) {
      memories.push_back({.is_constant = true});
    } else {
      const Buffer& buffer = schedule_.buffers[step.buffer];
      const int64_t start = base_offset(step);
      step.offset = step.offset - start;
      memories.push_back(
          {argument_for(step.buffer, start * static_cast<int64_t>(size_of(buffer.type))),
           buffer.type, buffer.role == Buffer::Role::constant});
    }
    for (const Expr& value : step.guards) {
      largest_index_ = std::max(largest_index_, magnitude(value));
    }
    largest_index_ = std::max(largest_index_, magnitude(step.offset));
  }
  largest_index_ = std::max(largest_index_, std::ranges::max(lanes.shape));
  definitions_ += StructWriter(lanes, memories, factors_).text(name, copied);
}

void KernelSource::add_packed_program(std::string_view name, const Packing& packing, int width) {
  const Extents& shape = packing.program.shape;
  Program dense{shape};
  dense.append(
      {.kind = Kind::load, .type = packing.type, .offset = row_major_offset(to_shape(shape))});
  const std::vector<Memory> memories{{add_packed(packing), packing.type, true}};
  const Program lanes = dense.reindexed(split_into_lanes(shape, width));
  definitions_ += StructWriter(lanes, memories, factors_).text(name, packing.type);
}

void KernelSource::add_combine(ScalarFunction combine, DataType type) {
  definitions_ += fmt::format(R"(struct Combine {{
  static {0} identity() {{ return {1}; }}
  static {0} apply({0} left, {0} right) {{ return {2}(left, right); }}
}};
)",
                              type_name(type), literal(identity_of(combine, type), type),
                              function_name(combine, type, factors_));
}

int KernelSource::add_packed(const Packing& packing) {
  largest_index_ = std::max(
      largest_index_, static_cast<int64_t>(size_of(packing.type)) * product(packing.program.shape));
  arguments_.push_back({.buffer = packing.program.as_load()->buffer, .packing = packing});
  return count_of(arguments_) - 1;
}

Launch KernelSource::finish(std::string_view header, std::string_view call, const Grid& grid) {
  // The margin covers threads and tiles that reach past the end.
  constexpr int64_t max_narrow_index = int64_t{1} << 30;
  const bool wide = std::max(largest_index_, 8 * grid.blocks * grid.threads) > max_narrow_index;
  std::string source = fmt::format(
      R"(namespace tenon {{
using Index = {index};
using UnsignedIndex = unsigned {index};
constexpr int buffer_count = {buffers};
constexpr bool has_tensor_map = {has_tensor_map};
}}
#include "backends/cuda/kernels/{header}"
namespace tenon {{
{definitions}
extern "C" __global__ void __launch_bounds__({threads}, {resident}) {cluster}
run_kernel(const __grid_constant__ Parameters parameters) {{
  begin_kernel(parameters);
  {call};
  end_kernel(parameters);
}}
}}
)",
      fmt::arg("index", wide ? "long long" : "int"), fmt::arg("buffers", arguments_.size()),
      fmt::arg("has_tensor_map", tensor_map_.has_value()), fmt::arg("header", header),
      fmt::arg("definitions", definitions_), fmt::arg("threads", grid.threads),
      fmt::arg("resident", grid.resident_blocks),
      fmt::arg("cluster",
               grid.cluster > 1 ? fmt::format("__cluster_dims__({}, 1, 1)", grid.cluster) : ""),
      fmt::arg("call", call));
  return {std::move(source),
          std::move(arguments_),
          grid.blocks,
          grid.threads,
          grid.shared_bytes,
          std::move(tensor_map_),
          grid.bands.value_or(Bands{grid.blocks / grid.cluster, grid.cluster})};
}

}  // namespace tenon::cuda
