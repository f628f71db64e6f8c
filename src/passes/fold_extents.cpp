#include <unordered_map>

#include "passes/passes.h"
#include "reference/fold.h"

namespace tenon {

// One sweep does it all, since a size that becomes known is folded into the nodes that follow.
void fold_extents(Graph& graph) {
  Graph folded;
  Builder builder(folded, fold_small);
  Bindings known;
  std::unordered_map<const Node*, Value> copies;
  const auto copy_of = [&](Value value) {
    const Value first = copies.at(value.node);
    return Value{first.node, first.port + value.port};
  };
  for (const auto& node : graph.nodes()) {
    std::vector<Value> operands(node->operands.size());
    std::ranges::transform(node->operands, operands.begin(), copy_of);
    builder.set_sources(node->sources);
    copies[node.get()] = located(describe(node->sources), [&] {
      const Op op = known.empty() ? node->op : with_bindings(node->op, known);
      const auto* const extent = std::get_if<Extent>(&op);
      const auto count = extent != nullptr ? symbolic_value(operands.front()) : std::nullopt;
      if (!count) {
        return builder.add(op, operands);
      }
      known[extent->symbol] = extent->clamped(count->front());
      return builder.dims(DataType::i64, {}, {known[extent->symbol]});
    });
  }
  for (Requirement& requirement : with_bindings(graph.requirements(), known)) {
    folded.add_requirement(std::move(requirement));
  }
  for (const Output& output : graph.outputs()) {
    folded.add_output(output.label, copy_of(output.value));
  }
  folded.remove_dead_nodes();
  graph = std::move(folded);
}

}  // namespace tenon
