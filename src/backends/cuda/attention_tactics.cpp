// Configurations of kernels/attention.cuh, their cost model, and the general kernel.
#include <algorithm>

#include "backends/cuda/contraction.h"

namespace tenon::cuda {
namespace {

struct AttentionConfig {
  int row_warps;
  int row_tiles;
  int key_splits;
  int64_t warp_keys;

  int threads() const { return 32 * row_warps * key_splits; }
  int64_t rows() const { return int64_t{16} * row_tiles * row_warps; }
  int64_t chunk_keys() const { return warp_keys * key_splits; }
};

class AttentionPlanner {
 public:
  AttentionPlanner(const Job& job, const Attention& problem)
      : job_(job),
        problem_(problem),
        element_(job.kernel.factors),
        element_bytes_(static_cast<int>(size_of(element_))),
        groups_(job.kernel.result.shape[0]),
        rows_(job.kernel.result.shape[1]),
        keys_(job.kernel.operands[1].shape[1]),
        depth_(round_up(job.kernel.operands[1].shape[2], 16)),
        columns_(round_up(job.kernel.result.shape[2], 16)) {}

  int64_t keys() const { return keys_; }

  double plain_estimate() const {
    const int64_t waves = ceil_div(groups_ * rows_, int64_t{32} * job_.target.multiprocessors);
    return static_cast<double>(waves * keys_) * 1000;
  }

  Launch plain_launch() const {
    KernelSource source(job_);
    const std::array names{"Queries", "Keys", "Values", "Score"};
    for (std::size_t number = 0; number < names.size(); ++number) {
      source.add_program(names[number], job_.kernel.operands[number], 1);
    }
    source.add_program("Result", job_.kernel.result, 1);
    return source.finish(
        "plain_attention.cuh",
        fmt::format("plain_attention<PlainAttentionConfig{{.rows = {}, .keys = {}, .depth = {}, "
                    ".columns = {}, "
                    ".zeroes_nan = {}}}, Queries, Keys, Values, Score, Result>(parameters)",
                    rows_, keys_, job_.kernel.operands[0].shape[2], job_.kernel.result.shape[2],
                    problem_.zeroes_nan),
        {groups_ * rows_, 32});
  }

  /// Nothing if the configuration cannot run.
  std::optional<double> estimate(const AttentionConfig& config) const {
    const bool split_form = element_ == DataType::f32;
    const auto tile_sums =
        static_cast<double>(config.row_tiles * (config.warp_keys + columns_)) / 2;
    const double fetched =
        static_cast<double>(config.warp_keys *
                            work_of(job_, job_.kernel.operands[3]).fetched_bytes) /
        16;
    const double registers =
        tile_sums * (split_form ? 2 : 1) + fetched + 56 + 24 * (config.row_tiles - 1);
    if (registers > std::min(250, 65536 / config.threads()) || config.threads() > 512 ||
        shared_bytes(config) > job_.target.shared_bytes() ||
        columns_ / result_width() > config.threads() || config.rows() >= 2 * round_up(rows_, 16) ||
        config.chunk_keys() - config.warp_keys >= keys_ ||
        (split_form && !job_.target.has_tf32())) {
      return std::nullopt;
    }
    const auto waves = static_cast<double>(ceil_div(blocks(config), job_.target.multiprocessors));
    const double residents = std::floor(std::min(65536 / registers / config.threads(),
                                                 static_cast<double>(job_.target.shared_bytes()) /
                                                     static_cast<double>(shared_bytes(config))));
    const auto chunks = static_cast<double>(ceil_div(keys_, config.chunk_keys()));
    const auto fragments =
        static_cast<double>(config.warp_keys * (depth_ + columns_) * element_bytes_) / 256;
    const double chunk_cycles =
        fragments * (config.row_tiles * (split_form ? 24 : 7) + 4) + tile_sums * 8 + 100;
    const double loading = static_cast<double>(keys_ * (depth_ + columns_) * element_bytes_) / 40;
    const double busy = waves * (chunks * chunk_cycles * config.threads() / 128 + 0.5 * loading);
    const double alone = loading / chunks + chunks * chunk_cycles * 1.3 + 1500;
    return soft_maximum({busy, std::ceil(waves / residents) * alone, memory_cycles(job_)});
  }

  Launch launch(const AttentionConfig& config) const {
    const std::vector<Program>& operands = job_.kernel.operands;
    const int width = chunk_bytes / element_bytes_;
    KernelSource source(job_);
    source.add_program("Queries", padded(operands[0], 2, depth_), width, element_);
    source.add_program("Keys", padded(operands[1], 2, depth_), width, element_);
    source.add_program("Values", padded(operands[2], 2, columns_), width, element_);
    source.add_program("Score", operands[3], widest_pack(operands[3], 2));
    source.add_program("Result", job_.kernel.result, result_width());
    return source.finish(
        "attention.cuh",
        fmt::format("Attention<AttentionConfig{{.rows = {}, .keys = {}, .depth = {}, .columns = "
                    "{}, .features = {}, "
                    ".zeroes_nan = {},\n    .row_warps = {}, .row_tiles = {}, .key_splits = {}, "
                    ".warp_keys = {}}},\n"
                    "    {}, Queries, Keys, Values, Score, Result>().run(parameters)",
                    rows_, keys_, depth_, columns_, job_.kernel.result.shape[2],
                    problem_.zeroes_nan, config.row_warps, config.row_tiles, config.key_splits,
                    config.warp_keys, type_name(element_)),
        {blocks(config), config.threads(), static_cast<int>(shared_bytes(config))});
  }

 private:
  int result_width() const { return widest_pack(job_.kernel.result, chunk_bytes / element_bytes_); }
  int64_t blocks(const AttentionConfig& config) const {
    return groups_ * ceil_div(rows_, config.rows());
  }

  int64_t shared_bytes(const AttentionConfig& config) const {
    const int64_t key_pitch = depth_ * element_bytes_ + chunk_bytes;
    const int64_t stage =
        config.chunk_keys() * (key_pitch + columns_ * element_bytes_ + chunk_bytes);
    const int64_t operands =
        config.rows() * key_pitch + (keys_ > config.chunk_keys() ? 2 : 1) * stage;
    return config.key_splits * config.rows() * 8 +
           std::max(operands, epilogue_bytes(config.rows(), static_cast<int>(columns_),
                                             config.key_splits, 1));
  }

  Job job_;
  Attention problem_;
  DataType element_;
  int element_bytes_;
  int64_t groups_;
  int64_t rows_;
  int64_t keys_;
  int64_t depth_;
  int64_t columns_;
};

}  // namespace

std::vector<CudaTactic> attention_tactics(const Job& job, const Attention& problem) {
  const auto planner = std::make_shared<const AttentionPlanner>(job, problem);
  std::vector<CudaTactic> tactics{
      {{std::string(general_tactic), cycles_to_microseconds(planner->plain_estimate())},
       [planner] { return planner->plain_launch(); }}};
  for (const int key_splits : {1, 2, 4, 8}) {
    // Keys are counted in steps of 16, and chunks are nearly equal.
    for (const int64_t steps :
         tile_lengths(ceil_div(planner->keys(), int64_t{16} * key_splits), {2, 3, 4, 5, 8})) {
      for (const int row_warps : {1, 2, 3, 4, 7, 8}) {
        for (const int row_tiles : {1, 2}) {
          const AttentionConfig config{row_warps, row_tiles, key_splits, 16 * steps};
          if (const std::optional<double> cycles = planner->estimate(config)) {
            tactics.push_back({{fmt::format("attention {}x{} warps {}x{}", config.rows(),
                                            config.chunk_keys(), row_warps, key_splits),
                                cycles_to_microseconds(*cycles)},
                               [planner, config] { return planner->launch(config); },
                               {row_warps, row_tiles, key_splits, steps}});
          }
        }
      }
    }
  }
  return tactics;
}

}  // namespace tenon::cuda
