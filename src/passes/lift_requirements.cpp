#include "compose/math.h"
#include "compose/sizes.h"
#include "ir/nested.h"
#include "passes/passes.h"

namespace tenon {
namespace {

/// 0 if `value` is, and otherwise 1.
Expr differs_from_zero(const Expr& value) { return min(max(value, -value), 1); }

/// Adds a graph's nodes, and returns its outputs and then the number of a requirement that fails,
/// or 0. Its requirements join `failures`, and are numbered by their places there, from 1.
Values inline_and_check(Builder& builder, const Graph& graph, const Values& inputs,
                        std::vector<std::string>& failures) {
  Graph checked = copy_graph(graph);
  lift_requirements(checked);
  Builder checker(checked);
  Formula failed(checker, dimension_value(checker, 0));
  for (const Requirement& requirement : checked.requirements()) {
    failures.push_back(requirement.failure);
    const Expr number = differs_from_zero(requirement.zero) * count_of(failures);
    failed = failed.call(ScalarFunction::max, dimension_value(checker, number));
  }
  Values wanted = checked.output_values();
  wanted.push_back(failed);
  return inline_values(builder, checked, inputs, wanted, nullptr, 0);
}

Values add_checked(Builder& builder, const Node& node, Values operands) {
  if (!is_control(node)) {
    return add_all(builder, node.op, operands);
  }
  std::vector<std::string> failures;
  Op op = node.op;
  if (auto* const loop = std::get_if<Loop>(&op)) {
    operands.push_back(builder.scalar(DataType::i64, 0));
    loop->condition = make_subgraph(operands, [&](Builder& inner, const Values& state) {
      return inline_graph(inner, *loop->condition, state);
    });
    loop->body = make_subgraph(operands, [&](Builder& inner, const Values& state) {
      Values next = inline_and_check(inner, *loop->body, state, failures);
      next.back() = Formula(inner, next.back()).call(ScalarFunction::max, state.back());
      return next;
    });
  } else {
    for (Subgraph* const branch : subgraphs_of(op)) {
      *branch = make_subgraph((*branch)->inputs(), [&](Builder& inner, const Values& inputs) {
        return inline_and_check(inner, **branch, inputs, failures);
      });
    }
  }
  if (failures.empty()) {
    operands.resize(node.operands.size());
    return add_all(builder, node.op, operands);
  }
  const Values results = add_all(builder, op, operands);
  builder.set_sources({node.sources.empty() ? "check" : node.sources.front() + " check"});
  const Expr failed = builder.extent(results.back(), count_of(failures), "failed");
  for (int number = 0; number < count_of(failures); ++number) {
    builder.add_requirement({1 - differs_from_zero(failed - (number + 1)), failures[number]});
  }
  return results;
}

}  // namespace

void lift_requirements(Graph& graph) {
  if (has_control(graph)) {
    graph = copy_graph(graph, add_checked);
  }
}

}  // namespace tenon
