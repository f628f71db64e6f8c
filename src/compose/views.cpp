#include "compose/views.h"

#include <algorithm>

namespace tenon {
namespace {

/// A flag for each axis that `axes` names.
std::vector<bool> chosen_axes(const Extents& axes, int rank) {
  std::vector<bool> chosen(rank, false);
  for (const int64_t axis : axes) {
    chosen[normalize_axis(axis, rank)] = true;
  }
  return chosen;
}

void require_per_axis(Value input, const Shape& values) {
  if (count_of(values) != input.rank()) {
    throw error("expected a number for each axis of {}, found {}", input, values);
  }
}

void require_nonnegative(Builder& builder, const Expr& value,
                         const std::function<Error()>& failure) {
  builder.require_equal(min(value, 0), 0, failure);
}

Expr distance_between(const Expr& left, const Expr& right) {
  return max(max(left - right, right - left), 0);
}

/// What two extents broadcast to, where either may be 1, and 0 beside 1 wins. The longer expression
/// occurs once, or a chain of broadcasts would double it at each step.
Expr either_extent(const Expr& first, const Expr& second) {
  const auto [simple, other] = std::minmax(first, second, [](const Expr& left, const Expr& right) {
    return std::pair(left.complexity(), left) < std::pair(right.complexity(), right);
  });
  const Expr unless_one = min(simple, 2 * simple - 2);
  return min(max(other, unless_one), max_extent * min(simple, 1));
}

/// `position + extent` where the position is negative.
Expr from_end_if_negative(const Expr& position, const Expr& extent) {
  return position + extent * min(max(-position, 0), 1);
}

Expr padded_coordinate(const Expr& position, const Expr& extent, PadMode mode) {
  switch (mode) {
    case PadMode::reflect: {
      const Expr period = max(2 * extent - 2, 1);
      return min(position % period, period - position % period);
    }
    case PadMode::symmetric:
      return min(position % (2 * extent), 2 * extent - 1 - position % (2 * extent));
    case PadMode::edge:
      return max(min(position, extent - 1), 0);
    case PadMode::wrap:
      return position % extent;
    default:
      return position;
  }
}

}  // namespace

Value reshape(Builder& builder, Value input, Shape shape) {
  const Shape requested = shape;
  const Expr count = element_count(input.shape());
  const auto failure = [&] {
    return error("cannot reshape {} to {}", input.shape(), requested)
        .note(fmt::format("the input has {} elements", count))
        .hint("if the model fixes its batch size, build with that size or export it again with -1");
  };
  if (const auto open = std::ranges::find(shape, Expr(-1)); open != shape.end()) {
    *open = 1;
    const Expr others = element_count(shape);
    *open = others.bounds().high > 0 ? count / others : 0;
  }
  if (std::ranges::any_of(shape, [](const Expr& extent) { return extent.bounds().high < 0; })) {
    throw failure();
  }
  builder.require_equal(count, element_count(shape), failure);
  return builder.view(input, IndexMap::reshape(input.shape(), shape));
}

Value flatten_from(Builder& builder, Value input, int axis) {
  Shape shape(input.shape().begin(), input.shape().begin() + axis);
  shape.push_back(element_count(std::span(input.shape()).subspan(axis)));
  return reshape(builder, input, shape);
}

Value transpose(Builder& builder, Value input, const Extents& permutation) {
  AxisOrder order;
  for (const int64_t axis : permutation) {
    order.push_back(normalize_axis(axis, input.rank()));
  }
  if (!std::ranges::is_permutation(order, first_integers(input.rank()))) {
    throw error("{} is no permutation of the axes of {}", permutation, input);
  }
  return builder.view(input, IndexMap::transpose(input.shape(), order));
}

Value swap_last_axes(Builder& builder, Value input) {
  AxisOrder order = first_integers(input.rank());
  std::swap(order[normalize_axis(-2, input.rank())], order.back());
  return builder.view(input, IndexMap::transpose(input.shape(), order));
}

Value move_axis(Builder& builder, Value input, int64_t from, int64_t to) {
  const int moved = normalize_axis(from, input.rank());
  AxisOrder order = first_integers(input.rank());
  std::erase(order, moved);
  order.insert(order.begin() + normalize_axis(to, input.rank()), moved);
  return builder.view(input, IndexMap::transpose(input.shape(), order));
}

Value unsqueeze(Builder& builder, Value input, const Extents& axes) {
  const std::vector<bool> inserted = chosen_axes(axes, input.rank() + count_of(axes));
  if (std::ranges::count(inserted, true) != count_of(axes)) {
    throw error("the axes {} repeat", axes);
  }
  IndexMap map;
  for (const bool is_new : inserted) {
    map.shape.push_back(is_new ? 1 : input.shape()[map.source.size()]);
    if (!is_new) {
      map.source.push_back(Expr::index(count_of(map.shape) - 1, map.shape.back()));
    }
  }
  return builder.view(input, map);
}

Value squeeze(Builder& builder, Value input, const Extents& axes) {
  const std::vector<bool> removed = chosen_axes(axes, input.rank());
  IndexMap map;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const Expr& extent = input.shape()[axis];
    if (removed[axis]) {
      builder.require_equal(extent, 1, [&] {
        return error("cannot remove axis {} of {}, since its extent is not 1", axis, input);
      });
      map.source.emplace_back(0);
    } else {
      map.source.push_back(Expr::index(count_of(map.shape), extent));
      map.shape.push_back(extent);
    }
  }
  return builder.view(input, map);
}

Value squeeze_all(Builder& builder, Value input) {
  Extents axes;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (input.shape()[axis] == 1) {
      axes.push_back(axis);
    } else if (!provably_different(input.shape()[axis], 1)) {
      throw error("the rank of the result depends on whether axis {} of {} is 1", axis, input)
          .hint("give that axis one extent with --shape, or name the axes to squeeze in the model");
    }
  }
  return squeeze(builder, input, axes);
}

Shape broadcast_shapes(Builder& builder, const Shape& left, const Shape& right) {
  if (left.size() < right.size()) {
    return broadcast_shapes(builder, right, left);
  }
  Shape shape = left;
  for (std::size_t axis = 0; axis < right.size(); ++axis) {
    Expr& common = shape[left.size() - right.size() + axis];
    const Expr first = common;
    const Expr& second = right[axis];
    if (first == second || second == 1) {
      continue;
    }
    const Expr stretchable = min(distance_between(first, 1), distance_between(second, 1));
    builder.require_equal(min(distance_between(first, second), stretchable), 0,
                          [&] { return error("cannot broadcast {} with {}", left, right); });
    if (first == 1 || provably_different(second, 1)) {
      common = second;
    } else if (!provably_different(first, 1)) {
      common = either_extent(first, second);
    }
  }
  return shape;
}

Expr broadcast_misfit(const Expr& extent, const Expr& target) {
  return min(distance_between(extent, 1), distance_between(extent, target));
}

Value broadcast_to(Builder& builder, Value input, const Shape& shape) {
  const auto failure = [&] { return error("cannot broadcast {} to {}", input.shape(), shape); };
  const int added = count_of(shape) - input.rank();
  if (added < 0) {
    throw failure();
  }
  IndexMap map{.shape = shape};
  for (int axis = 0; axis < input.rank(); ++axis) {
    const Expr& extent = input.shape()[axis];
    const Expr& target = shape[added + axis];
    builder.require_equal(broadcast_misfit(extent, target), 0, failure);
    const Expr position = Expr::index(added + axis, target);
    const bool stretches = extent != target && !provably_different(extent, 1);
    map.source.push_back(stretches ? min(position, extent - 1) : position);
  }
  return builder.view(input, map);
}

Value along_axis(Builder& builder, Value vector, Value like, int axis) {
  const Expr& extent = like.shape()[axis];
  builder.require_equal(vector.rank() == 1 ? vector.shape()[0] : -1, extent, [&] {
    return error("expected a vector as long as axis {} of {}, found {}", axis, like, vector);
  });
  return builder.view(vector, {like.shape(), {Expr::index(axis, extent)}});
}

Value tile(Builder& builder, Value input, const Shape& repeats) {
  require_per_axis(input, repeats);
  IndexMap map;
  for (int axis = 0; axis < input.rank(); ++axis) {
    map.shape.push_back(input.shape()[axis] * repeats[axis]);
    map.source.push_back(Expr::index(axis, map.shape.back()) % input.shape()[axis]);
  }
  return builder.view(input, map);
}

Range python_range(const Expr& extent, const std::optional<Expr>& start,
                   const std::optional<Expr>& stop, int64_t step) {
  if (step == 0) {
    throw error("a slice's step cannot be 0");
  }
  step = std::clamp(step, -max_extent, max_extent);
  const Expr lowest = step > 0 ? 0 : -1;
  const Expr highest = extent + lowest;
  const auto place = [&](const std::optional<Expr>& given, const Expr& otherwise) {
    if (!given) {
      return otherwise;
    }
    if (given->bounds().low >= max_extent || given->bounds().high <= -max_extent) {
      return given->bounds().low > 0 ? highest : lowest;
    }
    return min(max(from_end_if_negative(*given, extent), lowest), highest);
  };
  const Expr first = place(start, step > 0 ? lowest : highest);
  const Expr end = place(stop, step > 0 ? highest : lowest);
  const Expr distance = step > 0 ? end - first : first - end;
  return {first, ceil_div(max(distance, 0), std::abs(step)), step};
}

Expr checked_position(Builder& builder, const Expr& position, const Expr& extent) {
  Expr place = from_end_if_negative(position, extent);
  require_nonnegative(builder, min(place, extent - 1 - place), [&] {
    return error("index {} is out of range for an axis of extent {}", position, extent);
  });
  return place;
}

Value slice(Builder& builder, Value input, int axis, const Range& range) {
  IndexMap map = IndexMap::identity(input.shape());
  map.shape[axis] = range.count;
  map.source[axis] = range.first + Expr::index(axis, range.count) * range.step;
  return builder.view(input, map);
}

Value reversed(Builder& builder, Value input, int axis) {
  return slice(builder, input, axis, python_range(input.shape()[axis], {}, {}, -1));
}

std::vector<Value> split(Builder& builder, Value input, int axis, const Shape& sizes) {
  const auto failure = [&] {
    return error("cannot split axis {} of {} into parts of {}", axis, input, sizes);
  };
  builder.require_equal(std::accumulate(sizes.begin(), sizes.end(), Expr(0)), input.shape()[axis],
                        failure);
  std::vector<Value> parts;
  Expr first = 0;
  for (const Expr& size : sizes) {
    require_nonnegative(builder, size, failure);
  }
  for (const Expr& size : sizes) {
    parts.push_back(slice(builder, input, axis, {first, size}));
    first += size;
  }
  return parts;
}

int checked_part_count(int64_t count) {
  if (count < 1 || count > max_split_parts) {
    throw error("cannot split into {} parts; the range is 1 to {}", count, max_split_parts);
  }
  return static_cast<int>(count);
}

Value pad(Builder& builder, Value input, const Shape& before, const Shape& after, PadMode mode,
          double fill) {
  require_per_axis(input, before);
  require_per_axis(input, after);
  IndexMap map;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const Expr& extent = input.shape()[axis];
    map.shape.push_back(extent + before[axis] + after[axis]);
    const Expr position = Expr::index(axis, map.shape.back()) - before[axis];
    const bool padded = before[axis] != 0 || after[axis] != 0;
    map.source.push_back(padded ? padded_coordinate(position, extent, mode) : position);
    if (padded && mode != PadMode::constant) {
      require_nonnegative(builder, extent - 1,
                          [&] { return error("{} has no elements to pad with", input); });
    }
  }
  if (mode == PadMode::constant) {
    map.require_within(input.shape());
  }
  return builder.view(input, map, fill);
}

Value concatenate(Builder& builder, const std::vector<Value>& inputs, int64_t axis) {
  const int rank = inputs.empty() ? 1 : inputs.front().rank();
  return builder.add(Concat{normalize_axis(axis, rank)}, inputs);
}

}  // namespace tenon
