#include "passes/rewrite.h"

#include <algorithm>
#include <unordered_map>

#include "base/hash.h"
#include "ir/rearrange.h"
#include "ir/text.h"
#include "reference/fold.h"

namespace tenon {
namespace {

int64_t bytes_if_constant(const Node& node) {
  const auto* const constant = node.as<Constant>();
  return constant != nullptr ? std::ssize(constant->value.bytes()) : 0;
}

/// Weights of bytes grow fourfold as reals, and may be folded several times on their way.
int64_t allowed_folding(const Graph& graph) {
  int64_t bytes = int64_t{1} << 30;
  for (const auto& node : graph.nodes()) {
    bytes += 32 * bytes_if_constant(*node);
  }
  return bytes;
}

/// The same text for nodes that make the same of a large constant, and none for other nodes. Small
/// constants go by value, since a model repeats those.
std::string fold_key(const Node& node) {
  if (!std::ranges::all_of(node.operands, is_constant)) {
    return "";
  }
  const auto stored = [](Value operand) {
    return operand.produced_by<View>() != nullptr ? operand.operand(0).node : operand.node;
  };
  const auto is_large = [&](Value operand) {
    return bytes_if_constant(*stored(operand)) > 1 << 16;
  };
  if (std::ranges::none_of(node.operands, is_large)) {
    return "";
  }
  std::string key = print_op(node.op);
  for (const Value operand : node.operands) {
    key +=
        fmt::format(" | {} {}", operand.node != stored(operand) ? print_op(operand.node->op) : "",
                    is_large(operand) ? fmt::to_string(fmt::ptr(stored(operand)))
                                      : identity_key(*stored(operand)));
  }
  return key;
}

}  // namespace

void rewrite(Graph& graph, std::initializer_list<Rule> rules) {
  Builder builder(graph, fold_constants);
  const auto try_rules = [&](Node& node) -> std::optional<Value> {
    for (const Rule rule : rules) {
      builder.set_sources(node.sources);
      try {
        if (const std::optional<Value> replacement = rule(builder, node)) {
          return replacement;
        }
      } catch (Error& failure) {
        failure.in(describe(node.sources));
        throw;
      }
    }
    return std::nullopt;
  };
  const int64_t allowed = allowed_folding(graph);
  int64_t folded_bytes = 0;
  // An unrolled loop may slice or transpose the same weights in every step.
  std::unordered_map<std::string, Value> folds;
  const auto replace = [&](Node& node) -> std::optional<Value> {
    const std::string key = fold_key(node);
    if (const auto earlier = folds.find(key); earlier != folds.end()) {
      return earlier->second;
    }
    const std::size_t first_new = graph.nodes().size();
    const std::optional<Value> replacement = try_rules(node);
    for (const auto& made : std::span(graph.nodes()).subspan(first_new)) {
      folded_bytes += bytes_if_constant(*made);
    }
    if (folded_bytes > allowed) {
      throw error("the model's constants grow past {} bytes as they are folded", allowed)
          .in(describe(node.sources))
          .hint("if this is a loop that was written out step by step, export it as a loop");
    }
    if (!key.empty() && replacement && replacement->produced_by<Constant>() != nullptr) {
      folds.emplace(key, *replacement);
    }
    return replacement;
  };
  while (graph.replace_nodes(replace)) {
    folds.clear();
  }
}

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

std::optional<Tensor> per_channel(Value value, int axis) {
  const Expr& extent = value.shape()[axis];
  if (!is_constant(value) || !extent.is_constant()) {
    return std::nullopt;
  }
  const auto* const view = value.produced_by<View>();
  const IndexMap map = view != nullptr ? view->map : IndexMap::identity(value.shape());
  const auto varies_elsewhere = [&](const Expr& coordinate) {
    return (coordinate.axes() & ~(std::uint64_t{1} << axis)) != 0 || coordinate.has_symbols();
  };
  if (!map.guards.empty() || std::ranges::any_of(map.source, varies_elsewhere)) {
    return std::nullopt;
  }
  IndexMap line{{extent}, std::vector<Expr>(value.rank())};
  line.source[axis] = Expr::index(0, extent);
  const Tensor& stored =
      (view != nullptr ? value.operand(0) : value).produced_by<Constant>()->value;
  return rearrange(stored, line.then(map), 0, stored.type());
}

void inherit_sources(Builder& builder, Value value) {
  Sources sources = value.node->sources;
  merge_sources(sources, builder.sources());
  builder.set_sources(std::move(sources));
}

}  // namespace tenon
