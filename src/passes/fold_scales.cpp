#include <algorithm>
#include <cmath>
#include <limits>

#include "compose/math.h"
#include "compose/views.h"
#include "ir/levels.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// A convolution or matrix product with constant weights, plus an optional constant shift.
struct Layer {
  Value product;
  int feature_axis;
  int weight_axis;
  std::optional<Tensor> shift;
};

std::optional<Layer> match_product(Value value) {
  const auto* const conv = value.produced_by<Conv>();
  if ((conv == nullptr && value.produced_by<MatMul>() == nullptr) || !value.has_one_use() ||
      value.operand(1).produced_by<Constant>() == nullptr) {
    return std::nullopt;
  }
  // Each layer gets a copy, which the steps of an unrolled loop cannot afford.
  constexpr int max_sharers = 16;
  if (value.operand(1).node->uses > max_sharers) {
    return std::nullopt;
  }
  // Its weights must stay whole.
  if (holds_levels(*value.operand(0).node)) {
    return std::nullopt;
  }
  if (conv != nullptr) {
    return Layer{value, conv->image_axes.axis_of('C'), conv->filter_axes.axis_of('O')};
  }
  return Layer{value, value.rank() - 1, value.operand(1).rank() - 1};
}

std::optional<Layer> match_layer(Value value) {
  if (!is_function(value, F::add) || !value.has_one_use()) {
    return match_product(value);
  }
  for (const int side : {0, 1}) {
    if (auto layer = match_product(value.operand(side))) {
      layer->shift = per_channel(value.operand(1 - side), layer->feature_axis);
      return layer->shift ? layer : std::nullopt;
    }
  }
  return std::nullopt;
}

struct Magnitudes {
  double least = HUGE_VAL;
  double greatest = 0;
};

/// Of the elements that are not zero.
template <typename T>
Magnitudes magnitudes_of(std::span<const T> values) {
  Magnitudes found;
  for (const T value : values) {
    const double magnitude = std::abs(value);
    found.least = std::min(found.least, magnitude == 0 ? HUGE_VAL : magnitude);
    found.greatest = std::max(found.greatest, magnitude);
  }
  return found;
}

Magnitudes magnitudes_of(const Tensor& tensor) {
  return tensor.type() == DataType::f32 ? magnitudes_of(tensor.values<float>())
                                        : magnitudes_of(tensor.values<double>());
}

/// Whether the scale can come first without changing which results overflow, vanish or are NaN.
bool stays_in_range(const Layer& layer, F function, const Tensor& scale) {
  constexpr double limit = 0x1p60;
  if (!std::ranges::all_of(scale.to_vector<double>(), [](double factor) {
        return std::abs(factor) > 1 / limit && std::abs(factor) < limit;
      })) {
    return false;
  }
  const Magnitudes given = magnitudes_of(scale);
  const Magnitudes factors =
      function == F::mul ? given : Magnitudes{1 / given.greatest, 1 / given.least};
  const auto survives = [&](const Tensor& tensor) {
    const Magnitudes elements = magnitudes_of(tensor);
    return elements.least * factors.least >= std::numeric_limits<float>::min() &&
           elements.greatest * factors.greatest < limit;
  };
  return survives(layer.product.operand(1).produced_by<Constant>()->value) &&
         (!layer.shift || survives(*layer.shift));
}

Value apply_to_layer(Builder& builder, const Layer& layer, F function, const Tensor& vector) {
  const Formula operand(builder, builder.constant(vector));
  Value product = layer.product;
  if (function == F::mul || function == F::div) {
    const Formula weights(builder, product.operand(1));
    const Value scaled =
        weights.call(function, along_axis(builder, operand, weights, layer.weight_axis));
    product = builder.add(product.node->op, {product.operand(0), scaled});
    if (!layer.shift) {
      return product;
    }
  }
  const Value shift = Formula(builder, builder.constant(*layer.shift)).call(function, operand);
  return Formula(builder, product) + along_axis(builder, shift, product, layer.feature_axis);
}

std::optional<Value> fold_into_layer(Builder& builder, const Node& node) {
  const auto* const op = node.as<Elementwise>();
  const DataType type = node.type().element;
  // Scaled 16-bit weights would be rounded a second time.
  if (op == nullptr || (type != DataType::f32 && type != DataType::f64)) {
    return std::nullopt;
  }
  const F function = op->function;
  const bool scales = function == F::mul || function == F::div;
  const bool commutes = function == F::mul || function == F::add;
  if (!scales && function != F::add && function != F::sub) {
    return std::nullopt;
  }
  const int side = commutes && is_constant(node.operands[0]) ? 1 : 0;
  std::optional<Layer> layer = match_layer(node.operands[side]);
  // Adding to a bare product is the form that this rule aims for.
  if (!layer || (function == F::add && !layer->shift)) {
    return std::nullopt;
  }
  const auto vector = per_channel(node.operands[1 - side], layer->feature_axis);
  if (!vector || (scales && !stays_in_range(*layer, function, *vector))) {
    return std::nullopt;
  }
  if (function == F::sub && !layer->shift) {
    layer->shift = Tensor(type, vector->shape());
  }
  inherit_sources(builder, node.operands[side]);
  inherit_sources(builder, layer->product);
  return apply_to_layer(builder, *layer, function, *vector);
}

}  // namespace

void fold_scales(Graph& graph) { rewrite(graph, {fold_into_layer}); }

}  // namespace tenon
