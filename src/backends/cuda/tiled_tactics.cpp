// Configurations of kernels/tiled_contraction.cuh, and their cost model.
#include <algorithm>

#include "backends/cuda/contraction.h"

namespace tenon::cuda {
namespace {

struct TileShape {
  int rows;
  int columns;
  int row_warps;
  int column_warps;
};

constexpr std::array warp_tiles{
    TileShape{16, 16, 1, 1},   TileShape{16, 64, 1, 4},   TileShape{32, 32, 2, 2},
    TileShape{32, 64, 2, 2},   TileShape{64, 16, 4, 1},   TileShape{64, 32, 4, 1},
    TileShape{64, 32, 4, 2},   TileShape{64, 64, 2, 2},   TileShape{64, 64, 4, 2},
    TileShape{64, 96, 4, 2},   TileShape{64, 128, 2, 4},  TileShape{128, 16, 4, 1},
    TileShape{128, 32, 4, 1},  TileShape{128, 64, 4, 2},  TileShape{128, 96, 4, 2},
    TileShape{128, 128, 2, 4}, TileShape{128, 256, 2, 4}, TileShape{256, 64, 4, 2},
    TileShape{256, 128, 4, 2}};

struct TiledConfig {
  TileShape tile;
  bool by_warpgroups;
  int stages;
  int block_splits;

  int threads() const { return 32 * tile.row_warps * tile.column_warps; }
};

std::vector<TileShape> warpgroup_tiles() {
  std::vector<TileShape> tiles;
  for (const int columns : {16, 24, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256}) {
    tiles.push_back({64, columns, 4, 1});
    tiles.push_back({128, columns, 8, 1});
    if (columns <= 128) {
      tiles.push_back({256, columns, 8, 1});
    }
    if (columns >= 64) {
      tiles.push_back({64, columns, 4, 2});
    }
  }
  return tiles;
}

class TiledPlanner {
 public:
  TiledPlanner(const Job& job, TensorProblem problem)
      : job_(job), problem_(std::move(problem)), result_work_(work_of(job, job.kernel.result)) {}

  std::vector<std::pair<double, TiledConfig>> likeliest(std::size_t count) const {
    const bool by_warpgroups =
        job_.target.has_warpgroup_products() && problem_.element != DataType::f32;
    std::vector<std::pair<double, TiledConfig>> configs;
    const auto add_variants = [&](const TileShape& tile, bool warpgroups) {
      for (const int stages : {2, 3, 4, 6}) {
        for (const int block_splits : {1, 2, 4, 8}) {
          const TiledConfig config{tile, warpgroups, stages, block_splits};
          if (const std::optional<double> cycles = estimate(config)) {
            configs.emplace_back(*cycles, config);
          }
        }
      }
    };
    for (const TileShape& tile : warp_tiles) {
      if (!by_warpgroups || tile.rows < 64) {
        add_variants(tile, false);
      }
    }
    for (const TileShape& tile : by_warpgroups ? warpgroup_tiles() : std::vector<TileShape>{}) {
      if (has_warpgroup_instruction(tile.columns / tile.column_warps, problem_.element)) {
        add_variants(tile, true);
      }
    }
    keep_cheapest(configs, count);
    return configs;
  }

  Launch launch(const TiledConfig& config) const {
    const TileShape& tile = config.tile;
    const int width = problem_.chunk_elements();
    KernelSource source(job_);
    source.add_program("Image", problem_.image, width, problem_.element);
    const Program filter = problem_.filter.reindexed(
        IndexMap::transpose(to_shape(problem_.filter.shape), {0, 3, 1, 2}));
    if (job_.schedule.constant_behind(filter) != nullptr) {
      source.add_packed_program("Filter", {filter, problem_.weight_type()}, width);
    } else {
      source.add_program("Filter", filter, width, problem_.element);
    }
    source.add_program("Result", job_.kernel.result, result_width());
    source.add_definition(
        fmt::format("constexpr TiledConfig config{{.shape = {},\n    .rows = {}, .columns = {}, "
                    ".row_warps = {}, "
                    ".column_warps = {}, .stages = {}, .block_splits = {}}};\n",
                    problem_.shape_text(), tile.rows, tile.columns, tile.row_warps,
                    tile.column_warps, config.stages, config.block_splits));
    const std::string_view element = real_type_name(problem_.element);
    if (config.by_warpgroups) {
      source.add_definition(
          warpgroup_instruction(tile.columns / tile.column_warps, problem_.element));
    }
    const std::string products = config.by_warpgroups
                                     ? "WarpgroupProducts<config, Instruction>"
                                     : fmt::format("WarpProducts<config, {}>", element);
    const int64_t across = ceil_div(problem_.features, tile.columns) * config.block_splits;
    return source.finish(
        "tiled_contraction.cuh",
        fmt::format("TiledContraction<config, {}, {}, Image, Filter, Result>().run(parameters)",
                    element, products),
        {blocks(config), config.threads(), static_cast<int>(shared_bytes(config)),
         config.block_splits, std::min(resident_blocks(config), 4),
         Bands{blocks(config) / across, across}});
  }

 private:
  int result_width() const {
    return widest_pack(job_.kernel.result, std::min(problem_.chunk_elements(), 8));
  }

  int64_t slabs(const TiledConfig& config) const {
    const int64_t depth_bytes =
        problem_.sweep.taps() * problem_.channels * problem_.element_bytes();
    return ceil_div(ceil_div(depth_bytes, slab_bytes), config.block_splits);
  }

  int64_t blocks(const TiledConfig& config) const {
    return problem_.groups * ceil_div(problem_.sweep.rows(), config.tile.rows) *
           ceil_div(problem_.features, config.tile.columns) * config.block_splits;
  }

  int64_t shared_bytes(const TiledConfig& config) const {
    const TileShape& tile = config.tile;
    const int64_t stages =
        std::min<int64_t>(config.stages, slabs(config)) * (tile.rows + tile.columns) * slab_bytes;
    const int64_t sums = epilogue_bytes(tile.rows, tile.columns, 1, config.block_splits);
    return config.block_splits > 1 ? stages + sums : std::max(stages, sums);
  }

  int registers(const TiledConfig& config) const {
    const int sums = config.tile.rows * config.tile.columns / config.threads();
    const int loaded_rows = config.tile.rows * 8 / config.threads();
    return sums * (problem_.element == DataType::f32 ? 2 : 1) + (config.by_warpgroups ? 44 : 64) +
           loaded_rows * (problem_.image_is_direct ? 3 : 7) + (problem_.image_is_direct ? 0 : 16);
  }

  int resident_blocks(const TiledConfig& config) const {
    const auto by_memory =
        static_cast<int>((job_.target.shared_bytes() + 1024) / (shared_bytes(config) + 1024));
    return std::min(
        {by_memory, 65536 / (registers(config) * config.threads()), 1024 / config.threads()});
  }

  /// Nothing if the configuration cannot run, or is plainly wasteful.
  std::optional<double> estimate(const TiledConfig& config) const {
    const TileShape& tile = config.tile;
    const auto depth = static_cast<double>(slabs(config));
    const bool splits_well = job_.target.has_overlap() && depth >= 2 &&
                             blocks(config) <= int64_t{2} * job_.target.multiprocessors;
    if (registers(config) > 255 || resident_blocks(config) < 1 || config.stages > depth + 2 ||
        (config.stages == 2 && depth > 3 &&
         resident_blocks({tile, config.by_warpgroups, 3, config.block_splits}) >= 2) ||
        tile.columns / result_width() > config.threads() ||
        (config.block_splits > 1 && !splits_well)) {
      return std::nullopt;
    }
    const auto waves = static_cast<double>(ceil_div(blocks(config), job_.target.multiprocessors));
    const double together = std::min<double>(resident_blocks(config), waves);
    const double area = static_cast<double>(tile.rows) * tile.columns;
    const double loaded = tile.rows * (problem_.image_is_direct ? 1 : 1.5) + tile.columns;
    const double multiplying =
        config.by_warpgroups ? area / 32 : area / 20 * problem_.product_cost();
    const double slab_cycles = std::max(multiplying, loaded * slab_bytes / 48);
    const int lead = config.stages - (config.by_warpgroups && config.stages >= 4 ? 2 : 1);
    const double writing = area / config.block_splits * (result_work_.instructions + 8) / 100;
    // What one block waits for, others on its multiprocessor can fill.
    const double alone = depth * std::max(slab_cycles + 80 + loaded * 160 / config.threads(),
                                          problem_.image_is_direct ? 700.0 / lead : 700.0) +
                         1300 + writing * 256 / config.threads() +
                         (config.block_splits > 1 ? 1200 + 0.3 * area : 0);
    const double busy = waves * (depth * slab_cycles + writing);
    const double from_cache = waves * depth * loaded * slab_bytes / (waves > 2 ? 44 : 26);
    return soft_maximum(
               {busy, std::ceil(waves / together) * alone * (together < 2 && waves > 2 ? 1.25 : 1),
                from_cache, memory_cycles(job_)}) +
           800;
  }

  Job job_;
  TensorProblem problem_;
  ProgramWork result_work_;
};

}  // namespace

std::vector<CudaTactic> tiled_tactics(const Job& job, const Contraction& problem) {
  std::optional<TensorProblem> tensor = TensorProblem::of(job, problem, chunk_bytes);
  if (!tensor || problem.row_epsilon) {
    return {};
  }
  const auto planner = std::make_shared<const TiledPlanner>(job, std::move(*tensor));
  std::vector<CudaTactic> tactics;
  for (const auto& [cycles, config] : planner->likeliest(40)) {
    const std::string name =
        fmt::format("tiled {}x{} {} {}x{} stages {} cluster {}", config.tile.rows,
                    config.tile.columns, config.by_warpgroups ? "warpgroups" : "warps",
                    config.tile.row_warps / (config.by_warpgroups ? 4 : 1),
                    config.tile.column_warps, config.stages, config.block_splits);
    tactics.push_back({{name, cycles_to_microseconds(cycles)},
                       [planner, chosen = config] { return planner->launch(chosen); },
                       {config.tile.rows, config.tile.columns, config.threads(), config.stages,
                        config.block_splits}});
  }
  return tactics;
}

}  // namespace tenon::cuda
