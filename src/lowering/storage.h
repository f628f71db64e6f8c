#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "lowering/groups.h"

namespace tenon {

/// Where a node's elements lie.
struct Placement {
  int buffer;
  /// Over the node's own axes.
  Expr offset;
};

/// An order to some kernel: compute this node and write it there.
struct Store {
  const Node* node;
  Placement placement;
};

/// Decides where values lie. Buffers are made when a reader first asks, so that nothing is stored
/// which is not read, and each becomes an order to the kernel that must fill it.
class Storage {
 public:
  /// Places the graph's inputs and outputs, and the parts of each concatenation within its buffer.
  Storage(const Graph& graph, const Grouping& grouping, const Layouts& layouts, Schedule& schedule);

  /// Where to read an input, a constant, a concatenation or a group's member.
  Placement home(const Node& node);
  /// Where to read any node, stored densely with its axes in `order`.
  /// With `widens`, 16-bit reals are stored as floats.
  Placement in_order(const Node& node, const AxisOrder& order, bool widens = false);

  /// What a group's kernel must write. Complete once all later groups have asked for their
  /// operands.
  const std::vector<Store>& stores_of(int group) const { return group_stores_[group]; }
  /// Takes the stores that need a pointwise kernel of their own.
  std::vector<Store> take_copies() { return std::exchange(copies_, {}); }

 private:
  int add_buffer(Buffer::Role role, DataType type, const Node& node, Tensor data = {});
  int add_activation(const Node& node);
  void request(const Node& node, const Placement& placement);
  /// Has the maker of an upsampled tensor store each element in all its places, if it can.
  bool request_repeats(const Node& node, const Placement& placement);
  void place_parts(const Node& concat);

  const Grouping& grouping_;
  Schedule& schedule_;
  std::unordered_map<const Node*, Placement> homes_;
  std::map<std::tuple<const Node*, AxisOrder, bool>, Placement> ordered_;
  std::vector<std::vector<Store>> group_stores_;
  std::vector<Store> copies_;
};

}  // namespace tenon
