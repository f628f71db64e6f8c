// The canonical form of expressions, and queries on it. The arithmetic is in expr_arithmetic.cpp.
#include "ir/expr.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/error.h"
#include "ir/quoting.h"

namespace tenon {
namespace {

std::strong_ordering compare(const AtomPointer& left, const AtomPointer& right) {
  if (left == right) {
    return std::strong_ordering::equal;
  }
  return std::tie(left->kind, left->axis, left->name, left->left, left->right) <=>
         std::tie(right->kind, right->axis, right->name, right->left, right->right);
}

std::strong_ordering compare_factors(const Term& left, const Term& right) {
  return std::lexicographical_compare_three_way(left.factors.begin(), left.factors.end(),
                                                right.factors.begin(), right.factors.end(),
                                                compare);
}

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -Bounds::unbounded, Bounds::unbounded));
}

int64_t add_bounds(int64_t left, int64_t right, int64_t infinity) {
  return left == infinity || right == infinity ? infinity : saturate(__int128{left} + right);
}

Bounds multiply_bounds(Bounds left, Bounds right) {
  const auto [low, high] = std::minmax(
      {saturate(__int128{left.low} * right.low), saturate(__int128{left.low} * right.high),
       saturate(__int128{left.high} * right.low), saturate(__int128{left.high} * right.high)});
  return {low, high};
}

Expr leaf(Atom atom) { return Term{1, {std::make_shared<const Atom>(std::move(atom))}}.expr(); }

int64_t evaluate_atom(const Atom& atom, std::span<const int64_t> position) {
  if (atom.kind == Atom::Kind::index) {
    return position[atom.axis];
  }
  const int64_t left = atom.left.evaluate(position);
  const int64_t right = atom.right.evaluate(position);
  switch (atom.kind) {
    case Atom::Kind::floor_div:
      return right > 0 ? floor_div(left, right) : 0;
    case Atom::Kind::mod:
      return right > 0 ? floor_mod(left, right) : 0;
    case Atom::Kind::min:
      return std::min(left, right);
    case Atom::Kind::max:
      return std::max(left, right);
    default:
      fail_invariant("symbols are bound before evaluation");
  }
}

Expr substitute_atom(const Atom& atom, const std::function<Expr(const Atom&)>& replacement) {
  if (atom.kind == Atom::Kind::symbol || atom.kind == Atom::Kind::index) {
    return replacement(atom);
  }
  const Expr left = atom.left.substitute(replacement);
  const Expr right = atom.right.substitute(replacement);
  switch (atom.kind) {
    case Atom::Kind::floor_div:
      return left / right;
    case Atom::Kind::mod:
      return left % right;
    case Atom::Kind::min:
      return min(left, right);
    default:
      return max(left, right);
  }
}

bool is_division(const Atom& atom) {
  return atom.kind == Atom::Kind::floor_div || atom.kind == Atom::Kind::mod;
}

std::string print_atom(const Atom& atom);

std::string print_operand(const Expr& value) {
  const bool bare = value.as_atom() != nullptr || (value.is_constant() && value.constant() >= 0);
  const std::string text = print_polynomial(value, print_atom);
  return bare ? text : "(" + text + ")";
}

std::string print_atom(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::symbol:
      return "$" + (is_identifier(atom.name) ? atom.name : quote(atom.name));
    case Atom::Kind::index:
      return fmt::format("i{}", atom.axis);
    case Atom::Kind::floor_div:
      return fmt::format("({} / {})", print_operand(atom.left), print_operand(atom.right));
    case Atom::Kind::mod:
      return fmt::format("({} % {})", print_operand(atom.left), print_operand(atom.right));
    case Atom::Kind::min:
      return fmt::format("min({}, {})", atom.left, atom.right);
    default:
      return fmt::format("max({}, {})", atom.left, atom.right);
  }
}

}  // namespace

Expr Expr::symbol(std::string name) {
  return leaf({.kind = Atom::Kind::symbol, .name = std::move(name), .bounds{0, Bounds::unbounded}});
}

Expr Expr::index(int axis, const Expr& extent) {
  const int64_t highest = (extent - 1).bounds().high;
  if (highest <= 0) {
    return 0;
  }
  ensure(axis < 64, "an index map has fewer than 64 axes");
  return leaf({.kind = Atom::Kind::index,
               .axis = axis,
               .left = extent,
               .bounds{0, highest},
               .axes = std::uint64_t{1} << axis});
}

Expr Expr::sum(int64_t constant, std::vector<Term> terms) {
  for (Term& term : terms) {
    std::ranges::sort(term.factors,
                      [](const auto& left, const auto& right) { return compare(left, right) < 0; });
  }
  std::ranges::sort(
      terms, [](const Term& left, const Term& right) { return compare_factors(left, right) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (!merged.empty() && compare_factors(merged.back(), term) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  Expr result(constant);
  if (!merged.empty()) {
    result.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  }
  return result;
}

std::span<const Term> Expr::terms() const {
  return is_constant() ? std::span<const Term>() : std::span<const Term>(*terms_);
}

const Atom* Expr::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) {
    return nullptr;
  }
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

Bounds Expr::bounds() const {
  Bounds total{constant_, constant_};
  for (const Term& term : terms()) {
    Bounds part{term.coefficient, term.coefficient};
    for (const AtomPointer& factor : term.factors) {
      part = multiply_bounds(part, factor->bounds);
    }
    total.low = add_bounds(total.low, part.low, -Bounds::unbounded);
    total.high = add_bounds(total.high, part.high, Bounds::unbounded);
  }
  return total;
}

std::uint64_t Expr::axes() const {
  std::uint64_t used = 0;
  for (const Term& term : terms()) {
    for (const AtomPointer& factor : term.factors) {
      used |= factor->axes;
    }
  }
  return used;
}

bool Expr::has_symbols() const {
  return std::ranges::any_of(terms(), [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const AtomPointer& atom) {
      return atom->kind == Atom::Kind::symbol || atom->left.has_symbols() ||
             atom->right.has_symbols();
    });
  });
}

int Expr::complexity() const {
  int atoms = 0;
  for (const Term& term : terms()) {
    for (const AtomPointer& factor : term.factors) {
      atoms += factor->complexity;
    }
  }
  return atoms;
}

Expr Expr::substitute(const std::function<Expr(const Atom&)>& replacement) const {
  Expr total = constant_;
  for (const Term& term : terms()) {
    Expr part = term.coefficient;
    for (const AtomPointer& factor : term.factors) {
      part *= substitute_atom(*factor, replacement);
    }
    total += part;
  }
  return total;
}

int64_t Expr::evaluate(std::span<const int64_t> position) const {
  int64_t total = constant_;
  for (const Term& term : terms()) {
    int64_t part = term.coefficient;
    for (const AtomPointer& factor : term.factors) {
      part *= evaluate_atom(*factor, position);
    }
    total += part;
  }
  return total;
}

std::strong_ordering Expr::operator<=>(const Expr& other) const {
  if (constant_ != other.constant_ || terms_ == other.terms_) {
    return constant_ <=> other.constant_;
  }
  const std::span<const Term> mine = terms();
  const std::span<const Term> theirs = other.terms();
  return std::lexicographical_compare_three_way(
      mine.begin(), mine.end(), theirs.begin(), theirs.end(), [](const Term& a, const Term& b) {
        return a.coefficient != b.coefficient ? a.coefficient <=> b.coefficient
                                              : compare_factors(a, b);
      });
}

Expr at_position(const Expr& value, std::span<const Expr> coordinates) {
  return value.substitute([&](const Atom& atom) {
    return atom.kind == Atom::Kind::index ? coordinates[atom.axis] : Expr::symbol(atom.name);
  });
}

Expr with_bindings(const Expr& value, const Bindings& bindings) {
  return value.substitute([&](const Atom& atom) {
    if (atom.kind == Atom::Kind::index) {
      return Expr::index(atom.axis, with_bindings(atom.left, bindings));
    }
    const auto found = bindings.find(atom.name);
    return found == bindings.end() ? Expr::symbol(atom.name) : found->second;
  });
}

void collect_symbols(const Expr& value, Symbols& symbols) {
  // An unrolled loop's extents share their parts, which as a tree would double with each step.
  std::set<const Atom*> seen;
  const auto collect = [&](const auto& self, const Expr& part) -> void {
    for (const Term& term : part.terms()) {
      for (const AtomPointer& atom : term.factors) {
        if (atom->kind == Atom::Kind::symbol) {
          symbols.insert(atom->name);
        } else if (atom->kind == Atom::Kind::index || seen.insert(atom.get()).second) {
          self(self, atom->left);
          self(self, atom->right);
        }
      }
    }
  };
  collect(collect, value);
}

std::optional<Extents> linear_strides(const Expr& value, int rank) {
  Extents strides(rank, 0);
  for (const Term& term : value.terms()) {
    if (term.factors.size() != 1 || term.factors.front()->kind != Atom::Kind::index) {
      return std::nullopt;
    }
    strides.at(term.factors.front()->axis) = term.coefficient;
  }
  return strides;
}

std::string print_polynomial(const Expr& value,
                             const std::function<std::string(const Atom&)>& print_atom) {
  std::string text;
  const auto append = [&](int64_t coefficient, std::vector<std::string> factors) {
    const std::string digits = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    if (digits != "1" || factors.empty()) {
      factors.insert(factors.begin(), digits);
    }
    if (!text.empty()) {
      text += coefficient < 0 ? " - " : " + ";
    } else if (coefficient < 0) {
      text += "-";
    }
    text += fmt::to_string(fmt::join(factors, " * "));
  };
  for (const Term& term : value.terms()) {
    std::vector<std::string> factors;
    factors.reserve(term.factors.size());
    for (const AtomPointer& factor : term.factors) {
      factors.push_back(print_atom(*factor));
    }
    append(term.coefficient, std::move(factors));
  }
  if (value.constant() != 0 || text.empty()) {
    append(value.constant(), {});
  }
  return text;
}

std::string to_string(const Expr& value) {
  const std::string text = print_polynomial(value, print_atom);
  const bool enclosed = value.as_atom() != nullptr && is_division(*value.as_atom());
  return enclosed ? text.substr(1, text.size() - 2) : text;
}

}  // namespace tenon
