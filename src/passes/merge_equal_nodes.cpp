#include <unordered_map>

#include "ir/nested.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace tenon {

void merge_equal_nodes(Graph& graph) {
  std::unordered_map<std::string, Node*> seen;
  graph.replace_nodes([&](Node& node) -> std::optional<Value> {
    if (node.as<Input>() != nullptr || is_opaque(node)) {
      return std::nullopt;
    }
    const auto [earlier, is_new] = seen.try_emplace(identity_key(node), &node);
    return is_new ? std::nullopt : std::optional(earlier->second->value());
  });
}

}  // namespace tenon
