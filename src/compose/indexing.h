// Picking and padding by values that may be known only at run time.
#pragma once

#include "compose/math.h"

namespace tenon {

/// Refuses constant positions outside `[first, end)`. Those found only at run time give zeros.
void require_positions_within(Value positions, const Expr& first, const Expr& end);

/// A row-major offset with one more axis. It is negative if it was, or if the position is out of
/// range, so that it gathers zeros.
Formula next_offset(Formula offset, Formula position, Value extent);

/// A tensor as a table, and some of its rows. A row is negative where a position is out of range.
struct Slices {
  Value table;
  Value rows;
};

/// What gather_elements and gather_nd pick.
Slices elements_at(Builder& builder, Value source, Value positions, int axis);
Slices slices_at(Builder& builder, Value source, Value positions, int64_t batch_rank,
                 bool from_end);

/// The element of `source` at each place of `positions`, with that position along `axis`.
Value gather_elements(Builder& builder, Value source, Value positions, int axis);

/// The slices of `source` at the coordinates that the last axis of `positions` lists. The first
/// `batch_rank` axes are common to both. With `from_end`, negative coordinates count from the end.
Value gather_nd(Builder& builder, Value source, Value positions, int64_t batch_rank, bool from_end);

/// A Gather along `axis` whose first `batch_rank` axes are common to both operands.
Value gather_batched(Builder& builder, Value source, Value positions, int axis, int batch_rank);

/// Reverses the first elements along `axis`: as many as `lengths` has for each example.
Value reverse_sequences(Builder& builder, Value input, Value lengths, int axis, int batch_axis);

/// Along a new axis of `depth` elements, true at the position that each index names.
Value one_hot_mask(Builder& builder, Value indices, const Expr& depth, int64_t axis);

/// Pads with the one element of `fill`.
Value pad_with(Builder& builder, Value input, const Shape& before, const Shape& after, Value fill);

}  // namespace tenon
