// What values sizes can take: of expressions, and of the integer tensors that define their symbols.
#pragma once

#include <map>
#include <unordered_map>

#include "ir/graph.h"

namespace tenon {

/// Both ends are included. As reals, so that arithmetic on them never overflows.
struct Interval {
  double low;
  double high;

  bool is_point() const { return low == high; }
};

class SizeRanges {
 public:
  void set(const std::string& symbol, Interval range);

  /// Exact if the symbols have few enough values to try them all. That matters for the sizes of
  /// windows, in which terms that rise and fall with one symbol nearly cancel.
  Interval of(const Expr& value);
  /// Of every element.
  Interval of(Value integers) { return of(integers, 0); }

 private:
  std::optional<Interval> by_trial(const Expr& value) const;
  Interval of(const Atom& atom);
  Interval of(Value integers, int depth);
  Interval of_results(const Node& node, int depth);
  Interval of_totals(ScalarFunction combine, Value terms, const std::vector<int>& axes, int depth);

  std::map<std::string, Interval> symbols_;
  std::map<Expr, Interval> expressions_;
  std::unordered_map<const Node*, Interval> tensors_;
};

}  // namespace tenon
