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
  // What a symbol is already known as: a constant, other dimensions, or an earlier symbol for its
  // count.
  std::map<std::tuple<const Node*, int, Expr>, std::string> symbols;
  const auto value_of = [&](const Extent& extent, Value count) -> std::optional<Expr> {
    if (const std::optional<Shape> values = symbolic_value(count)) {
      // A chain of sizes that each mention the last twice would double with every link.
      constexpr int max_complexity = 8;
      const Expr value = extent.clamped(values->front());
      return value.complexity() <= max_complexity ? std::optional(value) : std::nullopt;
    }
    const auto [first, is_new] =
        symbols.try_emplace({count.node, count.port, extent.bound}, extent.symbol);
    return is_new ? std::nullopt : std::optional(Expr::symbol(first->second));
  };
  for (const auto& node : graph.nodes()) {
    std::vector<Value> operands(node->operands.size());
    std::ranges::transform(node->operands, operands.begin(), copy_of);
    builder.set_sources(node->sources);
    copies[node.get()] = located(describe(node->sources), [&] {
      const Op op = known.empty() ? node->op : with_bindings(node->op, known);
      const auto* const extent = std::get_if<Extent>(&op);
      const std::optional<Expr> value =
          extent != nullptr ? value_of(*extent, operands.front()) : std::nullopt;
      if (!value) {
        return builder.add(op, operands);
      }
      known[extent->symbol] = *value;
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
