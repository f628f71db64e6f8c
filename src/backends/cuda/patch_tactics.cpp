// Configurations of kernels/patch_contraction.cuh, and their cost model.
#include <algorithm>
#include <cmath>

#include "backends/cuda/patch.h"

namespace tenon::cuda {
namespace {

constexpr int64_t max_tile_pixels = 256;

class PatchPlanner {
 public:
  using Ranked = std::vector<std::pair<double, PatchConfig>>;

  PatchPlanner(const Job& job, TensorProblem problem)
      : job_(job),
        problem_(std::move(problem)),
        result_work_(work_of(job, job.kernel.result)),
        memory_cycles_(memory_cycles(job)) {}

  Ranked likeliest(std::size_t count) const {
    const auto& axes = problem_.sweep.axes;
    Ranked configs;
    const auto widths = axes[1].output == 1
                            ? tile_lengths(axes[2].output, {8, 16, 32, 48, 64, 96, 128, 192, 256})
                            : tile_lengths(axes[2].output, {4, 8, 12, 16, 20, 32, 40, 64});
    for (const int64_t tile_y : tile_lengths(axes[1].output, {1, 2, 3, 4, 5, 6, 8, 12, 16})) {
      for (const int64_t tile_x : widths) {
        for (const int columns : {8, 16, 24, 32, 48, 64, 96, 128}) {
          for (const int block_splits : {1, 2, 4}) {
            add_best_warps({tile_y, tile_x, columns, block_splits}, configs);
          }
        }
      }
    }
    keep_cheapest(configs, count);
    return configs;
  }

  Launch launch(const PatchConfig& config) const {
    KernelSource source(job_);
    source.add_program("Image", problem_.image, problem_.chunk_elements(), problem_.element);
    source.add_program("Result", job_.kernel.result, result_width(config));
    const int weights = source.add_packed(pack_fragments(problem_));
    const int64_t across = ceil_div(problem_.features, config.columns) * config.block_splits;
    return source.finish(
        "patch_contraction.cuh",
        fmt::format("patch_contraction<PatchConfig{},\n    {}, Image, "
                    "Result>(parameters, parameters.buffer<unsigned>({}))",
                    config.text(problem_), real_type_name(problem_.element), weights),
        {blocks(config), config.threads(), static_cast<int>(shared_bytes(config)),
         config.block_splits, 1, Bands{blocks(config) / across, across}});
  }

 private:
  int result_width(const PatchConfig& config) const {
    const bool plenty =
        config.pixels() * config.columns / config.block_splits > int64_t{8} * config.threads();
    return widest_pack(job_.kernel.result, plenty ? 8 : 4);
  }

  static int64_t sum_bytes(const PatchConfig& config) {
    return epilogue_bytes(config.pixels(), config.columns, config.warp_splits, config.block_splits);
  }

  int64_t shared_bytes(const PatchConfig& config) const {
    return config.patch_bytes(problem_) + sum_bytes(config);
  }

  int64_t blocks(const PatchConfig& config) const {
    const auto& axes = problem_.sweep.axes;
    return problem_.groups * problem_.sweep.images * ceil_div(axes[1].output, config.tile_y) *
           ceil_div(axes[2].output, config.tile_x) * ceil_div(problem_.features, config.columns) *
           config.block_splits;
  }

  /// Adds the two best ways to share a tile among warps, so that the list stays varied.
  void add_best_warps(PatchConfig config, Ranked& configs) const {
    const bool splits_evenly =
        problem_.pixel_bytes() % (int64_t{step_bytes} * config.block_splits) == 0;
    if (config.pixels() > max_tile_pixels || config.columns >= 2 * round_up(problem_.features, 8) ||
        !splits_evenly ||
        (config.block_splits > 1 && (!job_.target.has_overlap() || !problem_.row_norm.empty())) ||
        config.patch_bytes(problem_) > job_.target.shared_bytes()) {
      return;
    }
    Ranked ways;
    for (const int row_warps : {1, 2, 4, 8}) {
      for (const int column_warps : {1, 2, 3, 4, 6, 8}) {
        for (const int warp_splits : {1, 2, 3, 4, 6, 8, 12, 16}) {
          config.row_warps = row_warps;
          config.column_warps = column_warps;
          config.warp_splits = warp_splits;
          if (can_run(config)) {
            ways.emplace_back(estimate(config), config);
          }
        }
      }
    }
    keep_cheapest(ways, 2);
    configs.append_range(ways);
  }

  bool can_run(const PatchConfig& config) const {
    return config.threads() <= 512 && config.columns / 8 % config.column_warps == 0 &&
           config.row_warps <= ceil_div(config.pixels(), 16) &&
           config.warp_splits <= config.steps(problem_) &&
           config.registers(problem_) <= std::min(200.0, 60000.0 / config.threads()) &&
           shared_bytes(config) <= job_.target.shared_bytes() &&
           config.columns / result_width(config) <= config.threads();
  }

  double estimate(const PatchConfig& config) const {
    const double threads = config.threads();
    const auto waves = static_cast<double>(ceil_div(blocks(config), job_.target.multiprocessors));
    const double share =
        std::max(config.registers(problem_) * threads / 65536,
                 static_cast<double>(shared_bytes(config) + 1024) / job_.target.shared_bytes());
    const double passes = std::ceil(waves / std::floor(1 / std::min(share, 1.0)));
    const auto patch = static_cast<double>(config.patch_bytes(problem_));
    const auto area = static_cast<double>(config.pixels() * config.columns);
    const auto steps = static_cast<double>(config.warp_steps(problem_));
    const double fragments = steps * static_cast<double>(config.row_tiles());
    const double products = config.column_tiles() * problem_.product_cost();
    // Weights arrive during the layer before, but only for blocks that could start by then.
    const double weights = steps * config.column_tiles() * threads * 8 / (passes > 1 ? 26 : 48);
    const double throughput = patch / (problem_.image_is_direct ? 32 : 20) + weights +
                              static_cast<double>(sum_bytes(config)) / 64 +
                              fragments * threads / 32 * std::max(4.0, 2 * products);
    const double exchanging = config.block_splits > 1 ? 500 + 0.25 * area * config.warp_splits : 0;
    const double latency =
        fragments * (8 + 4 * products) +
        patch / chunk_bytes / threads * (problem_.image_is_direct ? 16 : 60) +
        area / config.block_splits / threads * (10 + 2 * result_work_.instructions) +
        config.warp_splits * config.block_splits * 6 + exchanging;
    const bool crowds_out_next = waves * share > 0.55;
    return soft_maximum({waves * throughput + passes * (latency + 500), memory_cycles_}) +
           (crowds_out_next ? 700 : 0);
  }

  Job job_;
  TensorProblem problem_;
  ProgramWork result_work_;
  double memory_cycles_;
};

}  // namespace

std::vector<CudaTactic> patch_tactics(const Job& job, const Contraction& problem) {
  std::optional<TensorProblem> tensor = TensorProblem::of(job, problem, step_bytes);
  if (!tensor || job.schedule.constant_behind(tensor->filter) == nullptr ||
      !tensor->sweep.is_planar()) {
    return {};
  }
  const auto planner = std::make_shared<const PatchPlanner>(job, std::move(*tensor));
  std::vector<CudaTactic> tactics;
  for (const auto& [cycles, config] : planner->likeliest(60)) {
    const std::string name = fmt::format(
        "patch {}x{}x{} warps {}x{}x{} cluster {}", config.tile_y, config.tile_x, config.columns,
        config.row_warps, config.column_warps, config.warp_splits, config.block_splits);
    tactics.push_back({{name, cycles_to_microseconds(cycles)},
                       [planner, chosen = config] { return planner->launch(chosen); },
                       {ceil_div(config.pixels(), 16), config.columns, config.threads(),
                        config.warp_splits, config.block_splits}});
  }
  return tactics;
}

}  // namespace tenon::cuda
