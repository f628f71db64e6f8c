// Arithmetic on expressions. Every rule here is an identity over the variables' ranges, and makes
// its result smaller or moves it toward the digit form (x / a) % b.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ir/expr.h"

namespace tenon {
namespace {

Expr make_atom(Atom::Kind kind, const Expr& left, const Expr& right, Bounds bounds) {
  if (bounds.low == bounds.high) {
    return bounds.low;
  }
  Atom atom{.kind = kind,
            .left = left,
            .right = right,
            .bounds = bounds,
            .axes = left.axes() | right.axes(),
            .complexity = 1 + left.complexity() + right.complexity()};
  return Term{1, {std::make_shared<const Atom>(std::move(atom))}}.expr();
}

Expr plain_sum(const Expr& left, const Expr& right) {
  std::vector<Term> terms(left.terms().begin(), left.terms().end());
  terms.insert(terms.end(), right.terms().begin(), right.terms().end());
  return Expr::sum(checked_add(left.constant(), right.constant()), std::move(terms));
}

Expr atom_expr(const AtomPointer& atom) { return Term{1, {atom}}.expr(); }

/// The term without one of its factors.
Expr cofactor(Term term, std::size_t factor) {
  term.factors.erase(term.factors.begin() + static_cast<std::ptrdiff_t>(factor));
  return term.expr();
}

const Atom* sole_factor(const Term& term, Atom::Kind kind) {
  const bool matches = term.factors.size() == 1 && term.factors.front()->kind == kind;
  return matches ? term.factors.front().get() : nullptr;
}

bool has_terms_of(const Expr& whole, const Expr& part) {
  const Expr rest = plain_sum(whole, -part);
  return !part.is_constant() && rest.terms().size() + part.terms().size() == whole.terms().size();
}

/// Joins neighbouring digits of one number: m * (x / m) + x % m is x,
/// and m * (x / m % n) + x % m is x % (m * n).
std::optional<Expr> join_digits(const Expr& sum, const Term& term, std::size_t factor) {
  const Atom& low = *term.factors[factor];
  const Expr weight = cofactor(term, factor);
  const Expr high_weight = weight * low.right;
  const Expr quotient = low.left / low.right;
  const Expr rest = plain_sum(sum, -term.expr());
  if (const Expr high = high_weight * quotient; has_terms_of(rest, high)) {
    return plain_sum(rest, -high) + weight * low.left;
  }
  for (const Term& other : rest.terms()) {
    const Atom* const digit = sole_factor(other, Atom::Kind::mod);
    if (digit != nullptr && other.expr() == high_weight * (quotient % digit->right)) {
      const Expr joined = weight * (low.left % (low.right * digit->right));
      if (joined.complexity() < low.complexity + digit->complexity) {
        return plain_sum(rest, -other.expr()) + joined;
      }
    }
  }
  return std::nullopt;
}

/// The quotient of a term by a divisor of one term, if there is no remainder.
std::optional<Term> divide_exactly(Term term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0) {
    return std::nullopt;
  }
  term.coefficient /= divisor.coefficient;
  for (const AtomPointer& wanted : divisor.factors) {
    const auto found = std::ranges::find(term.factors, atom_expr(wanted), atom_expr);
    if (found == term.factors.end()) {
      return std::nullopt;
    }
    term.factors.erase(found);
  }
  return term;
}

/// A value as `divisor * quotient + rest`, where `rest` keeps the terms that are no multiples.
struct Split {
  Expr quotient;
  Expr rest;
};

Split split_multiples(const Expr& value, const Expr& divisor) {
  if (value == divisor) {
    return {1, 0};
  }
  const bool constant = divisor.is_constant();
  if (!constant && (divisor.terms().size() != 1 || divisor.constant() != 0)) {
    return {0, value};
  }
  const Term unit = constant ? Term{divisor.constant(), {}} : divisor.terms().front();
  std::vector<Term> quotient;
  std::vector<Term> rest;
  for (const Term& term : value.terms()) {
    if (auto part = divide_exactly(term, unit)) {
      quotient.push_back(std::move(*part));
    } else {
      rest.push_back(term);
    }
  }
  const int64_t whole = constant ? floor_div(value.constant(), unit.coefficient) : 0;
  return {Expr::sum(whole, std::move(quotient)),
          Expr::sum(value.constant() - whole * unit.coefficient, std::move(rest))};
}

/// The quotient, if the ranges leave only one.
std::optional<int64_t> known_quotient(const Expr& value, const Expr& divisor) {
  if (divisor.is_constant()) {
    const Bounds bounds = value.bounds();
    const int64_t lowest = floor_div(bounds.low, divisor.constant());
    return lowest == floor_div(bounds.high, divisor.constant()) ? std::optional(lowest)
                                                                : std::nullopt;
  }
  if (value == 0 || (provably_nonnegative(value) && provably_nonnegative(divisor - value - 1))) {
    return 0;
  }
  return std::nullopt;
}

/// A value as `step * coarse + fine`, with `fine` below `step` and `step` a factor of the divisor.
struct Coarsening {
  int64_t step;
  Expr coarse;
  Expr fine;
};

std::optional<Coarsening> coarsen(const Expr& value, int64_t divisor) {
  std::optional<Coarsening> best;
  for (const Term& term : value.terms()) {
    const int64_t step = std::gcd(term.coefficient, divisor);
    if (step == 1 || (best && best->step >= step)) {
      continue;
    }
    const Split split = split_multiples(value, step);
    if (const auto carry = known_quotient(split.rest, step)) {
      best = Coarsening{step, split.quotient + *carry, split.rest - *carry * step};
    }
  }
  return best;
}

Bounds quotient_bounds(Bounds value, const Expr& divisor) {
  if (!divisor.is_constant()) {
    return {std::min<int64_t>(value.low, 0), std::max<int64_t>(value.high, 0)};
  }
  const auto divide = [&](int64_t bound) {
    return std::abs(bound) == Bounds::unbounded ? bound : floor_div(bound, divisor.constant());
  };
  return {divide(value.low), divide(value.high)};
}

/// Divides a value that has no multiples of the constant divisor left.
std::optional<Expr> simplify_quotient(const Expr& value, int64_t divisor) {
  if (const auto coarser = coarsen(value, divisor)) {
    return coarser->coarse / (divisor / coarser->step);
  }
  for (const Term& term : value.terms()) {
    const Atom* const inner = sole_factor(term, Atom::Kind::floor_div);
    if (inner != nullptr && term.coefficient == 1 && inner->right.is_constant()) {
      const Expr others = plain_sum(value, -term.expr());
      return plain_sum(inner->left, inner->right * others) / (inner->right * divisor);
    }
  }
  const Atom* const inner = value.as_atom();
  if (inner != nullptr && inner->kind == Atom::Kind::mod && inner->right.is_constant() &&
      inner->right.constant() % divisor == 0) {
    return inner->left / divisor % (inner->right.constant() / divisor);
  }
  return std::nullopt;
}

std::optional<Expr> simplify_remainder(const Expr& value, int64_t divisor) {
  for (const Term& term : value.terms()) {
    const Atom* const inner = sole_factor(term, Atom::Kind::mod);
    if (inner != nullptr && inner->right.is_constant() &&
        checked_multiply(term.coefficient, inner->right.constant()) % divisor == 0) {
      return plain_sum(plain_sum(value, -term.expr()), term.coefficient * inner->left) % divisor;
    }
  }
  if (const auto coarser = coarsen(value, divisor)) {
    return plain_sum(coarser->step * (coarser->coarse % (divisor / coarser->step)), coarser->fine);
  }
  return std::nullopt;
}

void require_valid_divisor(const Expr& divisor) {
  if (divisor.bounds().high < 0) {
    throw error("a size is divided by {}", divisor);
  }
}

/// An upper bound of a factor that is never negative, in terms of symbols where that is tighter.
Expr symbolic_ceiling(const AtomPointer& atom) {
  switch (atom->kind) {
    case Atom::Kind::index:
      return atom->left - 1;
    case Atom::Kind::mod:
      return atom->axes != 0 ? atom->right - 1 : atom_expr(atom);
    default:
      return atom_expr(atom);
  }
}

}  // namespace

Expr operator+(const Expr& left, const Expr& right) {
  if (left.is_constant() && right.is_constant()) {
    return checked_add(left.constant(), right.constant());
  }
  Expr sum = plain_sum(left, right);
  if (left.is_constant() || right.is_constant()) {
    return sum;
  }
  for (const Term& term : sum.terms()) {
    for (std::size_t factor = 0; factor < term.factors.size(); ++factor) {
      if (term.factors[factor]->kind != Atom::Kind::mod) {
        continue;
      }
      if (auto joined = join_digits(sum, term, factor)) {
        return *joined;
      }
    }
  }
  return sum;
}

Expr operator-(const Expr& left, const Expr& right) { return left + -right; }

Expr operator-(const Expr& operand) { return operand * -1; }

Expr operator*(const Expr& left, const Expr& right) {
  std::vector<Term> terms;
  for (const Term& first : left.terms()) {
    terms.push_back({checked_multiply(first.coefficient, right.constant()), first.factors});
    for (const Term& second : right.terms()) {
      Term both{checked_multiply(first.coefficient, second.coefficient), first.factors};
      both.factors.insert(both.factors.end(), second.factors.begin(), second.factors.end());
      terms.push_back(std::move(both));
    }
  }
  for (const Term& second : right.terms()) {
    terms.push_back({checked_multiply(second.coefficient, left.constant()), second.factors});
  }
  return Expr::sum(checked_multiply(left.constant(), right.constant()), std::move(terms));
}

Expr operator/(const Expr& dividend, const Expr& divisor) {
  require_valid_divisor(divisor);
  if (divisor == 0) {
    return 0;
  }
  const auto [quotient, rest] = split_multiples(dividend, divisor);
  if (const auto known = known_quotient(rest, divisor)) {
    return quotient + *known;
  }
  if (divisor.is_constant()) {
    if (const auto simpler = simplify_quotient(rest, divisor.constant())) {
      return plain_sum(quotient, *simpler);
    }
  }
  const Bounds bounds = quotient_bounds(rest.bounds(), divisor);
  return plain_sum(quotient, make_atom(Atom::Kind::floor_div, rest, divisor, bounds));
}

Expr operator%(const Expr& dividend, const Expr& divisor) {
  require_valid_divisor(divisor);
  if (divisor == 0) {
    return 0;
  }
  const Expr rest = split_multiples(dividend, divisor).rest;
  if (const auto known = known_quotient(rest, divisor)) {
    return rest - divisor * *known;
  }
  if (divisor.is_constant()) {
    if (auto simpler = simplify_remainder(rest, divisor.constant())) {
      return *simpler;
    }
  }
  return make_atom(Atom::Kind::mod, rest, divisor, {0, (divisor - 1).bounds().high});
}

Expr min(const Expr& left, const Expr& right) {
  if (provably_nonnegative(right - left)) {
    return left;
  }
  if (provably_nonnegative(left - right)) {
    return right;
  }
  const Bounds bounds{std::min(left.bounds().low, right.bounds().low),
                      std::min(left.bounds().high, right.bounds().high)};
  return make_atom(Atom::Kind::min, std::min(left, right), std::max(left, right), bounds);
}

Expr max(const Expr& left, const Expr& right) {
  if (provably_nonnegative(left - right)) {
    return left;
  }
  if (provably_nonnegative(right - left)) {
    return right;
  }
  const Bounds bounds{std::max(left.bounds().low, right.bounds().low),
                      std::max(left.bounds().high, right.bounds().high)};
  return make_atom(Atom::Kind::max, std::min(left, right), std::max(left, right), bounds);
}

bool provably_nonnegative(const Expr& value) {
  if (value.bounds().low >= 0) {
    return true;
  }
  // Numeric bounds lose that an index stays below a symbolic extent, so put in that extent.
  Expr lowest = value.constant();
  for (const Term& term : value.terms()) {
    const bool falls =
        term.coefficient < 0 &&
        std::ranges::all_of(
            term.factors, [](const AtomPointer& factor) { return factor->bounds.low >= 0; });
    Expr part = term.coefficient;
    for (const AtomPointer& factor : term.factors) {
      part *= falls ? symbolic_ceiling(factor) : atom_expr(factor);
    }
    lowest = plain_sum(lowest, part);
  }
  return lowest.bounds().low >= 0;
}

bool provably_different(const Expr& left, const Expr& right) {
  const Bounds difference = (left - right).bounds();
  return difference.low > 0 || difference.high < 0;
}

}  // namespace tenon
