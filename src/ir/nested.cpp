#include "ir/nested.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

namespace tenon {
namespace {

/// The nodes that `wanted` needs, for their elements or for the symbols that they define.
std::unordered_set<const Node*> needed_for(const Graph& graph, const Values& wanted) {
  std::unordered_set<const Node*> needed;
  for (const Value value : wanted) {
    needed.insert(value.node);
  }
  const bool has_extents = has_op<Extent>(graph);
  Symbols mentioned;
  for (const Value input : has_extents ? graph.inputs() : Values{}) {
    collect_symbols(*input.node, mentioned);
  }
  for (const auto& node : graph.nodes() | std::views::reverse) {
    if (const auto* const extent = node->as<Extent>();
        extent != nullptr && mentioned.contains(extent->symbol)) {
      needed.insert(node.get());
    }
    if (!needed.contains(node.get())) {
      continue;
    }
    for (const Value operand : node->operands) {
      needed.insert(operand.node);
    }
    if (has_extents) {
      collect_symbols(*node, mentioned);
    }
  }
  return needed;
}

bool mentions_any(const Expr& value, const Symbols& symbols) {
  Symbols mentioned;
  collect_symbols(value, mentioned);
  return std::ranges::any_of(mentioned,
                             [&](const std::string& name) { return symbols.contains(name); });
}

/// Changes only the definitions.
Graph with_suffixed_extents(const Graph& graph, const std::string& suffix) {
  Graph copy = with_bindings(graph, {});
  for (const auto& node : copy.nodes()) {
    if (auto* const extent = std::get_if<Extent>(&node->op)) {
      extent->symbol += suffix;
    }
    for (Subgraph* const nested : subgraphs_of(node->op)) {
      *nested = std::make_shared<const Graph>(with_suffixed_extents(**nested, suffix));
    }
  }
  return copy;
}

}  // namespace

bool is_control(const Node& node) { return node.as<If>() != nullptr || node.as<Loop>() != nullptr; }

bool has_control(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const auto& node) { return is_control(*node); });
}

bool is_opaque(const Node& node) { return is_control(node) || node.as<Plugin>() != nullptr; }

bool has_steps(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const auto& node) {
    return is_opaque(*node) || std::holds_alternative<Update>(node->op);
  });
}

std::vector<Subgraph*> subgraphs_of(Op& op) {
  if (auto* const choice = std::get_if<If>(&op)) {
    return {&choice->then_branch, &choice->else_branch};
  }
  if (auto* const loop = std::get_if<Loop>(&op)) {
    return {&loop->condition, &loop->body};
  }
  return {};
}

Symbols symbols_defined_in(const Graph& graph) {
  Symbols symbols;
  for (const auto& node : graph.nodes()) {
    if (const auto* const extent = node->as<Extent>()) {
      symbols.insert(extent->symbol);
    }
    for (const Subgraph* const nested : subgraphs_of(node->op)) {
      symbols.merge(symbols_defined_in(**nested));
    }
  }
  return symbols;
}

bool is_local_to(const Graph& graph, const Shape& shape) {
  const Symbols local = is_static(shape) ? Symbols{} : symbols_defined_in(graph);
  return std::ranges::any_of(shape,
                             [&](const Expr& extent) { return mentions_any(extent, local); });
}

Graph with_symbols_renamed(const Graph& graph, const std::string& suffix) {
  Bindings names;
  for (const std::string& symbol : symbols_defined_in(graph)) {
    names[symbol] = Expr::symbol(symbol + suffix);
  }
  return with_bindings(with_suffixed_extents(graph, suffix), names);
}

Values add_all(Builder& builder, Op op, Values operands) {
  const bool has_many = !subgraphs_of(op).empty() || std::holds_alternative<Plugin>(op);
  Values results{builder.add(std::move(op), std::move(operands))};
  Node* const node = results.front().node;
  for (int port = 1; has_many && port < count_of(node->results); ++port) {
    results.push_back({node, port});
  }
  return results;
}

bool is_literal(Value value) {
  const Value source = value.produced_by<View>() != nullptr ? value.operand(0) : value;
  return source.node->operands.empty() && source.produced_by<Input>() == nullptr &&
         !is_opaque(*source.node);
}

Value copy_literal(Builder& builder, Value literal) {
  Values operands;
  for (const Value operand : literal.node->operands) {
    operands.push_back(copy_literal(builder, operand));
  }
  return builder.add(literal.node->op, operands);
}

Values inline_values(Builder& builder, const Graph& graph, const Values& arguments,
                     const Values& wanted, const CopyNode& copy, const Expr& applies) {
  const Sources outer_sources = builder.sources();
  const std::unordered_set<const Node*> needed = needed_for(graph, wanted);
  Symbols dropped;
  std::unordered_map<const Node*, Values> copies;
  const auto copies_of = [&](Values values) {
    for (Value& value : values) {
      value = copies.at(value.node)[value.port];
    }
    return values;
  };
  std::size_t next_input = 0;
  for (const auto& node : graph.nodes()) {
    if (node->as<Input>() != nullptr) {
      copies[node.get()] = {arguments.at(next_input++)};
    } else if (needed.contains(node.get())) {
      builder.set_sources(node->sources);
      const Values operands = copies_of(node->operands);
      copies[node.get()] =
          copy ? copy(builder, *node, operands) : add_all(builder, node->op, operands);
    } else if (const auto* const extent = node->as<Extent>()) {
      dropped.insert(extent->symbol);
    }
  }
  for (const Requirement& requirement : graph.requirements()) {
    if (applies != 0 && !mentions_any(requirement.zero, dropped)) {
      builder.add_requirement({requirement.zero * applies, requirement.failure});
    }
  }
  builder.set_sources(outer_sources);
  return copies_of(wanted);
}

Values inline_graph(Builder& builder, const Graph& graph, const Values& arguments,
                    const CopyNode& copy) {
  return inline_values(builder, graph, arguments, graph.output_values(), copy);
}

Graph copy_graph(const Graph& graph, const CopyNode& copy, Rule fold) {
  Graph result;
  Values inputs;
  for (const Value input : graph.inputs()) {
    inputs.push_back(result.append(input.node->op, {}, input.node->sources).value());
  }
  Builder builder(result, fold);
  // A size may be there only to be checked.
  Values wanted = graph.output_values();
  Symbols checked;
  for (const Requirement& requirement : graph.requirements()) {
    collect_symbols(requirement.zero, checked);
  }
  for (const auto& node : graph.nodes()) {
    if (const auto* const extent = node->as<Extent>();
        extent != nullptr && checked.contains(extent->symbol)) {
      wanted.push_back(node->value());
    }
  }
  const Values outputs = inline_values(builder, graph, inputs, wanted, copy);
  for (std::size_t number = 0; number < graph.outputs().size(); ++number) {
    result.add_output(graph.outputs()[number].label, outputs[number]);
  }
  result.remove_dead_nodes();
  return result;
}

Subgraph make_subgraph(const Values& arguments,
                       const std::function<Values(Builder&, const Values&)>& write) {
  Graph graph;
  Builder builder(graph);
  Values parameters;
  for (const Value argument : arguments) {
    parameters.push_back(builder.add(Input{"", argument.type()}));
  }
  for (const Value result : write(builder, parameters)) {
    graph.add_output("", result);
  }
  graph.remove_dead_nodes();
  return std::make_shared<const Graph>(std::move(graph));
}

std::vector<bool> inputs_behind(const Graph& graph, const Values& wanted) {
  const std::unordered_set<const Node*> needed = needed_for(graph, wanted);
  std::vector<bool> read;
  for (const Value input : graph.inputs()) {
    read.push_back(needed.contains(input.node));
  }
  return read;
}

std::vector<bool> invariants_of(const Loop& loop) {
  std::vector<bool> invariant;
  for (const Value input : loop.body->inputs()) {
    invariant.push_back(input == loop.body->outputs()[invariant.size()].value);
  }
  return invariant;
}

std::vector<bool> with_needed_state(const Loop& loop, std::vector<bool> chosen) {
  std::vector<bool> read = inputs_behind(*loop.condition, loop.condition->output_values());
  for (bool grew = true, is_first = true; grew; is_first = false) {
    grew = is_first;
    for (std::size_t number = 0; number < chosen.size(); ++number) {
      grew = grew || (read[number] && !chosen[number]);
      chosen[number] = chosen[number] || read[number];
    }
    read = inputs_behind(*loop.body, chosen_of(loop.body->output_values(), chosen));
  }
  return chosen;
}

Values chosen_of(const Values& values, const std::vector<bool>& chosen) {
  Values result;
  for (std::size_t number = 0; number < values.size(); ++number) {
    if (chosen[number]) {
      result.push_back(values[number]);
    }
  }
  return result;
}

Value Closure::parameter(Value argument) {
  arguments_.push_back(argument);
  return graph_->append(Input{"", argument.type()}, {}, {}).value();
}

Value Closure::capture(Value outer) {
  const auto [known, is_new] = captured_.try_emplace(outer);
  if (is_new) {
    known->second = is_literal(outer) ? copy_literal(builder_, outer) : parameter(outer);
  }
  return known->second;
}

Subgraph Closure::returning(const Values& results) const {
  return make_subgraph(arguments_, [&](Builder& builder, const Values& parameters) {
    return inline_values(builder, *graph_, parameters, results);
  });
}

}  // namespace tenon
