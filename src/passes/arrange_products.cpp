#include <algorithm>

#include "compose/math.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// A product treats its rows alike, so it can take them in the order in which they lie in memory.
std::optional<Value> multiply_before_permuting(Builder& builder, const Node& node) {
  const auto* const view =
      has_constant_weights(node) ? node.operands[0].produced_by<View>() : nullptr;
  if (view == nullptr) {
    return std::nullopt;
  }
  const Value source = node.operands[0].operand(0);
  const int last = node.type().rank() - 1;
  IndexMap map = view->map;
  const auto uses_last = [&](const Expr& coordinate) { return coordinate.depends_on(last); };
  if (source.rank() < 2 || map.source.back() != Expr::index(last, map.shape.back()) ||
      source.shape().back() != map.shape.back() ||
      std::ranges::count_if(map.source, uses_last) != 1 || !map.inverse(source.shape())) {
    return std::nullopt;
  }
  map.shape.back() = node.shape().back();
  map.source.back() = Expr::index(last, map.shape.back());
  return builder.view(builder.add(MatMul{}, {source, node.operands[1]}), map);
}

/// Attention scales its queries or keys. Scaling the scores instead leaves both as bare loads.
std::optional<Value> scale_after_multiplying(Builder& builder, const Node& node) {
  if (node.as<MatMul>() == nullptr || node.operands[1].rank() == 2 ||
      node.type().element != DataType::f32) {
    return std::nullopt;
  }
  for (const int side : {0, 1}) {
    const auto* const view = node.operands[side].produced_by<View>();
    const bool is_moved = view != nullptr && view->map.guards.empty();
    const Value operand = is_moved ? node.operands[side].operand(0) : node.operands[side];
    const std::optional<double> scale = is_function(operand, ScalarFunction::mul)
                                            ? uniform_value(operand.operand(1))
                                            : std::nullopt;
    // Within these bounds only a product that is about to overflow anyway could tell.
    if (scale && *scale >= 1.0 / 32 && *scale <= 1) {
      std::vector<Value> operands = node.operands;
      inherit_sources(builder, operand);
      operands[side] = is_moved ? builder.view(operand.operand(0), view->map) : operand.operand(0);
      return Formula(builder, builder.add(MatMul{}, operands)) * *scale;
    }
  }
  return std::nullopt;
}

}  // namespace

void arrange_products(Graph& graph) {
  rewrite(graph, {multiply_before_permuting, scale_after_multiplying});
}

}  // namespace tenon
