#include "passes/pad_nested.h"

#include <cmath>

namespace tenon {
namespace {

/// `graph` with an input for each of `sizes`, padded. With `hands_on`, it also returns those
/// inputs.
Subgraph padded_graph(const Graph& graph, const std::vector<Extent>& sizes, bool hands_on) {
  Graph padded;
  Builder builder(padded);
  Values inputs;
  for (const Value input : graph.inputs()) {
    inputs.push_back(builder.add(input.node->op));
  }
  Values counts;
  for (const Extent& size : sizes) {
    counts.push_back(builder.add(Input{"", {DataType::i64}}));
    builder.add(size, {counts.back()});
  }
  Values results = inline_graph(builder, graph, inputs);
  results.insert(results.end(), counts.begin(), hands_on ? counts.end() : counts.begin());
  for (const Value result : results) {
    padded.add_output("", result);
  }
  for (const SizeReport::Size& size : pad_to_bounds(padded, {}).sizes) {
    if (size.capacity) {
      throw error("the size '{}' has no upper bound, which it needs within a loop or a branch",
                  size.symbol)
          .hint("limit it with a minimum");
    }
  }
  // Nothing could read a report of the sizes within.
  Values outputs = padded.output_values();
  outputs.resize(results.size());
  return make_subgraph(padded.inputs(), [&](Builder& inner, const Values& parameters) {
    return inline_values(inner, padded, parameters, outputs);
  });
}

}  // namespace

Values pad_nested(Builder& builder, Padding& padding, const Node& node, Values operands) {
  std::vector<Shape> shapes;
  for (const TensorType& result : node.results) {
    shapes.push_back(padding.bounds(result.shape));
  }
  Op op = node.op;
  Symbols outer;
  collect_symbols(node, outer);
  for (const Subgraph* const nested : subgraphs_of(op)) {
    for (const std::string& local : symbols_defined_in(**nested)) {
      outer.erase(local);
    }
  }
  std::vector<Extent> sizes;
  for (const std::string& symbol : outer) {
    const double highest = padding.range(Expr::symbol(symbol)).high;
    sizes.push_back(
        {symbol, std::isinf(highest) ? Extent::unbounded : static_cast<int64_t>(highest)});
    operands.push_back(padding.scalar(Expr::symbol(symbol)));
  }
  const auto* const loop = std::get_if<Loop>(&op);
  for (Subgraph* const nested : subgraphs_of(op)) {
    *nested = padded_graph(**nested, sizes, loop != nullptr && nested == &loop->body);
  }
  // Within, less is known of how the sizes relate, so their bounds may differ.
  const Values inputs = (*subgraphs_of(op).front())->inputs();
  auto operand = operands.end() - count_of(inputs);
  for (const Value input : inputs) {
    *operand = padding.fitted(*operand, input.shape());
    ++operand;
  }
  Values results = add_all(builder, op, operands);
  results.resize(shapes.size());
  for (std::size_t port = 0; port < shapes.size(); ++port) {
    results[port] = padding.fitted(results[port], shapes[port]);
  }
  return results;
}

}  // namespace tenon
