// Configurations of kernels/squeeze_excite.cuh, and their cost model.
#include "backends/cuda/cost.h"
#include "backends/cuda/kernel_source.h"

namespace tenon::cuda {
namespace {

struct Sharing {
  int threads;
  int pixel_splits;
  int channel_splits;
  int width;

  int cluster() const { return pixel_splits * channel_splits; }
};

class SqueezeExcitePlanner {
 public:
  SqueezeExcitePlanner(const Job& job, const SqueezeExcite& problem)
      : job_(job),
        problem_(problem),
        images_(job.kernel.result.shape[1]),
        pixels_(job.kernel.operands[0].shape[1]),
        channels_(job.kernel.operands[0].shape[2]),
        hidden_(job.kernel.operands[2].shape[2]),
        columns_(job.kernel.result.shape[2]) {}

  bool can_run(const Sharing& sharing) const {
    return channels_ % (int64_t{sharing.channel_splits} * sharing.width) == 0 &&
           sharing.pixel_splits <= pixels_ && shared_bytes(sharing) <= job_.target.shared_bytes();
  }

  double estimate(const Sharing& sharing) const {
    const auto element_bytes = static_cast<double>(size_of(job_.kernel.factors));
    // Memory is read in sectors of 32 bytes, however few of them are wanted.
    const double pixel_bytes =
        std::max(static_cast<double>(own_channels(sharing)) * element_bytes, 32.0);
    constexpr double bytes_per_cycle = 50;
    constexpr double trip_cycles = 500;
    constexpr double exchange_cycles = 450;
    const double loading = static_cast<double>(own_pixels(sharing)) * pixel_bytes / bytes_per_cycle;
    const auto trips = static_cast<double>(ceil_div(thread_pixels(sharing), batch(sharing)));
    const auto adding = static_cast<double>(thread_pixels(sharing) * (2 * sharing.width + 6));
    const int64_t own_columns = ceil_div(columns_, sharing.cluster());
    const auto weights = static_cast<double>(hidden_ * (own_channels(sharing) + own_columns));
    // Weights that do not fit in registers are loaded while the block waits for them.
    const double multiplying =
        weights / 32 + weights / sharing.threads * (weights > 32768 ? 60 : 6);
    const double synchronizing =
        (sharing.cluster() > 1 ? exchange_cycles : 0) + sharing.threads / 2.0;
    return trip_cycles * trips + loading + adding * sharing.threads / 128 + multiplying +
           synchronizing;
  }

  Launch launch(const Sharing& sharing) const {
    const std::vector<Program>& operands = job_.kernel.operands;
    KernelSource source(job_);
    source.add_program("Image", operands[0], sharing.width);
    source.add_packed_program("Squeeze", by_output(operands[1]), 1);
    source.add_program("Hidden", operands[2], 1);
    source.add_packed_program("Excite", by_output(operands[3]), 1);
    source.add_program("Result", job_.kernel.result, 1);
    return source.finish(
        "squeeze_excite.cuh",
        fmt::format("SqueezeExcite<SqueezeExciteConfig{{.pixels = {}, .channels = {}, "
                    ".hidden = {}, .columns = {},\n    .threads = {}, .pixel_splits = {}, "
                    ".channel_splits = {}, .batch = {}}},\n"
                    "    Image, Squeeze, Hidden, Excite, Result>::run(parameters, {})",
                    pixels_, channels_, hidden_, columns_, sharing.threads, sharing.pixel_splits,
                    sharing.channel_splits, batch(sharing),
                    literal(problem_.factor, DataType::f32)),
        {images_ * sharing.cluster(), sharing.threads, static_cast<int>(shared_bytes(sharing)),
         sharing.cluster()});
  }

 private:
  Packing by_output(const Program& weights) const {
    const Extents shape{1, weights.shape[0], weights.shape[1]};
    return {weights.reshaped(shape).reindexed(IndexMap::transpose(to_shape(shape), {0, 2, 1})),
            job_.kernel.factors};
  }

  int64_t own_pixels(const Sharing& sharing) const {
    return ceil_div(pixels_, sharing.pixel_splits);
  }
  int64_t own_channels(const Sharing& sharing) const { return channels_ / sharing.channel_splits; }

  int64_t slots(const Sharing& sharing) const {
    return std::clamp<int64_t>(sharing.threads / (own_channels(sharing) / sharing.width), 1,
                               own_pixels(sharing));
  }
  int64_t thread_pixels(const Sharing& sharing) const {
    return ceil_div(own_pixels(sharing), slots(sharing));
  }

  int64_t batch(const Sharing& sharing) const {
    const int bytes = work_of(job_, job_.kernel.operands[0]).fetched_bytes * sharing.width;
    const int64_t most = std::clamp(256 / std::max(bytes, 1), 1, 16);
    return ceil_div(thread_pixels(sharing), ceil_div(thread_pixels(sharing), most));
  }

  int64_t shared_bytes(const Sharing& sharing) const {
    const int64_t floats =
        hidden_ * (1 + sharing.cluster()) + own_channels(sharing) * (1 + (slots(sharing) | 1));
    return floats * int64_t{sizeof(float)};
  }

  Job job_;
  SqueezeExcite problem_;
  int64_t images_;
  int64_t pixels_;
  int64_t channels_;
  int64_t hidden_;
  int64_t columns_;
};

}  // namespace

std::vector<CudaTactic> squeeze_excite_tactics(const Job& job, const SqueezeExcite& problem) {
  const auto planner = std::make_shared<const SqueezeExcitePlanner>(job, problem);
  std::vector<CudaTactic> tactics;
  const auto add = [&](const std::string& name, const Sharing& sharing) {
    tactics.push_back({{name, cycles_to_microseconds(planner->estimate(sharing))},
                       [planner, sharing] { return planner->launch(sharing); },
                       {sharing.threads, sharing.pixel_splits, sharing.cluster(), sharing.width}});
  };
  add(std::string(general_tactic), {128, 1, 1, 1});
  const int widest =
      widest_pack(job.kernel.operands[0], 16 / static_cast<int>(size_of(job.kernel.factors)));
  for (const int cluster : {1, 4, 8}) {
    for (int pixel_splits = 1; pixel_splits <= cluster; pixel_splits *= 2) {
      for (int width = widest; width >= std::max(widest / 4, 1); width /= 2) {
        for (const int threads : {256, 512}) {
          const Sharing sharing{threads, pixel_splits, cluster / pixel_splits, width};
          if (planner->can_run(sharing)) {
            add(fmt::format("squeeze {}x{} splits {} cluster {}", threads, width, pixel_splits,
                            cluster),
                sharing);
          }
        }
      }
    }
  }
  return tactics;
}

}  // namespace tenon::cuda
