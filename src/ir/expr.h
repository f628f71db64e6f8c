#pragma once

#include <fmt/format.h>

#include <compare>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/numbers.h"
#include "base/plain_formatter.h"

namespace tenon {

struct Atom;
struct Term;

/// The least and greatest value of an expression. `unbounded` stands for infinity.
struct Bounds {
  static constexpr int64_t unbounded = std::numeric_limits<int64_t>::max();
  int64_t low = 0;
  int64_t high = 0;
};

/// An immutable integer expression: a dimension, or one coordinate of an index map.
///
/// It is kept as a polynomial over atoms, sorted, so that equal sums compare equal. An index
/// variable carries its extent, which lets every operation simplify as it builds.
class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)

  /// An extent that is unknown until shapes are bound. It is never negative.
  static Expr symbol(std::string name);
  /// The coordinate along `axis`, from 0 to `extent` - 1.
  static Expr index(int axis, const Expr& extent);
  /// The sum of `constant` and `terms`, which may come in any order.
  static Expr sum(int64_t constant, std::vector<Term> terms);

  bool is_constant() const { return terms_ == nullptr; }
  /// The constant summand: the whole value if `is_constant()`.
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  /// The atom, if the expression is nothing more.
  const Atom* as_atom() const;

  Bounds bounds() const;
  /// A bit for each axis whose index variable occurs.
  std::uint64_t axes() const;
  bool depends_on(int axis) const { return ((axes() >> axis) & 1) != 0; }
  bool has_symbols() const;
  /// The number of atoms at any depth: a measure of the cost of evaluation.
  int complexity() const;

  /// Rebuilds the expression with each symbol and index variable replaced.
  Expr substitute(const std::function<Expr(const Atom&)>& replacement) const;
  /// The value at a position. No symbols may remain.
  int64_t evaluate(std::span<const int64_t> position) const;

  std::strong_ordering operator<=>(const Expr& other) const;
  bool operator==(const Expr& other) const { return (*this <=> other) == 0; }

 private:
  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

/// What a polynomial cannot take apart.
struct Atom {
  enum class Kind : std::uint8_t { symbol, index, floor_div, mod, min, max };

  Kind kind;
  std::string name;
  int axis = 0;
  /// The operands; for an index variable, `left` is its extent.
  Expr left;
  Expr right;
  Bounds bounds;
  std::uint64_t axes = 0;
  int complexity = 1;
};

using AtomPointer = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient;
  std::vector<AtomPointer> factors;

  Expr expr() const { return Expr::sum(0, {*this}); }
};

Expr operator+(const Expr& left, const Expr& right);
Expr operator-(const Expr& left, const Expr& right);
Expr operator-(const Expr& operand);
Expr operator*(const Expr& left, const Expr& right);
/// Division and remainder round toward minus infinity. A divisor must not be negative; a symbolic
/// one that turns out to be zero, which happens only for empty tensors, gives zero.
Expr operator/(const Expr& dividend, const Expr& divisor);
Expr operator%(const Expr& dividend, const Expr& divisor);
Expr min(const Expr& left, const Expr& right);
Expr max(const Expr& left, const Expr& right);

inline Expr& operator+=(Expr& left, const Expr& right) { return left = left + right; }
inline Expr& operator*=(Expr& left, const Expr& right) { return left = left * right; }
inline Expr ceil_div(const Expr& dividend, const Expr& divisor) {
  return (dividend + divisor - 1) / divisor;
}

bool provably_nonnegative(const Expr& value);
bool provably_different(const Expr& left, const Expr& right);

/// Replaces the index variable of each axis by `coordinates[axis]`.
Expr at_position(const Expr& value, std::span<const Expr> coordinates);

using Bindings = std::map<std::string, Expr>;

/// Replaces the symbols that `bindings` names.
Expr with_bindings(const Expr& value, const Bindings& bindings);

using Symbols = std::set<std::string>;

/// Adds the symbols that an expression mentions, also in the extents of its index variables.
void collect_symbols(const Expr& value, Symbols& symbols);

/// The coefficient of each of `rank` index variables, if the expression is linear in them.
std::optional<Extents> linear_strides(const Expr& value, int rank);

/// Prints a sum of products, leaving the atoms to `print_atom`.
std::string print_polynomial(const Expr& value,
                             const std::function<std::string(const Atom&)>& print_atom);

std::string to_string(const Expr& value);

}  // namespace tenon

template <>
struct fmt::formatter<tenon::Expr> : tenon::PlainFormatter {
  auto format(const tenon::Expr& value, fmt::format_context& context) const {
    return write(tenon::to_string(value), context);
  }
};
