#include "ir/graph.h"

#include <algorithm>
#include <memory_resource>
#include <ranges>
#include <unordered_map>

namespace tenon {
namespace {

constexpr std::size_t max_sources = 32;

Types operand_types(const std::vector<Value>& operands) {
  Types types;
  types.reserve(operands.size());
  for (const Value operand : operands) {
    types.push_back(operand.type());
  }
  return types;
}

/// Withdraws the uses that an unused node makes, and those of nodes that become unused by that.
void release(Node& unused) {
  std::vector<Node*> pending{&unused};
  while (!pending.empty()) {
    Node* const node = pending.back();
    pending.pop_back();
    for (const Value operand : std::exchange(node->operands, {})) {
      if (--operand.node->uses == 0) {
        pending.push_back(operand.node);
      }
    }
  }
}

template <typename T>
void bind_attribute(T& value, const Bindings& bindings) {
  if constexpr (std::is_same_v<T, Expr> || std::is_same_v<T, Shape> ||
                std::is_same_v<T, IndexMap>) {
    value = with_bindings(std::as_const(value), bindings);
  } else if constexpr (std::is_same_v<T, TensorType>) {
    bind_attribute(value.shape, bindings);
  } else if constexpr (std::is_same_v<T, Subgraph>) {
    value = std::make_shared<const Graph>(with_bindings(*value, bindings));
  } else if constexpr (HasAttributes<T>) {
    for_each_attribute(value, [&](auto, auto& member) { bind_attribute(member, bindings); });
  }
}

/// A graph with the interface of `model`, which may not run, for the given reason.
Subgraph refusing(const Graph& model, const std::string& reason) {
  Graph graph;
  for (const Value input : model.inputs()) {
    graph.append(input.node->op, {}, {});
  }
  for (const Value output : model.output_values()) {
    Node& zero = graph.append(Constant{Tensor(output.element(), {})}, {}, {});
    graph.add_output("", graph.append(View{{output.shape()}}, {zero.value()}, {}).value());
  }
  graph.add_requirement({1, reason});
  return std::make_shared<const Graph>(std::move(graph));
}

/// A model may test its shapes just to keep them from the branch that they do not fit.
void bind_attribute(If& op, const Bindings& bindings) {
  std::optional<std::string> reason;
  for (Subgraph* const branch : {&op.then_branch, &op.else_branch}) {
    try {
      bind_attribute(*branch, bindings);
    } catch (const Error& failure) {
      if (std::exchange(reason, failure.what())) {
        throw;
      }
      *branch = nullptr;
    }
  }
  if (reason) {
    const bool then_fits = op.then_branch != nullptr;
    (then_fits ? op.else_branch : op.then_branch) =
        refusing(then_fits ? *op.then_branch : *op.else_branch, *reason);
  }
}

template <typename T>
bool is_bound_attribute(const T& value) {
  bool bound = true;
  if constexpr (std::is_same_v<T, Expr>) {
    bound = value.is_constant();
  } else if constexpr (std::is_same_v<T, Shape>) {
    bound = is_static(value);
  } else if constexpr (std::is_same_v<T, IndexMap>) {
    bound = is_bound(value);
  } else if constexpr (std::is_same_v<T, TensorType>) {
    bound = is_static(value.shape);
  } else if constexpr (std::is_same_v<T, Subgraph>) {
    bound =
        std::ranges::all_of(value->nodes(), [](const auto& node) { return is_bound(node->op); });
  } else if constexpr (HasAttributes<T>) {
    for_each_attribute(value,
                       [&](auto, const auto& member) { bound &= is_bound_attribute(member); });
  }
  return bound;
}

template <typename T>
void collect_attribute_symbols(const T& value, Symbols& symbols) {
  if constexpr (std::is_same_v<T, Expr>) {
    collect_symbols(value, symbols);
  } else if constexpr (std::is_same_v<T, Shape>) {
    for (const Expr& item : value) {
      collect_symbols(item, symbols);
    }
  } else if constexpr (std::is_same_v<T, IndexMap>) {
    for (const Shape* const part : {&value.shape, &value.source, &value.guards}) {
      collect_attribute_symbols(*part, symbols);
    }
  } else if constexpr (std::is_same_v<T, TensorType>) {
    collect_attribute_symbols(value.shape, symbols);
  } else if constexpr (std::is_same_v<T, Node>) {
    std::visit([&](const auto& op) { collect_attribute_symbols(op, symbols); }, value.op);
    for (const TensorType& result : value.results) {
      collect_attribute_symbols(result, symbols);
    }
  } else if constexpr (std::is_same_v<T, Subgraph>) {
    for (const auto& node : value->nodes()) {
      collect_attribute_symbols(*node, symbols);
    }
    for (const Requirement& requirement : value->requirements()) {
      collect_symbols(requirement.zero, symbols);
    }
  } else if constexpr (HasAttributes<T>) {
    for_each_attribute(
        value, [&](auto, const auto& member) { collect_attribute_symbols(member, symbols); });
  }
}

/// The uses that a node has without any reader.
int own_uses(const Op& op) { return std::holds_alternative<Extent>(op) ? 1 : 0; }

}  // namespace

void collect_symbols(const Node& node, Symbols& symbols) {
  collect_attribute_symbols(node, symbols);
}

Op with_bindings(Op op, const Bindings& bindings) {
  std::visit([&](auto& known) { bind_attribute(known, bindings); }, op);
  return op;
}

bool is_bound(const Op& op) {
  return std::visit([](const auto& known) { return is_bound_attribute(known); }, op);
}

void merge_sources(Sources& sources, const Sources& more) {
  for (const std::string& name : more) {
    if (sources.size() < max_sources && !std::ranges::contains(sources, name)) {
      sources.push_back(name);
    }
  }
}

std::string describe(const Sources& sources) {
  return sources.empty() ? "" : fmt::format("node '{}'", sources.front());
}

std::vector<Value> Graph::inputs() const {
  std::vector<Value> values;
  for (const auto& node : nodes_) {
    if (node->as<Input>() != nullptr) {
      values.push_back(node->value());
    }
  }
  return values;
}

std::vector<Value> Graph::output_values() const {
  std::vector<Value> values(outputs_.size());
  std::ranges::transform(outputs_, values.begin(), &Output::value);
  return values;
}

Node& Graph::append(Op op, std::vector<Value> operands, Sources sources) {
  Types results = infer(op, operand_types(operands));
  for (const Value operand : operands) {
    ++operand.node->uses;
  }
  const int uses = own_uses(op);
  return *nodes_.emplace_back(std::make_unique<Node>(
      Node{std::move(op), std::move(operands), std::move(results), std::move(sources), uses}));
}

void Graph::add_output(std::string label, Value value) {
  ++value.node->uses;
  outputs_.push_back({std::move(label), value});
}

void Graph::add_requirement(Requirement requirement) {
  requirements_.push_back(std::move(requirement));
}

void Graph::order_inputs(const std::vector<Value>& inputs) {
  std::unordered_map<const Node*, int> places;
  for (const Value input : inputs) {
    places.emplace(input.node, count_of(places));
  }
  std::ranges::stable_sort(nodes_, {}, [&](const std::unique_ptr<Node>& node) {
    return node->as<Input>() != nullptr ? places.at(node.get()) : count_of(places);
  });
}

bool Graph::replace_nodes(const std::function<std::optional<Value>(Node&)>& replace) {
  // A replaced node's uses move at once, but its users learn of it only when their turn comes.
  // That keeps use counts exact without lists of users, and a sweep linear.
  std::unordered_map<const Node*, Value> replacements;
  const auto resolve = [&](Value& value) {
    if (const auto found = replacements.find(value.node); found != replacements.end()) {
      value = found->second;
    }
  };
  std::vector<std::unique_ptr<Node>> pending = std::exchange(nodes_, {});
  for (std::unique_ptr<Node>& node : pending) {
    std::ranges::for_each(node->operands, resolve);
    const bool eligible =
        node->uses > 0 && node->results.size() == 1 && node->as<Extent>() == nullptr;
    if (const std::optional<Value> replacement = eligible ? replace(*node) : std::nullopt) {
      replacement->node->uses += std::exchange(node->uses, 0);
      replacements.emplace(node.get(), *replacement);
      release(*node);
    } else {
      nodes_.push_back(std::move(node));
    }
  }
  for (Output& output : outputs_) {
    resolve(output.value);
  }
  remove_dead_nodes();
  return !replacements.empty();
}

void Graph::remove_dead_nodes() {
  for (const auto& node : nodes_) {
    if (node->uses == 0) {
      release(*node);
    }
  }
  if (has_op<Extent>(*this)) {
    release_unused_extents();
  }
  std::erase_if(nodes_, [](const std::unique_ptr<Node>& node) {
    return node->uses == 0 && node->as<Input>() == nullptr;
  });
}

void Graph::release_unused_extents() {
  Symbols used;
  for (const Requirement& requirement : requirements_) {
    collect_symbols(requirement.zero, used);
  }
  for (const Value input : inputs()) {
    collect_attribute_symbols(input.type(), used);
  }
  for (const auto& node : nodes_ | std::views::reverse) {
    const auto* const extent = node->as<Extent>();
    if (extent != nullptr && node->uses == 1 && !used.contains(extent->symbol)) {
      node->uses = 0;
      release(*node);
    } else if (node->uses > 0) {
      collect_attribute_symbols(*node, used);
    }
  }
}

namespace {

/// The values of the symbols that an expression mentions.
std::vector<std::string> values_in(const Expr& value, const Bindings& bindings) {
  Symbols symbols;
  collect_symbols(value, symbols);
  std::vector<std::string> values;
  for (const std::string& symbol : symbols) {
    if (const auto found = bindings.find(symbol); found != bindings.end()) {
      values.push_back(fmt::format("${} is {}", symbol, found->second));
    }
  }
  return values;
}

}  // namespace

std::vector<Requirement> with_bindings(const std::vector<Requirement>& requirements,
                                       const Bindings& bindings) {
  std::vector<Requirement> open;
  for (const Requirement& requirement : requirements) {
    const Expr zero = with_bindings(requirement.zero, bindings);
    if (provably_different(zero, 0)) {
      throw Error(requirement.failure)
          .note(fmt::format("here {}", fmt::join(values_in(requirement.zero, bindings), ", ")));
    }
    if (zero != 0) {
      open.push_back({zero, requirement.failure});
    }
  }
  return open;
}

Graph with_bindings(const Graph& graph, const Bindings& bindings) {
  Graph bound;
  for (Requirement& requirement : with_bindings(graph.requirements(), bindings)) {
    bound.add_requirement(std::move(requirement));
  }
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<const Node*, Node*> copies(graph.nodes().size(), &memory);
  const auto copy_of = [&](Value value) { return Value{copies.at(value.node), value.port}; };
  for (const auto& node : graph.nodes()) {
    std::vector<Value> operands(node->operands.size());
    std::ranges::transform(node->operands, operands.begin(), copy_of);
    located(describe(node->sources), [&] {
      copies[node.get()] =
          &bound.append(with_bindings(node->op, bindings), std::move(operands), node->sources);
    });
  }
  for (const Output& output : graph.outputs()) {
    bound.add_output(output.label, copy_of(output.value));
  }
  return bound;
}

void verify(const Graph& graph) {
  // This runs after every pass, and an allocation for each node would scatter the heap.
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<const Node*, int> uses(graph.nodes().size(), &memory);
  const auto use = [&](Value value) {
    ensure(uses.contains(value.node), "a value is defined before it is used");
    ensure(value.port < count_of(value.node->results), "a value is one of its node's results");
    ++uses[value.node];
  };
  Symbols defined;
  for (const auto& node : graph.nodes()) {
    if (const auto* const extent = node->as<Extent>()) {
      ensure(defined.insert(extent->symbol).second, "a symbol is defined once");
    }
    std::ranges::for_each(node->operands, use);
    uses[node.get()] = own_uses(node->op);
    try {
      // A rewrite may swap an extent for another that a requirement makes equal, hence no ==.
      const Types inferred = infer(node->op, operand_types(node->operands));
      const auto agree = [](const TensorType& left, const TensorType& right) {
        return left.element == right.element &&
               std::ranges::equal(left.shape, right.shape, std::not_fn(provably_different));
      };
      ensure(std::ranges::equal(inferred, node->results, agree), "a node has the types it infers");
    } catch (const Error& failure) {
      throw InternalError(
          fmt::format("{} is invalid: {}", describe(node->sources), failure.what()));
    }
    std::visit(
        [](const auto& op) {
          for_each_attribute(op, []<typename T>(auto, const T& value) {
            if constexpr (std::is_same_v<T, Subgraph>) {
              verify(*value);
            }
          });
        },
        node->op);
  }
  std::ranges::for_each(graph.output_values(), use);
  for (const auto& node : graph.nodes()) {
    ensure(node->uses == uses[node.get()], "use counts are exact");
  }
}

}  // namespace tenon
