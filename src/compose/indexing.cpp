#include "compose/indexing.h"

#include <cmath>

#include "compose/math.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// A position out of range must not land in another line, so its offset becomes negative.
Formula if_within(Formula position, Value extent, Value offset) {
  const Value nowhere = position.number(-1);
  return where(position < 0.0, nowhere, where(position < extent, offset, nowhere));
}

Value picked(Builder& builder, const Slices& slices) {
  return builder.add(Gather{0}, {slices.table, slices.rows});
}

}  // namespace

void require_positions_within(Value positions, const Expr& first, const Expr& end) {
  const std::optional<Tensor> known = constant_value(positions);
  if (!known || !first.is_constant() || !end.is_constant()) {
    return;
  }
  for (const int64_t position : known->to_vector<int64_t>()) {
    if (position < first.constant() || position >= end.constant()) {
      throw error("the index {} is outside an axis of {}", position, end);
    }
  }
}

Formula next_offset(Formula offset, Formula position, Value extent) {
  return if_within(position, extent, offset * extent + position);
}

Slices elements_at(Builder& builder, Value source, Value positions, int axis) {
  if (positions.rank() != source.rank()) {
    throw error("the indices {} differ in rank from {}", positions, source);
  }
  Expr line_start = 0;
  Expr stride = 1;
  Expr step;
  for (int other = source.rank() - 1; other >= 0; --other) {
    const Expr& extent = positions.shape()[other];
    if (other == axis) {
      step = stride;
    } else if ((extent - source.shape()[other]).bounds().low > 0) {
      throw error("the indices {} are larger than {}", positions, source);
    } else {
      line_start = line_start + Expr::index(other, extent) * stride;
    }
    stride = stride * source.shape()[other];
  }
  const Formula along(builder, cast(builder, positions, DataType::i64));
  const Formula offsets =
      along * dimension_value(builder, step) + builder.add(Iota{{positions.shape(), {line_start}}});
  return {reshape(builder, source, {stride}),
          if_within(along, dimension_value(builder, source.shape()[axis]), offsets)};
}

Slices slices_at(Builder& builder, Value source, Value positions, int64_t batch_rank,
                 bool from_end) {
  const int last = positions.rank() - 1;
  if (batch_rank < 0 || batch_rank > last || !is_integer(positions.element()) ||
      !positions.shape()[last].is_constant() ||
      batch_rank + positions.shape()[last].constant() > source.rank()) {
    throw error("the indices {} do not fit {}", positions, source);
  }
  const Shape places(positions.shape().begin(), positions.shape().end() - 1);
  const std::span extents(source.shape());
  for (int axis = 0; axis < batch_rank; ++axis) {
    builder.require_equal(places[axis], extents[axis], [&] {
      return error("the batch axes of {} and {} differ", positions, source);
    });
  }
  const std::vector<Expr> place = index_variables(places);
  const Expr batch = linearize(std::span(place).first(batch_rank), extents.first(batch_rank));
  Formula offsets(builder, builder.add(Iota{{places, {batch}}}));
  const Value wide = cast(builder, positions, DataType::i64);
  const int64_t depth = positions.shape()[last].constant();
  for (int64_t number = 0; number < depth; ++number) {
    const Value extent = dimension_value(builder, extents[batch_rank + number]);
    const Formula given(builder, squeeze(builder, slice(builder, wide, last, {number, 1}), {last}));
    const Formula along = from_end ? where(given < 0.0, given + extent, given) : given;
    offsets = next_offset(offsets, along, extent);
  }
  Shape slices(extents.begin() + batch_rank + depth, extents.end());
  slices.insert(slices.begin(), element_count(extents.first(batch_rank + depth)));
  return {reshape(builder, source, slices), offsets};
}

Value gather_elements(Builder& builder, Value source, Value positions, int axis) {
  return picked(builder, elements_at(builder, source, positions, axis));
}

Value gather_nd(Builder& builder, Value source, Value positions, int64_t batch_rank,
                bool from_end) {
  return picked(builder, slices_at(builder, source, positions, batch_rank, from_end));
}

Value gather_batched(Builder& builder, Value source, Value positions, int axis, int batch_rank) {
  if (batch_rank < 0 || batch_rank > axis || batch_rank > positions.rank()) {
    throw error("{} and {} cannot have {} batch axes before axis {}", source, positions, batch_rank,
                axis);
  }
  // The axes between the batch and `axis` join the batch, with the same positions all along them.
  Extents between = axes_between(batch_rank, axis);
  between.push_back(-1);
  const Value coordinates = unsqueeze(builder, positions, between);
  Shape shape = coordinates.shape();
  std::copy(source.shape().begin() + batch_rank, source.shape().begin() + axis,
            shape.begin() + batch_rank);
  return gather_nd(builder, source, broadcast_to(builder, coordinates, shape), axis, false);
}

Value reverse_sequences(Builder& builder, Value input, Value lengths, int axis, int batch_axis) {
  const Formula ends(builder,
                     along_axis(builder, cast(builder, lengths, DataType::i64), input, batch_axis));
  const Formula positions(builder, positions_along(builder, input.shape(), axis));
  return gather_elements(builder, input, where(positions < ends, ends - positions - 1.0, positions),
                         axis);
}

Value one_hot_mask(Builder& builder, Value indices, const Expr& depth, int64_t axis) {
  if (depth.bounds().high < 0) {
    throw error("{} is no depth", depth);
  }
  const int place = normalize_axis(axis, indices.rank() + 1);
  Shape shape(indices.rank() + 1, 1);
  shape[place] = depth;
  const Formula hot(builder, unsqueeze(builder, cast(builder, indices, DataType::i64), {place}));
  return hot.call(ScalarFunction::equal, positions_along(builder, shape, place));
}

Value pad_with(Builder& builder, Value input, const Shape& before, const Shape& after, Value fill) {
  // A view holds its fill as a double, which has too few digits for the largest integers.
  const std::optional<double> known = uniform_value(fill);
  if (known && (is_real(fill.element()) || std::abs(*known) < 0x1p53)) {
    return pad(builder, input, before, after, PadMode::constant, *known);
  }
  const Value everywhere =
      broadcast_to(builder, builder.scalar(DataType::boolean, 1), input.shape());
  return where({builder, pad(builder, everywhere, before, after)},
               pad(builder, input, before, after), reshape(builder, fill, {}));
}

}  // namespace tenon
