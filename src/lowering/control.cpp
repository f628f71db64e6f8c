// Values that cross from one piece to another lie in buffers of their own, in row-major order. A
// loop's state stays in one buffer for all steps, and an Update at the end of a step writes into
// it.
#include "lowering/control.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "ir/nested.h"
#include "lowering/assembly.h"

namespace tenon {
namespace {

using F = ScalarFunction;

Value spread(Builder& builder, Value scalar, const Shape& shape) {
  return builder.view(scalar, {shape});
}

Value wide(Builder& builder, Value position) {
  return builder.add(Cast{DataType::i64}, {position});
}

/// Adds a node, with an Update that cannot be done in place as a choice for each element.
Value add_straight(Builder& builder, const Node& node, const Values& operands) {
  if (node.as<Update>() == nullptr) {
    return builder.add(node.op, operands);
  }
  const Shape& shape = node.shape();
  const std::vector<Expr> at = index_variables(shape);
  const Value positions = builder.add(Iota{{shape, {at.front()}}});
  const Value is_written = builder.add(
      Elementwise{F::equal}, {positions, spread(builder, wide(builder, operands[1]), shape)});
  const Value slices = builder.view(operands[2], {shape, {at.begin() + 1, at.end()}});
  return builder.add(Elementwise{F::select}, {is_written, slices, operands[0]});
}

/// The array that a run of Updates starts from.
Value before_updates(Value value) {
  while (value.produced_by<Update>() != nullptr) {
    value = value.operand(0);
  }
  return value;
}

/// Gives a loop its condition as the last part of its state, so that the body computes it.
Values with_flag(Builder& builder, const Node& node, Values operands) {
  const auto* const loop = node.as<Loop>();
  if (loop == nullptr) {
    return add_all(builder, node.op, operands);
  }
  operands.push_back(inline_graph(builder, *loop->condition, operands, with_flag).front());
  const auto test = [](Builder&, const Values& state) { return Values{state.back()}; };
  const auto step = [&](Builder& inner, const Values& state) {
    Values next = inline_graph(inner, *loop->body, state);
    next.push_back(inline_graph(inner, *loop->condition, next).front());
    return next;
  };
  return add_all(builder, Loop{make_subgraph(operands, test), make_subgraph(operands, step)},
                 operands);
}

/// A branch as the body of a loop that runs once.
Subgraph with_false_flag(const Graph& branch) {
  return make_subgraph(branch.inputs(), [&](Builder& builder, const Values& inputs) {
    Values results = inline_graph(builder, branch, inputs);
    results.push_back(builder.scalar(DataType::boolean, 0));
    return results;
  });
}

/// Where a graph finds an input.
struct Argument {
  int buffer;
  /// Whether the graph may overwrite it.
  bool is_expendable = false;
};

/// Lowers one graph, so that its outputs end up in given buffers, which may be its inputs'.
class GraphLowering {
 public:
  GraphLowering(Assembly& assembly, const LowerStraight& lower_straight, const Graph& graph,
                const std::vector<Argument>& arguments)
      : assembly_(assembly), lower_straight_(lower_straight), graph_(copy_graph(graph, with_flag)) {
    for (const Value input : graph_.inputs()) {
      const Argument& argument = arguments[buffers_.size()];
      buffers_[input] = argument.buffer;
      if (!argument.is_expendable) {
        borrowed_.insert(argument.buffer);
      }
    }
    for (const auto& node : graph_.nodes()) {
      int level = 0;
      for (const Value operand : node->operands) {
        level = std::max(level, level_of(operand));
        readers_[operand].push_back(node.get());
      }
      levels_[node.get()] = level;
    }
    for (Value output : graph_.output_values()) {
      for (; output.produced_by<Update>() != nullptr; output = output.operand(0)) {
        readers_[output.operand(1)].push_back(nullptr);
        readers_[output.operand(2)].push_back(nullptr);
      }
      readers_[output].push_back(nullptr);
    }
    for (const auto& node : graph_.nodes()) {
      pieces_.resize(std::max(count_of(pieces_), level_of(node->value()) + 1));
      Piece& piece = pieces_[levels_.at(node.get())];
      (is_opaque(*node) ? piece.controls : piece.nodes).push_back(node.get());
    }
  }

  void run(const std::vector<int>& targets) {
    find_in_place_updates();
    for (int level = 0; level + 1 < count_of(pieces_); ++level) {
      open_piece(level);
      keep_for_later(level);
      std::vector<Entry> entries;
      for (Node* const node : pieces_[level].controls) {
        entries.push_back(prepare(*node));
      }
      close_piece();
      for (const Entry& entry : entries) {
        if (entry.node->as<Plugin>() != nullptr) {
          lower_plugin(entry, targets);
        } else {
          entry.node->as<If>() != nullptr ? lower_if(entry) : lower_loop(entry);
        }
      }
    }
    deliver(targets);
  }

 private:
  /// The nodes that wait for the same number of opaque nodes in a row. The next of those follow.
  struct Piece {
    std::vector<Node*> nodes;
    std::vector<Node*> controls;
  };

  /// What an opaque node starts from.
  struct Entry {
    Node* node;
    /// For each branch of an If, whether it is to run.
    std::vector<int> flags;
    std::vector<Argument> arguments;
  };

  int level_of(Value value) const {
    return levels_.at(value.node) + (is_opaque(*value.node) ? 1 : 0);
  }

  void find_in_place_updates() {
    for (const auto& node : graph_.nodes() | std::views::reverse) {
      const auto writes_on = [&](const Node* reader) {
        return is_done_in_place(*reader) && reader->operands[2] != node->value();
      };
      const auto& readers = readers_[node->value()];
      if (node->as<Update>() != nullptr && !std::ranges::contains(readers, nullptr) &&
          std::ranges::all_of(readers, writes_on)) {
        in_place_.insert(node.get());
      }
    }
  }

  void open_piece(int level) {
    piece_.emplace();
    within_.clear();
    for (Node* const node : pieces_[level].nodes) {
      if (node->as<Input>() == nullptr && !is_literal(node->value()) && !is_done_in_place(*node)) {
        Values operands;
        for (const Value operand : node->operands) {
          operands.push_back(within(operand));
        }
        piece_->builder().set_sources(node->sources);
        within_[node->value()] = add_straight(piece_->builder(), *node, operands);
      }
    }
  }

  /// What stands for a value in the open piece.
  Value within(Value value) {
    return within_.contains(value) ? within_.at(value) : piece_->capture(value);
  }

  /// Has the open piece write one of its own values to a buffer.
  int store(Value value, std::optional<int> buffer = {}) {
    stored_.push_back(value);
    return stored_to_.emplace_back(buffer ? *buffer : assembly_.add_buffer(value.type()));
  }

  int buffer_of(Value value) {
    if (!buffers_.contains(value)) {
      buffers_[value] = store(within(value));
    }
    return buffers_.at(value);
  }

  /// Whether a node is an Update that only leads to outputs, so that no piece computes it.
  bool is_done_in_place(const Node& node) const { return in_place_.contains(&node); }

  void keep_for_later(int level) {
    const auto is_later = [&](const Node* reader) {
      return reader == nullptr || (levels_.at(reader) > level && !is_done_in_place(*reader));
    };
    for (Node* const node : pieces_[level].nodes) {
      if (!is_literal(node->value()) && std::ranges::any_of(readers_[node->value()], is_later)) {
        buffer_of(node->value());
      }
    }
  }

  void close_piece() {
    std::vector<int> edges;
    for (const Value argument : piece_->arguments()) {
      edges.push_back(buffers_.at(argument));
    }
    edges.append_range(stored_to_);
    if (!stored_.empty()) {
      assembly_.append(lower_straight_(*piece_->returning(stored_)), edges);
    }
    stored_.clear();
    stored_to_.clear();
  }

  /// Whether a loop or an If is the last to need one of its operands, and may overwrite it.
  bool may_consume(const Node& control, Value operand) const {
    const auto is_done_before = [&](const Node* reader) {
      return reader != nullptr && !is_opaque(*reader) && levels_.at(reader) <= levels_.at(&control);
    };
    const std::vector<const Node*>& readers = readers_.at(operand);
    const auto known = buffers_.find(operand);
    return std::ranges::count_if(readers, is_done_before) + 1 == count_of(readers) &&
           (known == buffers_.end() || !borrowed_.contains(known->second));
  }

  Argument expendable_copy(const Node& control, Value operand) {
    return {may_consume(control, operand) ? buffer_of(operand) : store(within(operand)), true};
  }

  Entry prepare(Node& node) {
    if (node.as<Plugin>() != nullptr) {
      return prepare_plugin(node);
    }
    return node.as<If>() != nullptr ? prepare_if(node) : prepare_loop(node);
  }

  Entry prepare_plugin(Node& node) {
    Entry entry{&node};
    for (const Value operand : node.operands) {
      const auto* const constant = operand.produced_by<Constant>();
      entry.arguments.push_back(
          {constant != nullptr ? assembly_.add_constant(constant->value) : buffer_of(operand)});
    }
    return entry;
  }

  void lower_plugin(const Entry& entry, const std::vector<int>& targets) {
    std::vector<int> operands(entry.arguments.size());
    std::ranges::transform(entry.arguments, operands.begin(), &Argument::buffer);
    const Values outputs = graph_.output_values();
    std::vector<int> results;
    for (const TensorType& type : entry.node->results) {
      const Value result{entry.node, count_of(results)};
      const auto place = std::ranges::find(outputs, result) - outputs.begin();
      const bool is_output = place < count_of(outputs) && assembly_.is_output(targets[place]);
      results.push_back(is_output ? targets[place] : assembly_.add_buffer(type));
      buffers_[result] = results.back();
    }
    assembly_.call_plugin(*entry.node, operands, results);
  }

  Entry prepare_loop(Node& node) {
    const Loop& loop = *node.as<Loop>();
    const std::vector<bool> invariant = invariants_of(loop);
    Entry entry{&node};
    for (const Value operand : node.operands) {
      const bool is_invariant = invariant[entry.arguments.size()];
      entry.arguments.push_back(is_invariant ? Argument{buffer_of(operand)}
                                             : expendable_copy(node, operand));
    }
    return entry;
  }

  void lower_loop(const Entry& entry) {
    const Loop& loop = *entry.node->as<Loop>();
    std::vector<int> targets;
    for (const Argument& argument : entry.arguments) {
      buffers_[{entry.node, count_of(targets)}] = argument.buffer;
      targets.push_back(argument.buffer);
      // An invariant is now known by two names.
      if (!argument.is_expendable) {
        borrowed_.insert(argument.buffer);
      }
    }
    repeat(*loop.body, entry.arguments, targets);
  }

  Entry prepare_if(Node& node) {
    const Value condition = within(node.operands.front());
    Entry entry{&node};
    entry.flags = {store(condition),
                   store(piece_->builder().add(Elementwise{F::logical_not}, {condition}))};
    for (const Value operand : node.operands | std::views::drop(1)) {
      const bool is_expendable = may_consume(node, operand);
      entry.arguments.push_back({buffer_of(operand), is_expendable});
    }
    return entry;
  }

  void lower_if(const Entry& entry) {
    const If& op = *entry.node->as<If>();
    const Values inputs = op.then_branch->inputs();
    const Values other_inputs = op.else_branch->inputs();
    std::vector<int> targets;
    for (int port = 0; port < count_of(entry.node->results); ++port) {
      // A result that a branch hands on, or only writes into, can stay where it is.
      const auto place = [&](const Graph& branch, const Values& among) {
        return std::ranges::find(among, before_updates(branch.outputs()[port].value)) -
               among.begin();
      };
      const auto number =
          std::min(place(*op.then_branch, inputs), place(*op.else_branch, other_inputs));
      const bool stays = number < count_of(inputs) && entry.arguments[number].is_expendable &&
                         !std::ranges::contains(targets, entry.arguments[number].buffer);
      targets.push_back(stays ? entry.arguments[number].buffer
                              : assembly_.add_buffer(entry.node->results[port]));
      buffers_[{entry.node, port}] = targets.back();
    }
    targets.push_back(entry.flags[0]);
    repeat(*with_false_flag(*op.then_branch), entry.arguments, targets);
    targets.back() = entry.flags[1];
    repeat(*with_false_flag(*op.else_branch), entry.arguments, targets);
  }

  /// Runs `body` for as long as the last of its targets holds.
  void repeat(const Graph& body, const std::vector<Argument>& arguments,
              const std::vector<int>& targets) {
    const int number = assembly_.open_repeat(targets.back());
    GraphLowering(assembly_, lower_straight_, body, arguments).run(targets);
    assembly_.close_repeat(number);
  }

  /// The last piece. A target may still hold what the piece reads, so results first lie aside.
  void deliver(const std::vector<int>& targets) {
    struct Write {
      int array;
      int position;
      int slice;
      const Sources* sources;
    };
    open_piece(count_of(pieces_) - 1);
    const std::set<int> overwritten(targets.begin(), targets.end());
    std::vector<Write> writes;
    std::vector<BufferCopy> arrays;
    std::vector<BufferCopy> others;
    Sources sources;
    for (std::size_t number = 0; number < targets.size(); ++number) {
      const int target = targets[number];
      Value value = graph_.outputs()[number].value;
      merge_sources(sources, value.node->sources);
      const std::size_t earlier_writes = writes.size();
      for (; value.produced_by<Update>() != nullptr; value = value.operand(0)) {
        const Value slice = value.operand(2);
        const bool is_at_risk =
            buffers_.contains(slice) && overwritten.contains(buffers_.at(slice));
        writes.push_back({target, store(wide(piece_->builder(), within(value.operand(1)))),
                          is_at_risk ? store(within(slice)) : buffer_of(slice),
                          &value.node->sources});
      }
      if (!buffers_.contains(value) || buffers_.at(value) != target) {
        (writes.size() > earlier_writes ? arrays : others)
            .push_back({store(within(value)), target});
      }
    }
    const int first_kernel = assembly_.kernel_count();
    close_piece();
    assembly_.move(arrays, first_kernel, sources);
    for (const Write& write : writes | std::views::reverse) {
      assembly_.write_slice(write.array, write.position, write.slice, *write.sources);
    }
    assembly_.move(others, first_kernel, sources);
  }

  Assembly& assembly_;
  const LowerStraight& lower_straight_;
  Graph graph_;
  std::unordered_map<const Node*, int> levels_;
  /// Null stands for an output.
  std::map<Value, std::vector<const Node*>, ByIdentity> readers_;
  std::set<const Node*> in_place_;
  std::vector<Piece> pieces_;
  std::map<Value, int, ByIdentity> buffers_;
  /// The buffers that must keep their contents.
  std::set<int> borrowed_;

  // The open piece.
  std::optional<Closure> piece_;
  std::map<Value, Value, ByIdentity> within_;
  Values stored_;
  std::vector<int> stored_to_;
};

}  // namespace

Schedule lower_control(const Graph& graph, const LoweringTarget& target,
                       const LowerStraight& lower_straight) {
  Assembly assembly(graph, target);
  std::vector<Argument> arguments(graph.inputs().size());
  for (int number = 0; number < count_of(arguments); ++number) {
    arguments[number].buffer = number;
  }
  std::vector<int> outputs(graph.outputs().size());
  std::ranges::iota(outputs, count_of(arguments));
  GraphLowering(assembly, lower_straight, graph, arguments).run(outputs);
  return assembly.finish();
}

}  // namespace tenon
