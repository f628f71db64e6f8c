#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/ops.h"

namespace tenon {

struct Node;

/// One result of a node.
struct Value {
  Node* node = nullptr;
  int port = 0;

  const TensorType& type() const;
  const Shape& shape() const { return type().shape; }
  DataType element() const { return type().element; }
  int rank() const { return type().rank(); }
  /// The op that produces this value, if it is a `T`.
  template <typename T>
  const T* produced_by() const;
  /// An operand of the producing node.
  Value operand(int number) const;
  bool has_one_use() const;

  bool operator==(const Value&) const = default;
};

/// The names of the model's nodes that something was made from.
using Sources = std::vector<std::string>;

/// Adds the names that `sources` lacks, up to a limit that keeps long chains cheap.
void merge_sources(Sources& sources, const Sources& more);
/// A location for an error, such as "node 'conv1'".
std::string describe(const Sources& sources);

struct Node {
  Op op;
  std::vector<Value> operands;
  Types results;
  Sources sources;
  /// How many operands and graph outputs refer to this node. An Extent's symbol counts as one more.
  int uses = 0;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  const TensorType& type() const { return results.front(); }
  const Shape& shape() const { return type().shape; }
  Value value() { return {this, 0}; }
};

inline const TensorType& Value::type() const { return node->results[port]; }
inline Value Value::operand(int number) const { return node->operands[number]; }
inline bool Value::has_one_use() const { return node->uses == 1; }

template <typename T>
const T* Value::produced_by() const {
  return node->as<T>();
}

struct Output {
  std::string label;
  Value value;
};

/// A fact about dimensions that import could not prove. It is checked when shapes are bound.
struct Requirement {
  Expr zero;
  std::string failure;
};

/// Nodes in an order in which operands come first.
class Graph {
 public:
  const std::vector<std::unique_ptr<Node>>& nodes() const { return nodes_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  const std::vector<Requirement>& requirements() const { return requirements_; }
  std::vector<Value> inputs() const;
  std::vector<Value> output_values() const;

  /// Appends a node, with the types that its op infers.
  Node& append(Op op, std::vector<Value> operands, Sources sources);
  void add_output(std::string label, Value value);
  void add_requirement(Requirement requirement);
  /// Puts the inputs first, in this order.
  void order_inputs(const std::vector<Value>& inputs);

  /// Visits the nodes in order. Where `replace` returns a value, which it may build by appending
  /// nodes, that value takes over the node's uses. Returns whether anything was replaced.
  bool replace_nodes(const std::function<std::optional<Value>(Node&)>& replace);
  /// Drops what no output needs. Inputs stay, since they are the graph's interface.
  void remove_dead_nodes();

 private:
  void release_unused_extents();

  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<Output> outputs_;
  std::vector<Requirement> requirements_;
};

/// A copy with symbols replaced. Throws Error, naming the source node, if the shapes do not fit.
/// If only one branch of an If does not fit, it is left with a requirement that cannot be met.
Graph with_bindings(const Graph& graph, const Bindings& bindings);

Op with_bindings(Op op, const Bindings& bindings);
/// The requirements that stay open with these bindings. Throws Error if one fails.
std::vector<Requirement> with_bindings(const std::vector<Requirement>& requirements,
                                       const Bindings& bindings);

/// Adds the symbols that a node mentions, in its nested graphs too.
void collect_symbols(const Node& node, Symbols& symbols);

/// Whether a node of the graph itself is a `T`.
template <typename T>
bool has_op(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const auto& node) { return std::holds_alternative<T>(node->op); });
}

/// Whether no symbols are left in an op's attributes.
bool is_bound(const Op& op);

/// Checks order, use counts and types. Throws InternalError.
void verify(const Graph& graph);

}  // namespace tenon

template <>
struct fmt::formatter<tenon::Value> : fmt::formatter<tenon::TensorType> {
  auto format(tenon::Value value, fmt::format_context& context) const {
    return fmt::formatter<tenon::TensorType>::format(value.type(), context);
  }
};
