#include <algorithm>

#include "compose/math.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;
using Pair = std::pair<Value, Value>;

/// A node's operands, in each order that means the same, if it applies `function`.
std::vector<Pair> operands_of(const Node& node, F function) {
  const auto* const op = node.as<Elementwise>();
  if (op == nullptr || op->function != function) {
    return {};
  }
  std::vector<Pair> pairs{{node.operands[0], node.operands[1]}};
  if (function == F::add || function == F::mul) {
    pairs.emplace_back(node.operands[1], node.operands[0]);
  }
  return pairs;
}

/// The lines of `input` along `axis`.
struct Lines {
  Value input;
  int axis;

  bool operator==(const Lines&) const = default;
};

std::optional<Lines> as_mean(Value value) {
  const bool divides = is_function(value, F::div);
  const auto* const sum =
      divides || is_function(value, F::mul) ? value.operand(0).produced_by<Reduce>() : nullptr;
  if (sum == nullptr || sum->combine != F::add || sum->axes.size() != 1) {
    return std::nullopt;
  }
  const Lines lines{value.operand(0).operand(0), sum->axes.front()};
  const Expr& length = lines.input.shape()[lines.axis];
  const auto count = static_cast<double>(length.constant());
  const bool matches =
      length.is_constant() && uniform_value(value.operand(1)) == (divides ? count : 1 / count);
  return matches ? std::optional(lines) : std::nullopt;
}

/// What a view repeats along one axis, if it does nothing else.
std::optional<Value> as_repeated(Value value) {
  const auto* const view = value.produced_by<View>();
  if (view == nullptr || value.operand(0).rank() != value.rank()) {
    return std::nullopt;
  }
  IndexMap repeating = IndexMap::identity(value.shape());
  for (int axis = 0; axis < value.rank(); ++axis) {
    const Expr& extent = value.operand(0).shape()[axis];
    if (extent == 1) {
      repeating.source[axis] = 0;
    } else if (extent != value.shape()[axis]) {
      return std::nullopt;
    }
  }
  return view->map == repeating ? std::optional(value.operand(0)) : std::nullopt;
}

std::optional<Lines> as_repeated_mean(Value value) {
  const std::optional<Value> mean = as_repeated(value);
  return mean ? as_mean(*mean) : std::nullopt;
}

/// x - mean(x)
std::optional<Lines> as_centred(Value value) {
  const std::optional<Lines> lines =
      is_function(value, F::sub) ? as_repeated_mean(value.operand(1)) : std::nullopt;
  return lines && lines->input == value.operand(0) ? lines : std::nullopt;
}

struct Deviation {
  Lines lines;
  double epsilon;

  Formula standardize(Builder& builder) const {
    const Normalize op{NormalizeKind::standardize, lines.axis, epsilon};
    return {builder, builder.add(op, {lines.input})};
  }
};

/// `root` of a variance plus epsilon, repeated along its lines.
std::optional<Deviation> as_deviation(Value value, F root) {
  const std::optional<Value> rooted = as_repeated(value);
  if (!rooted || !is_function(*rooted, root)) {
    return std::nullopt;
  }
  for (const auto& [variance, addend] : operands_of(*rooted->operand(0).node, F::add)) {
    const std::optional<double> epsilon = uniform_value(addend);
    const std::optional<Lines> squares = as_mean(variance);
    if (!epsilon || !squares || !is_function(squares->input, F::mul) ||
        squares->input.operand(0) != squares->input.operand(1)) {
      continue;
    }
    const std::optional<Lines> lines = as_centred(squares->input.operand(0));
    if (lines && lines->axis == squares->axis && lines->input.shape() == value.shape()) {
      return Deviation{*lines, *epsilon};
    }
  }
  return std::nullopt;
}

/// (x - mean) / sqrt(variance + epsilon), or the same with a reciprocal root.
std::optional<Value> find_quotient(Builder& builder, const Node& node) {
  for (const auto& [function, root] : {std::pair{F::div, F::sqrt}, std::pair{F::mul, F::rsqrt}}) {
    for (const auto& [centred, other] : operands_of(node, function)) {
      const std::optional<Deviation> deviation = as_deviation(other, root);
      if (deviation && as_centred(centred) == deviation->lines) {
        inherit_sources(builder, centred);
        return deviation->standardize(builder);
      }
    }
  }
  return std::nullopt;
}

/// Keras's (x - mean) * (rsqrt(variance + epsilon) * scale).
std::optional<Value> find_scaled_quotient(Builder& builder, const Node& node) {
  for (const auto& [centred, factor] : operands_of(node, F::mul)) {
    for (const auto& [inverse, scale] : operands_of(*factor.node, F::mul)) {
      const std::optional<Deviation> deviation = as_deviation(inverse, F::rsqrt);
      if (deviation && as_centred(centred) == deviation->lines) {
        inherit_sources(builder, centred);
        return deviation->standardize(builder) * scale;
      }
    }
  }
  return std::nullopt;
}

/// The shift in `shift - mean * factor`, or in `-mean * factor + shift`.
std::optional<Value> shift_in(Value offset, Value factor, const Lines& lines) {
  const auto is_multiple = [&](Value value, const auto& is_other) {
    return std::ranges::any_of(operands_of(*value.node, F::mul), [&](const Pair& pair) {
      return pair.second == factor && is_other(pair.first);
    });
  };
  const auto is_mean = [&](Value value) { return as_repeated_mean(value) == lines; };
  const auto is_negated_mean = [&](Value value) {
    const std::optional<Value> negated = as_repeated(value);
    return negated && is_function(*negated, F::neg) && as_mean(negated->operand(0)) == lines;
  };
  if (is_function(offset, F::sub) && is_multiple(offset.operand(1), is_mean)) {
    return offset.operand(0);
  }
  for (const auto& [moved, shift] : operands_of(*offset.node, F::add)) {
    if (is_multiple(moved, is_negated_mean)) {
      return shift;
    }
  }
  return std::nullopt;
}

/// TensorFlow's x * factor + offset, with factor = rsqrt(variance + epsilon) * scale.
std::optional<Value> find_factor_and_offset(Builder& builder, const Node& node) {
  for (const auto& [scaled, offset] : operands_of(node, F::add)) {
    for (const auto& [input, factor] : operands_of(*scaled.node, F::mul)) {
      for (const auto& [inverse, scale] : operands_of(*factor.node, F::mul)) {
        const std::optional<Deviation> deviation = as_deviation(inverse, F::rsqrt);
        const std::optional<Value> shift = deviation && deviation->lines.input == input
                                               ? shift_in(offset, factor, deviation->lines)
                                               : std::nullopt;
        if (shift) {
          inherit_sources(builder, scaled);
          return deviation->standardize(builder) * scale + *shift;
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace

void find_layer_norms(Graph& graph) {
  rewrite(graph, {find_quotient, find_scaled_quotient, find_factor_and_offset});
}

}  // namespace tenon
