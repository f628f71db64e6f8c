#include "passes/grids.h"

#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

bool is_number(const Span& span) { return span.low == span.high; }

/// A number, such as a clamp's bound or a pad's fill, is taken to lie on the other's steps.
double shared_step(const Span& left, const Span& right) {
  if (is_number(left) || is_number(right)) {
    return is_number(left) ? right.step : left.step;
  }
  return left.step == right.step ? left.step : 0;
}

Span hull(const Span& left, const Span& right) {
  return {std::min(left.low, right.low), std::max(left.high, right.high), shared_step(left, right)};
}

Span scaled(const Span& span, double factor) {
  if (!std::isnormal(factor)) {
    return {};
  }
  const auto [low, high] = std::minmax({span.low * factor, span.high * factor});
  return {low, high, span.step * std::abs(factor)};
}

Span sum(const Span& left, const Span& right) {
  return {left.low + right.low, left.high + right.high, shared_step(left, right)};
}

Span of_function(F function, const std::vector<Span>& operands) {
  const Span& first = operands.front();
  const Span& last = operands.back();
  switch (function) {
    case F::add:
      return sum(first, last);
    case F::sub:
      return sum(first, scaled(last, -1));
    case F::mul:
      if (is_number(first)) {
        return scaled(last, first.low);
      }
      return is_number(last) ? scaled(first, last.low) : Span{};
    case F::div:
      return is_number(last) ? scaled(first, 1 / last.low) : Span{};
    case F::max:
      return {std::max(first.low, last.low), std::max(first.high, last.high),
              shared_step(first, last)};
    case F::min:
      return {std::min(first.low, last.low), std::min(first.high, last.high),
              shared_step(first, last)};
    case F::floor:
      return {std::floor(first.low), std::floor(first.high), 1};
    case F::round:
      return {std::rint(first.low), std::rint(first.high), 1};
    case F::select:
      return hull(operands[1], last);
    default:
      return {};
  }
}

Span of_combination(F combine, const Span& terms) {
  if (combine == F::max || combine == F::min) {
    return terms;
  }
  return combine == F::add && terms.low >= 0 ? Span{.low = 0} : Span{};
}

Span of_op(const Node& node, const std::vector<Span>& operands) {
  if (const auto* const op = node.as<Elementwise>()) {
    return of_function(op->function, operands);
  }
  if (const auto* const view = node.as<View>()) {
    return view->map.guards.empty() ? operands[0] : hull(operands[0], {view->fill, view->fill});
  }
  if (const auto* const pool = node.as<Pool>()) {
    return of_combination(pool->combine, operands[0]);
  }
  if (const auto* const reduce = node.as<Reduce>()) {
    return of_combination(reduce->combine, operands[0]);
  }
  if (node.as<Concat>() != nullptr) {
    return std::accumulate(operands.begin(), operands.end(), operands[0], hull);
  }
  return node.as<Cast>() != nullptr ? operands[0] : Span{};
}

/// Integers wrap round where they leave their type.
Span as_integers(const Span& span, DataType type) {
  const Span whole{identity_of(F::max, type), identity_of(F::min, type), 1};
  const bool fits = span.low >= whole.low && span.high <= whole.high;
  return fits ? Span{std::trunc(span.low), std::trunc(span.high), 1} : whole;
}

}  // namespace

std::optional<Grid> Grid::over(double low, double high) {
  // The reciprocal of a step must be a float too.
  constexpr double least_step = 1e-30;
  const double step = (std::max(high, 0.0) - std::min(low, 0.0)) / last_level;
  if (!std::isfinite(step) || step < least_step) {
    return std::nullopt;
  }
  return Grid{step, std::rint(std::max(-low, 0.0) / step)};
}

std::optional<Grid> Span::grid() const {
  const std::optional<Grid> finest = step > 0 ? Grid::over(low, high) : std::nullopt;
  constexpr double rounding = 1.001;
  if (!finest || finest->step > step * rounding) {
    return finest;
  }
  return Grid{step, std::rint(std::max(-low, 0.0) / step)};
}

std::unordered_map<const Node*, Span> find_spans(const Graph& graph) {
  std::unordered_map<const Node*, Span> spans;
  for (const auto& node : graph.nodes()) {
    Span& span = spans[node.get()];
    if (node->results.size() != 1) {
      continue;
    }
    if (const std::optional<double> number = uniform_value(node->value())) {
      span = {*number, *number};
      continue;
    }
    std::vector<Span> operands(node->operands.size());
    std::ranges::transform(node->operands, operands.begin(),
                           [&](Value operand) { return spans.at(operand.node); });
    span = of_op(*node, operands);
    if (is_integer(node->type().element)) {
      span = as_integers(span, node->type().element);
    } else if (node->type().element == DataType::boolean) {
      span = {0, 1, 1};
    }
  }
  return spans;
}

}  // namespace tenon
