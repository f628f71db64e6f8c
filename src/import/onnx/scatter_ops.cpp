// ONNX's scatters, running totals, ranks and filters.
#include "compose/indexing.h"
#include "compose/selection.h"
#include "compose/sizes.h"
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

}  // namespace

ImporterTable onnx_scatter_importers() {
  return {
      {"CumSum", import_cum_sum},           {"NonZero", import_non_zero},
      {"Scatter", import_scatter_elements}, {"ScatterElements", import_scatter_elements},
      {"ScatterND", import_scatter_nd},     {"TopK", import_top_k},
  };
}

}  // namespace tenon
