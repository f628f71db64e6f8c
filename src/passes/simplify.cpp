#include <algorithm>
#include <cmath>

#include "compose/math.h"
#include "ir/levels.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

bool is_power_of_two(double value) {
  int exponent = 0;
  // The bound keeps the reciprocal exact in every real type.
  return std::abs(std::frexp(value, &exponent)) == 0.5 && std::abs(exponent) < 14;
}

/// Every rewrite here gives the same bits, infinities and NaN included.
std::optional<Value> simplify_arithmetic(Builder& builder, const Node& node) {
  const auto* const op = node.as<Elementwise>();
  if (op == nullptr || node.operands.size() != 2) {
    return std::nullopt;
  }
  const F function = op->function;
  const Value left = node.operands[0];
  const std::optional<double> right = uniform_value(node.operands[1]);
  if (function == F::mul && uniform_value(left) == 1) {
    return node.operands[1];
  }
  if (right == 1 && (function == F::mul || function == F::div || function == F::pow)) {
    return left;
  }
  if (right == 2 && function == F::pow) {
    return Formula(builder, left) * left;
  }
  if (right && function == F::div && is_real(left.element()) && is_power_of_two(*right)) {
    return Formula(builder, left) * (1 / *right);
  }
  return std::nullopt;
}

/// A level is never negative.
std::optional<Value> drop_relu_before_level(Builder& builder, const Node& node) {
  if (!makes_levels(node)) {
    return std::nullopt;
  }
  const Value steps = node.operands[0];
  const bool is_relu = is_function(steps, F::max) && uniform_value(steps.operand(1)) == 0;
  return is_relu ? std::optional(builder.add(node.op, {steps.operand(0)})) : std::nullopt;
}

std::optional<Value> simplify_concat(Builder& builder, const Node& node) {
  const auto* const op = node.as<Concat>();
  if (op == nullptr) {
    return std::nullopt;
  }
  std::vector<Value> parts = node.operands;
  std::erase_if(parts, [&](Value part) { return part.shape()[op->axis] == 0; });
  if (parts.size() <= 1) {
    return parts.empty() ? node.operands.front() : parts.front();
  }
  return parts.size() < node.operands.size() ? std::optional(builder.add(*op, parts))
                                             : std::nullopt;
}

/// Exporters write an adaptive pool that changes nothing as a window of one element.
std::optional<Value> drop_unit_pool(Builder& /*builder*/, const Node& node) {
  const auto* const pool = node.as<Pool>();
  if (pool == nullptr || product(pool->sizes) != 1 ||
      pool->window != Window::dense(count_of(pool->sizes))) {
    return std::nullopt;
  }
  return node.operands[0];
}

}  // namespace

void simplify(Graph& graph) {
  // Folding looks through a single view, and the other rules can bring two together.
  rewrite(graph, {fold_shapes, fold_constants, simplify_arithmetic, drop_relu_before_level,
                  simplify_concat, drop_unit_pool, merge_view_pair});
}

}  // namespace tenon
