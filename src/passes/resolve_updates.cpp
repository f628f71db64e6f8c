#include <map>
#include <unordered_set>

#include "compose/math.h"
#include "compose/views.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "reference/fold.h"

namespace tenon {
namespace {

std::optional<int64_t> known_position(Value position) {
  const std::optional<Tensor> known =
      position.rank() == 0 ? constant_value(position) : std::nullopt;
  return known ? std::optional(known->to_vector<int64_t>().front()) : std::nullopt;
}

/// The position that a node writes to, if it is an Update and that is known.
std::optional<int64_t> written_position(const Node& node) {
  const bool writes = node.as<Update>() != nullptr && node.shape().front().is_constant();
  return writes ? known_position(node.operands[1]) : std::nullopt;
}

bool lies_within(int64_t position, Value array) {
  return position >= 0 && position < array.shape().front().constant();
}

std::optional<Value> read_through_writes(Builder& builder, const Node& node) {
  const auto* const gather = node.as<Gather>();
  if (gather == nullptr || gather->axis != 0 || !written_position(*node.operands[0].node)) {
    return std::nullopt;
  }
  const std::optional<int64_t> position = known_position(node.operands[1]);
  Value array = node.operands[0];
  if (!position || !lies_within(*position, array)) {
    return std::nullopt;
  }
  while (const std::optional<int64_t> written = written_position(*array.node)) {
    if (written == position) {
      return array.operand(2);
    }
    array = array.operand(0);
  }
  return builder.add(*gather, {array, node.operands[1]});
}

/// Lets a loop read what it has just written, without a copy of the array that has both.
std::optional<Value> read_beside_write(Builder& builder, const Node& node) {
  const auto* const gather = node.as<Gather>();
  if (gather == nullptr || gather->axis != 0 || node.operands[1].rank() != 0) {
    return std::nullopt;
  }
  const Value array = node.operands[0];
  if (array.produced_by<Update>() == nullptr || array.operand(0).produced_by<Update>() != nullptr) {
    return std::nullopt;
  }
  const Formula position(builder, cast(builder, node.operands[1], DataType::i64));
  const Value length = builder.dims(DataType::i64, {}, {array.shape().front()});
  const Formula is_written =
      position.call(ScalarFunction::equal, cast(builder, array.operand(1), DataType::i64))
          .call(ScalarFunction::logical_and, position.number(-1) < position)
          .call(ScalarFunction::logical_and, position < length);
  return where(is_written, array.operand(2), builder.add(*gather, {array.operand(0), position}));
}

/// The array after a run of writes, as their slices with the rest of the first array between them.
Value join_writes(Builder& builder, Value array) {
  std::map<int64_t, Value> slices;
  while (const std::optional<int64_t> position = written_position(*array.node)) {
    if (lies_within(*position, array)) {
      slices.try_emplace(*position, array.operand(2));
    }
    array = array.operand(0);
  }
  std::vector<Value> parts;
  int64_t next = 0;
  const auto keep_up_to = [&](int64_t end) {
    if (next < end) {
      parts.push_back(slice(builder, array, 0, {next, end - next}));
    }
  };
  for (const auto& [position, written] : slices) {
    keep_up_to(position);
    parts.push_back(unsqueeze(builder, written, {0}));
    next = position + 1;
  }
  keep_up_to(array.shape().front().constant());
  return slices.empty() ? array : concatenate(builder, parts, 0);
}

}  // namespace

void resolve_updates(Graph& graph) {
  rewrite(graph, {read_through_writes, read_beside_write});
  std::unordered_set<const Node*> only_written_on;
  for (const auto& node : graph.nodes()) {
    if (written_position(*node) && node->operands[0].has_one_use()) {
      only_written_on.insert(node->operands[0].node);
    }
  }
  Builder builder(graph);
  graph.replace_nodes([&](Node& node) -> std::optional<Value> {
    if (!written_position(node) || only_written_on.contains(&node)) {
      return std::nullopt;
    }
    builder.set_sources(node.sources);
    return join_writes(builder, node.value());
  });
}

}  // namespace tenon
