// With z the standardised row, (z * scale + shift) W is z (scale W) + shift W. Once the mean of
// each column is taken off scale W, a row's own mean drops out of the product too. What is left of
// the norm is to divide each row of sums by its deviation, which the product's kernel can measure.
#include <algorithm>

#include "base/thread_pool.h"
#include "ir/result_chain.h"
#include "lowering/handover.h"

namespace tenon {
namespace {

using Kind = Instruction::Kind;

// Every tile of columns measures its rows anew. Beyond these, that costs as much as a kernel does.
constexpr int64_t max_row_length = 512;
constexpr double max_operations = 2.5e9;
/// Kernels pad other rows with zeros, which would be measured too.
constexpr int64_t row_step = 16;
/// Folded weights must stay well inside the range of halves.
constexpr float max_weight = 1e4F;

/// A layer norm's scale and shift.
struct Affine {
  std::vector<double> scale;
  std::vector<double> shift;
};

Tensor floats_of(const Schedule& schedule, const Program& load) {
  return load_everywhere(schedule.constant_behind(load)->data, load, DataType::f32);
}

std::optional<Affine> as_affine(const Schedule& schedule, const Program& result) {
  ResultChain chain(schedule, result);
  const auto take = [&](ScalarFunction function, double otherwise) {
    const std::optional<Program> load = chain.take_per_column(function);
    return load ? floats_of(schedule, *load).to_vector<double>()
                : std::vector<double>(result.shape.back(), otherwise);
  };
  Affine affine{take(ScalarFunction::mul, 1), take(ScalarFunction::add, 0)};
  return chain.is_at_end() ? std::optional(std::move(affine)) : std::nullopt;
}

struct DenseLayer {
  Tensor weights;
  Tensor bias;
};

/// The weights scaled and centred, and what the shift adds to each column.
DenseLayer fold(const Tensor& original, const Affine& affine) {
  constexpr int64_t strip = 128;
  const int64_t columns = original.shape().back();
  const int rows = count_of(affine.scale);
  const std::span<const float> weights = original.values<float>();
  Tensor folded(DataType::f32, original.shape());
  std::vector<double> bias(columns);
  parallel_for(ceil_div(columns, strip), [&](int64_t task) {
    const int64_t first = task * strip;
    const int64_t end = std::min(first + strip, columns);
    std::array<double, strip> means{};
    for (int row = 0; row < rows; ++row) {
      const double share = affine.scale[row] / rows;
      for (int64_t column = first; column < end; ++column) {
        means[column - first] += share * weights[row * columns + column];
        bias[column] += affine.shift[row] * weights[row * columns + column];
      }
    }
    const std::span<float> target = folded.values<float>();
    for (int row = 0; row < rows; ++row) {
      for (int64_t column = first; column < end; ++column) {
        const double scaled = affine.scale[row] * weights[row * columns + column];
        target[row * columns + column] = static_cast<float>(scaled - means[column - first]);
      }
    }
  });
  return {folded, Tensor::from({columns}, bias).cast(DataType::f32)};
}

/// Rounds to halves whose columns still sum to zero, or a row's mean would leak into its results.
/// The smallest weight of each column, whose last digit is the finest, takes up the difference.
Tensor rounded_to_zero_sums(const Tensor& weights) {
  Tensor rounded = weights.cast(DataType::f16).cast(DataType::f32);
  const std::span<float> values = rounded.values<float>();
  const auto columns = static_cast<std::size_t>(weights.shape().back());
  std::vector<double> sums(columns);
  std::vector<float*> smallest(columns, nullptr);
  for (std::size_t row = 0; row < values.size(); row += columns) {
    for (std::size_t column = 0; column < columns; ++column) {
      float& weight = values[row + column];
      sums[column] += weight;
      if (smallest[column] == nullptr || std::abs(weight) < std::abs(*smallest[column])) {
        smallest[column] = &weight;
      }
    }
  }
  for (std::size_t column = 0; column < columns; ++column) {
    *smallest[column] -= static_cast<float>(sums[column]);
  }
  return rounded.cast(DataType::f16);
}

Instruction load_new_constant(Schedule& schedule, const Tensor& value, const Expr& offset) {
  schedule.buffers.push_back({Buffer::Role::constant, value.type(), value.size(), value});
  return {.kind = Kind::load,
          .type = value.type(),
          .buffer = count_of(schedule.buffers) - 1,
          .offset = offset};
}

/// The program with `bias` added to its accumulator first.
Program with_bias(const Program& result, const Instruction& bias) {
  Program biased{result.shape};
  const int sums = biased.append({.kind = Kind::accumulator, .type = bias.type});
  const int total = biased.append({.kind = Kind::apply,
                                   .type = bias.type,
                                   .operands{sums, biased.append(bias)},
                                   .function = ScalarFunction::add});
  std::vector<int> new_numbers;
  for (Instruction step : result.instructions) {
    step.operands = permuted(new_numbers, step.operands);
    new_numbers.push_back(step.kind == Kind::accumulator ? total : biased.append(std::move(step)));
  }
  return biased;
}

void try_layer_norm_at(Kernel& last, Schedule& schedule, const Handovers& handovers) {
  const Contraction* const product = as_dense_layer(schedule, last);
  const Kernel* const norm = product != nullptr ? handovers.feeder(last.operands[0]) : nullptr;
  const auto* const kind = norm != nullptr ? std::get_if<Normalization>(&norm->problem) : nullptr;
  if (kind == nullptr || kind->kind != NormalizeKind::standardize ||
      product->channels > max_row_length || product->channels % row_step != 0 ||
      last.factors != DataType::f16 || operations_of(last) > max_operations) {
    return;
  }
  const Program& rows = norm->operands[0];
  const std::optional<Affine> affine = as_affine(schedule, norm->result);
  if (!affine || !rows.strides_in_place() ||
      schedule.buffers[rows.as_load()->buffer].type != DataType::f16) {
    return;
  }
  Program& filter = last.operands[1];
  const auto [weights, bias] = fold(floats_of(schedule, filter), *affine);
  if (!std::ranges::all_of(weights.values<float>(),
                           [](float weight) { return std::abs(weight) < max_weight; })) {
    return;
  }
  filter.instructions = {load_new_constant(schedule, rounded_to_zero_sums(weights),
                                           row_major_offset(to_shape(filter.shape)))};
  last.operands[0] = rows.reshaped(last.operands[0].shape);
  last.result =
      with_bias(last.result, load_new_constant(schedule, bias, Expr::index(2, product->features)));
  std::get<Contraction>(last.problem).row_epsilon = kind->epsilon;
  Sources sources = norm->sources;
  merge_sources(sources, last.sources);
  last.sources = std::move(sources);
}

}  // namespace

void fuse_layer_norms(Schedule& schedule) {
  const Handovers handovers(schedule);
  for (Kernel& kernel : schedule.kernels) {
    try_layer_norm_at(kernel, schedule, handovers);
  }
}

}  // namespace tenon
