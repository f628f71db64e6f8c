#include "passes/pad_nested.h"

#include <algorithm>
#include <cmath>

#include "compose/views.h"

namespace tenon {
namespace {

using F = ScalarFunction;
using Size = SizeReport::Size;

struct PaddedGraph {
  Graph graph;
  /// The elements of its last output, if there are any.
  std::vector<Size> sizes;
};

/// `graph` with an input for each of `sizes`, padded. With `hands_on`, it also returns those
/// inputs.
PaddedGraph padded_graph(const Graph& graph, const std::vector<Extent>& sizes, bool hands_on,
                         const Capacities& capacities) {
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
  std::vector<Size> reported = pad_to_bounds(padded, capacities).sizes;
  return {std::move(padded), std::move(reported)};
}

/// Adds a graph's nodes, and returns its outputs. If any sizes are `watched`, their values follow
/// as a vector, with 0 for those that the graph does not have.
Values inline_and_watch(Builder& builder, const PaddedGraph& padded, const Values& inputs,
                        const std::vector<Size>& watched) {
  Values results = inline_graph(builder, padded.graph, inputs);
  const Value reported = padded.sizes.empty() ? builder.scalar(DataType::i64, 0) : results.back();
  results.resize(results.size() - (padded.sizes.empty() ? 0 : 1));
  Extents places;
  for (const Size& size : watched) {
    places.push_back(std::ranges::find(padded.sizes, size.symbol, &Size::symbol) -
                     padded.sizes.begin());
  }
  if (!watched.empty()) {
    results.push_back(
        builder.add(Gather{0}, {reshape(builder, reported, {-1}),
                                builder.constant(Tensor::from({count_of(places)}, places))}));
  }
  return results;
}

/// A loop that also keeps the greatest value of each watched size. It ends once one does not fit,
/// since it might never end on what such a step leaves behind.
Loop watching_loop(const PaddedGraph& condition, const PaddedGraph& body, const Values& state,
                   const std::vector<Size>& watched) {
  Extents capacities;
  for (const Size& size : watched) {
    capacities.push_back(*size.capacity);
  }
  const auto goes_on = [&](Builder& builder, const Values& inputs) {
    const Formula wanted(builder, inline_and_watch(builder, condition, inputs, {}).front());
    if (watched.empty()) {
      return Values{wanted};
    }
    const Value fits =
        Formula(builder, inputs.back())
            .call(F::less_equal, builder.constant(Tensor::from({count_of(watched)}, capacities)));
    return Values{wanted.call(F::logical_and, reduce(builder, F::logical_and, fits, {0}, false))};
  };
  const auto step = [&](Builder& builder, const Values& inputs) {
    Values next = inline_and_watch(builder, body, inputs, watched);
    if (!watched.empty()) {
      next.back() = Formula(builder, next.back()).call(F::max, inputs.back());
    }
    return next;
  };
  return {make_subgraph(state, goes_on), make_subgraph(state, step)};
}

/// The sizes with capacities that the graphs define. Those of `outer` get theirs outside instead.
std::vector<Size> local_capacities(Padding& padding, const std::vector<PaddedGraph>& graphs,
                                   const Symbols& outer) {
  std::vector<Size> locals;
  for (const PaddedGraph& padded : graphs) {
    for (const Size& size : padded.sizes) {
      if (size.capacity && outer.contains(size.symbol)) {
        padding.bound(Expr::symbol(size.symbol));
      } else if (size.capacity && !std::ranges::contains(locals, size.symbol, &Size::symbol)) {
        locals.push_back(size);
      }
    }
  }
  return locals;
}

/// Adds a loop. With `locals`, its last result starts with their greatest values.
Values add_loop(Builder& builder, Padding& padding, const std::vector<PaddedGraph>& graphs,
                Values state, const std::vector<Size>& locals) {
  for (const Size& size : graphs.front().sizes) {
    if (std::ranges::contains(locals, size.symbol, &Size::symbol)) {
      throw error("the size '{}' has no upper bound, which it needs within a loop's condition",
                  size.symbol)
          .hint("limit it with a minimum");
    }
  }
  std::vector<Size> watched = locals;
  Values so_far{builder.constant(Tensor(DataType::i64, {count_of(locals)}))};
  for (const Size& earlier : padding.sizes({})) {
    watched.push_back(earlier);
    so_far.push_back(unsqueeze(builder, padding.scalar(Expr::symbol(earlier.symbol)), {0}));
  }
  if (!watched.empty()) {
    state.push_back(concatenate(builder, so_far, 0));
  }
  return add_all(builder, watching_loop(graphs.front(), graphs.back(), state, watched), state);
}

/// The same for a conditional.
Values add_if(Builder& builder, const std::vector<PaddedGraph>& graphs, const Values& operands,
              const std::vector<Size>& locals) {
  const auto branch = [&](const PaddedGraph& padded) {
    return make_subgraph(padded.graph.inputs(), [&](Builder& inner, const Values& inputs) {
      return inline_and_watch(inner, padded, inputs, locals);
    });
  };
  return add_all(builder, If{branch(graphs.front()), branch(graphs.back())}, operands);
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
  std::vector<PaddedGraph> graphs;
  for (const Subgraph* const nested : subgraphs_of(op)) {
    graphs.push_back(padded_graph(**nested, sizes, loop != nullptr && nested == &loop->body,
                                  padding.capacities()));
  }
  // Within, less is known of how the sizes relate, so their bounds may differ.
  const Values inputs = graphs.front().graph.inputs();
  auto operand = operands.end() - count_of(inputs);
  for (const Value input : inputs) {
    *operand = padding.fitted(*operand, input.shape());
    ++operand;
  }
  const std::vector<Size> locals = local_capacities(padding, graphs, outer);
  Values results = loop != nullptr ? add_loop(builder, padding, graphs, operands, locals)
                                   : add_if(builder, graphs, operands, locals);
  for (int place = 0; place < count_of(locals); ++place) {
    padding.adopt(locals[place], builder.view(results.back(), {{}, {place}}));
  }
  results.resize(shapes.size());
  for (std::size_t port = 0; port < shapes.size(); ++port) {
    results[port] = padding.fitted(results[port], shapes[port]);
  }
  return results;
}

}  // namespace tenon
