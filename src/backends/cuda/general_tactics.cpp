// The kernels that take any problem of their kind, and variants of them for timing.
#include <algorithm>
#include <bit>

#include "backends/cuda/contraction.h"

namespace tenon::cuda {
namespace {

int64_t power_of_two_from(int64_t value) {
  return static_cast<int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::max<int64_t>(value, 1))));
}

int memory_operations(const Program& program) {
  return static_cast<int>(std::ranges::count_if(
      program.instructions, [](const Instruction& step) { return step.buffer >= 0; }));
}

/// A thread's chain of dependent trips to memory, or the time to issue all accesses, if longer.
double estimate(const Job& job, int64_t blocks, int threads, double trips, double accesses,
                int width) {
  const auto waves = static_cast<double>(ceil_div(blocks, job.target.multiprocessors));
  const double issue = waves * threads / 32 * accesses * (3 + 1.5 * width);
  const double residents = std::max(1.0, waves * threads / 1024);
  return cycles_to_microseconds(
      soft_maximum({450 * trips * residents + issue, memory_cycles(job)}));
}

std::vector<int> pack_widths(const Program& program) {
  std::vector<int> widths;
  for (int width = widest_pack(program, 8); width > 0 && widths.size() < 3; width /= 2) {
    widths.push_back(width);
  }
  return widths;
}

std::vector<CudaTactic> pointwise_tactics(const Job& job) {
  const Program& result = job.kernel.result;
  std::vector<CudaTactic> tactics;
  for (const int width : pack_widths(result)) {
    for (const int rounds : {1, 4}) {
      constexpr int threads = 128;
      const int64_t blocks = ceil_div(product(result.shape) / width, int64_t{threads} * rounds);
      const auto make = [=, &result] {
        KernelSource source(job);
        source.add_program("Result", result, width);
        return source.finish(
            "pointwise.cuh",
            fmt::format("pointwise<PointwiseConfig{{.groups = {}, .rows = {}, .packs = {}, "
                        ".threads = {}, .rounds = {}}}, Result>(parameters)",
                        result.shape[0], result.shape[1], result.shape[2] / width, threads, rounds),
            {blocks, threads});
      };
      tactics.push_back(
          {{fmt::format("pointwise {}x{}", rounds, width),
            estimate(job, blocks, threads, 1, rounds * memory_operations(result), width)},
           make});
    }
  }
  return tactics;
}

struct SummationShape {
  int width;
  int items;
  int splits;
  int block_splits;
  int batch;
};

/// Defines `Result`, which also divides by each row's deviation if the problem asks for that.
void add_summation_result(KernelSource& source, const Kernel& kernel, int width) {
  const auto* const problem = std::get_if<Contraction>(&kernel.problem);
  if (problem == nullptr || !problem->row_epsilon) {
    source.add_program("Result", kernel.result, width);
    return;
  }
  source.add_program("Rows",
                     kernel.operands[0].reshaped({1, problem->sweep.rows(), problem->channels}), 1);
  source.add_program("Divided", kernel.result, width);
  source.add_definition(
      fmt::format("using Result = DividedByDeviation<RowNorm{{{}}}, Rows, Divided>;\n",
                  row_norm_text(*problem)));
}

Launch summation_launch(const Job& job, const Summation& summation, const SummationShape& shape) {
  const Extents& extents = summation.term.shape;
  const DataType type = summation.term.type();
  KernelSource source(job);
  source.add_program("Term", summation.term, shape.width);
  add_summation_result(source, job.kernel, shape.width);
  source.add_combine(summation.combine, type);
  const int threads = shape.items * shape.splits;
  return source.finish(
      "summation.cuh",
      fmt::format("summation<SummationConfig{{.groups = {}, .rows = {}, .packs = {}, .steps = {}, "
                  ".items = {}, .splits = {}, .block_splits = {}, .steps_are_inner = {}, .batch = "
                  "{}}}, Combine, Term, "
                  "Result>(parameters)",
                  extents[0], extents[1], extents[3] / shape.width, extents[2], shape.items,
                  shape.splits, shape.block_splits, extents[3] == 1, shape.batch),
      {ceil_div(product(job.kernel.result.shape) / shape.width, shape.items) * shape.block_splits,
       threads,
       shape.splits > 1 ? (threads + shape.items * shape.block_splits) * shape.width *
                              static_cast<int>(size_of(type))
                        : 0,
       shape.block_splits});
}

std::vector<CudaTactic> summation_tactics(const Job& job) {
  const auto summation = std::make_shared<const Summation>(as_summation(job.kernel));
  const int64_t steps = summation->term.shape[2];
  const int loads = memory_operations(summation->term);
  const auto* const contraction = std::get_if<Contraction>(&job.kernel.problem);
  const int64_t norm_trips = contraction != nullptr && contraction->row_epsilon ? steps / 8 : 0;
  std::vector<CudaTactic> tactics;
  for (const int width : pack_widths(job.kernel.result)) {
    const int64_t packs = product(job.kernel.result.shape) / width;
    const auto add = [&](int splits, int block_splits) {
      const int64_t own_steps =
          std::max<int64_t>(ceil_div(steps, int64_t{splits} * block_splits), 1);
      const int64_t max_batch = std::clamp(128 / (std::max(loads, 1) * width), 1, 16);
      const auto batch = static_cast<int>(ceil_div(own_steps, ceil_div(own_steps, max_batch)));
      // Neighbouring packs should fill a sector of memory, and a whole line if there are enough.
      const int64_t row_elements = product(job.kernel.result.shape) >= 2048 ? 64 : 16;
      const auto least_items =
          static_cast<int>(std::min(power_of_two_from(summation->term.shape[3] / width),
                                    std::max<int64_t>(row_elements / width, 2)));
      const SummationShape shape{width, std::max(128 / splits, least_items), splits, block_splits,
                                 batch};
      const int threads = shape.items * splits;
      const double trips = static_cast<double>(ceil_div(own_steps, batch) + norm_trips) +
                           (splits > 1 ? 0.25 : 0) + (block_splits > 1 ? 1.2 : 0);
      if (threads <= 512) {
        tactics.push_back({{fmt::format("summation {}/{}{}", width, splits,
                                        block_splits > 1 ? " in a cluster" : ""),
                            estimate(job, ceil_div(packs, shape.items) * block_splits, threads,
                                     trips, static_cast<double>(own_steps * loads) + 2, width)},
                           [=] { return summation_launch(job, *summation, shape); }});
      }
    };
    constexpr int cluster = 8;
    const bool clusters =
        job.target.has_overlap() && summation->term.type() == DataType::f32 && width > 1;
    for (int splits = 1; splits <= 512 && (splits == 1 || 2 * splits <= steps); splits *= 2) {
      add(splits, 1);
      if (clusters && splits >= 16 && 2 * splits * cluster <= steps) {
        add(splits, cluster);
      }
    }
  }
  return tactics;
}

std::vector<CudaTactic> normalization_tactics(const Job& job, const Normalization& problem) {
  const Program& operand = job.kernel.operands[0];
  const int64_t rows = operand.shape[1];
  std::vector<CudaTactic> tactics;
  for (const int width : pack_widths(operand)) {
    const int64_t packs = operand.shape[2] / width;
    const auto widest = static_cast<int>(std::min<int64_t>(power_of_two_from(packs), 512));
    for (int per_row = widest; per_row >= std::max(widest / 8, 1); per_row /= 2) {
      const int64_t rounds = ceil_div(packs, per_row);
      const bool keeps_row = rounds * width <= 32;
      const int per_block = std::max((rows < 1024 ? 32 : 128) / per_row, 1);
      const Grid grid{ceil_div(rows, per_block), per_row * per_block, 2 * 16 * 8};
      const auto make = [=, &operand] {
        KernelSource source(job);
        source.add_program("Operand", operand, width);
        source.add_program("Result", job.kernel.result, width);
        return source.finish(
            "normalization.cuh",
            fmt::format("normalization<NormalizationConfig{{.kind = scalar::NormalizeKind::{}, "
                        ".rows = {}, .packs = {}, .threads_per_row = {}, .rows_per_block = {}, "
                        ".keeps_row = {}}}, Operand, Result>(parameters, {})",
                        name_of(problem.kind), rows, packs, per_row, per_block, keeps_row,
                        literal(problem.epsilon, operand.type())),
            grid);
      };
      const double trips =
          (keeps_row ? 1 : 3.0 * static_cast<double>(rounds)) + (per_row > 32 ? 0.2 : 0);
      tactics.push_back({{fmt::format("rows {}x{}", per_row, width),
                          estimate(job, grid.blocks, grid.threads, trips,
                                   4.0 * static_cast<double>(rounds), width)},
                         make});
    }
  }
  return tactics;
}

}  // namespace

std::vector<CudaTactic> general_tactics(const Job& job) {
  std::vector<CudaTactic> tactics;
  if (std::holds_alternative<Pointwise>(job.kernel.problem)) {
    tactics = pointwise_tactics(job);
  } else if (const auto* const problem = std::get_if<Normalization>(&job.kernel.problem)) {
    tactics = normalization_tactics(job, *problem);
  } else {
    tactics = summation_tactics(job);
  }
  tactics.front().tactic.name = general_tactic;
  return tactics;
}

}  // namespace tenon::cuda
