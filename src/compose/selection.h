// Running totals, ranks, scatters and filters, as compositions of Scan, Sort and Scatter.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace tenon {

struct ScanOptions {
  /// Leaves each element out of its own total.
  bool exclusive = false;
  bool reverse = false;
};

Value scan(Builder& builder, ScalarFunction combine, Value input, int axis,
           const ScanOptions& options = {});

/// The positions of each whole line's elements, in sorted order.
Value sorted_order(Builder& builder, Value keys, int axis, bool descending = false);

/// A value that no other comes after, so that a stable sort leaves padding of it at the end.
double last_in_order(DataType type, bool descending);

struct TopElements {
  Value values;
  Value positions;
};

/// The `count` largest or smallest elements along `axis`, best first. The earlier wins a tie.
TopElements top_elements(Builder& builder, Value input, int axis, const Expr& count, bool largest);

/// The first or last position of the greatest or least element along `axis`, which keeps an extent
/// of 1. NaN counts as the worst number.
Value position_of_extreme(Builder& builder, ScalarFunction extreme, Value input, int axis,
                          bool takes_last = false);

/// Combines each slice of `updates` into the row of `data` that `rows` names at the same place.
/// Rows out of range are ignored. With `sorted`, the rows are known not to decrease.
Value scatter_rows(Builder& builder, ScalarFunction combine, Value data, Value rows, Value updates,
                   bool sorted = false);
/// The same for the slices at the coordinates that the last axis of `positions` lists.
Value scatter_nd(Builder& builder, ScalarFunction combine, Value data, Value positions,
                 Value updates, bool from_end);
/// The inverse of gather_elements.
Value scatter_elements(Builder& builder, ScalarFunction combine, Value data, Value positions,
                       Value updates, int axis);

/// How many of a vector of truth values are true, as a scalar.
Value count_true(Builder& builder, Value mask);
/// The positions at which a vector of truth values is true.
Value true_positions(Builder& builder, Value mask);
/// The mask that `count` is the count_true of, if it visibly is.
std::optional<Value> counted_mask(Value count);
/// Whether `positions` visibly are the first positions at which `mask` is true.
bool lists_true_positions(Value positions, Value mask);

/// The coordinates of each element that is not zero, a row for each.
Value nonzero_coordinates(Builder& builder, Value input);
/// For each element of a vector, the position of the first one that equals it.
Value first_occurrences(Builder& builder, Value values);

/// The different values of a vector, in the order in which they first occur.
struct DistinctValues {
  /// Where each first occurs.
  Value firsts;
  /// Which of them each element is.
  Value places;
  Value counts;
};

DistinctValues distinct_values(Builder& builder, Value values, DataType index_type);

}  // namespace tenon
