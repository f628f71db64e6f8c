#include <algorithm>
#include <unordered_map>

#include "ir/nested.h"
#include "passes/passes.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// Which of its operands a nested graph is still given, and what stands for the others.
class InterfacePruning {
 public:
  /// Only an operand that is `fixed` may be replaced by a constant, or by an equal operand.
  InterfacePruning(Values operands, std::vector<bool> needed, const std::vector<bool>& fixed)
      : operands_(std::move(operands)), needed_(std::move(needed)), kept_(needed_) {
    std::map<Value, int, ByIdentity> firsts;
    for (int number = 0; number < count_of(operands_); ++number) {
      const bool is_free = needed_[number] && fixed[number];
      const Value operand = operands_[number];
      same_as_.push_back(is_free ? firsts.try_emplace(operand, number).first->second : number);
      if (is_free && (is_literal(operand) || same_as_.back() != number)) {
        kept_[number] = false;
      }
    }
  }

  const std::vector<bool>& kept() const { return kept_; }
  Values operands() const { return chosen_of(operands_, kept_); }

  Subgraph apply(const Graph& graph, const Values& wanted) const {
    return make_subgraph(operands(), [&](Builder& builder, const Values& parameters) {
      Values arguments(operands_.size());
      auto parameter = parameters.begin();
      for (int number = 0; number < count_of(operands_); ++number) {
        if (kept_[number]) {
          arguments[number] = *parameter++;
        } else if (needed_[number]) {
          arguments[number] = same_as_[number] != number ? arguments[same_as_[number]]
                                                         : copy_literal(builder, operands_[number]);
        }
      }
      return inline_values(builder, graph, arguments, wanted);
    });
  }

 private:
  Values operands_;
  std::vector<bool> needed_;
  std::vector<bool> kept_;
  std::vector<int> same_as_;
};

/// Puts `values` into the chosen places of `results`.
Values spread(Values results, const std::vector<bool>& chosen, const Values& values) {
  auto next = values.begin();
  for (std::size_t number = 0; number < results.size(); ++number) {
    results[number] = chosen[number] ? *next++ : results[number];
  }
  return results;
}

Values prune_if(Builder& builder, const If& op, const Values& operands, std::vector<bool> used) {
  // An extent on which the branches turn out to agree is known outside them.
  Values results(used.size());
  for (std::size_t port = 0; port < used.size(); ++port) {
    const Value result = op.then_branch->outputs()[port].value;
    const std::optional<Shape> known = result.rank() == 0 ? symbolic_value(result) : std::nullopt;
    if (known && is_static(*known) &&
        known == symbolic_value(op.else_branch->outputs()[port].value)) {
      results[port] = copy_literal(builder, result);
      used[port] = false;
    }
  }
  if (!std::ranges::contains(used, true)) {
    return results;
  }
  const Values then_results = chosen_of(op.then_branch->output_values(), used);
  const Values else_results = chosen_of(op.else_branch->output_values(), used);
  std::vector<bool> needed = inputs_behind(*op.then_branch, then_results);
  const std::vector<bool> also_needed = inputs_behind(*op.else_branch, else_results);
  for (std::size_t number = 0; number < needed.size(); ++number) {
    needed[number] = needed[number] || also_needed[number];
  }
  const InterfacePruning narrowing({operands.begin() + 1, operands.end()}, needed,
                                   std::vector(needed.size(), true));
  Values narrowed = narrowing.operands();
  narrowed.insert(narrowed.begin(), operands.front());
  const If pruned{narrowing.apply(*op.then_branch, then_results),
                  narrowing.apply(*op.else_branch, else_results)};
  return spread(results, used, add_all(builder, pruned, narrowed));
}

Values prune_loop(Builder& builder, const Loop& op, const Values& operands,
                  std::vector<bool> used) {
  const std::vector<bool> invariant = invariants_of(op);
  for (std::size_t number = 0; number < used.size(); ++number) {
    used[number] = used[number] && !invariant[number];
  }
  if (!std::ranges::contains(used, true)) {
    return operands;
  }
  const InterfacePruning narrowing(operands, with_needed_state(op, used), invariant);
  const Loop pruned{
      narrowing.apply(*op.condition, op.condition->output_values()),
      narrowing.apply(*op.body, chosen_of(op.body->output_values(), narrowing.kept()))};
  const Values results =
      spread(operands, narrowing.kept(), add_all(builder, pruned, narrowing.operands()));
  return spread(operands, used, chosen_of(results, used));
}

Values take_known_branches(Builder& builder, const Node& node, const Values& operands) {
  const auto* const op = node.as<If>();
  const std::optional<double> taken = op != nullptr ? uniform_value(operands[0]) : std::nullopt;
  if (!taken) {
    return add_all(builder, node.op, operands);
  }
  return inline_graph(builder, *taken != 0 ? *op->then_branch : *op->else_branch,
                      {operands.begin() + 1, operands.end()}, take_known_branches);
}

}  // namespace

void prune_control(Graph& graph) {
  if (!has_control(graph)) {
    return;
  }
  graph = copy_graph(graph, take_known_branches, fold_small);
  std::unordered_map<const Node*, std::vector<bool>> ports_used;
  const auto use = [&](Value value) {
    if (is_control(*value.node)) {
      ports_used.try_emplace(value.node, value.node->results.size()).first->second[value.port] =
          true;
    }
  };
  std::ranges::for_each(graph.output_values(), use);
  for (const auto& node : graph.nodes()) {
    std::ranges::for_each(node->operands, use);
  }
  graph = copy_graph(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    if (!is_control(node)) {
      return add_all(builder, node.op, operands);
    }
    const std::vector<bool>& used = ports_used.at(&node);
    return node.as<If>() != nullptr ? prune_if(builder, *node.as<If>(), operands, used)
                                    : prune_loop(builder, *node.as<Loop>(), operands, used);
  });
}

}  // namespace tenon
