#include <algorithm>
#include <optional>

#include "lowering/handover.h"

namespace tenon {
namespace {

using Kind = Instruction::Kind;

/// On a GPU, a row of queries and one of results must fit in a warp's registers. Longer ones make
/// the products outweigh the scores' trips to memory anyway.
constexpr int64_t max_head_size = 256;
constexpr int64_t max_length = int64_t{1} << 24;

/// A batched matrix product of floats.
const Contraction* as_product(const Kernel& kernel) {
  const auto* const product = std::get_if<Contraction>(&kernel.problem);
  if (product == nullptr || kernel.operands[0].type() != DataType::f32 || product->channels == 0 ||
      kernel.factors == DataType::u8) {
    return nullptr;
  }
  const SweepAxis& line = product->sweep.axes[2];
  const Extents& image = kernel.operands[0].shape;
  const bool plain = product->sweep.taps() == 1 && line.stride == 1 && line.padding == 0 &&
                     product->sweep.is_planar() && image[3] == 1 &&
                     product->sweep.axes[1].output == 1 && !product->sweep.axes[1].pads() &&
                     line.input == line.output;
  return plain ? product : nullptr;
}

/// Whether a softmax's results become zero where they are NaN, as PyTorch has it for rows that are
/// wholly masked. Nothing if it does anything else to them.
std::optional<bool> zeroes_nan(const Program& value) {
  const auto at = [&](int number) -> const Instruction& { return value.instructions[number]; };
  const auto is_result = [&](int number) { return at(number).kind == Kind::accumulator; };
  const Instruction& last = value.instructions.back();
  if (last.kind == Kind::accumulator) {
    return false;
  }
  if (last.kind != Kind::apply || last.function != ScalarFunction::select) {
    return std::nullopt;
  }
  const Instruction& test = at(last.operands[0]);
  const Instruction& fill = at(last.operands[1]);
  const bool matches = test.kind == Kind::apply && test.function == ScalarFunction::not_equal &&
                       std::ranges::all_of(test.operands, is_result) &&
                       fill.kind == Kind::constant && fill.value == 0 &&
                       is_result(last.operands[2]);
  return matches ? std::optional(true) : std::nullopt;
}

void try_attention_at(Kernel& last, const LoweringTarget& target, const Handovers& handovers) {
  const Contraction* const weighing = as_product(last);
  const Kernel* const softmax =
      weighing != nullptr ? handovers.sole_feeder(last.operands[0]) : nullptr;
  const auto* const normalization =
      softmax != nullptr ? std::get_if<Normalization>(&softmax->problem) : nullptr;
  if (normalization == nullptr || normalization->kind != NormalizeKind::softmax) {
    return;
  }
  const Kernel* const first = handovers.sole_feeder(softmax->operands[0]);
  const Contraction* const scoring = first != nullptr ? as_product(*first) : nullptr;
  const std::optional<bool> zeroes = zeroes_nan(without_store(softmax->result));
  if (scoring == nullptr || !zeroes || scoring->groups != weighing->groups ||
      product(first->result.shape) * int64_t{sizeof(float)} < target.cache_bytes ||
      std::max(scoring->channels, weighing->features) > max_head_size ||
      std::max(scoring->features, scoring->groups * scoring->sweep.rows()) > max_length) {
    return;
  }
  const int64_t groups = scoring->groups;
  const int64_t keys = scoring->features;
  const Shape transposed{groups, scoring->channels, keys};
  Kernel merged{
      Attention{*zeroes},
      {first->operands[0].reshaped({groups, scoring->sweep.rows(), scoring->channels}),
       first->operands[1]
           .reshaped(to_extents(transposed))
           .reindexed(IndexMap::transpose(transposed, {0, 2, 1})),
       last.operands[1].reshaped({groups, keys, weighing->features}), without_store(first->result)},
      last.result,
      first->sources};
  merge_sources(merged.sources, softmax->sources);
  merge_sources(merged.sources, last.sources);
  merged.factors = last.factors;
  last = std::move(merged);
}

}  // namespace

void fuse_attention(Schedule& schedule, const LoweringTarget& target) {
  const Handovers handovers(schedule);
  for (Kernel& kernel : schedule.kernels) {
    try_attention_at(kernel, target, handovers);
  }
}

}  // namespace tenon
