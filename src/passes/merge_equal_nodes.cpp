#include <unordered_map>

#include "base/hash.h"
#include "ir/nested.h"
#include "ir/text.h"
#include "passes/passes.h"

namespace tenon {
namespace {

std::string identity_key(const Node& node) {
  if (const auto* const constant = node.as<Constant>()) {
    return fmt::format("{} {}", node.type(), digest(constant->value.bytes()));
  }
  std::string key = print_op(node.op);
  for (const Value operand : node.operands) {
    key += fmt::format(" {}.{}", fmt::ptr(operand.node), operand.port);
  }
  return key;
}

}  // namespace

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
