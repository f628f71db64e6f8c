#include "ir/result_chain.h"
#include "lowering/handover.h"

namespace tenon {
namespace {

// One cluster serves an image and reads all the weights, so these must suit a few multiprocessors.
constexpr int64_t max_images = 8;
constexpr int64_t max_image_elements = int64_t{1} << 19;
constexpr int64_t max_weights = int64_t{1} << 17;
constexpr int64_t max_layer_width = 4096;

/// What a sum is multiplied by before it is stored, if that is all that happens to it.
std::optional<double> factor_of(const Schedule& schedule, const Program& result) {
  ResultChain chain(schedule, result);
  const double factor = chain.take_factor();
  return chain.is_at_end() ? std::optional(factor) : std::nullopt;
}

const Contraction* as_small_layer(const Schedule& schedule, const Kernel* kernel) {
  const Contraction* const layer = kernel != nullptr ? as_dense_layer(schedule, *kernel) : nullptr;
  const bool small = layer != nullptr && layer->channels * layer->features <= max_weights &&
                     std::max(layer->channels, layer->features) <= max_layer_width &&
                     layer->sweep.rows() <= max_images;
  return small ? layer : nullptr;
}

void try_squeeze_excite_at(Kernel& last, const Schedule& schedule, const Handovers& handovers) {
  const Contraction* const excite = as_small_layer(schedule, &last);
  const Kernel* const middle =
      excite != nullptr ? handovers.sole_feeder(last.operands[0]) : nullptr;
  const Contraction* const squeeze = as_small_layer(schedule, middle);
  const Kernel* const first =
      squeeze != nullptr ? handovers.sole_feeder(middle->operands[0]) : nullptr;
  const auto* const sum = first != nullptr ? std::get_if<Reduction>(&first->problem) : nullptr;
  if (sum == nullptr || sum->combine != ScalarFunction::add) {
    return;
  }
  const Program& image = first->operands[0];
  const std::optional<double> factor = factor_of(schedule, first->result);
  if (!factor || image.shape[1] == 0 || image.shape[1] * image.shape[2] > max_image_elements) {
    return;
  }
  Kernel merged{SqueezeExcite{*factor},
                {image, middle->operands[1].reshaped({squeeze->channels, squeeze->features}),
                 without_store(middle->result),
                 last.operands[1].reshaped({excite->channels, excite->features})},
                last.result,
                first->sources};
  merge_sources(merged.sources, middle->sources);
  merge_sources(merged.sources, last.sources);
  merged.factors = last.factors;
  last = std::move(merged);
}

}  // namespace

void fuse_squeeze_excites(Schedule& schedule) {
  const Handovers handovers(schedule);
  for (Kernel& kernel : schedule.kernels) {
    try_squeeze_excite_at(kernel, schedule, handovers);
  }
}

}  // namespace tenon
