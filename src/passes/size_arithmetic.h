#pragma once

#include <map>

#include "compose/math.h"

namespace tenon {

/// Computes expressions with tensors, once each of their symbols is a scalar tensor.
class SizeArithmetic {
 public:
  explicit SizeArithmetic(Builder& builder) : builder_(builder) {}

  void define(const std::string& symbol, Value value);

  /// An expression without index variables.
  Formula scalar(const Expr& value) { return over({}, value); }
  /// An expression at each position of the static `shape`, over which its index variables range.
  /// The result has extent 1 along the axes that it does not depend on, or is a scalar.
  Formula over(const Shape& shape, const Expr& value);

 private:
  Formula of_atom(const Shape& shape, const Atom& atom);
  Formula sum(const Shape& shape, const std::vector<Term>& terms);

  Builder& builder_;
  /// Each symbol's place in the order of definition.
  std::map<std::string, int> places_;
  std::map<Expr, Value> scalars_;
};

/// `shape` with extent 1 along the axes that have no bit in `axes`.
Shape only_axes(Shape shape, std::uint64_t axes);

}  // namespace tenon
