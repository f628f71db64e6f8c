// TensorFlow's scatters, stitches and reductions by segment.
#include <cmath>

#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// TensorFlow takes a vector of indices as single coordinates.
Value read_coordinates(Builder& builder, const NodeReader& node, int number) {
  const Value given = node.input(number);
  return given.rank() == 1 ? unsqueeze(builder, given, {1}) : given;
}

Value import_scatter_nd(Builder& builder, const NodeReader& node) {
  const F combine = node.input(1).element() == DataType::boolean ? F::logical_or : F::add;
  const Value zeros = broadcast_to(builder, node[1].number(0), node.sizes(2));
  return scatter_nd(builder, combine, zeros, read_coordinates(builder, node, 0), node.input(1),
                    false);
}

Value import_sparse_to_dense(Builder& builder, const NodeReader& node) {
  const Value coordinates = node.input(0).rank() == 0 ? reshape(builder, node.input(0), {1, 1})
                                                      : read_coordinates(builder, node, 0);
  const Value values = broadcast_to(builder, node.input(2), {coordinates.shape()[0]});
  const Value defaults = broadcast_to(builder, reshape(builder, node.input(3), {}), node.sizes(1));
  return scatter_nd(builder, Scatter::replace, defaults, coordinates, values, false);
}

Importer tensor_scatter(F combine) {
  return [combine](Builder& builder, const NodeReader& node) {
    const bool subtracts = combine == F::sub;
    return scatter_nd(builder, subtracts ? F::add : combine, node.input(0),
                      read_coordinates(builder, node, 1),
                      subtracts ? node[2].call(F::neg) : node[2], false);
  };
}

/// `count` rows of `value`, each shaped like the slices of `updates` that `rows` has an index for.
Value rows_of(Builder& builder, double value, const Expr& count, Value rows, Value updates) {
  if (rows.rank() > updates.rank()) {
    throw error("the indices {} do not fit {}", rows, updates);
  }
  Shape shape(updates.shape().begin() + rows.rank(), updates.shape().end());
  shape.insert(shape.begin(), count);
  return broadcast_to(builder, builder.scalar(updates.element(), value), shape);
}

/// One more than the highest of a vector of rows.
Expr rows_needed(Builder& builder, Value rows) {
  const Formula highest(builder, reduce(builder, F::max, rows, {0}, false));
  return sizes_of(builder, highest.call(F::max, -1.0) + 1.0).front();
}

Value import_dynamic_stitch(Builder& builder, const NodeReader& node) {
  const int count = checked_part_count(node.input_count() / 2);
  std::vector<Value> rows;
  std::vector<Value> slices;
  for (int part = 0; part < count; ++part) {
    const Value listed = node.input(part);
    const Value data = node.input(count + part);
    const Expr length = element_count(listed.shape());
    rows.push_back(reshape(builder, listed, {length}));
    slices.push_back(reshape(builder, data, rows_of(builder, 0, length, listed, data).shape()));
  }
  const Value all_rows = concatenate(builder, rows, 0);
  const Value all_slices = concatenate(builder, slices, 0);
  const Value zeros = rows_of(builder, 0, rows_needed(builder, all_rows), all_rows, all_slices);
  return scatter_rows(builder, Scatter::replace, zeros, all_rows, all_slices);
}

/// The identity, except that TensorFlow starts a minimum or a maximum from a finite number.
double finite_identity(F combine, DataType type) {
  const double identity = identity_of(combine, type);
  if (!is_real(type) || std::isfinite(identity)) {
    return identity;
  }
  static const std::map<DataType, double> largest{
      {DataType::f16, 0x1.ffcp15},
      {DataType::bf16, 0x1.fep127},
      {DataType::f32, std::numeric_limits<float>::max()},
      {DataType::f64, std::numeric_limits<double>::max()}};
  return std::copysign(largest.at(type), identity);
}

Importer unsorted_segments(F combine) {
  return [combine](Builder& builder, const NodeReader& node) {
    const Value terms = node.input(0);
    const Value start = rows_of(builder, finite_identity(combine, terms.element()), node.size(2),
                                node.input(1), terms);
    return scatter_rows(builder, combine, start, node.input(1), terms);
  };
}

/// What each element adds to its bin. Empty weights stand for ones.
Value read_bin_weights(Builder& builder, const NodeReader& node) {
  const bool counts = element_count(node.input(2).shape()) == 0 || node.flag("binary_output");
  return counts ? broadcast_to(builder, node[2].number(1), node.input(0).shape()) : node.input(2);
}

F bin_combiner(const NodeReader& node) { return node.flag("binary_output") ? F::max : F::add; }

Value import_bincount(Builder& builder, const NodeReader& node) {
  const Value bins = node.input(0);
  const Value weights = read_bin_weights(builder, node);
  const Value zeros = rows_of(builder, 0, node.size(1), bins, weights);
  return scatter_rows(builder, bin_combiner(node), zeros, bins, weights);
}

/// Each row of a matrix is counted by itself.
Value import_dense_bincount(Builder& builder, const NodeReader& node) {
  const Value bins = node.input(0);
  if (bins.rank() > 2) {
    throw error("expected a vector or a matrix, found {}", bins);
  }
  if (bins.rank() < 2) {
    return import_bincount(builder, node);
  }
  const Value zeros = broadcast_to(builder, node[2].number(0), {bins.shape()[0], node.size(1)});
  return scatter_elements(builder, bin_combiner(node), zeros, bins, read_bin_weights(builder, node),
                          1);
}

/// What each segment's total is divided by.
enum class Divisor : std::uint8_t { one, length, root_of_length };

/// Reduces the runs of rows that have one id. A segment without rows gives 0, or 1 as a product.
Value reduce_segments(Builder& builder, F combine, Divisor divisor, Value data, Value ids,
                      const std::optional<Expr>& given_count) {
  if (ids.rank() != 1) {
    throw error("the segment ids must be a vector, not {}", ids);
  }
  const Expr count = given_count ? *given_count : rows_needed(builder, ids);
  const auto by_segment = [&](F function, Value terms) {
    const Value start = rows_of(builder, identity_of(function, terms.element()), count, ids, terms);
    return Formula(builder, scatter_rows(builder, function, start, ids, terms, true));
  };
  const Formula totals = by_segment(combine, data);
  if (divisor == Divisor::one && (combine == F::add || combine == F::mul)) {
    return totals;
  }
  const Value ones = broadcast_to(builder, builder.scalar(DataType::i32, 1), ids.shape());
  const Formula lengths(builder, along_axis(builder, by_segment(F::add, ones), totals, 0));
  if (divisor == Divisor::one) {
    return where(lengths < 1.0, totals.number(0), totals);
  }
  const Formula length(builder, cast(builder, lengths.call(F::max, 1.0), data.element()));
  return totals / (divisor == Divisor::length ? length : length.call(F::sqrt));
}

Importer segments(F combine, Divisor divisor = Divisor::one) {
  return [=](Builder& builder, const NodeReader& node) {
    return reduce_segments(builder, combine, divisor, node.input(0), node.input(1), std::nullopt);
  };
}

Importer sparse_segments(Divisor divisor) {
  return [=](Builder& builder, const NodeReader& node) {
    const Value picked = builder.add(Gather{0}, {node.input(0), node.input(1)});
    return reduce_segments(builder, F::add, divisor, picked, node.input(2),
                           node.has_input(3) ? std::optional(node.size(3)) : std::nullopt);
  };
}

}  // namespace

ImporterTable tensorflow_scatter_importers() {
  return {
      {"Bincount", import_bincount},
      {"DenseBincount", import_dense_bincount},
      {"DynamicStitch", import_dynamic_stitch},
      {"ParallelDynamicStitch", import_dynamic_stitch},
      {"ScatterNd", import_scatter_nd},
      {"SegmentMax", segments(F::max)},
      {"SegmentMean", segments(F::add, Divisor::length)},
      {"SegmentMin", segments(F::min)},
      {"SegmentProd", segments(F::mul)},
      {"SegmentSum", segments(F::add)},
      {"SparseSegmentMean", sparse_segments(Divisor::length)},
      {"SparseSegmentMeanWithNumSegments", sparse_segments(Divisor::length)},
      {"SparseSegmentSqrtN", sparse_segments(Divisor::root_of_length)},
      {"SparseSegmentSqrtNWithNumSegments", sparse_segments(Divisor::root_of_length)},
      {"SparseSegmentSum", sparse_segments(Divisor::one)},
      {"SparseSegmentSumWithNumSegments", sparse_segments(Divisor::one)},
      {"SparseToDense", import_sparse_to_dense},
      {"TensorScatterAdd", tensor_scatter(F::add)},
      {"TensorScatterMax", tensor_scatter(F::max)},
      {"TensorScatterMin", tensor_scatter(F::min)},
      {"TensorScatterSub", tensor_scatter(F::sub)},
      {"TensorScatterUpdate", tensor_scatter(Scatter::replace)},
      {"UnsortedSegmentMax", unsorted_segments(F::max)},
      {"UnsortedSegmentMin", unsorted_segments(F::min)},
      {"UnsortedSegmentProd", unsorted_segments(F::mul)},
      {"UnsortedSegmentSum", unsorted_segments(F::add)},
  };
}

}  // namespace tenon
