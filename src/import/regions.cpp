#include "import/regions.h"

#include <algorithm>
#include <numeric>

namespace tenon {
namespace {

constexpr int64_t max_branches = 1 << 16;

/// Sets of numbers that can be joined.
class Partition {
 public:
  explicit Partition(int count) : parents_(first_integers(count)) {}

  int root(int member) {
    while (parents_[member] != member) {
      member = parents_[member] = parents_[parents_[member]];
    }
    return member;
  }

  void join(int first, int second) { parents_[root(first)] = root(second); }

 private:
  std::vector<int> parents_;
};

bool is_guarded_by(const Guards& guards, TensorReference selector) {
  return std::ranges::contains(guards, selector, &Guard::selector);
}

}  // namespace

std::string_view flow_op(const ModelNode& node) {
  const std::string_view op = node.op;
  if (op == "_SwitchN") {
    return "Switch";
  }
  return op.starts_with("Ref") ? op.substr(3) : op;
}

Regions::Regions(const ModelGraph& model, const TensorIndex& index, IsGiven is_given,
                 const References& outputs)
    : model_(model),
      index_(index),
      is_given_(std::move(is_given)),
      guards_(model.nodes.size()),
      depths_(model.nodes.size(), 0) {
  find_guards(outputs);
  std::set<int> merges;
  std::set<int> exits;
  walk(outputs, [&](TensorReference tensor) {
    if (is_op(tensor, "Merge")) {
      merges.insert(tensor.node);
    } else if (is_op(tensor, "Exit")) {
      exits.insert(tensor.node);
    }
    return true;
  });
  find_conditionals({merges.begin(), merges.end()});
  find_frames({exits.begin(), exits.end()});
}

std::optional<TensorReference> Regions::input(int node, int number) const {
  const std::vector<std::string>& names = model_.nodes[node].inputs;
  return number < count_of(names) ? index_.find(names[number]) : std::nullopt;
}

std::optional<TensorReference> Regions::steered(TensorReference tensor) const {
  if (is_op(tensor, "IdentityN")) {
    return input(tensor.node, tensor.port);
  }
  const bool copies = is_op(tensor, "Enter") || is_op(tensor, "LoopCond") ||
                      is_op(tensor, "NextIteration") || is_op(tensor, "Switch");
  return copies ? input(tensor.node, 0) : std::nullopt;
}

const Guards& Regions::guards_of(int node) const {
  return may_run(node) ? *guards_[node] : *guard_sets_.begin();
}

Guards Regions::guards_of(TensorReference tensor) const {
  if (is_given_(tensor)) {
    return {};
  }
  Guards guards = guards_of(tensor.node);
  if (const std::optional<Guard> added = guard_added(tensor)) {
    guards.insert(*added);
  }
  return guards;
}

const Conditional* Regions::conditional_of(int merge) const {
  const auto found = conditional_of_.find(merge);
  return found != conditional_of_.end() ? found->second : nullptr;
}

const Frame* Regions::frame_of(int exit) const {
  const auto found = frame_of_.find(exit);
  return found != frame_of_.end() ? found->second : nullptr;
}

References Regions::inputs_of(int node) const {
  References inputs;
  for (const std::string& name : model_.nodes[node].inputs) {
    if (const std::optional<TensorReference> tensor = index_.find(name)) {
      inputs.push_back(*tensor);
    }
  }
  return inputs;
}

/// The tensors whose elements this one is made from.
References Regions::sources_of(TensorReference tensor) const {
  if (!is_op(tensor, "IdentityN")) {
    return is_given_(tensor) ? References{} : inputs_of(tensor.node);
  }
  const std::optional<TensorReference> source = steered(tensor);
  return source ? References{*source} : References{};
}

TensorReference Regions::origin(TensorReference tensor) const {
  // A longer chain is a cycle, which the importer reports.
  for (std::size_t step = 0; step < model_.nodes.size(); ++step) {
    const References sources = sources_of(tensor);
    if (sources.size() != 1 || !(is_op(tensor, "Identity") || is_op(tensor, "IdentityN"))) {
      break;
    }
    tensor = sources.front();
  }
  return tensor;
}

bool Regions::is_op(std::optional<TensorReference> tensor, std::string_view op) const {
  return tensor && flow_op(model_.nodes[tensor->node]) == op && !is_given_(*tensor);
}

int Regions::depth_added(TensorReference tensor) const {
  return (is_op(tensor, "Enter") ? 1 : 0) - (is_op(tensor, "Exit") ? 1 : 0);
}

std::optional<Guard> Regions::guard_added(TensorReference tensor) const {
  const auto selector = is_op(tensor, "Switch") ? input(tensor.node, 1) : std::nullopt;
  if (!selector || is_op(origin(*selector), "LoopCond")) {
    return std::nullopt;
  }
  const auto* const given = model_.nodes[tensor.node].find_attribute<int64_t>("num_outs");
  const int64_t count = given != nullptr ? std::clamp<int64_t>(*given, 1, max_branches) : 2;
  return Guard{origin(*selector), tensor.port, static_cast<int>(count)};
}

void Regions::walk(References pending, const std::function<bool(TensorReference)>& visit) const {
  std::set<TensorReference> seen;
  while (!pending.empty()) {
    const TensorReference tensor = pending.back();
    pending.pop_back();
    if (seen.insert(tensor).second && visit(tensor)) {
      std::ranges::copy(sources_of(tensor), std::back_inserter(pending));
    }
  }
}

// Graphs are too deep to recurse over.
void Regions::find_guards(References roots) {
  struct Visit {
    int node;
    References predecessors;
    std::size_t next = 0;
  };
  std::vector<Visit> path;
  const auto enter = [&](TensorReference tensor) {
    if (may_run(tensor.node) || is_given_(tensor)) {
      return;
    }
    guards_[tensor.node] = &*guard_sets_.begin();
    Visit& visit = path.emplace_back(Visit{tensor.node});
    for (const TensorReference source : inputs_of(tensor.node)) {
      // The way back to the start of a loop waits, so that what is left has no cycles.
      (is_op(source, "NextIteration") ? roots : visit.predecessors).push_back(source);
    }
    for (const std::string& name : model_.nodes[tensor.node].controls) {
      // A control input waits for a node, whichever of its results exist: port -1.
      if (const std::optional<TensorReference> control = index_.find(name)) {
        const bool names_port = name.contains(':') || is_given_(*control);
        visit.predecessors.push_back({control->node, names_port ? control->port : -1});
      }
    }
  };
  while (!roots.empty()) {
    const TensorReference root = roots.back();
    roots.pop_back();
    enter(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next < visit.predecessors.size()) {
        enter(visit.predecessors[visit.next++]);
      } else {
        guards_[visit.node] = combine_guards(visit.node, visit.predecessors);
        int& depth = depths_[visit.node];
        for (const TensorReference source : visit.predecessors) {
          depth = std::max(depth, depth_of(source));
        }
        depth += depth_added({visit.node, 0});
        path.pop_back();
      }
    }
  }
}

/// A node needs all of its predecessors, but a Merge only one of its inputs.
const Guards* Regions::combine_guards(int node, const References& predecessors) {
  const bool merges = is_op(TensorReference{node, 0}, "Merge");
  std::optional<Guards> combined;
  for (const TensorReference source : predecessors) {
    if (merges && source.port < 0) {
      continue;
    }
    Guards guards = source.port < 0 ? guards_of(source.node) : guards_of(source);
    if (!combined) {
      combined = std::move(guards);
    } else if (merges) {
      std::erase_if(*combined, [&](const Guard& guard) { return !guards.contains(guard); });
    } else {
      combined->merge(guards);
    }
  }
  return &*guard_sets_.insert(combined.value_or(Guards{})).first;
}

std::optional<Conditional> Regions::match_merge(int merge) const {
  const References inputs = inputs_of(merge);
  if (inputs.size() != model_.nodes[merge].inputs.size() || inputs.empty()) {
    return std::nullopt;
  }
  for (const Guard& candidate : guards_of(inputs.front())) {
    if (candidate.branch_count != count_of(inputs) || guards_of(merge).contains(candidate)) {
      continue;
    }
    std::vector<int> numbers(inputs.size(), -1);
    for (int number = 0; number < count_of(inputs); ++number) {
      for (const Guard& guard : guards_of(inputs[number])) {
        if (guard.selector == candidate.selector && guard.branch < count_of(numbers)) {
          numbers[guard.branch] = number;
        }
      }
    }
    if (std::ranges::is_permutation(numbers, first_integers(count_of(numbers)))) {
      return Conditional{candidate.selector, candidate.branch_count, {{merge, numbers}}};
    }
  }
  return std::nullopt;
}

// Merges with one selector may also follow each other, so only shared work ties them together.
void Regions::find_conditionals(const std::vector<int>& merges) {
  std::vector<Conditional> parts;
  for (const int merge : merges) {
    if (std::optional<Conditional> part = match_merge(merge)) {
      parts.push_back(std::move(*part));
    }
  }
  Partition partition(count_of(parts));
  std::map<std::pair<TensorReference, int>, int> owners;
  for (int number = 0; number < count_of(parts); ++number) {
    Conditional& part = parts[number];
    walk(inputs_of(part.merges.begin()->first), [&](TensorReference tensor) {
      if (is_given_(tensor) || !is_guarded_by(guards_of(tensor.node), part.selector)) {
        part.reads.push_back(tensor);
        return false;
      }
      if (is_op(tensor, "Const") || is_op(tensor, "Identity") || is_op(tensor, "IdentityN")) {
        return true;
      }
      const auto [owner, is_new] = owners.try_emplace({part.selector, tensor.node}, number);
      partition.join(number, owner->second);
      return is_new;
    });
  }
  std::map<int, Conditional*> wholes;
  for (int number = 0; number < count_of(parts); ++number) {
    const Conditional& part = parts[number];
    Conditional*& whole = wholes[partition.root(number)];
    if (whole == nullptr) {
      whole = &conditionals_.emplace_back(Conditional{part.selector, part.branch_count});
    }
    if (whole->branch_count == part.branch_count) {
      whole->merges.insert(*part.merges.begin());
      whole->reads.insert(whole->reads.end(), part.reads.begin(), part.reads.end());
      conditional_of_[part.merges.begin()->first] = whole;
    }
  }
}

// A loop is known by its condition, since the copies of a function share their frames' names.
void Regions::find_frames(const std::vector<int>& exits) {
  std::map<TensorReference, std::vector<int>> by_condition;
  for (const int exit : exits) {
    const std::optional<TensorReference> value = input(exit, 0);
    if (value && is_op(origin(*value), "Switch")) {
      if (const std::optional<TensorReference> condition = input(origin(*value).node, 1)) {
        by_condition[origin(*condition)].push_back(exit);
      }
    }
  }
  for (const auto& [condition, own_exits] : by_condition) {
    Frame& frame = frames_.emplace_back(Frame{condition});
    if (complete(frame, own_exits)) {
      for (const int exit : own_exits) {
        frame_of_[exit] = &frame;
      }
    }
  }
}

/// Finds what lies between a frame's Enters and its Exits. Returns whether it is well formed.
bool Regions::complete(Frame& frame, const std::vector<int>& exits) const {
  // With each tensor, the number of inner loops that it lies in.
  std::vector<std::pair<TensorReference, int>> pending;
  pending.reserve(exits.size());
  for (const int exit : exits) {
    pending.emplace_back(inputs_of(exit).front(), 0);
  }
  std::set<TensorReference> seen;
  std::map<int, int> variable_of;
  while (!pending.empty()) {
    const auto [tensor, depth] = pending.back();
    pending.pop_back();
    if (!seen.insert(tensor).second) {
      continue;
    }
    const References sources = sources_of(tensor);
    if (is_given_(tensor) || (depth == 0 && is_op(tensor, "Enter"))) {
      frame.reads.push_back(sources.empty() ? tensor : sources.front());
      continue;
    }
    for (const TensorReference source : sources) {
      pending.emplace_back(source, depth - depth_added(tensor));
    }
    if (depth == 0 && tensor.port == 0 && is_op(tensor, "Merge") && sources.size() == 2) {
      const int back = is_op(sources[0], "NextIteration") ? 0 : 1;
      const TensorReference entry = origin(sources[1 - back]);
      if (is_op(sources[back], "NextIteration") && is_op(entry, "Enter") && steered(entry)) {
        variable_of[tensor.node] = count_of(frame.variables);
        frame.variables.push_back({tensor.node, sources_of(entry).front(), sources[back]});
      }
    }
  }
  frame.node_count = count_of(seen);
  // The number of the variable that a result of one of the frame's own switches is, or -1.
  const auto switched = [&](TensorReference user) {
    const References read = sources_of(user);
    const References sources = read.empty() ? read : sources_of(origin(read.front()));
    const bool is_own = sources.size() == 2 && is_op(origin(read.front()), "Switch") &&
                        origin(sources[1]) == frame.condition;
    const auto found = is_own ? variable_of.find(origin(sources[0]).node) : variable_of.end();
    return found != variable_of.end() ? found->second : -1;
  };
  for (int number = 0; number < count_of(frame.variables); ++number) {
    std::optional<TensorReference>& next = frame.variables[number].next;
    if (next && switched(*next) == number) {
      next.reset();
    }
  }
  return std::ranges::all_of(exits, [&](int exit) {
    frame.exits[exit] = switched({exit, 0});
    return frame.exits[exit] >= 0;
  });
}

}  // namespace tenon
