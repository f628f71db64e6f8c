// A detector spells out the same steps for each class, and for each image, and joins their results.
// Going back from such a join, each tuple of like nodes becomes one node with a new leading axis.
// Where the branches stop being alike, their values are simply stacked, so this is right for any
// graph.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "compose/indexing.h"
#include "compose/views.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// One value from each branch. They have one type.
using Tuple = std::vector<Value>;

Shape with_leading(const Expr& extent, Shape shape) {
  shape.insert(shape.begin(), extent);
  return shape;
}

bool are_one(const Tuple& values) {
  return std::ranges::count(values, values.front()) == std::ssize(values);
}

Tuple operands_of(const Tuple& values, int number) {
  Tuple operands;
  for (const Value value : values) {
    operands.push_back(value.operand(number));
  }
  return operands;
}

/// Whether the nodes have one kind of op, and operands of the same types.
bool are_alike(const Tuple& values) {
  const Node& first = *values.front().node;
  return first.results.size() == 1 && std::ranges::all_of(values, [&](Value value) {
           return value.node->op.index() == first.op.index() &&
                  std::ranges::equal(value.node->operands, first.operands, {}, &Value::type,
                                     &Value::type);
         });
}

/// One map for all the views, if they differ only by even steps through their sources.
std::optional<IndexMap> stacked_map(const Tuple& views) {
  const View& first = *views[0].produced_by<View>();
  IndexMap behind = IndexMap::identity(with_leading(count_of(views), first.map.shape));
  const Expr branch = behind.source.front();
  behind.source.erase(behind.source.begin());
  IndexMap stacked = behind.then(first.map);
  for (std::size_t axis = 0; axis < first.map.source.size(); ++axis) {
    const auto shift = [&](int number) {
      return views[number].produced_by<View>()->map.source[axis] - first.map.source[axis];
    };
    const Expr step = shift(1);
    for (int number = 1; number < count_of(views); ++number) {
      if (!step.is_constant() || shift(number) != step * number) {
        return std::nullopt;
      }
    }
    stacked.source[axis] += step * branch;
  }
  const bool fill_alike = std::ranges::all_of(views, [&](Value value) {
    const View& view = *value.produced_by<View>();
    return view.map.guards == first.map.guards &&
           filled(DataType::f64, {}, view.fill) == filled(DataType::f64, {}, first.fill);
  });
  return fill_alike ? std::optional(stacked) : std::nullopt;
}

/// The same op for operands with a new leading axis, if only its axes need change.
std::optional<Op> one_axis_on(Op op) {
  if (auto* const reduce = std::get_if<Reduce>(&op)) {
    std::ranges::for_each(reduce->axes, [](int& axis) { ++axis; });
  } else if (auto* const concat = std::get_if<Concat>(&op)) {
    ++concat->axis;
  } else if (auto* const scan = std::get_if<Scan>(&op)) {
    ++scan->axis;
  } else if (auto* const sort = std::get_if<Sort>(&op)) {
    ++sort->axis;
  } else if (!std::holds_alternative<Elementwise>(op) && !std::holds_alternative<Cast>(op)) {
    return std::nullopt;
  }
  return op;
}

class Batcher {
 public:
  explicit Batcher(Graph& graph) : builder_(graph, fold_constants) {}

  /// Is offered every node in order.
  std::optional<Value> replace(const Node& node) {
    const auto follows = [&](Value value) { return after_suppression_.contains(value.node); };
    if (node.as<Suppress>() != nullptr || std::ranges::any_of(node.operands, follows)) {
      after_suppression_.insert(&node);
    }
    const auto* const concat = node.as<Concat>();
    const Tuple& parts = node.operands;
    const auto is_branch = [&](Value part) {
      return follows(part) && part.type() == parts.front().type();
    };
    if (concat == nullptr || !std::ranges::all_of(parts, is_branch) ||
        node.type().rank() > max_rank - 2) {
      return std::nullopt;
    }
    const Stack all = stack(parts, 0);
    if (!all.merges_suppressions) {
      return std::nullopt;
    }
    Extents order(all.value.rank());
    std::ranges::iota(order, 0);
    std::rotate(order.begin(), order.begin() + 1, order.begin() + 1 + concat->axis);
    builder_.set_sources(node.sources);
    return reshape(builder_, transpose(builder_, all.value, order), node.shape());
  }

 private:
  struct Stack {
    Value value;
    bool merges_suppressions = false;
  };

  Stack stack(const Tuple& values, int depth) {
    constexpr int max_depth = 400;
    if (are_one(values)) {
      return {broadcast_to(builder_, values.front(),
                           with_leading(count_of(values), values.front().shape()))};
    }
    std::vector<std::pair<const Node*, int>> key;
    for (const Value value : values) {
      key.emplace_back(value.node, value.port);
    }
    if (const auto known = stacks_.find(key); known != stacks_.end()) {
      return known->second;
    }
    const bool may_merge =
        depth < max_depth && values.front().rank() < max_rank - 2 && are_alike(values);
    if (const std::optional<Stack> merged = may_merge ? merge(values, depth + 1) : std::nullopt) {
      return stacks_[key] = *merged;
    }
    Tuple slices = values;
    for (Value& part : slices) {
      part = unsqueeze(builder_, part, {0});
    }
    return stacks_[key] = {concatenate(builder_, slices, 0)};
  }

  std::optional<Stack> merge(const Tuple& values, int depth) {
    const Node& first = *values.front().node;
    Stack result;
    const auto stacked_operand = [&](int number) {
      const Stack operand = stack(operands_of(values, number), depth);
      result.merges_suppressions |= operand.merges_suppressions;
      builder_.set_sources(first.sources);
      return operand.value;
    };
    builder_.set_sources(first.sources);
    if (const auto* const view = first.as<View>()) {
      std::optional<IndexMap> map = stacked_map(values);
      if (!map) {
        return std::nullopt;
      }
      const bool shares_source = are_one(operands_of(values, 0));
      if (!shares_source) {
        map->source.insert(map->source.begin(), Expr::index(0, map->shape[0]));
      }
      result.value =
          builder_.view(shares_source ? first.operands[0] : stacked_operand(0), *map, view->fill);
      return result;
    }
    const std::optional<Op> shifted = one_axis_on(first.op);
    const auto* const gather = first.as<Gather>();
    const bool has_batch = first.as<Suppress>() != nullptr || first.as<Scatter>() != nullptr;
    const auto is_same_op = [&](Value value) {
      return print_op(value.node->op) == print_op(first.op);
    };
    if ((!shifted && gather == nullptr && !has_batch) || !std::ranges::all_of(values, is_same_op)) {
      return std::nullopt;
    }
    if (gather != nullptr && gather->axis == 0 && are_one(operands_of(values, 0))) {
      result.value = builder_.add(*gather, {first.operands[0], stacked_operand(1)});
      return result;
    }
    const bool shares_boxes = first.as<Suppress>() != nullptr &&
                              first.operands[1].shape()[0] == 1 && are_one(operands_of(values, 1));
    Tuple operands;
    for (int number = 0; number < count_of(first.operands); ++number) {
      operands.push_back(shares_boxes && number == 1 ? unsqueeze(builder_, first.operands[1], {0})
                                                     : stacked_operand(number));
    }
    if (shifted) {
      result.value = builder_.add(*shifted, operands);
    } else if (gather != nullptr) {
      result.value = gather_batched(builder_, operands[0], operands[1], gather->axis + 1, 1);
    } else {
      result.value = in_one_batch(first, operands);
      result.merges_suppressions |= first.as<Suppress>() != nullptr;
    }
    return result;
  }

  /// For an op whose first axis is a batch already.
  Value in_one_batch(const Node& node, Tuple operands) {
    const Expr branches = operands.front().shape().front();
    for (Value& operand : operands) {
      Shape shape(operand.shape().begin() + 1, operand.shape().end());
      shape.front() *= operand.shape().front();
      operand = reshape(builder_, operand, shape);
    }
    return reshape(builder_, builder_.add(node.op, operands), with_leading(branches, node.shape()));
  }

  Builder builder_;
  /// Of the graph as it was, so that one sweep batches along one axis.
  std::unordered_set<const Node*> after_suppression_;
  std::map<std::vector<std::pair<const Node*, int>>, Stack> stacks_;
};

std::ptrdiff_t count_suppressions(const Graph& graph) {
  return std::ranges::count_if(
      graph.nodes(), [](const auto& node) { return std::holds_alternative<Suppress>(node->op); });
}

}  // namespace

void batch_branches(Graph& graph) {
  while (count_suppressions(graph) > 1) {
    Graph batched = with_bindings(graph, {});
    Batcher batcher(batched);
    batched.replace_nodes([&](Node& node) { return batcher.replace(node); });
    merge_views(batched);
    merge_equal_nodes(batched);
    // If anything still reads the separate branches, the batch is only more work.
    if (count_suppressions(batched) >= count_suppressions(graph)) {
      return;
    }
    graph = std::move(batched);
  }
}

}  // namespace tenon
