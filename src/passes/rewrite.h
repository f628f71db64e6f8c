#pragma once

#include <initializer_list>

#include "ir/builder.h"

namespace tenon {

/// Applies the first matching rule to each node, and repeats until none matches.
/// Whatever a rule builds from constants alone is folded as it is built. Throws Error if that makes
/// far more constants than the graph had.
void rewrite(Graph& graph, std::initializer_list<Rule> rules);

/// The same text for nodes that apply the same op to the same values.
std::string identity_key(const Node& node);

/// The op of `value`, if that is the given scalar function.
inline bool is_function(Value value, ScalarFunction function) {
  const auto* const op = value.produced_by<Elementwise>();
  return op != nullptr && op->function == function;
}

/// Whether a node multiplies by one constant matrix.
inline bool has_constant_weights(const Node& node) {
  return node.as<MatMul>() != nullptr && node.operands[1].rank() == 2 &&
         node.operands[1].produced_by<Constant>() != nullptr;
}

/// The values along `axis` of a constant that varies along no other.
std::optional<Tensor> per_channel(Value value, int axis);

/// Joins a view of a view into one.
std::optional<Value> merge_view_pair(Builder& builder, const Node& node);

/// Credits what the builder makes next to the sources of `value` too.
void inherit_sources(Builder& builder, Value value);

}  // namespace tenon
