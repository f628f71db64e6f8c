// TensorFlow's running totals, ranks, searches and filters.
#include <algorithm>

#include "compose/indexing.h"
#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"

namespace tenon {
namespace {

using F = ScalarFunction;

Value read_vector(const NodeReader& node, int number) {
  if (node.input(number).rank() != 1) {
    throw error("input {} must be a vector, not {}", number, node.input(number));
  }
  return node.input(number);
}

std::vector<Value> import_top_k(Builder& builder, const NodeReader& node) {
  const Expr count = node.has_input(1) ? node.size(1) : node.attribute<int64_t>("k");
  const int axis = normalize_axis(-1, node.input(0).rank());
  const auto [values, positions] = top_elements(builder, node.input(0), axis, count, true);
  return {values, cast(builder, positions, node.attribute_or("index_type", DataType::i32))};
}

Value import_nth_element(Builder& builder, const NodeReader& node) {
  const int axis = normalize_axis(-1, node.input(0).rank());
  const Expr rank = node.size(1);
  const Value best =
      top_elements(builder, node.input(0), axis, rank + 1, node.flag("reverse")).values;
  return squeeze(
      builder, slice(builder, best, axis, {checked_position(builder, rank, best.shape()[axis]), 1}),
      {axis});
}

Value import_invert_permutation(Builder& builder, const NodeReader& node) {
  return cast(builder, sorted_order(builder, read_vector(node, 0), 0), node.input(0).element());
}

/// Where a value goes among the elements that equal it.
enum class Side : std::uint8_t { before, after };

/// Where each of a row of `values` belongs in the same row of `sorted`. The bisection probes what
/// TensorFlow's does, so that NaNs land in the same places.
Value insertion_points(Builder& builder, Value sorted, Formula values, Side side) {
  const Expr& length = sorted.shape()[1];
  const Value zero = builder.scalar(DataType::i64, 0);
  Formula low(builder, broadcast_to(builder, zero, Value(values).shape()));
  Formula high(builder, dimension_value(builder, length));
  // TensorFlow refuses longer rows, which limits the steps when the length is unknown.
  const int64_t longest =
      std::min<int64_t>(length.bounds().high, std::numeric_limits<int32_t>::max());
  for (int64_t candidates = longest; candidates > 0; candidates /= 2) {
    const Formula middle = (low + high) / 2.0;
    const Formula probe(builder, gather_elements(builder, sorted, middle, 1));
    const Formula lies_above =
        side == Side::before ? probe < values : (values < probe).call(F::logical_not);
    // A search that has ended must stay where it is.
    low = where(lies_above, (middle + 1.0).call(F::min, high), low);
    high = where(lies_above, high, middle);
  }
  return low;
}

Importer search_sorted(Side side) {
  return [side](Builder& builder, const NodeReader& node) {
    const Value sorted = node.input(0);
    const Value values = node.input(1);
    const auto failure = [&] {
      return error("cannot search the rows of {} for those of {}", sorted, values);
    };
    if (sorted.rank() != 2 || values.rank() != 2) {
      throw failure();
    }
    builder.require_equal(sorted.shape()[0], values.shape()[0], failure);
    const Value points = insertion_points(builder, sorted, node[1], side);
    return cast(builder, points, node.attribute_or("out_type", DataType::i32));
  };
}

std::vector<double> read_boundaries(const NodeReader& node) {
  try {
    return node.attribute<std::vector<double>>("boundaries");
  } catch (const Error&) {
    // The file does not say what an empty list is a list of, and it is read as one of integers.
    const auto& integers = node.attribute<Extents>("boundaries");
    return {integers.begin(), integers.end()};
  }
}

Value import_bucketize(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const std::vector<double> listed = read_boundaries(node);
  if (!std::ranges::is_sorted(listed)) {
    throw error("the boundaries {} are not sorted", listed);
  }
  // TensorFlow compares integers with the boundaries in FP32.
  const DataType type = input.element() == DataType::f64 ? DataType::f64 : DataType::f32;
  const Value boundaries =
      cast(builder, builder.constant(Tensor::from({1, std::ssize(listed)}, listed)), type);
  const Value row = reshape(builder, cast(builder, input, type), {1, element_count(input.shape())});
  const Value buckets = insertion_points(builder, boundaries, {builder, row}, Side::after);
  return reshape(builder, cast(builder, buckets, DataType::i32), input.shape());
}

Value import_where(Builder& builder, const NodeReader& node) {
  return nonzero_coordinates(builder, node.input(0));
}

std::vector<Value> import_dynamic_partition(Builder& builder, const NodeReader& node) {
  const Value data = node.input(0);
  const Shape& places = node.input(1).shape();
  const auto failure = [&] {
    return error("the partitions {} do not fit {}", node.input(1), data);
  };
  if (count_of(places) > data.rank()) {
    throw failure();
  }
  for (std::size_t axis = 0; axis < places.size(); ++axis) {
    builder.require_equal(places[axis], data.shape()[axis], failure);
  }
  Shape shape(data.shape().begin() + count_of(places), data.shape().end());
  shape.insert(shape.begin(), element_count(places));
  const Value slices = reshape(builder, data, shape);
  const Formula partitions(builder, reshape(builder, node.input(1), {shape.front()}));
  std::vector<Value> parts(checked_part_count(node.attribute<int64_t>("num_partitions")));
  for (int part = 0; part < count_of(parts); ++part) {
    const Value mask = partitions.call(F::equal, static_cast<double>(part));
    parts[part] = builder.add(Gather{0}, {slices, true_positions(builder, mask)});
  }
  return parts;
}

std::vector<Value> import_list_diff(Builder& builder, const NodeReader& node) {
  const Value values = read_vector(node, 0);
  const Value excluded = read_vector(node, 1);
  const Expr& start = excluded.shape()[0];
  const Value firsts = first_occurrences(builder, concatenate(builder, {excluded, values}, 0));
  const Formula last_excluded(builder, dimension_value(builder, start - 1, DataType::i32));
  const Value kept = true_positions(
      builder, last_excluded < slice(builder, firsts, 0, {start, values.shape()[0]}));
  return {builder.add(Gather{0}, {values, kept}),
          cast(builder, kept, node.attribute_or("out_idx", DataType::i32))};
}

std::vector<Value> import_unique(Builder& builder, const NodeReader& node) {
  const Value values = read_vector(node, 0);
  const auto [firsts, places, counts] =
      distinct_values(builder, values, node.attribute_or("out_idx", DataType::i32));
  return {builder.add(Gather{0}, {values, firsts}), places, counts};
}

}  // namespace

ImporterTable tensorflow_selection_importers() {
  return {
      {"Bucketize", import_bucketize},
      {"Cumprod", cumulative(F::mul)},
      {"Cumsum", cumulative(F::add)},
      {"DynamicPartition", import_dynamic_partition},
      {"InvertPermutation", import_invert_permutation},
      {"ListDiff", import_list_diff},
      {"LowerBound", search_sorted(Side::before)},
      {"NthElement", import_nth_element},
      {"TopK", import_top_k},
      {"TopKV2", import_top_k},
      {"Unique", import_unique},
      {"UniqueWithCounts", import_unique},
      {"UpperBound", search_sorted(Side::after)},
      {"Where", import_where},
  };
}

}  // namespace tenon
