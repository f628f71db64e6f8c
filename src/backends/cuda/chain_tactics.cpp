// Configurations of kernels/contraction_then_stencil.cuh, their cost model, and the general kernel.
#include <algorithm>

#include "backends/cuda/patch.h"
#include "backends/cuda/rectangle.h"

namespace tenon::cuda {
namespace {

struct ChainConfig {
  PatchConfig patch;
  Rectangle rectangle;
  int64_t down;
  int64_t across;

  int64_t tile_y() const { return down * rectangle.height; }
  int64_t tile_x() const { return across * rectangle.length; }
};

std::string_view add_stencil(KernelSource& source, const Job& job, const Stencil& stencil,
                             int width) {
  return add_stencil_programs(source, stencil,
                              job.kernel.operands.size() > 3 ? &job.kernel.operands[3] : nullptr,
                              job.kernel.result, width);
}

Launch plain_launch(const Job& job, const ContractionThenStencil& problem) {
  const Program term = as_summation(first_half(job.kernel)).term;
  const Sweep& sweep = problem.stencil.sweep;
  KernelSource source(job);
  source.add_program("Term", term, 1);
  source.add_program("Between", job.kernel.operands[2], 1);
  const std::string_view weights = add_stencil(source, job, problem.stencil, 1);
  constexpr int threads = 128;
  return source.finish(
      "plain_contraction_then_stencil.cuh",
      fmt::format("plain_contraction_then_stencil<PlainChainConfig{{.images = {},\n    .y = {},\n  "
                  "  .x = {},\n    "
                  ".columns = {}, .steps = {}}}, Term, Between, Combine, {}, Result>(parameters)",
                  sweep.images, axis_text(sweep.axes[1]), axis_text(sweep.axes[2]),
                  problem.contraction.features, term.shape[2], weights),
      {ceil_div(product(job.kernel.result.shape), threads), threads});
}

class ChainPlanner {
 public:
  using Ranked = std::vector<std::pair<double, ChainConfig>>;

  ChainPlanner(const Job& job, const Stencil& stencil, TensorProblem problem)
      : job_(job),
        stencil_(stencil),
        problem_(std::move(problem)),
        y_(stencil.sweep.axes[1]),
        x_(stencil.sweep.axes[2]),
        weighted_(job.kernel.operands.size() > 3),
        between_work_(work_of(job, job.kernel.operands[2])),
        result_work_(work_of(job, job.kernel.result)),
        memory_cycles_(memory_cycles(job)) {}

  Ranked likeliest(std::size_t count) const {
    Ranked configs;
    for (const int64_t tile_y : tile_lengths(y_.output, {2, 4, 7, 8, 14, 16})) {
      for (const int64_t tile_x : tile_lengths(x_.output, {4, 8, 14, 16, 28})) {
        for (const int columns : {8, 16, 24, 32, 48, 64, 96}) {
          if (columns < 2 * round_up(problem_.features, 8)) {
            add_best_ways(tile_y, tile_x, columns, configs);
          }
        }
      }
    }
    keep_cheapest(configs, count);
    return configs;
  }

  Launch launch(const ChainConfig& config) const {
    KernelSource source(job_);
    source.add_program("Image", problem_.image, problem_.chunk_elements(), problem_.element);
    source.add_program("Between", job_.kernel.operands[2], 2);
    const std::string_view weights = add_stencil(source, job_, stencil_, config.rectangle.width);
    const int filter = source.add_packed(pack_fragments(problem_));
    return source.finish(
        "contraction_then_stencil.cuh",
        fmt::format("ContractionThenStencil<ChainConfig{{.patch = {},\n    .rectangle = {}, .down "
                    "= {}, .across = {}}},\n"
                    "    {}, Image, Between, Combine, {}, Result>().run(parameters, "
                    "parameters.buffer<unsigned>({}))",
                    config.patch.text(problem_), config.rectangle.text(stencil_.sweep, 2),
                    config.down, config.across, type_name(problem_.element), weights, filter),
        {blocks(config), config.patch.threads(), static_cast<int>(shared_bytes(config))});
  }

 private:
  int64_t blocks(const ChainConfig& config) const {
    return stencil_.sweep.images * ceil_div(y_.output, config.tile_y()) *
           ceil_div(x_.output, config.tile_x()) * ceil_div(problem_.features, config.patch.columns);
  }

  int64_t shared_bytes(const ChainConfig& config) const {
    const int64_t pitch = int64_t{config.patch.columns / 8 | 1} * 8 * problem_.element_bytes();
    return config.patch.patch_bytes(problem_) +
           y_.extent_under(config.tile_y()) * x_.extent_under(config.tile_x()) * pitch;
  }

  /// Adds the two best ways to share a tile among threads, so that the list stays varied.
  void add_best_ways(int64_t tile_y, int64_t tile_x, int columns, Ranked& configs) const {
    Ranked ways;
    for (const int64_t height : tile_lengths(tile_y, {1, 2, 4})) {
      for (const int64_t length : tile_lengths(tile_x, {1, 2, 4, 7})) {
        for (const auto& [row_warps, column_warps] :
             {std::pair{2, 1}, {2, 2}, {4, 1}, {4, 2}, {4, 3}, {8, 1}, {8, 2}, {16, 1}}) {
          ChainConfig config{
              {}, {2, height, length}, ceil_div(tile_y, height), ceil_div(tile_x, length)};
          config.patch = {std::min(y_.extent_under(config.tile_y()), y_.input),
                          std::min(x_.extent_under(config.tile_x()), x_.input),
                          columns,
                          1,
                          row_warps,
                          column_warps};
          if (const std::optional<double> cycles = estimate(config)) {
            ways.emplace_back(*cycles, config);
          }
        }
      }
    }
    keep_cheapest(ways, 2);
    configs.append_range(ways);
  }

  /// Nothing if the configuration cannot run.
  std::optional<double> estimate(const ChainConfig& config) const {
    const PatchConfig& patch = config.patch;
    const Rectangle& rectangle = config.rectangle;
    const int threads = patch.threads();
    const int packs = patch.columns / rectangle.width;
    const double registers =
        std::max(patch.registers(problem_) + 2.0 * patch.column_tiles(),
                 rectangle.registers(stencil_.sweep, false) + 24) +
        (weighted_ ? static_cast<double>(stencil_.sweep.taps() * rectangle.width) : 0);
    if (patch.columns / 8 % patch.column_warps != 0 || packs > threads ||
        registers > std::min(230.0, 62000.0 / threads) ||
        shared_bytes(config) > job_.target.shared_bytes()) {
      return std::nullopt;
    }
    // Instructions that each warp issues, in the three phases.
    const auto row_tiles = static_cast<double>(patch.row_tiles());
    const auto steps = static_cast<double>(patch.warp_steps(problem_));
    const auto patch_bytes = static_cast<double>(patch.patch_bytes(problem_));
    const double loading =
        patch_bytes / chunk_bytes / threads * (problem_.image_is_direct ? 14 : 50);
    const double multiplying =
        row_tiles * (steps * (3 + 5 * patch.column_tiles() * problem_.product_cost()) + 30 +
                     patch.column_tiles() * (4 * between_work_.instructions + 5));
    const auto rounds = static_cast<double>(ceil_div(config.down * config.across, threads / packs));
    const double filtering = rounds * rectangle.instructions(stencil_.sweep, result_work_);
    const double setting_up =
        120 + steps * patch.column_tiles() * 2 + static_cast<double>(stencil_.sweep.taps()) * 2;
    const double work = loading + multiplying + filtering;

    const auto waves = static_cast<double>(ceil_div(blocks(config), job_.target.multiprocessors));
    const double share =
        std::max({registers * threads / 65536, threads / 2048.0,
                  static_cast<double>(shared_bytes(config) + 1024) / job_.target.shared_bytes()});
    const double passes = std::ceil(waves / std::floor(1 / std::min(share, 1.0)));
    const double issuing = waves * (work + (passes > 1 ? setting_up : 0)) * threads / 128 * 1.2;
    const double waiting =
        passes * (800 + 2 * work + 20 * steps + (passes > 1 ? 500 + 2 * setting_up : 0));
    return soft_maximum({issuing, waiting, waves * patch_bytes / 28, memory_cycles_}) +
           (waves * share > 0.55 ? 600 : 0);
  }

  Job job_;
  Stencil stencil_;
  TensorProblem problem_;
  SweepAxis y_;
  SweepAxis x_;
  bool weighted_;
  ProgramWork between_work_;
  ProgramWork result_work_;
  double memory_cycles_;
};

}  // namespace

std::vector<CudaTactic> chain_tactics(const Job& job, const ContractionThenStencil& problem) {
  const double plain_cycles =
      operations_of(job.kernel) * static_cast<double>(problem.stencil.sweep.taps()) / 1000;
  std::vector<CudaTactic> tactics{
      {{std::string(general_tactic), cycles_to_microseconds(10000 + plain_cycles)},
       [job, problem] { return plain_launch(job, problem); }}};
  const Kernel first = first_half(job.kernel);
  std::optional<TensorProblem> tensor = TensorProblem::of(
      {job.target, job.schedule, first}, problem.contraction, step_bytes, Pixels::in_place);
  if (!tensor) {
    return tactics;
  }
  const auto planner =
      std::make_shared<const ChainPlanner>(job, problem.stencil, std::move(*tensor));
  for (const auto& [cycles, config] : planner->likeliest(60)) {
    const std::string name =
        fmt::format("chain {}x{}x{} rectangles {}x{} warps {}x{}", config.tile_y(), config.tile_x(),
                    config.patch.columns, config.rectangle.height, config.rectangle.length,
                    config.patch.row_warps, config.patch.column_warps);
    tactics.push_back(
        {{name, cycles_to_microseconds(cycles)},
         [planner, chosen = config] { return planner->launch(chosen); },
         {config.tile_y(), config.tile_x(), config.patch.columns,
          config.rectangle.height * config.rectangle.length, config.patch.threads()}});
  }
  return tactics;
}

}  // namespace tenon::cuda
