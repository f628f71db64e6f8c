// Finds the conditionals and loops in a graph that spells them with TensorFlow 1's nodes.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "formats/model.h"

namespace tenon {

using References = std::vector<TensorReference>;

/// Says that a tensor exists only if `selector` takes the branch with this number.
struct Guard {
  TensorReference selector;
  int branch;
  int branch_count;

  auto operator<=>(const Guard&) const = default;
};

using Guards = std::set<Guard>;

/// The merges that choose by one selector, and whose branches share some of their work.
struct Conditional {
  TensorReference selector;
  int branch_count = 0;
  /// For each Merge node, the number of its input in each branch.
  std::map<int, std::vector<int>> merges;
  /// What the branches read from outside.
  References reads;
};

struct LoopVariable {
  int merge;
  TensorReference initial;
  /// Empty if it never changes.
  std::optional<TensorReference> next;
};

struct Frame {
  TensorReference condition;
  std::vector<LoopVariable> variables;
  /// For each Exit node, the number of its variable.
  std::map<int, int> exits;
  /// What the loop reads from outside.
  References reads;
  int node_count = 0;
};

class Regions {
 public:
  /// Whether a tensor is fed, so that what lies before it does not matter.
  using IsGiven = std::function<bool(TensorReference)>;

  /// Looks at the part of the model that `outputs` may need.
  Regions(const ModelGraph& model, const TensorIndex& index, IsGiven is_given,
          const References& outputs);

  bool is_given(TensorReference tensor) const { return is_given_(tensor); }
  /// Empty if the input is left out, or names nothing.
  std::optional<TensorReference> input(int node, int number) const;
  /// What a tensor is a copy of, if its node only steers it, as a Switch or an Enter does.
  std::optional<TensorReference> steered(TensorReference tensor) const;

  /// Whether a node may run before the outputs, if only for its side effects.
  bool may_run(int node) const { return guards_[node] != nullptr; }
  bool lies_in_loop(TensorReference tensor) const { return depth_of(tensor) > 0; }
  const Guards& guards_of(int node) const;
  Guards guards_of(TensorReference tensor) const;

  /// Null unless the inputs of the Merge are the branches of one selector.
  const Conditional* conditional_of(int merge) const;
  /// Null unless the Exit leaves a well-formed loop.
  const Frame* frame_of(int exit) const;

 private:
  References inputs_of(int node) const;
  References sources_of(TensorReference tensor) const;
  TensorReference origin(TensorReference tensor) const;
  bool is_op(std::optional<TensorReference> tensor, std::string_view op) const;
  int depth_of(TensorReference tensor) const {
    return is_given_(tensor) ? 0 : depths_[tensor.node];
  }
  /// 1 for an Enter, and -1 for an Exit.
  int depth_added(TensorReference tensor) const;
  std::optional<Guard> guard_added(TensorReference tensor) const;
  /// Visits each tensor behind `pending` once, and goes on past those for which `visit` holds.
  void walk(References pending, const std::function<bool(TensorReference)>& visit) const;

  void find_guards(References roots);
  const Guards* combine_guards(int node, const References& predecessors);
  std::optional<Conditional> match_merge(int merge) const;
  void find_conditionals(const std::vector<int>& merges);
  void find_frames(const std::vector<int>& exits);
  bool complete(Frame& frame, const std::vector<int>& exits) const;

  const ModelGraph& model_;
  const TensorIndex& index_;
  IsGiven is_given_;
  /// Each different set once, since long runs of nodes share theirs.
  std::set<Guards> guard_sets_{Guards{}};
  std::vector<const Guards*> guards_;
  /// How many loops lie around each node's results.
  std::vector<int> depths_;
  std::deque<Conditional> conditionals_;
  std::unordered_map<int, const Conditional*> conditional_of_;
  std::deque<Frame> frames_;
  std::unordered_map<int, const Frame*> frame_of_;
};

/// A node's op, with TensorFlow's variants for references and for many branches as the plain one.
std::string_view flow_op(const ModelNode& node);

}  // namespace tenon
