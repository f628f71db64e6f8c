// Building and copying the graphs that If and Loop hold.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "ir/builder.h"

namespace tenon {

using Values = std::vector<Value>;

/// Orders values for maps and sets.
struct ByIdentity {
  bool operator()(Value left, Value right) const {
    return std::tie(left.node, left.port) < std::tie(right.node, right.port);
  }
};

/// Whether a node is an If or a Loop.
bool is_control(const Node& node);
bool has_control(const Graph& graph);
/// Whether a node is one of those or a Plugin, which passes can neither fold nor see through.
bool is_opaque(const Node& node);
/// Whether a graph has such a node or an Update: whether it is more than one straight run.
bool has_steps(const Graph& graph);
/// The graphs that an op holds.
std::vector<Subgraph*> subgraphs_of(Op& op);

/// The symbols that Extents define, at any depth.
Symbols symbols_defined_in(const Graph& graph);
/// Whether a shape mentions one of those, and so means nothing outside the graph.
bool is_local_to(const Graph& graph, const Shape& shape);
/// A copy in which each of those has a suffix, so that it can stand beside other copies.
Graph with_symbols_renamed(const Graph& graph, const std::string& suffix);

/// Adds an op, and returns all of its results.
Values add_all(Builder& builder, Op op, Values operands);

/// Whether a value depends on no input and costs nothing, so that each graph can have its own.
bool is_literal(Value value);
Value copy_literal(Builder& builder, Value literal);

/// Builds what stands for a node in a copy, given what stands for its operands.
using CopyNode = std::function<Values(Builder&, const Node&, const Values&)>;

/// Copies what `wanted` needs of `graph`, with `arguments` for its inputs, and the requirements on
/// it. Those hold trivially where `applies` is 0.
Values inline_values(Builder& builder, const Graph& graph, const Values& arguments,
                     const Values& wanted, const CopyNode& copy = nullptr, const Expr& applies = 1);
/// The same for the graph's outputs.
Values inline_graph(Builder& builder, const Graph& graph, const Values& arguments,
                    const CopyNode& copy = nullptr);
/// A copy with the same interface.
Graph copy_graph(const Graph& graph, const CopyNode& copy = nullptr, Rule fold = nullptr);

/// A graph with an input like each of `arguments`, and the outputs that `write` makes of those.
Subgraph make_subgraph(const Values& arguments,
                       const std::function<Values(Builder&, const Values&)>& write);

/// For each input of a graph, whether `wanted` depends on it.
std::vector<bool> inputs_behind(const Graph& graph, const Values& wanted);
/// For each part of a loop's state, whether the body hands it on as it is.
std::vector<bool> invariants_of(const Loop& loop);
/// Adds to the chosen parts of a loop's state those that they or the condition depend on.
std::vector<bool> with_needed_state(const Loop& loop, std::vector<bool> chosen);

/// The items for which `chosen` is set.
Values chosen_of(const Values& values, const std::vector<bool>& chosen);

/// A graph under construction, which takes an input for each outer value that it turns out to read.
class Closure {
 public:
  explicit Closure(Rule fold = nullptr) : builder_(*graph_, fold) {}

  Builder& builder() { return builder_; }
  /// A new input, for which `argument` is to be passed.
  Value parameter(Value argument);
  /// What stands for an outer value within.
  Value capture(Value outer);

  const Graph& graph() const { return *graph_; }
  const Values& arguments() const { return arguments_; }
  /// The graph so far, with these outputs.
  Subgraph returning(const Values& results) const;

 private:
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  Builder builder_;
  Values arguments_;
  std::map<Value, Value, ByIdentity> captured_;
};

}  // namespace tenon
