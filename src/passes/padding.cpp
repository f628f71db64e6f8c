#include "passes/padding.h"

#include <algorithm>
#include <cmath>

#include "compose/views.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// What arithmetic proves of a size can be far above anything that it takes. Beyond this, a
/// capacity is the better guess.
constexpr double max_inferred_bound = 4096;

/// The run of a map's source axes that must be gathered, and the result axes that they depend on.
struct GatheredAxes {
  int first;
  int end;
  std::uint64_t result_axes;
};

/// Axes that share a result axis are gathered together, or the gather would be larger than the
/// view.
GatheredAxes gathered_axes(const IndexMap& map) {
  GatheredAxes run{count_of(map.source), 0, 0};
  for (bool grows = true; grows;) {
    const GatheredAxes before = run;
    for (int axis = 0; axis < count_of(map.source); ++axis) {
      const Expr& coordinate = map.source[axis];
      if (coordinate.has_symbols() || (coordinate.axes() & run.result_axes) != 0 ||
          (axis > run.first && axis < run.end)) {
        run = {std::min(run.first, axis), std::max(run.end, axis + 1),
               run.result_axes | coordinate.axes()};
      }
    }
    grows =
        run.end - run.first != before.end - before.first || run.result_axes != before.result_axes;
  }
  return run;
}

}  // namespace

void Padding::declare(const Extent& extent) {
  if (extent.bound.is_constant() && extent.bound != Extent::unbounded) {
    ranges_.set(extent.symbol, {0, static_cast<double>(extent.bound.constant())});
  }
}

Value Padding::define(const Extent& extent, Value count, Value padded_count) {
  const Interval given = ranges_.of(count);
  Interval possible{std::max(given.low, 0.0), std::max(given.high, 0.0)};
  Formula value(builder_, cast(builder_, padded_count, DataType::i64));
  if (extent.bound != Extent::unbounded) {
    const Interval limit = range(max(extent.bound, 0));
    value = given.high > limit.low ? value.call(F::min, scalar(max(extent.bound, 0))) : value;
    possible = {std::min(possible.low, limit.low), std::min(possible.high, limit.high)};
  } else if (possible.high > max_inferred_bound && !possible.is_point()) {
    possible.high = HUGE_VAL;
  }
  value = given.low < 0 ? relu(value) : value;
  if (possible.is_point()) {
    fixed_[extent.symbol] = static_cast<int64_t>(possible.low);
  }
  ranges_.set(extent.symbol, possible);
  arithmetic_.define(extent.symbol, value);
  definitions_.push_back({extent.symbol});
  return value;
}

void Padding::adopt(const SizeReport::Size& size, Value needed) {
  ranges_.set(size.symbol, {0, static_cast<double>(*size.capacity)});
  arithmetic_.define(size.symbol, needed);
  definitions_.push_back({size.symbol, size.capacity, count_of(definitions_) + 1});
}

int64_t Padding::bound(const Expr& extent) {
  if (extent.is_constant()) {
    return extent.constant();
  }
  // A bound as high as this is only a way of writing that there is none.
  if (range(extent).high >= std::numeric_limits<std::int32_t>::max()) {
    Symbols symbols;
    collect_symbols(extent, symbols);
    for (Definition& definition : definitions_) {
      const Interval possible = ranges_.of(Expr::symbol(definition.symbol));
      if (symbols.contains(definition.symbol) && std::isinf(possible.high)) {
        const auto given = capacities_.find(definition.symbol);
        definition.capacity = given != capacities_.end() ? given->second : first_capacity;
        definition.defined_before_use = count_of(definitions_);
        // From zero, so that it is still computed and reported even if it cannot fit.
        ranges_.set(definition.symbol, {0, static_cast<double>(*definition.capacity)});
      }
    }
  }
  const double highest = range(extent).high;
  if (!(highest <= max_extent)) {
    throw error("the extent {} can be as large as {}", extent, highest);
  }
  return std::max<int64_t>(static_cast<int64_t>(highest), 0);
}

Shape Padding::bounds(const Shape& shape) {
  Shape padded;
  for (const Expr& extent : shape) {
    padded.emplace_back(bound(extent));
  }
  return padded;
}

Expr Padding::restated(const Expr& value, const Shape& shape) const {
  return settled(at_position(value, index_variables(shape)));
}

Value Padding::fitted(Value padded, const Shape& shape) {
  return padded.shape() == shape ? padded : viewed(padded, IndexMap::identity(shape), shape, 0);
}

Value Padding::masked(Value padded, const Shape& extents, const std::vector<int>& axes,
                      double fill) {
  IndexMap map = IndexMap::identity(padded.shape());
  for (const int axis : axes) {
    map.require(extents[axis] - 1 - map.source[axis]);
  }
  return viewed(padded, map, padded.shape(), fill);
}

Value Padding::viewed(Value padded, const IndexMap& map, const Shape& shape, double fill) {
  if (element_count(shape) == 0 || element_count(padded.shape()) == 0) {
    return broadcast_to(builder_, builder_.scalar(padded.element(), fill), shape);
  }
  IndexMap plain{.shape = shape};
  for (const Expr& coordinate : map.source) {
    plain.source.push_back(restated(coordinate, shape));
  }
  std::optional<Formula> inside;
  for (const Expr& given : map.guards) {
    const Expr guard = restated(given, shape);
    if (!guard.has_symbols()) {
      plain.require(guard);
    } else if (ranges_.of(guard).low < 0) {
      // Terms of the position go to one side, so that the other is a scalar.
      const Expr size = at_position(guard, Shape(shape.size()));
      const Formula holds = over(shape, size - guard).call(F::less_equal, scalar(size));
      inside = inside ? inside->call(F::logical_and, holds) : holds;
    }
  }
  const Value moved = gathered(padded, plain, fill);
  return inside ? where(*inside, moved, builder_.scalar(padded.element(), fill)) : moved;
}

Value Padding::gathered(Value padded, IndexMap map, double fill) {
  if (std::ranges::any_of(map.source, &Expr::has_symbols)) {
    const auto [first, end, result_axes] = gathered_axes(map);
    Shape table = padded.shape();
    const std::span run(table.begin() + first, table.begin() + end);
    const Shape places = only_axes(map.shape, result_axes);
    const Value offsets =
        arithmetic_.over(map.shape, linearize({map.source.begin() + first, run.size()}, run));
    const Expr length = element_count(run);
    table.insert(table.erase(table.begin() + first, table.begin() + end), length);
    const Value listed =
        reshape(builder_, broadcast_to(builder_, offsets, places), {element_count(places)});
    padded = builder_.add(Gather{first}, {reshape(builder_, padded, table), listed});
    map.source.insert(map.source.erase(map.source.begin() + first, map.source.begin() + end),
                      row_major_offset(places));
  }
  // The result's padding may lie beyond the source's.
  map.require_within(padded.shape());
  return builder_.view(padded, map, fill);
}

std::vector<SizeReport::Size> Padding::sizes(const Symbols& wanted) const {
  std::vector<SizeReport::Size> sizes;
  for (int place = 0; place < count_of(definitions_); ++place) {
    const Definition& definition = definitions_[place];
    if (definition.capacity || wanted.contains(definition.symbol)) {
      sizes.push_back(
          {definition.symbol, place, definition.capacity, definition.defined_before_use});
    }
  }
  return sizes;
}

}  // namespace tenon
