// ONNX's normalisations, and the losses that build on them.
#include <algorithm>

#include "compose/indexing.h"
#include "compose/layers.h"
#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"
#include "import/onnx/common.h"

namespace tenon {
namespace {

using F = ScalarFunction;

double read_epsilon(const NodeReader& node) { return node.attribute_or("epsilon", 1e-5); }

/// Before opset 14, asking for a further result meant training. One with no name is not asked for.
bool is_training(const NodeReader& node) {
  const auto unnamed = std::ranges::count(node.source().outputs, "");
  return node.flag("training_mode", node.opset() < 14 && node.output_count() - unnamed > 1);
}

/// In training mode the statistics are the batch's own, and the running ones are results too.
std::vector<Value> import_batch_norm(Builder& builder, const NodeReader& node) {
  const int channel_axis = normalize_axis(1, node.input(0).rank());
  // Before opset 9, each pixel could have parameters of its own, as if it were a channel.
  const bool is_per_pixel = !node.flag("spatial", true) && node.input(1).rank() > 1;
  const auto operand = [&](int number, int axis) {
    return is_per_pixel ? flatten_from(builder, node.input(number), axis) : node.input(number);
  };
  const Value input = operand(0, channel_axis);
  BatchNormParameters parameters{operand(1, 0), operand(2, 0), operand(3, 0), operand(4, 0),
                                 read_epsilon(node)};
  const auto normalized = [&] {
    return reshape(builder, batch_norm(builder, input, channel_axis, parameters), node[0].shape());
  };
  if (!is_training(node)) {
    return {normalized()};
  }
  const Moments moments = channel_moments(builder, input, channel_axis);
  parameters.mean = moments.mean;
  parameters.variance = moments.variance;
  const double momentum = node.attribute_or("momentum", 0.9);
  const auto running = [&](Formula old, Value fresh) {
    const Formula shaped(builder, reshape(builder, fresh, old.shape()));
    return old * momentum + shaped.as(old.element()) * (1 - momentum);
  };
  return {normalized(), running(node[3], moments.mean), running(node[4], moments.variance)};
}

std::vector<Value> import_layer_norm(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const Normalize op{NormalizeKind::standardize, read_axis(node, -1), read_epsilon(node)};
  const Formula scaled = Formula(builder, normalize_trailing(builder, op, input)) * node[1];
  std::vector<Value> results{node.has_input(2) ? scaled + node[2] : scaled};
  if (node.output_count() > 1) {
    const auto [centre, variance] =
        moments_over(builder, input, axes_between(op.axis, input.rank()));
    const DataType type = read_type(node, "stash_type", DataType::f32);
    results.push_back(cast(builder, centre, type));
    results.push_back((Formula(builder, variance) + op.epsilon).call(F::rsqrt).as(type));
  }
  return results;
}

Formula import_rms_norm(Builder& builder, const NodeReader& node) {
  const Formula wide = widened(node[0]);
  const Extents axes = axes_between(read_axis(node, -1), node.input(0).rank());
  const Formula power(builder, mean(builder, wide * wide, axes, true));
  return (wide * (power + read_epsilon(node)).call(F::rsqrt)).as(node[1].element()) * node[1];
}

/// Before opset 21, each group had one scale and one shift.
Value normalize_groups(Builder& builder, const NodeReader& node, const Expr& groups,
                       bool scales_groups) {
  const Value input = node.input(0);
  const Shape& shape = input.shape();
  const Expr pixels = element_count(std::span(shape).subspan(2));
  const Value lines = reshape(builder, input, {shape[0], groups, shape[1] / groups * pixels});
  const Value standardized =
      builder.add(Normalize{NormalizeKind::standardize, 2, read_epsilon(node)}, {lines});
  const Formula unscaled(builder,
                         scales_groups ? standardized : reshape(builder, standardized, shape));
  return reshape(builder,
                 with_bias(node, 2, unscaled * along_axis(builder, node.input(1), unscaled, 1)),
                 shape);
}

Expr channels_of(Value image) { return image.shape()[normalize_axis(1, image.rank())]; }

Value import_instance_norm(Builder& builder, const NodeReader& node) {
  return normalize_groups(builder, node, channels_of(node.input(0)), false);
}

Value import_group_norm(Builder& builder, const NodeReader& node) {
  const auto groups = node.attribute<int64_t>("num_groups");
  const Expr channels = channels_of(node.input(0));
  if (groups < 1 || provably_different(channels % groups, 0)) {
    throw error("{} channels do not divide into {} groups", channels, groups);
  }
  return normalize_groups(builder, node, groups, node.opset() < 21);
}

Formula import_mean_variance_norm(Builder& builder, const NodeReader& node) {
  const auto listed = node.attribute_or<Extents>("axes", {0, 2, 3});
  const auto [centre, variance] = moments_over(
      builder, node.input(0), listed.empty() ? axes_between(0, node.input(0).rank()) : listed);
  const Formula deviation =
      Formula(builder, variance).call(F::sqrt) + node.attribute_or("epsilon", 1e-9);
  return ((widened(node[0]) - centre) / deviation).as(node[0].element());
}

Formula import_lp_norm(Builder& builder, const NodeReader& node) {
  const auto order = node.attribute_or<int64_t>("p", 2);
  if (order != 1 && order != 2) {
    throw error("p must be 1 or 2, not {}", order);
  }
  const Formula wide = widened(node[0]);
  const Formula total(builder, reduce(builder, F::add, order == 1 ? wide.call(F::abs) : wide * wide,
                                      {read_axis(node, -1)}, true));
  const Formula norm = order == 1 ? total : total.call(F::sqrt);
  return where(norm.call(F::equal, 0.0), norm, wide / norm).as(node[0].element());
}

Formula import_local_response_norm(Builder& builder, const NodeReader& node) {
  const auto size = node.attribute<int64_t>("size");
  const Formula wide = widened(node[0]);
  const Formula sums(
      builder, neighbourhood_sums(builder, wide * wide, normalize_axis(1, node.input(0).rank()),
                                  floor_div(size - 1, 2), size / 2));
  const Formula base = sums * (node.attribute_or("alpha", 1e-4) / static_cast<double>(size)) +
                       node.attribute_or("bias", 1.0);
  return (wide * base.call(F::pow, -node.attribute_or("beta", 0.75))).as(node[0].element());
}

/// Applies `along` to each line. Before opset 13, all axes from the given one on made up a line.
Importer over_lines(const std::function<Value(Builder&, Value, int)>& along) {
  return [along](Builder& builder, const NodeReader& node) {
    const Value input = node.input(0);
    if (node.opset() >= 13) {
      return along(builder, input, read_axis(node, -1));
    }
    const int axis = read_axis(node, 1);
    return reshape(builder, along(builder, flatten_from(builder, input, axis), axis),
                   input.shape());
  };
}

template <NormalizeKind kind>
Value normalize_along(Builder& builder, Value input, int axis) {
  return builder.add(Normalize{kind, axis}, {input});
}

Value mark_maximum(Builder& builder, Value input, int axis) {
  const Formula best(builder, position_of_extreme(builder, F::max, input, axis));
  return best.call(F::equal, positions_along(builder, input.shape(), axis)).as(input.element());
}

/// The classes lie along axis 1.
Value likelihood_loss(Builder& builder, const NodeReader& node, Value logarithms) {
  const Formula labels = node[1];
  const Value picked = gather_elements(builder, logarithms, unsqueeze(builder, labels, {1}),
                                       normalize_axis(1, logarithms.rank()));
  Formula losses = Formula(builder, squeeze(builder, picked, {1})).call(F::neg);
  Formula weights(builder, node.has_input(2)
                               ? builder.add(Gather{0}, {node.input(2), labels})
                               : broadcast_to(builder, losses.number(1), labels.shape()));
  if (node.has_attribute("ignore_index")) {
    const Formula is_ignored =
        labels.as(DataType::i64)
            .call(F::equal, dimension_value(builder, node.attribute<int64_t>("ignore_index")));
    weights = where(is_ignored, weights.number(0), weights);
    losses = where(is_ignored, losses.number(0), losses);
  }
  const std::string reduction = read_choice(node, "reduction", {"mean", "sum", "none"});
  const Extents axes = axes_between(0, reduction == "none" ? 0 : node.input(1).rank());
  const Formula total(builder, reduce(builder, F::add, losses * weights, axes, false));
  return reduction == "mean" ? total / reduce(builder, F::add, weights, axes, false) : total;
}

Value import_likelihood_loss(Builder& builder, const NodeReader& node) {
  return likelihood_loss(builder, node, node.input(0));
}

std::vector<Value> import_cross_entropy(Builder& builder, const NodeReader& node) {
  const Value logarithms = normalize_along<NormalizeKind::log_softmax>(builder, node.input(0), 1);
  return {likelihood_loss(builder, node, logarithms), logarithms};
}

}  // namespace

ImporterTable onnx_normalization_importers() {
  return {
      {"BatchNormalization", import_batch_norm},
      {"GroupNormalization", import_group_norm},
      {"Hardmax", over_lines(mark_maximum)},
      {"InstanceNormalization", import_instance_norm},
      {"LRN", import_local_response_norm},
      {"LayerNormalization", import_layer_norm},
      {"LogSoftmax", over_lines(normalize_along<NormalizeKind::log_softmax>)},
      {"LpNormalization", import_lp_norm},
      {"MeanVarianceNormalization", import_mean_variance_norm},
      {"NegativeLogLikelihoodLoss", import_likelihood_loss},
      {"RMSNormalization", import_rms_norm},
      {"Softmax", over_lines(normalize_along<NormalizeKind::softmax>)},
      {"SoftmaxCrossEntropyLoss", import_cross_entropy},
  };
}

}  // namespace tenon
