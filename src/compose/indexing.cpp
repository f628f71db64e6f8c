#include "compose/indexing.h"

#include <cmath>

#include "compose/math.h"
#include "compose/views.h"
#include "reference/fold.h"

namespace tenon {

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
  const auto dimension = [&](const Expr& value) {
    return builder.dims(DataType::i64, {}, {value});
  };
  const Formula along(builder, cast(builder, positions, DataType::i64));
  const Formula offsets =
      along * dimension(step) + builder.add(Iota{{positions.shape(), {line_start}}});
  // A position out of range must not land in another line.
  const Value nowhere = along.number(-1);
  const Formula checked =
      where(along < 0.0, nowhere, where(along < dimension(source.shape()[axis]), offsets, nowhere));
  return {reshape(builder, source, {stride}), checked};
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
  const Value nowhere = offsets.number(-1);
  const Value wide = cast(builder, positions, DataType::i64);
  const int64_t depth = positions.shape()[last].constant();
  for (int64_t number = 0; number < depth; ++number) {
    const Value extent = builder.dims(DataType::i64, {}, {extents[batch_rank + number]});
    const Formula given(builder, squeeze(builder, slice(builder, wide, last, {number, 1}), {last}));
    const Formula along = from_end ? where(given < 0.0, given + extent, given) : given;
    // An offset that is once negative stays so, and gives zeros.
    offsets = where(along < 0.0, nowhere, where(along < extent, offsets * extent + along, nowhere));
  }
  Shape slices(extents.begin() + batch_rank + depth, extents.end());
  slices.insert(slices.begin(), element_count(extents.first(batch_rank + depth)));
  return {reshape(builder, source, slices), offsets};
}

Value gather_elements(Builder& builder, Value source, Value positions, int axis) {
  const auto [table, rows] = elements_at(builder, source, positions, axis);
  return builder.add(Gather{0}, {table, rows});
}

Value gather_nd(Builder& builder, Value source, Value positions, int64_t batch_rank,
                bool from_end) {
  const auto [table, rows] = slices_at(builder, source, positions, batch_rank, from_end);
  return builder.add(Gather{0}, {table, rows});
}

Value gather_batched(Builder& builder, Value source, Value positions, int axis, int batch_rank) {
  if (batch_rank < 0 || batch_rank > axis || batch_rank > positions.rank()) {
    throw error("{} and {} cannot have {} batch axes before axis {}", source, positions, batch_rank,
                axis);
  }
  // The axes between the batch and `axis` join the batch, with the same positions all along them.
  Extents between(axis - batch_rank);
  std::iota(between.begin(), between.end(), batch_rank);
  between.push_back(-1);
  const Value coordinates = unsqueeze(builder, positions, between);
  Shape shape = coordinates.shape();
  std::copy(source.shape().begin() + batch_rank, source.shape().begin() + axis,
            shape.begin() + batch_rank);
  return gather_nd(builder, source, broadcast_to(builder, coordinates, shape), axis, false);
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
