#include "lowering/groups.h"

#include <algorithm>

#include "ir/levels.h"

namespace tenon {
namespace {

// These bound the length of a kernel's programs, and with it compile time and recursion.
constexpr int max_group_size = 96;
constexpr int max_floating_cost = 48;
constexpr int max_member_complexity = 48;
/// Up to this cost, computing a node again beats storing it.
constexpr int max_repeated_cost = 6;

/// Nodes by the longest chain of dominant ops behind them. A sum of two branches then joins the
/// longer one, and the shorter can run beside it.
std::vector<const Node*> by_depth(const Graph& graph) {
  std::unordered_map<const Node*, int> depths;
  std::vector<const Node*> nodes;
  for (const auto& node : graph.nodes()) {
    int depth = 0;
    for (const Value operand : node->operands) {
      depth = std::max(depth, depths.at(operand.node));
    }
    depths[node.get()] = depth + (is_dominant(*node) ? 1 : 0);
    nodes.push_back(node.get());
  }
  std::ranges::stable_sort(nodes, {}, [&](const Node* node) { return depths.at(node); });
  return nodes;
}

class Grouper {
 public:
  explicit Grouper(const Layouts& layouts) : layouts_(layouts) {}

  void place(const Node& node) {
    int latest = -1;
    for (const Value operand : node.operands) {
      latest = std::max(latest, result_.ready_after.at(operand.node));
    }
    result_.ready_after[&node] = latest;
    if (is_dominant(node) || node.as<Concat>() != nullptr) {
      lead(node);
    } else if (!join(node, latest)) {
      const int cost = floating_cost(node);
      const bool repeated = node.uses > 1 && node.as<View>() == nullptr;
      if (cost > (repeated ? max_repeated_cost : max_floating_cost)) {
        lead(node);
      } else {
        costs_[&node] = cost;
      }
    }
  }

  Grouping finish() { return std::move(result_); }

 private:
  void lead(const Node& node) {
    const int group = count_of(result_.groups);
    const AxisOrder& order = layouts_.at(&node);
    const Form& form = result_.groups.emplace_back(Group{&node, form_of(node, order)}).form;
    result_.ready_after[&node] = group;
    if (node.as<Concat>() == nullptr) {
      result_.members[&node] = {group, form.result, dense_offset(node.shape(), order)};
    }
  }

  /// A node can join the last group that it needs, if it needs just that group's own element.
  bool join(const Node& node, int group) {
    if (group < 0 || result_.groups[group].size >= max_group_size || node.as<Gather>() != nullptr) {
      return false;
    }
    std::optional<Membership> joined;
    for (const Value operand : node.operands) {
      if (result_.ready_after.at(operand.node) < group) {
        continue;
      }
      const Membership* const member = result_.membership(operand.node);
      if (member == nullptr || (joined && joined->map != member->map)) {
        return false;
      }
      // A later reader had better load the bytes, and scale them itself.
      if (holds_levels(*operand.node) && !holds_levels(node)) {
        return false;
      }
      joined = *member;
    }
    if (!joined) {
      return false;
    }
    if (const auto* const view = node.as<View>()) {
      const std::optional<IndexMap> inverse = view->map.inverse(node.operands[0].shape());
      if (!inverse) {
        return false;
      }
      joined->map = joined->map.then(*inverse);
      joined->natural_offset = view->map.apply(joined->natural_offset);
      if (joined->map.complexity() + joined->natural_offset.complexity() > max_member_complexity) {
        return false;
      }
    }
    result_.members[&node] = *joined;
    ++result_.groups[group].size;
    return true;
  }

  int floating_cost(const Node& node) const {
    int cost = 0;
    for (const Value operand : node.operands) {
      const auto found = costs_.find(operand.node);
      cost += found == costs_.end() ? 0 : found->second;
    }
    if (const auto* const view = node.as<View>()) {
      // Maps with divisions grow geometrically as they compose.
      const int divisions = view->map.complexity() - node.type().rank();
      const bool of_constant = node.operands[0].produced_by<Constant>() != nullptr;
      return of_constant ? 0 : (cost + 1) * (1 + std::max(divisions, 0) / 4);
    }
    if (const auto* const op = node.as<Elementwise>()) {
      return cost + (is_costly(op->function) ? max_repeated_cost + 1 : 1);
    }
    return node.operands.empty() ? 0 : cost + 1;
  }

  const Layouts& layouts_;
  Grouping result_;
  std::unordered_map<const Node*, int> costs_;
};

}  // namespace

Grouping group_nodes(const Graph& graph, const Layouts& layouts) {
  Grouper grouper(layouts);
  for (const Node* const node : by_depth(graph)) {
    grouper.place(*node);
  }
  return grouper.finish();
}

}  // namespace tenon
