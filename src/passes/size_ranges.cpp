#include "passes/size_ranges.h"

#include <algorithm>
#include <cmath>

namespace tenon {
namespace {

using F = ScalarFunction;

constexpr Interval everything{-HUGE_VAL, HUGE_VAL};
constexpr Interval nothing{HUGE_VAL, -HUGE_VAL};

Interval point(double value) { return {value, value}; }

Interval hull(Interval left, Interval right) {
  return {std::min(left.low, right.low), std::max(left.high, right.high)};
}

Interval apply(F function, Interval left, Interval right) {
  const auto times = [](double first, double second) {
    return first == 0 || second == 0 ? 0 : first * second;
  };
  switch (function) {
    case F::add:
      return {left.low + right.low, left.high + right.high};
    case F::sub:
      return {left.low - right.high, left.high - right.low};
    case F::neg:
      return {-left.high, -left.low};
    case F::mul: {
      const auto [low, high] =
          std::minmax({times(left.low, right.low), times(left.low, right.high),
                       times(left.high, right.low), times(left.high, right.high)});
      return {low, high};
    }
    case F::floor_div:
      if (right.is_point() && right.low > 0) {
        return {std::floor(left.low / right.low), std::floor(left.high / right.low)};
      }
      return right.low >= 0 ? hull(left, point(0)) : everything;
    case F::floor_mod:
      return right.low > 0 ? Interval{0, right.high - 1} : everything;
    case F::min:
      return {std::min(left.low, right.low), std::min(left.high, right.high)};
    case F::max:
      return {std::max(left.low, right.low), std::max(left.high, right.high)};
    case F::select:
      return hull(left, right);
    default:
      return everything;
  }
}

Interval range_of(DataType type) {
  if (type == DataType::boolean) {
    return {0, 1};
  }
  return {identity_of(F::max, type), identity_of(F::min, type)};
}

}  // namespace

void SizeRanges::set(const std::string& symbol, Interval range) {
  if (!symbols_.insert_or_assign(symbol, range).second) {
    expressions_.clear();
  }
}

std::optional<Interval> SizeRanges::by_trial(const Expr& value) const {
  constexpr double max_work = 1 << 22;
  Symbols symbols;
  collect_symbols(value, symbols);
  // A symbol that occurs once cannot cancel.
  if (value.axes() != 0 || value.complexity() <= count_of(symbols) + 1 ||
      count_of(symbols) > max_rank) {
    return std::nullopt;
  }
  double work = value.complexity();
  Extents counts;
  Bindings variables;
  for (const std::string& symbol : symbols) {
    const Interval range = symbols_.at(symbol);
    work *= range.high - range.low + 1;
    if (!(work <= max_work && range.high <= max_work)) {
      return std::nullopt;
    }
    counts.push_back(static_cast<int64_t>(range.high - range.low) + 1);
    variables[symbol] =
        static_cast<int64_t>(range.low) + Expr::index(count_of(counts) - 1, counts.back());
  }
  const Expr function = with_bindings(value, variables);
  Interval found = nothing;
  for_each_position(counts, [&](const Extents& position) {
    found = hull(found, point(static_cast<double>(function.evaluate(position))));
  });
  return found;
}

Interval SizeRanges::of(const Expr& value) {
  Interval total = point(static_cast<double>(value.constant()));
  if (value.is_constant()) {
    return total;
  }
  if (const auto known = expressions_.find(value); known != expressions_.end()) {
    return known->second;
  }
  for (const Term& term : value.terms()) {
    Interval part = point(static_cast<double>(term.coefficient));
    for (const AtomPointer& factor : term.factors) {
      part = apply(F::mul, part, of(*factor));
    }
    total = apply(F::add, total, part);
  }
  return expressions_[value] = total.is_point() ? total : by_trial(value).value_or(total);
}

Interval SizeRanges::of(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::symbol:
      if (!symbols_.contains(atom.name)) {
        throw error("the size ${} is used before it is defined", atom.name);
      }
      return symbols_.at(atom.name);
    case Atom::Kind::index:
      return {0, std::max(of(atom.left).high - 1, 0.0)};
    case Atom::Kind::floor_div:
      // Expressions never divide by a negative number.
      return apply(F::floor_div, of(atom.left), apply(F::max, of(atom.right), point(0)));
    case Atom::Kind::mod:
      return {0, std::max(of(atom.right).high - 1, 0.0)};
    default:
      return apply(atom.kind == Atom::Kind::min ? F::min : F::max, of(atom.left), of(atom.right));
  }
}

Interval SizeRanges::of(Value integers, int depth) {
  constexpr int max_depth = 64;
  const Interval possible = range_of(integers.element());
  if (!is_integer(integers.element()) || integers.node->results.size() > 1 || depth > max_depth) {
    return possible;
  }
  if (const auto known = tensors_.find(integers.node); known != tensors_.end()) {
    return known->second;
  }
  // What leaves its type's range wraps round.
  const Interval found = of_results(*integers.node, depth + 1);
  const bool fits =
      possible.low <= found.low && found.low <= found.high && found.high <= possible.high;
  return tensors_[integers.node] = fits ? found : possible;
}

Interval SizeRanges::of_totals(F combine, Value terms, const std::vector<int>& axes, int depth) {
  const Interval count = of(element_count(permuted(terms.shape(), axes)));
  if (combine == F::add) {
    return apply(F::mul, {0, count.high}, of(terms, depth));
  }
  const Interval of_none = count.low > 0 ? nothing : point(identity_of(combine, terms.element()));
  return combine == F::mul ? everything : hull(of(terms, depth), of_none);
}

Interval SizeRanges::of_results(const Node& node, int depth) {
  const auto operand = [&](std::size_t number) { return of(node.operands[number], depth); };
  Interval found = nothing;
  if (const auto* const constant = node.as<Constant>()) {
    for (const double element : constant->value.to_vector<double>()) {
      found = hull(found, point(element));
    }
  } else if (const auto* const dims = node.as<Dims>()) {
    for (const Expr& element : dims->values) {
      found = hull(found, of(element));
    }
  } else if (node.as<Concat>() != nullptr || node.as<Cast>() != nullptr) {
    for (const Value part : node.operands) {
      found = hull(found, of(part, depth));
    }
  } else if (const auto* const iota = node.as<Iota>()) {
    found = of(iota->map.source.front());
  } else if (const auto* const view = node.as<View>()) {
    found = hull(operand(0), view->map.guards.empty() ? nothing : point(view->fill));
  } else if (node.as<Gather>() != nullptr) {
    found = hull(operand(0), point(0));
  } else if (const auto* const op = node.as<Elementwise>()) {
    const std::size_t last = node.operands.size() - 1;
    found = apply(op->function, operand(last == 0 ? 0 : last - 1), operand(last));
  } else if (const auto* const reduce = node.as<Reduce>()) {
    found = of_totals(reduce->combine, node.operands[0], reduce->axes, depth);
  } else if (const auto* const scan = node.as<Scan>()) {
    found = of_totals(scan->combine, node.operands[0], {scan->axis}, depth);
  } else if (node.as<Plugin>() != nullptr) {
    found = everything;
  } else if (const auto* const sort = node.as<Sort>()) {
    found = {0, of(node.operands[0].shape()[sort->axis]).high - 1};
  }
  return found;
}

}  // namespace tenon
