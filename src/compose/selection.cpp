#include "compose/selection.h"

#include <cmath>
#include <limits>

#include "compose/indexing.h"
#include "compose/math.h"
#include "compose/sizes.h"
#include "compose/views.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// Each element's predecessor along `axis`, and `first` for the one that has none.
Value predecessors(Builder& builder, Value input, int axis, double first) {
  IndexMap map = IndexMap::identity(input.shape());
  map.source[axis] += -1;
  map.require(map.source[axis]);
  return builder.view(input, map, first);
}

Value flattened(Builder& builder, Value input) {
  return reshape(builder, input, {element_count(input.shape())});
}

/// Looks through what leaves a vector's elements as they are: casts to wide integers, and views
/// that only take a prefix, or add or drop axes of extent 1.
Value vector_behind(Value value) {
  while (true) {
    const auto* const view = value.produced_by<View>();
    const auto* const conversion = value.produced_by<Cast>();
    const bool keeps_offsets =
        view != nullptr && view->map.guards.empty() &&
        linearize(view->map.source, value.operand(0).shape()) == row_major_offset(value.shape());
    const bool keeps_values = conversion != nullptr &&
                              (conversion->to == DataType::i32 || conversion->to == DataType::i64);
    if (!keeps_offsets && !keeps_values) {
      return value;
    }
    value = value.operand(0);
  }
}

}  // namespace

Value scan(Builder& builder, ScalarFunction combine, Value input, int axis,
           const ScanOptions& options) {
  Value terms = options.reverse ? reversed(builder, input, axis) : input;
  if (options.exclusive) {
    terms = predecessors(builder, terms, axis, identity_of(combine, input.element()));
  }
  const Value totals = builder.add(Scan{combine, axis}, {terms});
  return options.reverse ? reversed(builder, totals, axis) : totals;
}

Value sorted_order(Builder& builder, Value keys, int axis, bool descending) {
  return builder.add(Sort{axis, descending, keys.shape()[axis]}, {keys});
}

double last_in_order(DataType type, bool descending) {
  if (type == DataType::boolean) {
    return descending ? 0 : 1;
  }
  return is_real(type) && !descending ? std::nan("")
                                      : identity_of(descending ? F::max : F::min, type);
}

TopElements top_elements(Builder& builder, Value input, int axis, const Expr& count, bool largest) {
  const Expr taken = min(count, input.shape()[axis]);
  builder.require_equal(max(taken, 0), count, [&] {
    return error("cannot take {} elements along axis {} of {}", count, axis, input);
  });
  const Value positions =
      builder.add(Sort{axis, largest, count.is_constant() ? count : taken}, {input});
  if (input.rank() == 1) {
    return {builder.add(Gather{0}, {input, positions}), positions};
  }
  return {gather_elements(builder, input, positions, axis), positions};
}

Value position_of_extreme(Builder& builder, ScalarFunction extreme, Value input, int axis,
                          bool takes_last) {
  const DataType type =
      input.element() == DataType::boolean ? DataType::u8 : compute_type(input.element());
  const Formula values(builder, cast(builder, input, type));
  const Formula worst = values.number(identity_of(extreme, type));
  const Shape& shape = input.shape();
  const Expr& extent = shape[axis];
  builder.require_equal(min(extent, 1), 1,
                        [&] { return error("axis {} of {} is empty", axis, shape); });
  const Formula numbers = is_real(type) ? where(is_nan(values), worst, values) : values;
  const Formula best(builder, reduce(builder, extreme, numbers, {axis}, true));

  // Twice as many of the narrower positions fit in a vector.
  const bool is_short = extent.bounds().high <= std::numeric_limits<std::int32_t>::max();
  const auto narrowed = [&](Value positions) {
    return Formula(builder, positions).as(is_short ? DataType::i32 : DataType::i64);
  };
  const Formula first = narrowed(dimension_value(builder, 0));
  const Formula last = narrowed(dimension_value(builder, extent - 1));
  const Formula candidates =
      where(values.call(F::equal, best), narrowed(positions_along(builder, shape, axis)),
            takes_last ? first : last);
  const Formula found(builder,
                      reduce(builder, takes_last ? F::max : F::min, candidates, {axis}, true));
  // NaN is as good as the worst number.
  return where(best.call(F::equal, worst), takes_last ? last : first, found).as(DataType::i64);
}

Value scatter_rows(Builder& builder, ScalarFunction combine, Value data, Value rows, Value updates,
                   bool sorted) {
  const auto failure = [&] {
    return error("cannot scatter {} to the rows {} of {}", updates, rows, data);
  };
  if (data.rank() == 0 || !is_integer(rows.element()) ||
      updates.rank() != rows.rank() + data.rank() - 1) {
    throw failure();
  }
  Shape expected = rows.shape();
  expected.insert(expected.end(), data.shape().begin() + 1, data.shape().end());
  for (int axis = 0; axis < updates.rank(); ++axis) {
    builder.require_equal(updates.shape()[axis], expected[axis], failure);
  }
  const Expr count = element_count(rows.shape());
  const Expr columns = element_count(std::span(data.shape()).subspan(1));
  Value listed = flattened(builder, rows);
  Value terms = reshape(builder, updates, {count, columns});
  if (!sorted) {
    const Value order = sorted_order(builder, listed, 0);
    listed = builder.add(Gather{0}, {listed, order});
    terms = builder.add(Gather{0}, {terms, order});
  }
  const Value result =
      builder.add(Scatter{combine}, {reshape(builder, data, {1, data.shape()[0], columns}),
                                     unsqueeze(builder, cast(builder, listed, DataType::i64), {0}),
                                     unsqueeze(builder, terms, {0})});
  return reshape(builder, result, data.shape());
}

Value scatter_nd(Builder& builder, ScalarFunction combine, Value data, Value positions,
                 Value updates, bool from_end) {
  const Slices slices = slices_at(builder, data, positions, 0, from_end);
  return reshape(builder, scatter_rows(builder, combine, slices.table, slices.rows, updates),
                 data.shape());
}

Value scatter_elements(Builder& builder, ScalarFunction combine, Value data, Value positions,
                       Value updates, int axis) {
  const Slices elements = elements_at(builder, data, positions, axis);
  return reshape(builder, scatter_rows(builder, combine, elements.table, elements.rows, updates),
                 data.shape());
}

Value count_true(Builder& builder, Value mask) {
  return reduce(builder, F::add, cast(builder, mask, DataType::i32), {0}, false);
}

Value true_positions(Builder& builder, Value mask) {
  // A stable sort brings them to the front, in order.
  const Value order = sorted_order(builder, mask, 0, true);
  return prefix_of(builder, order, 0, builder.extent(count_true(builder, mask), mask.shape()[0]));
}

std::optional<Value> counted_mask(Value count) {
  const Value total = vector_behind(count);
  const auto* const sum = total.produced_by<Reduce>();
  if (sum == nullptr || sum->combine != F::add || total.shape() != Shape{1} ||
      total.element() != DataType::i32) {
    return std::nullopt;
  }
  const Value terms = total.operand(0);
  const bool counts =
      terms.produced_by<Cast>() != nullptr && terms.operand(0).element() == DataType::boolean;
  return counts ? std::optional(terms.operand(0)) : std::nullopt;
}

bool lists_true_positions(Value positions, Value mask) {
  const Value order = vector_behind(positions);
  const auto* const sort = order.produced_by<Sort>();
  return sort != nullptr && sort->descending && order.operand(0) == mask;
}

Value nonzero_coordinates(Builder& builder, Value input) {
  const Value mask = flattened(builder, cast(builder, input, DataType::boolean));
  Formula rest(
      builder,
      unsqueeze(builder, cast(builder, true_positions(builder, mask), DataType::i64), {1}));
  if (input.rank() == 0) {
    return prefix_of(builder, rest, 1, 0);
  }
  std::vector<Value> coordinates(input.rank());
  for (int axis = input.rank() - 1; axis > 0; --axis) {
    const Value extent = dimension_value(builder, input.shape()[axis]);
    coordinates[axis] = rest.call(F::rem, extent);
    rest = rest / extent;
  }
  coordinates.front() = rest;
  return concatenate(builder, coordinates, 1);
}

Value first_occurrences(Builder& builder, Value values) {
  const Value order = sorted_order(builder, values, 0);
  const Formula sorted(builder, builder.add(Gather{0}, {values, order}));
  const Formula ranks(builder, positions_along(builder, values.shape(), 0));
  // The sort is stable, so each run of equal values starts with their first occurrence.
  const Formula starts_run = sorted.call(F::not_equal, predecessors(builder, sorted, 0, 0));
  const Value run_starts = scan(builder, F::max, where(starts_run, ranks, ranks.number(0)), 0);
  const Value firsts = builder.add(Gather{0}, {order, run_starts});
  return builder.add(Gather{0}, {firsts, sorted_order(builder, order, 0)});
}

DistinctValues distinct_values(Builder& builder, Value values, DataType index_type) {
  const Formula firsts(builder, cast(builder, first_occurrences(builder, values), DataType::i64));
  const Value is_first = firsts.call(F::equal, positions_along(builder, values.shape(), 0));
  const Value distinct = true_positions(builder, is_first);
  const Value ranks =
      scan(builder, F::add, cast(builder, is_first, index_type), 0, {.exclusive = true});
  const Value places = builder.add(Gather{0}, {ranks, firsts});
  const Value counts = scatter_rows(
      builder, F::add, broadcast_to(builder, builder.scalar(index_type, 0), distinct.shape()),
      places, broadcast_to(builder, builder.scalar(index_type, 1), values.shape()));
  return {distinct, places, counts};
}

}  // namespace tenon
