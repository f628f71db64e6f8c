// ONNX's scatters, running totals, ranks and filters.
#include <cmath>

#include "compose/indexing.h"
#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/suppression.h"
#include "compose/views.h"
#include "import/importers.h"
#include "import/onnx/common.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// `scatter` combines some updates into some data, at the node's positions.
Value with_reduction(const NodeReader& node, const std::function<Value(F, Value, Value)>& scatter) {
  static const std::map<std::string, F> functions{{"none", Scatter::replace},
                                                  {"add", F::add},
                                                  {"mul", F::mul},
                                                  {"min", F::min},
                                                  {"max", F::max}};
  const std::string name =
      read_choice(node, "reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (name != "mean") {
    return scatter(functions.at(name), node.input(0), node.input(2));
  }
  Builder& builder = node[0].builder();
  const DataType type = node[0].element();
  const DataType wide = is_real(type) || type == DataType::u64 ? compute_type(type) : DataType::i64;
  const auto ones = [&](int number) {
    return broadcast_to(builder, builder.scalar(wide, 1), node[number].shape());
  };
  const Formula sums(builder, scatter(F::add, node[0].as(wide), node[2].as(wide)));
  const Value counts = scatter(F::add, ones(0), ones(2));
  return sums.call(is_real(type) ? F::div : F::floor_div, counts).as(type);
}

Value import_scatter_nd(Builder& builder, const NodeReader& node) {
  return with_reduction(node, [&](F combine, Value data, Value updates) {
    return scatter_nd(builder, combine, data, node.input(1), updates, true);
  });
}

Value import_scatter_elements(Builder& builder, const NodeReader& node) {
  const int axis = read_axis(node, 0);
  const Value positions = read_positions(builder, node, node[0].shape()[axis]);
  return with_reduction(node, [&](F combine, Value data, Value updates) {
    return scatter_elements(builder, combine, data, positions, updates, axis);
  });
}

Importer position_of(F extreme) {
  return [extreme](Builder& builder, const NodeReader& node) {
    const int axis = read_axis(node, 0);
    const Value positions =
        position_of_extreme(builder, extreme, node.input(0), axis, node.flag("select_last_index"));
    return node.flag("keepdims", true) ? positions : squeeze(builder, positions, {axis});
  };
}

/// Slices are compared and ordered by one of their elements after another.
std::vector<Value> import_unique(Builder& builder, const NodeReader& node) {
  constexpr int64_t max_columns = 256;
  const bool has_axis = node.has_attribute("axis");
  const Value source = has_axis ? node.input(0) : flatten_from(builder, node.input(0), 0);
  const int axis = has_axis ? read_axis(node, 0) : 0;
  const Value rows = flatten_from(builder, move_axis(builder, source, axis, 0), 1);
  if (!rows.shape()[1].is_constant() || rows.shape()[1].constant() > max_columns) {
    throw error("the slices of {} must have a known number of elements, and at most {}", source,
                max_columns);
  }
  const auto picked = [&](Value list, Value positions) {
    return Formula(builder, builder.add(Gather{0}, {list, positions}));
  };
  std::vector<Value> columns;
  Formula keys(builder, broadcast_to(builder, dimension_value(builder, 0), {rows.shape()[0]}));
  for (int64_t number = rows.shape()[1].constant() - 1; number >= 0; --number) {
    columns.push_back(squeeze(builder, slice(builder, rows, 1, {number, 1}), {1}));
    const Value pairs = keys * dimension_value(builder, rows.shape()[0]) +
                        cast(builder, first_occurrences(builder, columns.back()), DataType::i64);
    keys = Formula(builder, first_occurrences(builder, pairs)).as(DataType::i64);
  }
  auto [firsts, places, counts] = distinct_values(builder, keys, DataType::i64);
  for (const Value column : node.flag("sorted", true) ? columns : std::vector<Value>{}) {
    const Value order = sorted_order(builder, picked(column, firsts), 0);
    firsts = picked(firsts, order);
    counts = picked(counts, order);
    places = picked(sorted_order(builder, order, 0), places).as(DataType::i64);
  }
  return {builder.add(Gather{axis}, {source, firsts}), cast(builder, firsts, DataType::i64), places,
          counts};
}

std::vector<Value> import_top_k(Builder& builder, const NodeReader& node) {
  const Expr count = node.has_input(1) ? node.size(1) : node.attribute<int64_t>("k");
  const int axis = read_axis(node, -1);
  const auto [values, positions] =
      top_elements(builder, node.input(0), axis, count, node.flag("largest", true));
  return {values, cast(builder, positions, DataType::i64)};
}

Value import_non_zero(Builder& builder, const NodeReader& node) {
  return swap_last_axes(builder, nonzero_coordinates(builder, node.input(0)));
}

Value import_compress(Builder& builder, const NodeReader& node) {
  const Value source =
      node.has_attribute("axis") ? node.input(0) : reshape(builder, node.input(0), {-1});
  const int axis = normalize_axis(node.attribute_or<int64_t>("axis", 0), source.rank());
  if (node.input(1).rank() != 1) {
    throw error("the condition must be a vector, not {}", node.input(1));
  }
  return builder.add(Gather{axis}, {source, true_positions(builder, node.input(1))});
}

/// A row for each chosen box: its image, its class and its position.
Value import_suppression(Builder& builder, const NodeReader& node) {
  const Value scores = node.input(1);
  Value boxes = node.input(0);
  if (scores.rank() != 3 || boxes.rank() != 3) {
    throw error("the boxes {} do not fit the scores {}", boxes, scores);
  }
  if (node.flag("center_point_box")) {
    const std::vector<Value> halves = split(builder, boxes, 2, {2, 2});
    const Formula centres(builder, halves[0]);
    const Formula reach = Formula(builder, halves[1]) * 0.5;
    boxes = concatenate(builder, {centres - reach, centres + reach}, 2);
  }
  const auto setting = [&](int number, double otherwise) {
    return node.has_input(number) ? node.input(number) : builder.scalar(DataType::f32, otherwise);
  };
  const Shape& shape = scores.shape();
  const Value positions =
      suppress(builder, reshape(builder, scores, {shape[0] * shape[1], shape[2]}), boxes,
               node.has_input(2) ? node.size(2) : 0,
               {setting(3, 0), setting(4, -HUGE_VAL), builder.scalar(DataType::f32, 0)})
          .positions;
  const Value by_class = reshape(builder, positions, {shape[0], shape[1], positions.shape()[1]});
  const Value places = nonzero_coordinates(builder, is_survivor(builder, by_class));
  const Value chosen = cast(builder, gather_nd(builder, by_class, places, 0, false), DataType::i64);
  return concatenate(builder, {prefix_of(builder, places, 1, 2), unsqueeze(builder, chosen, {1})},
                     1);
}

}  // namespace

ImporterTable onnx_scatter_importers() {
  return {
      {"ArgMax", position_of(F::max)},
      {"ArgMin", position_of(F::min)},
      {"Compress", import_compress},
      {"CumProd", cumulative(F::mul)},
      {"CumSum", cumulative(F::add)},
      {"NonMaxSuppression", import_suppression},
      {"NonZero", import_non_zero},
      {"Scatter", import_scatter_elements},
      {"ScatterElements", import_scatter_elements},
      {"ScatterND", import_scatter_nd},
      {"TopK", import_top_k},
      {"Unique", import_unique},
  };
}

}  // namespace tenon
