// Configurations of kernels/streamed_contraction.cuh, and their cost model.
#include <algorithm>
#include <cmath>

#include "backends/cuda/contraction.h"

namespace tenon::cuda {
namespace {

struct Team {
  int rows;
  int row_warpgroups;
  int column_warpgroups;
  int count;
};

constexpr std::array teams{Team{64, 1, 1, 1},  Team{64, 1, 2, 1},  Team{128, 2, 1, 1},
                           Team{128, 2, 2, 1}, Team{256, 2, 1, 1}, Team{64, 1, 1, 2},
                           Team{128, 1, 1, 2}, Team{256, 1, 1, 2}};

struct StreamedConfig {
  Team team;
  int columns;
  int peers;
  int block_splits;
  /// Whether it keeps to half a multiprocessor, for a second block or for the next kernel's.
  bool leaves_room;
  /// 2 for floats, whose weights have high and low parts, and whose sums need a second set.
  int parts;
  /// The most columns in a pack of results. Levels fill the widest store only with 16, but their
  /// scales and biases then take twice the registers.
  int max_width;

  int warpgroups() const { return team.row_warpgroups * team.column_warpgroups; }
  int sums_per_thread() const { return team.rows * columns / (128 * warpgroups()); }
  int cluster() const { return peers * block_splits; }
  /// For the sums, and for the rows that are split.
  int registers() const { return parts == 1 ? sums_per_thread() : 2 * sums_per_thread() + 44; }
  bool moves_registers() const {
    return warpgroups() * team.count == 2 && registers() > (parts == 1 ? 64 : 124);
  }
  int threads() const { return 128 * warpgroups() * team.count + (moves_registers() ? 128 : 32); }
  int stage_bytes() const { return (team.rows + parts * columns) * slab_bytes; }
};

/// Where pixels lie end to end, all taps of a filter's row read one run of memory. Taking that as
/// one tap of more channels fills the slabs that a few channels would leave mostly empty.
Kernel with_taps_as_channels(const Kernel& kernel) {
  Contraction problem = std::get<Contraction>(kernel.problem);
  SweepAxis& x = problem.sweep.axes[2];
  if (problem.channels % (kernel.factors == DataType::u8 ? 128 : 64) == 0 || x.size == 1 ||
      x.dilation != 1 || x.padding != 0 || x.pads()) {
    return kernel;
  }
  const int64_t channels = problem.channels;
  problem.channels *= x.size;
  x.input -= std::exchange(x.size, 1) - 1;
  Shape shape = to_shape(kernel.operands[0].shape);
  shape[4] = x.input;
  shape[5] = problem.channels;
  IndexMap runs = IndexMap::identity(shape);
  runs.source[4] += runs.source[5] / channels;
  runs.source[5] = runs.source[5] % channels;
  const Program image = kernel.operands[0].reindexed(runs);
  const Program filter = kernel.operands[1].reshaped(
      {problem.groups, problem.sweep.taps(), problem.channels, problem.features});
  const Kernel joined{.problem = problem,
                      .operands{image, filter},
                      .result = kernel.result,
                      .factors = kernel.factors};
  return image.strides_in_place() ? joined : kernel;
}

/// The image as the copy engine reads it, if it lies in memory with plain strides.
std::optional<TensorMap> map_image(const Job& job, const Kernel& kernel,
                                   const TensorProblem& problem) {
  const Program& original = kernel.operands[0];
  const Sweep& sweep = std::get<Contraction>(kernel.problem).sweep;
  const Program line = problem.sweep.taps() == 1 ? lined_up(original, sweep) : original;
  const bool is_matrix = problem.sweep.taps() == 1 && line.strides_in_place();
  const Program& image = is_matrix ? line : original;
  const std::optional<Extents> strides = image.strides_in_place();
  if (!strides || !problem.image_is_direct) {
    return std::nullopt;
  }
  const Instruction& load = *image.as_load();
  if (job.schedule.buffers[load.buffer].role == Buffer::Role::constant) {
    return std::nullopt;
  }
  TensorMap map{.buffer = load.buffer,
                .type = problem.element,
                .byte_offset = problem.element_bytes() * load.offset.constant(),
                .extents{image.shape[5]}};
  for (const int axis : is_matrix ? std::vector{4} : std::vector{4, 3, 1}) {
    // An axis of one element has no stride of its own, but the driver wants one.
    const int64_t stride = image.shape[axis] == 1 ? chunk_bytes : (*strides)[axis];
    if (stride <= 0) {
      return std::nullopt;
    }
    map.extents.push_back(image.shape[axis]);
    map.byte_strides.push_back(problem.element_bytes() * stride);
  }
  if (!sweep.is_planar()) {
    return std::nullopt;
  }
  for (const SweepAxis& axis :
       is_matrix ? std::vector<SweepAxis>{} : std::vector{sweep.axes[2], sweep.axes[1]}) {
    const int64_t last_corner = (axis.output - 1) * axis.stride - axis.padding - (axis.input - 1);
    // The engine's fields are this narrow.
    if (std::max({std::abs(axis.padding), std::abs(last_corner), axis.size * axis.dilation}) >
            127 ||
        axis.stride > 8) {
      return std::nullopt;
    }
    map.window.push_back({static_cast<int>(-axis.padding), static_cast<int>(last_corner),
                          static_cast<int>(axis.stride)});
  }
  return map;
}

/// Over (tap, slab, tile, part, column, channel), with each row's chunks swizzled. Within each
/// block of `4 * width` columns, those that one lane sums are neighbours in the result.
Packing pack_slabs(const TensorProblem& problem, int columns, int width) {
  const bool split_form = problem.element == DataType::f32;
  const int slab_channels = slab_bytes / problem.element_bytes();
  const int blocks = columns / (4 * width);
  IndexMap map =
      IndexMap::identity({problem.sweep.taps(), ceil_div(problem.channels, slab_channels),
                          ceil_div(problem.features, columns), split_form ? 2 : 1, blocks,
                          width / 2, 8, 8, problem.chunk_elements()});
  const std::vector<Expr> at = map.source;
  const Expr& row = at[6];
  Expr chunk = 0;
  for (const int bit : {1, 2, 4}) {
    chunk += (at[7] / bit + row / bit) % 2 * bit;
  }
  map.source = {0, at[0], at[1] * slab_channels + chunk * problem.chunk_elements() + at[8],
                at[2] * columns + (at[4] * 4 + row / 2) * width + at[5] * 2 + row % 2};
  map.require_within(to_shape(problem.filter.shape));
  return {problem.filter.reindexed(map), problem.weight_type(),
          split_form ? columns * slab_channels : 0};
}

/// Whether all weights stay finite when they are rounded to their high parts.
bool can_be_split(const Tensor& weights) {
  const Tensor floats = weights.cast(DataType::f32);
  return std::ranges::all_of(floats.values<float>(),
                             [](float weight) { return std::abs(weight) < 3e38F; });
}

class StreamedPlanner {
 public:
  StreamedPlanner(const Job& job, TensorProblem problem, TensorMap map)
      : job_(job),
        problem_(std::move(problem)),
        map_(std::move(map)),
        work_(work_of(job, job.kernel.result)) {}

  std::vector<std::pair<double, StreamedConfig>> likeliest(std::size_t count) const {
    std::vector<std::pair<double, StreamedConfig>> configs;
    const int parts = problem_.element == DataType::f32 ? 2 : 1;
    const auto add = [&](StreamedConfig config) {
      if (can_run(config)) {
        configs.emplace_back(estimate(config), config);
      }
      if (width(config) > 8) {
        config.max_width = 8;
        if (can_run(config)) {
          configs.emplace_back(estimate(config), config);
        }
      }
    };
    for (const Team& team : teams) {
      for (const int columns : {16, 24, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256}) {
        for (const int peers : {1, 2, 4}) {
          for (const int block_splits : {1, 2, 3, 4, 6, 8}) {
            for (const bool leaves_room : {false, true}) {
              add({team, columns, peers, block_splits, leaves_room, parts,
                   problem_.chunk_elements()});
            }
          }
        }
      }
    }
    keep_cheapest(configs, count);
    return configs;
  }

  Launch launch(const StreamedConfig& config) const {
    const Team& team = config.team;
    KernelSource source(job_);
    source.add_program("Result", job_.kernel.result, width(config));
    source.add_definition(
        warpgroup_instruction(config.columns / team.column_warpgroups, problem_.element));
    const int weights = source.add_packed(pack_slabs(problem_, config.columns, width(config)));
    TensorMap map = map_;
    map.box = {slab_bytes / problem_.element_bytes(), team.rows};
    source.set_tensor_map(map);
    const int spare_registers =
        register_limit(config) - config.registers() - 40 - scale_registers(config);
    const bool fetches_early =
        config.sums_per_thread() * work_.fetched_bytes / 4 <= spare_registers;
    const int64_t across = ceil_div(problem_.features, config.columns);
    return source.finish(
        "streamed_contraction.cuh",
        fmt::format(
            "StreamedContraction<StreamedConfig{{.shape = {},\n    .unfolds = {}, .rows = {}, "
            ".columns = {}, "
            ".teams = {}, .row_warpgroups = {}, .column_warpgroups = {}, .stages = {}, .peers = "
            "{}, "
            ".block_splits = {}, .moves_registers = {}, .fetches_early = {}, .follows_batch = "
            "{}}},\n    {}, "
            "Instruction, "
            "Result>().run(parameters, parameters.buffer<char>({}))",
            problem_.shape_text(), !map.window.empty(), team.rows, config.columns, team.count,
            team.row_warpgroups, team.column_warpgroups, stages(config), config.peers,
            config.block_splits, config.moves_registers(), fetches_early, job_.kernel.follows_batch,
            real_type_name(problem_.element), weights),
        {clusters(config) * config.cluster(), config.threads(),
         stages(config) * config.stage_bytes() + other_bytes(config), config.cluster(),
         config.leaves_room ? 2 : 1, Bands{tiles(config) / across, across * config.cluster()}});
  }

 private:
  int width(const StreamedConfig& config) const {
    return widest_pack(
        job_.kernel.result,
        std::gcd(config.columns / config.team.column_warpgroups / 4, config.max_width));
  }

  /// What the constants of two packs of levels take beyond those of halves.
  int scale_registers(const StreamedConfig& config) const {
    return problem_.element == DataType::u8 ? 4 * width(config) - 16 : 0;
  }

  int64_t all_slabs() const {
    return problem_.sweep.taps() * ceil_div(problem_.pixel_bytes(), slab_bytes);
  }
  int64_t slabs(const StreamedConfig& config) const { return all_slabs() / config.block_splits; }

  int64_t tiles(const StreamedConfig& config) const {
    return ceil_div(problem_.sweep.rows(), int64_t{config.team.rows} * config.peers) *
           ceil_div(problem_.features, config.columns);
  }

  /// Clusters cannot straddle the chip's partitions, so the larger they are the more is left over.
  int64_t places(const StreamedConfig& config) const {
    const int usable =
        config.cluster() <= 2 ? job_.target.multiprocessors : job_.target.multiprocessors * 10 / 11;
    return std::max(usable * (config.leaves_room ? 2 : 1) / config.cluster(), 1);
  }

  int64_t clusters(const StreamedConfig& config) const {
    return std::min(tiles(config), places(config));
  }
  int64_t tiles_each(const StreamedConfig& config) const {
    return ceil_div(tiles(config), clusters(config));
  }

  static int other_bytes(const StreamedConfig& config) {
    constexpr int barrier_bytes = 256;
    return barrier_bytes + (config.block_splits > 1 ? config.team.rows * config.columns * 4 : 0);
  }

  int stages(const StreamedConfig& config) const {
    const int room =
        config.leaves_room ? (job_.target.shared_bytes() - 1024) / 2 : job_.target.shared_bytes();
    const int64_t needed = std::max<int64_t>(slabs(config) * tiles_each(config), 2);
    const int64_t fitting = (room - other_bytes(config)) / config.stage_bytes();
    constexpr int64_t most = 12;
    return static_cast<int>(std::min({fitting, needed, most}));
  }

  static int register_limit(const StreamedConfig& config) {
    // Each quarter of a multiprocessor has 512 registers a lane for its warps.
    const int warps =
        (config.leaves_room ? 2 : 1) * static_cast<int>(ceil_div(config.threads(), 128));
    return config.moves_registers() ? 232 : std::min(512 / warps / 8 * 8, 255);
  }

  bool can_run(const StreamedConfig& config) const {
    const Team& team = config.team;
    if (config.columns % team.column_warpgroups != 0 ||
        !has_warpgroup_instruction(config.columns / team.column_warpgroups, problem_.element) ||
        config.columns % (8 * config.peers) != 0 || width(config) < 2 ||
        config.columns >= 2 * round_up(problem_.features, 8) || config.cluster() > 8 ||
        (config.parts > 1 && team.rows > 64 * team.row_warpgroups) ||
        (config.peers - 1) * team.rows >= problem_.sweep.rows() ||
        all_slabs() % config.block_splits != 0) {
      return false;
    }
    const int packs = config.sums_per_thread() / width(config);
    const bool splits_well = tiles_each(config) == 1 && team.count == 1 && slabs(config) >= 2 &&
                             packs % config.block_splits == 0 && problem_.row_norm.empty();
    const int64_t least_stages = std::clamp<int64_t>(slabs(config) * tiles_each(config), 2, 3);
    // A cluster that finds no place at first would have to do all its tiles after the others.
    const bool all_start = config.cluster() <= 2 || tiles_each(config) == 1;
    return all_start && (config.block_splits == 1 || splits_well) &&
           (team.count == 1 || tiles_each(config) > 1) && stages(config) >= least_stages &&
           std::max(config.sums_per_thread() + (config.block_splits > 1 ? 48 : 36) +
                        8 * work_.fetched_bytes + scale_registers(config) +
                        (problem_.row_norm.empty() ? 0 : team.rows / team.row_warpgroups / 4),
                    config.registers() + 32) <= register_limit(config) &&
           !(config.leaves_room && config.moves_registers());
  }

  double estimate(const StreamedConfig& config) const {
    const Team& team = config.team;
    const auto together = static_cast<double>(
        ceil_div(clusters(config) * (config.leaves_room ? 2 : 1), places(config)));
    const auto each = static_cast<double>(tiles_each(config));
    const auto depth = static_cast<double>(slabs(config));
    const double area = static_cast<double>(team.rows) * config.columns;
    const double used_depth =
        config.block_splits > 1
            ? depth
            : static_cast<double>(problem_.sweep.taps() * problem_.pixel_bytes()) / slab_bytes;
    // A product reads both of its operands from shared memory, which limits narrow ones.
    const double read_rows = team.rows * team.column_warpgroups + area / 64;
    // In split form each warpgroup also waits while it splits and adds, unless another fills the
    // gap.
    const double splitting =
        (3 * area / 32 / config.warpgroups() + 300 + config.sums_per_thread()) / together;
    const double multiplying =
        used_depth * (config.parts > 1 ? std::max(3.3 * area / 32, splitting)
                                       : std::max(area / 32, read_rows * 1.15));
    const double arriving = depth * config.stage_bytes() / 64;
    // Each warpgroup measures all of its rows for a norm, on the ordinary cores.
    const double measuring =
        problem_.row_norm.empty() ? 0 : used_depth * 2 * team.rows * team.column_warpgroups;
    const double main_loop = std::max({multiplying + measuring / 2, measuring, arriving,
                                       depth * 900 / stages(config) / together}) +
                             200 / together;
    const double writing = area / config.block_splits *
                               (work_.instructions + 16.0 / width(config)) /
                               (config.warpgroups() > 1 ? 90 : 64) +
                           300;
    const bool overlaps = team.count > 1 || together > 1;
    const double on_chip = overlaps
                               ? together * each * std::max(main_loop, (main_loop + writing) / 2) +
                                     std::min(main_loop, writing)
                               : each * (main_loop + writing);
    const double loaded = static_cast<double>(tiles(config) * all_slabs()) *
                          (config.peers * team.rows + config.parts * config.columns) * slab_bytes;
    const double from_cache = loaded / (24.0 * job_.target.multiprocessors) * (each > 1 ? 0.45 : 1);
    const double exchanging = config.block_splits > 1 ? 600 + area / 8 : 0;
    const bool crowds_out_next = !config.leaves_room || together > 1;
    return soft_maximum({on_chip, from_cache, memory_cycles(job_)}) + exchanging +
           (config.peers > 1 ? 300 : 0) + 700 + (crowds_out_next ? 800 : 0);
  }

  Job job_;
  TensorProblem problem_;
  TensorMap map_;
  ProgramWork work_;
};

}  // namespace

std::vector<CudaTactic> streamed_tactics(const Job& job, const Contraction& problem) {
  const Kernel kernel = with_taps_as_channels(job.kernel);
  const auto& widened = std::get<Contraction>(kernel.problem);
  std::optional<TensorProblem> tensor =
      TensorProblem::of({job.target, job.schedule, kernel}, widened, step_bytes);
  if (!job.target.has_warpgroup_products() || !tensor || problem.groups != 1 ||
      job.schedule.constant_behind(tensor->filter) == nullptr) {
    return {};
  }
  std::optional<TensorMap> map = map_image(job, kernel, *tensor);
  if (!map || (tensor->element == DataType::f32 &&
               !can_be_split(job.schedule.constant_behind(tensor->filter)->data))) {
    return {};
  }
  if (!map->window.empty()) {
    tensor->sweep = widened.sweep;
  }
  const auto planner =
      std::make_shared<const StreamedPlanner>(job, std::move(*tensor), std::move(*map));
  std::vector<CudaTactic> tactics;
  for (const auto& [cycles, config] : planner->likeliest(60)) {
    const std::string name =
        fmt::format("streamed {}x{} warpgroups {}x{}{}{}{}{}{}", config.team.rows, config.columns,
                    config.team.row_warpgroups, config.team.column_warpgroups,
                    config.team.count > 1 ? " twice" : "",
                    config.peers > 1 ? fmt::format(" peers {}", config.peers) : "",
                    config.block_splits > 1 ? fmt::format(" cluster {}", config.block_splits) : "",
                    config.leaves_room ? " half" : "", config.max_width > 8 ? " wide" : "");
    tactics.push_back(
        {{name, cycles_to_microseconds(cycles)},
         [planner, chosen = config] { return planner->launch(chosen); },
         {config.team.rows, config.columns, config.team.count * 2 + config.warpgroups(),
          config.peers, config.block_splits, config.leaves_room ? 1 : 0}});
  }
  return tactics;
}

}  // namespace tenon::cuda
