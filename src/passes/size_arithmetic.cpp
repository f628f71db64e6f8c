#include "passes/size_arithmetic.h"

#include <algorithm>

#include "compose/sizes.h"
#include "compose/views.h"

namespace tenon {

using F = ScalarFunction;

Shape only_axes(Shape shape, std::uint64_t axes) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = (axes >> axis & 1) != 0 ? shape[axis] : 1;
  }
  return shape;
}

void SizeArithmetic::define(const std::string& symbol, Value value) {
  places_.emplace(symbol, count_of(places_));
  scalars_[Expr::symbol(symbol)] = value;
}

Formula SizeArithmetic::over(const Shape& shape, const Expr& value) {
  if (!value.has_symbols()) {
    return {builder_, value.is_constant()
                          ? dimension_value(builder_, value)
                          : builder_.add(Iota{{only_axes(shape, value.axes()), {value}}})};
  }
  if (const auto known = scalars_.find(value); known != scalars_.end()) {
    return {builder_, known->second};
  }
  Expr plain = value.constant();
  std::map<int64_t, std::vector<Term>> by_coefficient;
  for (const Term& term : value.terms()) {
    if (term.expr().has_symbols()) {
      by_coefficient[term.coefficient].push_back({1, term.factors});
    } else {
      plain += term.expr();
    }
  }
  std::optional<Formula> total = plain == 0 ? std::nullopt : std::optional(over(shape, plain));
  for (const auto& [coefficient, terms] : by_coefficient) {
    const Expr unscaled = Expr::sum(0, terms);
    Formula part = unscaled == value ? sum(shape, terms) : over(shape, unscaled);
    part = coefficient == 1 ? part : part * scalar(coefficient);
    total = total ? *total + part : part;
  }
  if (value.axes() == 0) {
    scalars_[value] = *total;
  }
  return *total;
}

Formula SizeArithmetic::sum(const Shape& shape, const std::vector<Term>& terms) {
  const auto is_symbol = [](const Term& term) {
    return term.factors.size() == 1 && term.factors[0]->kind == Atom::Kind::symbol;
  };
  // The length of a concatenation. As a reduction, in the order of its parts, it can be batched
  // with them.
  if (terms.size() > 1 && std::ranges::all_of(terms, is_symbol)) {
    std::map<int, Value> ordered;
    for (const Term& term : terms) {
      ordered[places_.at(term.factors[0]->name)] = scalar(term.expr());
    }
    std::vector<Value> parts;
    parts.reserve(ordered.size());
    for (const auto& entry : ordered) {
      parts.push_back(unsqueeze(builder_, entry.second, {0}));
    }
    return {builder_, reduce(builder_, F::add, concatenate(builder_, parts, 0), {0}, false)};
  }
  std::optional<Formula> total;
  for (const Term& term : terms) {
    Formula part = of_atom(shape, *term.factors.front());
    for (const AtomPointer& factor : std::span(term.factors).subspan(1)) {
      part = part * of_atom(shape, *factor);
    }
    total = total ? *total + part : part;
  }
  return *total;
}

Formula SizeArithmetic::of_atom(const Shape& shape, const Atom& atom) {
  static const std::map<Atom::Kind, F> functions{{Atom::Kind::floor_div, F::floor_div},
                                                 {Atom::Kind::mod, F::floor_mod},
                                                 {Atom::Kind::min, F::min},
                                                 {Atom::Kind::max, F::max}};
  if (atom.kind == Atom::Kind::symbol) {
    const auto known = scalars_.find(Expr::symbol(atom.name));
    if (known == scalars_.end()) {
      throw error("the size ${} is used before it is defined", atom.name);
    }
    return {builder_, known->second};
  }
  if (atom.kind == Atom::Kind::index) {
    return over(shape, Expr::index(atom.axis, shape[atom.axis]));
  }
  const Formula left = over(shape, atom.left);
  return left.call(functions.at(atom.kind), over(shape, atom.right));
}

}  // namespace tenon
