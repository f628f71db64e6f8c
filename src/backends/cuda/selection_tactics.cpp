// The kernels that scan, sort, scatter and suppress.
#include <algorithm>
#include <bit>

#include "backends/cuda/cost.h"
#include "backends/cuda/kernel_source.h"

namespace tenon::cuda {
namespace {

constexpr int warp_threads = 32;
/// A value from each warp of a block.
constexpr int prefix_bytes = 32 * 8;

/// A power of two of threads for a line, if each takes `items` elements.
int threads_for(int64_t length, int items, int limit) {
  const int64_t wanted = std::clamp<int64_t>(ceil_div(length, items), warp_threads, limit);
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(wanted)));
}

std::string line_config(const Job& job, int threads, int64_t items) {
  const Extents& shape = job.kernel.operands[0].shape;
  return fmt::format(
      "LineConfig{{.rows = {}, .length = {}, .result_length = {}, .threads = {}, .items = {}}}",
      shape[1], shape[2], job.kernel.result.shape[2], threads, items);
}

struct Call {
  std::string_view header;
  std::string_view kernel;
  /// The template's arguments before the programs.
  std::string settings;
  /// The names of the operands' programs.
  std::vector<std::string_view> operands;
  Grid grid;
  /// The barriers and trips to memory that follow one another in a block.
  int64_t steps;
  std::optional<ScalarFunction> combine;
};

CudaTactic tactic_for(const Job& job, const Call& call) {
  const auto make = [=] {
    KernelSource source(job);
    for (std::size_t number = 0; number < call.operands.size(); ++number) {
      source.add_program(call.operands[number], job.kernel.operands[number], 1);
    }
    source.add_program("Result", job.kernel.result, 1);
    if (call.combine) {
      source.add_combine(*call.combine, job.kernel.operands[0].type());
    }
    return source.finish(call.header,
                         fmt::format("{}<{}, {}, Result>(parameters)", call.kernel, call.settings,
                                     fmt::join(call.operands, ", ")),
                         call.grid);
  };
  const double cycles = soft_maximum({400 * static_cast<double>(call.steps), memory_cycles(job)});
  return {{std::string(general_tactic), cycles_to_microseconds(cycles)}, make};
}

}  // namespace

CudaTactic selection_tactic(const Job& job, const Scanning& problem) {
  const int64_t rows = job.kernel.result.shape[1];
  const int64_t length = job.kernel.result.shape[2];
  constexpr int items = 4;
  // Short rows cannot keep a warp busy, and very many need no help.
  const bool alone = length <= 16 || rows >= 65536;
  const int threads = alone ? 128 : threads_for(length, items, 1024);
  return tactic_for(job, {.header = "scan.cuh",
                          .kernel = alone ? "scan_alone" : "scan",
                          .settings = line_config(job, threads, items) + ", Combine",
                          .operands{"Operand"},
                          .grid{alone ? ceil_div(rows, threads) : rows, threads, prefix_bytes},
                          .steps = alone ? length : 2 * ceil_div(length, threads * items),
                          .combine = problem.combine});
}

CudaTactic selection_tactic(const Job& job, const Sorting& problem) {
  const Program& keys = job.kernel.operands[0];
  const int64_t length = keys.shape[2];
  const bool counts = keys.type() == DataType::boolean;
  if (problem.run > 1) {
    constexpr int threads = 128;
    return tactic_for(job, {.header = "sort.cuh",
                            .kernel = "merge",
                            .settings = fmt::format("{}, {}, {}", line_config(job, threads, 1),
                                                    problem.descending, problem.run),
                            .operands{"Operand"},
                            .grid{ceil_div(product(keys.shape), threads), threads},
                            .steps = 10 * length / problem.run});
  }
  // Short pieces spread a few rows over more of the device; long ones are less work in all.
  const bool fills_device = product(keys.shape) > int64_t{1024} * job.target.multiprocessors;
  const int sorted_items = fills_device ? 2 : 1;
  const int items = counts ? 8 : sorted_items;
  const int threads = threads_for(length, items, 1024);
  const int piece = threads * items;
  const int slot_bytes = (size_of(keys.type()) == 8 ? 16 : 8) + 4;
  const Grid grid = counts ? Grid{keys.shape[1], threads, prefix_bytes}
                           : Grid{keys.shape[1] * ceil_div(length, piece), threads,
                                  piece * slot_bytes + prefix_bytes};
  return tactic_for(
      job, {.header = "sort.cuh",
            .kernel = counts ? "partition" : "sort",
            .settings = fmt::format("{}, {}", line_config(job, threads, items), problem.descending),
            .operands{"Operand"},
            .grid = grid,
            .steps = (counts ? 2 : 20) + ceil_div(length, threads)});
}

CudaTactic selection_tactic(const Job& job, const Scattering& problem) {
  constexpr int threads = 128;
  const Extents& shape = job.kernel.result.shape;
  const int64_t updates = job.kernel.operands[1].shape[1];
  const bool replaces = problem.combine == Scatter::replace;
  return tactic_for(
      job, {.header = "scatter.cuh",
            .kernel = "scatter",
            .settings = fmt::format("ScatterConfig{{.groups = {}, .rows = {}, .columns = {}, "
                                    ".updates = {}, .threads = {}}}, {}",
                                    shape[0], shape[1], shape[2], updates, threads,
                                    replaces ? "Replace" : "Combine"),
            .operands{"Data", "Rows", "Updates"},
            .grid{ceil_div(product(shape), threads), threads},
            .steps = static_cast<int64_t>(std::bit_width(static_cast<std::uint64_t>(updates))) +
                     updates / shape[1],
            .combine = replaces ? std::nullopt : std::optional(problem.combine)});
}

CudaTactic selection_tactic(const Job& job, const Suppression& problem) {
  const int64_t length = job.kernel.operands[0].shape[2];
  // Up to 8 boxes stay in a thread's registers, if the block is small enough to have that many.
  const int threads = threads_for(length, 4, length <= 8 * 512 ? 512 : 1024);
  const int64_t items = std::max<int64_t>(ceil_div(length, threads), 1);
  constexpr int finalist_bytes = 32;
  return tactic_for(
      job, {.header = "suppress.cuh",
            .kernel = "suppress",
            .settings = fmt::format("{}, {}, {}", line_config(job, threads, items),
                                    job.kernel.operands[1].shape[0], problem.gives_scores),
            .operands{"Scores", "Boxes", "Rules"},
            .grid{job.kernel.result.shape[1], threads, 2 * threads / warp_threads * finalist_bytes},
            .steps = 2 * job.kernel.result.shape[2]});
}

}  // namespace tenon::cuda
