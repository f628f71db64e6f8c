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
    const bool moves =
        node->operands.empty() || node->as<View>() != nullptr || node->as<Extent>() != nullptr;
    const bool is_light = node->as<Elementwise>() != nullptr || node->as<Cast>() != nullptr ||
                          node->as<Gather>() != nullptr || node->as<Concat>() != nullptr;
    if (is_opaque(*node) || (!moves && !is_light)) {
      return false;
    }
    // A size that depends on data is taken for that of a short list, as of detections.
    const Expr elements = element_count(node->shape());
    computed += moves || !elements.is_constant() ? 0 : elements.constant();
  }
  const auto is_unmet = [](const Requirement& requirement) {
    return requirement.zero.is_constant();
  };
  return computed <= max_wasted_elements && std::ranges::none_of(branch.requirements(), is_unmet);
}

/// Adds a branch's nodes. What it requires of sizes need hold only where it is `taken`.
Values inline_branch(Builder& builder, const Graph& branch, const Values& arguments, Value taken) {
  if (branch.requirements().empty()) {
    return inline_graph(builder, branch, arguments);
  }
  const Expr is_taken = builder.extent(cast(builder, taken, DataType::i64), 1, "taken");
  return inline_values(builder, branch, arguments, branch.output_values(), nullptr, is_taken);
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
  const Formula condition(builder, operands.front());
  Values results = inline_branch(builder, then_branch, arguments, condition);
  const Values others =
      inline_branch(builder, else_branch, arguments, condition.call(ScalarFunction::logical_not));
  for (std::size_t number = 0; number < results.size(); ++number) {
    results[number] = where(condition, results[number], others[number]);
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
