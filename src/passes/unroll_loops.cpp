#include <algorithm>

#include "ir/nested.h"
#include "passes/passes.h"
#include "reference/evaluate.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// A body of any size may be copied this often: as for a small batch.
constexpr int64_t few_copies = 16;
/// Beyond that, planning would take longer than the fused steps could gain.
constexpr int64_t max_unrolled_nodes = 8192;
/// Counting steps is to cost next to nothing.
constexpr int64_t max_counter_elements = 256;

int64_t size_with_nested(const Graph& graph) {
  int64_t size = 0;
  for (const auto& node : graph.nodes()) {
    size += node->operands.empty() ? 0 : 1;
    for (const Subgraph* const nested : subgraphs_of(node->op)) {
      size += size_with_nested(**nested);
    }
  }
  return size;
}

bool is_cheap_to_evaluate(const Graph& graph) {
  return std::ranges::all_of(graph.nodes(), [](const auto& node) {
    return !is_opaque(*node) && is_bound(node->op) && is_static(node->shape()) &&
           element_count(node->shape()).constant() <= max_counter_elements;
  });
}

/// Runs just the part of a loop that decides when it ends, if that part is known.
std::optional<int64_t> count_steps(const Loop& loop, const Values& operands, int64_t limit) {
  const std::vector<bool> counts = with_needed_state(loop, std::vector(operands.size(), false));
  const Values counters = chosen_of(operands, counts);
  const auto part_of = [&](const Graph& graph, const Values& wanted) {
    return make_subgraph(counters, [&](Builder& builder, const Values& parameters) {
      Values arguments;
      auto parameter = parameters.begin();
      for (const bool is_counter : counts) {
        arguments.push_back(is_counter ? *parameter++ : Value{});
      }
      return inline_values(builder, graph, arguments, wanted);
    });
  };
  const Subgraph condition = part_of(*loop.condition, loop.condition->output_values());
  const Subgraph step = part_of(*loop.body, chosen_of(loop.body->output_values(), counts));
  if (!is_cheap_to_evaluate(*condition) || !is_cheap_to_evaluate(*step)) {
    return std::nullopt;
  }
  std::vector<Tensor> state;
  for (const Value counter : counters) {
    std::optional<Tensor> known = constant_value(counter);
    if (!known) {
      return std::nullopt;
    }
    state.push_back(std::move(*known));
  }
  for (int64_t steps = 0; steps <= limit; ++steps) {
    if (!evaluate(*condition, state).front().values<bool>()[0]) {
      return steps;
    }
    state = evaluate(*step, state);
  }
  return std::nullopt;
}

/// Unrolls the loops in a graph of which there will be this many copies.
CopyNode unrolling(int64_t copies) {
  return [copies](Builder& builder, const Node& node, Values state) {
    const auto* const loop = node.as<Loop>();
    if (loop == nullptr) {
      return add_all(builder, node.op, state);
    }
    const int64_t affordable = max_unrolled_nodes / (size_with_nested(*loop->body) + 1);
    const std::optional<int64_t> steps =
        count_steps(*loop, state, std::max(affordable, few_copies) / copies);
    if (!steps) {
      return add_all(builder, node.op, state);
    }
    const bool has_symbols = !symbols_defined_in(*loop->body).empty();
    for (int64_t step = 0; step < *steps; ++step) {
      const Subgraph body = has_symbols ? std::make_shared<const Graph>(with_symbols_renamed(
                                              *loop->body, fmt::format("@{}", step)))
                                        : loop->body;
      state = inline_graph(builder, *body, state, unrolling(copies * *steps));
    }
    return state;
  };
}

/// Writes are left for `resolve_updates`, since folding each would copy the whole array.
std::optional<Value> fold_counters(Builder& builder, const Node& node) {
  return node.as<Update>() != nullptr || is_control(node) ? std::nullopt
                                                          : fold_small(builder, node);
}

}  // namespace

void unroll_loops(Graph& graph) {
  if (has_control(graph)) {
    graph = copy_graph(graph, unrolling(1), fold_counters);
  }
}

}  // namespace tenon
