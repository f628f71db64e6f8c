#include "backends/cuda/contraction.h"

#include <algorithm>

namespace tenon::cuda {
std::optional<TensorProblem> TensorProblem::of(const Job& job, const Contraction& problem,
                                               int unit_bytes, Pixels pixels) {
  const std::vector<Program>& operands = job.kernel.operands;
  const bool of_halves = operands[0].instructions.back().type == DataType::f16;
  const DataType element = of_halves ? DataType::f16 : job.kernel.factors;
  const int64_t longest =
      std::max({problem.groups, problem.features, problem.sweep.taps() * problem.channels});
  if (operands[0].type() != DataType::f32 || problem.channels == 0 || !fits_in_int(problem.sweep) ||
      longest > max_config_size || (element == DataType::f32 && !job.target.has_tf32())) {
    return std::nullopt;
  }
  const int64_t channels =
      round_up(problem.channels, unit_bytes / static_cast<int>(size_of(element)));
  TensorProblem result{problem.sweep,
                       problem.groups,
                       channels,
                       problem.features,
                       element,
                       padded(operands[0], 5, channels),
                       padded(operands[1], 2, channels)};
  if (problem.sweep.taps() == 1 && pixels == Pixels::lined_up) {
    result.image = lined_up(result.image, problem.sweep);
    result.sweep = {};
    result.sweep.axes[2] = {.input = problem.sweep.rows(), .output = problem.sweep.rows()};
  }
  result.row_norm = row_norm_text(problem);
  const int width = result.chunk_elements();
  const Program lanes = result.image.reindexed(split_into_lanes(result.image.shape, width));
  const Instruction* const load = lanes.as_load();
  result.image_is_direct =
      load != nullptr && job.schedule.buffers[load->buffer].type == element &&
      access_of(*load, count_of(result.image.shape), width) == Access::contiguous;
  return result;
}

std::string TensorProblem::shape_text() const {
  return fmt::format(
      "{{.groups = {}, .images = {},\n    .z = {},\n    .y = {},\n    .x = {},\n"
      "    .channels = {}, .features = {}, .norm = {{{}}}}}",
      groups, sweep.images, axis_text(sweep.axes[0]), axis_text(sweep.axes[1]),
      axis_text(sweep.axes[2]), channels, features, row_norm);
}

std::string row_norm_text(const Contraction& problem) {
  if (!problem.row_epsilon) {
    return "";
  }
  return fmt::format(".length = {}, .epsilon_bits = {:#x}U", problem.channels,
                     std::bit_cast<std::uint32_t>(static_cast<float>(*problem.row_epsilon)));
}

std::string warpgroup_instruction(int columns, DataType element) {
  const bool of_levels = element == DataType::u8;
  std::vector<std::string> names;
  std::vector<std::string> operands;
  for (int number = 0; number < columns / 2; ++number) {
    names.push_back(fmt::format("%{}", number));
    operands.push_back(
        fmt::format("\"+{}\"(sums[{}].value[{}])", of_levels ? 'r' : 'f', number / 4, number % 4));
  }
  if (element == DataType::f32) {
    const auto product = [&](std::string_view name, bool adds) {
      std::string results = fmt::to_string(fmt::join(operands, ", "));
      std::ranges::replace(results, '+', adds ? '+' : '=');
      const int next = columns / 2;
      return fmt::format(
          R"(  static void {}(FloatSums (&sums)[{}], const unsigned (&left)[4], unsigned long long right) {{
    TENON_REGISTER_PRODUCT("wgmma.mma_async.sync.aligned.m64n{}k8.f32.tf32.tf32 {{{}}}, {{%{}, %{}, %{}, %{}}}, %{}, %{}, 1, 1;",
                           {:d}, sums, left, right, {});
  }}
)",
          name, columns / 8, columns, fmt::join(names, ", "), next, next + 1, next + 2, next + 3,
          next + 4, next + 5, adds, results);
    };
    return "struct Instruction {\n  using Sums = FloatSums;\n" + product("start", false) +
           product("run", true) + "};\n";
  }
  const std::string types = of_levels ? "k32.s32.u8.s8" : fmt::format("k16.f32.{0}.{0}", element);
  return fmt::format(R"(struct Instruction {{
  using Sums = {};
  static void run(Sums (&sums)[{}], unsigned long long left, unsigned long long right) {{
    TENON_WARPGROUP_PRODUCT("wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, %{}, %{}, 1{};",
                            sums, left, right, {});
  }}
}};
)",
                     of_levels ? "IntegerSums" : "FloatSums", columns / 8, columns, types,
                     fmt::join(names, ", "), columns / 2, columns / 2 + 1,
                     of_levels ? "" : ", 1, 1, 0, 0", fmt::join(operands, ", "));
}

Program padded(const Program& program, int axis, int64_t extent) {
  Shape shape = to_shape(program.shape);
  shape[axis] = extent;
  IndexMap map = IndexMap::identity(shape);
  map.require_within(to_shape(program.shape));
  return program.reindexed(map);
}

Program lined_up(const Program& image, const Sweep& sweep) {
  const Shape shape{image.shape[0], 1, 1, 1, sweep.rows(), image.shape[5]};
  const std::vector<Expr> at = index_variables(shape);
  IndexMap map = sweep.read(at[4], 0);
  map.shape = shape;
  map.source.insert(map.source.begin(), at[0]);
  map.source.push_back(at[5]);
  return image.reindexed(map);
}

int64_t epilogue_bytes(int64_t rows, int columns, int warp_splits, int block_splits) {
  return int64_t{sizeof(float)} * warp_splits * block_splits * (ceil_div(rows, block_splits) | 1) *
         columns;
}

}  // namespace tenon::cuda
