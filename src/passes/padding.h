// Tensors whose extents are known only at run time, held in tensors of their upper-bound shapes.
// The real elements come first along each axis. The padding after them may hold anything.
#pragma once

#include "passes/pad_to_bounds.h"
#include "passes/size_arithmetic.h"
#include "passes/size_ranges.h"

namespace tenon {

/// The sizes of a graph that is being padded, and what can be built with them.
class Padding {
 public:
  Padding(Builder& builder, const Capacities& capacities)
      : builder_(builder), capacities_(capacities), arithmetic_(builder) {}

  /// Gives a symbol its range ahead of its definition, for an input whose shape mentions it.
  void declare(const Extent& extent);
  /// Returns the symbol's value. `count` is the Extent's operand, and `padded_count` its copy.
  Value define(const Extent& extent, Value count, Value padded_count);

  /// Takes over a size that has a capacity within a nested graph. `needed` is its greatest value
  /// there.
  void adopt(const SizeReport::Size& size, Value needed);
  const Capacities& capacities() const { return capacities_; }

  /// With the symbols replaced that can have only one value.
  Expr settled(const Expr& value) const { return with_bindings(value, fixed_); }
  Interval range(const Expr& value) { return ranges_.of(settled(value)); }
  /// The padded extent. Symbols that leave it without a bound get capacities.
  int64_t bound(const Expr& extent);
  Shape bounds(const Shape& shape);
  /// Whether an axis of this extent has no padding.
  bool is_full(const Expr& extent) { return range(extent).is_point(); }

  Formula scalar(const Expr& value) { return arithmetic_.scalar(settled(value)); }
  /// An expression's value at each position of the static `shape`, but not broadcast to it.
  Formula over(const Shape& shape, const Expr& value) {
    return arithmetic_.over(shape, restated(value, shape));
  }

  /// The same elements with more or less padding.
  Value fitted(Value padded, const Shape& shape);
  /// With `fill` in the padding of these axes. `extents` is the real shape.
  Value masked(Value padded, const Shape& extents, const std::vector<int>& axes, double fill);
  /// A view whose map may mention symbols, padded to `shape`.
  Value viewed(Value padded, const IndexMap& map, const Shape& shape, double fill);

  /// The sizes that have capacities or are in `wanted`, in the order of their definition.
  std::vector<SizeReport::Size> sizes(const Symbols& wanted) const;

 private:
  struct Definition {
    std::string symbol;
    std::optional<int64_t> capacity;
    /// How many symbols had been defined when the capacity first mattered.
    int defined_before_use = 0;
  };

  /// With its index variables ranging over the padded `shape`.
  Expr restated(const Expr& value, const Shape& shape) const;
  Value gathered(Value padded, IndexMap map, double fill);

  Builder& builder_;
  const Capacities& capacities_;
  SizeRanges ranges_;
  SizeArithmetic arithmetic_;
  Bindings fixed_;
  std::vector<Definition> definitions_;
};

}  // namespace tenon
