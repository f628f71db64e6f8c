#include <algorithm>

#include "compose/math.h"
#include "ir/nested.h"
#include "passes/passes.h"

namespace tenon {
namespace {

/// About as much work as the kernels that a branch needs to start and to hand back its results.
constexpr int64_t max_wasted_elements = 1 << 14;

/// Whether a branch dissolves into the kernels that read it, and computes next to nothing.
bool is_trivial(const Graph& branch) {
  int64_t computed = 0;
  for (const auto& node : branch.nodes()) {
    const bool moves = node->operands.empty() || node->as<View>() != nullptr;
    const bool is_light = node->as<Elementwise>() != nullptr || node->as<Cast>() != nullptr ||
                          node->as<Gather>() != nullptr || node->as<Concat>() != nullptr;
    if (!moves && !is_light) {
      return false;
    }
    const int64_t elements = element_count(node->shape()).bounds().high;
    computed += moves ? 0 : std::min(elements, max_wasted_elements + 1);
  }
  return computed <= max_wasted_elements && branch.requirements().empty();
}

Values flatten(Builder& builder, const Node& node, const Values& operands) {
  const auto* const op = node.as<If>();
  if (op == nullptr) {
    return add_all(builder, node.op, operands);
  }
  // The inner ones first, since a branch that holds a conditional is not trivial.
  const Graph then_branch = copy_graph(*op->then_branch, flatten);
  const Graph else_branch = copy_graph(*op->else_branch, flatten);
  if (!is_trivial(then_branch) || !is_trivial(else_branch)) {
    return add_all(builder, node.op, operands);
  }
  const Values arguments(operands.begin() + 1, operands.end());
  Values results = inline_graph(builder, then_branch, arguments);
  const Values others = inline_graph(builder, else_branch, arguments);
  for (std::size_t number = 0; number < results.size(); ++number) {
    results[number] = where({builder, operands.front()}, results[number], others[number]);
  }
  return results;
}

}  // namespace

void flatten_conditionals(Graph& graph) {
  if (has_control(graph)) {
    graph = copy_graph(graph, flatten);
  }
}

}  // namespace tenon
