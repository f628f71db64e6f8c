// The many ways to move elements, each as a View. Importers and the network API share them.
// Every function checks its arguments, and throws Error in terms that a model's author knows.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace tenon {

/// One extent of `shape` may be -1, which stands for whatever is left.
Value reshape(Builder& builder, Value input, Shape shape);
/// Makes one axis of all those from `axis` on.
Value flatten_from(Builder& builder, Value input, int axis);
Value transpose(Builder& builder, Value input, const Extents& permutation);
Value swap_last_axes(Builder& builder, Value input);
/// A transpose that keeps the other axes in their order.
Value move_axis(Builder& builder, Value input, int64_t from, int64_t to);
/// Inserts axes of extent 1 at the given places of the result.
Value unsqueeze(Builder& builder, Value input, const Extents& axes);
/// Removes axes, which must have extent 1.
Value squeeze(Builder& builder, Value input, const Extents& axes);
/// Removes every axis of extent 1.
Value squeeze_all(Builder& builder, Value input);

/// The common shape under NumPy's rules. An unknown extent may turn out to be 1.
Shape broadcast_shapes(Builder& builder, const Shape& left, const Shape& right);
/// Zero if `extent` broadcasts to `target`, which `broadcast_to` requires.
Expr broadcast_misfit(const Expr& extent, const Expr& target);
Value broadcast_to(Builder& builder, Value input, const Shape& shape);
/// Lays a vector along one axis of `like`, and broadcasts it over the others.
Value along_axis(Builder& builder, Value vector, Value like, int axis);
Value tile(Builder& builder, Value input, const Shape& repeats);

/// `count` positions along an axis, from `first` on, `step` apart.
struct Range {
  Expr first;
  Expr count;
  int64_t step = 1;
};

/// Beyond any axis. Exporters write "to the end" as the largest integer, which would overflow.
constexpr int64_t max_extent = int64_t{1} << 40;

/// Python's `start:stop:step` on an axis of this extent.
Range python_range(const Expr& extent, const std::optional<Expr>& start,
                   const std::optional<Expr>& stop, int64_t step);
/// A position that counts from the end if it is negative, checked against the extent.
Expr checked_position(Builder& builder, const Expr& position, const Expr& extent);
Value slice(Builder& builder, Value input, int axis, const Range& range);
Value reversed(Builder& builder, Value input, int axis);
std::vector<Value> split(Builder& builder, Value input, int axis, const Shape& sizes);

constexpr int max_split_parts = 1 << 16;
/// A number of parts to split into, as a model gives it.
int checked_part_count(int64_t count);

enum class PadMode : std::uint8_t { constant, reflect, symmetric, edge, wrap };

/// Negative amounts crop.
Value pad(Builder& builder, Value input, const Shape& before, const Shape& after,
          PadMode mode = PadMode::constant, double fill = 0);

Value concatenate(Builder& builder, const std::vector<Value>& inputs, int64_t axis);

}  // namespace tenon
