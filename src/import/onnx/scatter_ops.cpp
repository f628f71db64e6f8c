// ONNX's scatters, running totals, ranks and filters.
#include <cmath>

#include "compose/indexing.h"
#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/suppression.h"
#include "compose/views.h"
#include "import/importers.h"

namespace tenon {
namespace {

using F = ScalarFunction;

F read_reduction(const NodeReader& node) {
  static const std::map<std::string, F> reductions{{"none", Scatter::replace},
                                                   {"add", F::add},
                                                   {"mul", F::mul},
                                                   {"min", F::min},
                                                   {"max", F::max}};
  const auto name = node.attribute_or<std::string>("reduction", "none");
  if (!reductions.contains(name)) {
    throw error("there is no reduction '{}'", name);
  }
  return reductions.at(name);
}

Value import_scatter_nd(Builder& builder, const NodeReader& node) {
  return scatter_nd(builder, read_reduction(node), node.input(0), node.input(1), node.input(2),
                    true);
}

Value import_scatter_elements(Builder& builder, const NodeReader& node) {
  const Value data = node.input(0);
  const int axis = normalize_axis(node.attribute_or<int64_t>("axis", 0), data.rank());
  const Value extent = dimension_value(builder, data.shape()[axis], node.input(1).element());
  const Value positions = where(node[1] < 0.0, node[1] + extent, node[1]);
  return scatter_elements(builder, read_reduction(node), data, positions, node.input(2), axis);
}

Value import_cum_sum(Builder& builder, const NodeReader& node) {
  const int axis = normalize_axis(node.integer(1), node.input(0).rank());
  return scan(builder, F::add, node.input(0), axis, {node.flag("exclusive"), node.flag("reverse")});
}

std::vector<Value> import_top_k(Builder& builder, const NodeReader& node) {
  const Expr count = node.has_input(1) ? node.size(1) : node.attribute<int64_t>("k");
  const int axis = normalize_axis(node.attribute_or<int64_t>("axis", -1), node.input(0).rank());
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
      {"Compress", import_compress},
      {"CumSum", import_cum_sum},
      {"NonMaxSuppression", import_suppression},
      {"NonZero", import_non_zero},
      {"Scatter", import_scatter_elements},
      {"ScatterElements", import_scatter_elements},
      {"ScatterND", import_scatter_nd},
      {"TopK", import_top_k},
  };
}

}  // namespace tenon
