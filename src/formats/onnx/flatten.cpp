#include "formats/onnx/flatten.h"

#include <algorithm>
#include <functional>
#include <unordered_set>

#include "formats/onnx/onnx_model.h"

namespace tenon {
namespace {

using Names = std::vector<std::string>;
using Attributes = decltype(ModelNode::attributes);

/// A few nested functions can stand for more nodes than memory holds.
constexpr std::size_t max_added_nodes = std::size_t{1} << 20;
constexpr int max_depth = 200;

/// What the names within one copy of a graph or a function stand for in the model.
struct Scope {
  /// Null for the model and for a function, which see nothing around them.
  Scope* outer = nullptr;
  /// The node that holds or calls the graph, after which added nodes are named.
  std::string owner;
  /// Goes before the names within a function.
  std::string prefix;
  /// What ties each node to the branch that it lies in, if any.
  std::string pivot;
  const Attributes* call_attributes = nullptr;
  int depth = 0;
  bool is_loop = false;
  std::unordered_map<std::string, std::string> names;

  Scope inner(const ModelNode& node) {
    return {this, node.name, prefix, pivot, call_attributes, depth + 1};
  }
};

/// A loop, apart from its counter and its condition.
struct Steps {
  /// Empty if there is no limit.
  std::string limit;
  std::string goes_on;
  Names state;
  /// Adds a step. It gets the counter, the condition and the state, and gives the next condition
  /// and state, and then an element for each array.
  std::function<Names(Scope&, const Names&)> add_step;
};

/// One entry of an optional list of flags or axes.
int64_t entry_of(const ModelNode& node, std::string_view list, std::size_t number) {
  const auto* const entries = node.find_attribute<Extents>(list);
  if (entries != nullptr && number >= entries->size()) {
    throw error("{} is {}, which is too short", list, *entries);
  }
  return entries != nullptr ? (*entries)[number] : 0;
}

const NestedGraph& graph_of(const NestedNode& nested, const char* attribute, std::size_t inputs,
                            std::size_t outputs) {
  const auto found = nested.graphs.find(attribute);
  if (found == nested.graphs.end()) {
    throw error("it lacks the graph '{}'", attribute);
  }
  const NestedGraph& graph = *found->second;
  if (graph.inputs.size() != inputs || graph.outputs.size() != outputs) {
    throw error("its graph '{}' has {} inputs and {} outputs; expected {} and {}", attribute,
                graph.inputs.size(), graph.outputs.size(), inputs, outputs);
  }
  return graph;
}

/// In opset 8, a Scan's operands have a batch axis: it is a scan over that, of the later kind.
NestedNode as_scan_of_scans(NestedNode scan) {
  ModelNode& node = scan.node;
  if (node.inputs.empty() || !node.inputs.front().empty()) {
    throw error("sequence lengths are not supported");
  }
  node.inputs.erase(node.inputs.begin());
  NestedNode inner = scan;
  if (const auto directions = inner.node.attributes.extract("directions")) {
    inner.node.attributes["scan_input_directions"] = directions.mapped();
  }
  inner.node.op = "tenon.Scan";
  const auto body = std::make_shared<NestedGraph>();
  for (std::string& name : inner.node.inputs) {
    name = fmt::format("{}/example{}", node.name, body->inputs.size());
    body->inputs.push_back({name});
  }
  for (std::string& name : inner.node.outputs) {
    name = fmt::format("{}/result{}", node.name, body->outputs.size());
    body->outputs.push_back({name});
  }
  body->nodes.push_back(std::move(inner));
  node.attributes = {{"num_scan_inputs", int64_t{count_of(node.inputs)}}};
  scan.graphs = {{"body", body}};
  return scan;
}

class Flattener {
 public:
  Flattener(const LocalFunctions& functions, int64_t opset)
      : functions_(functions), model_{.dialect = Dialect::onnx, .opset = opset} {}

  ModelGraph run(const NestedGraph& graph) {
    node_limit_ = graph.nodes.size() + max_added_nodes;
    Scope scope;
    for (const NestedNode& nested : graph.nodes) {
      node_names_.insert(nested.node.name);
      for (const std::string& name : nested.node.outputs) {
        used_names_.insert(scope.names[name] = name);
      }
    }
    for (const NestedNode& nested : graph.nodes) {
      add_node(scope, nested);
    }
    for (const NestedGraph::Port& output : graph.outputs) {
      model_.outputs.push_back(output.name);
    }
    return std::move(model_);
  }

 private:
  std::string unused_name(std::string name) {
    while (!used_names_.insert(name).second) {
      name += fmt::format("_{}", used_names_.size());
    }
    return name;
  }

  /// A name that nothing defines is left for the importer to report, should an output need it.
  std::string look_up(Scope& scope, const std::string& name) {
    if (name.empty()) {
      return name;
    }
    if (const auto found = scope.names.find(name); found != scope.names.end()) {
      return found->second;
    }
    if (scope.outer == nullptr) {
      return scope.prefix + name;
    }
    const std::string outer = look_up(*scope.outer, name);
    return scope.names[name] = scope.is_loop ? add(scope, "Enter", {outer}) : outer;
  }

  void append(const Scope& scope, ModelNode node) {
    if (model_.nodes.size() > node_limit_ || scope.depth > max_depth) {
      throw error("graphs and functions nest more than {} deep, or expand to more than {} nodes",
                  max_depth, max_added_nodes);
    }
    if (!scope.pivot.empty()) {
      node.controls.push_back(scope.pivot);
    }
    node.is_inlined = scope.depth > 0;
    while (node.is_inlined && !node_names_.insert(node.name).second) {
      node.name += fmt::format("_{}", node_names_.size());
    }
    for (const std::string& output : node.outputs) {
      producers_[output] = model_.nodes.size();
    }
    model_.nodes.push_back(std::move(node));
  }

  /// Adds a part of what the scope's owner expands to, and returns the name of its result.
  std::string add(const Scope& scope, const std::string& op, Names inputs,
                  Attributes attributes = {}) {
    std::string name = unused_name(fmt::format("{}/{}", scope.owner, op));
    append(scope, {name, op, std::move(inputs), {name}, std::move(attributes)});
    return name;
  }

  /// Its results: for a selector that is false, and for one that is true.
  Names add_switch(const Scope& scope, const std::string& value, const std::string& selector) {
    Names results{unused_name(scope.owner + "/false"), unused_name(scope.owner + "/true")};
    append(scope, {scope.owner + "/Switch", "Switch", {value, selector}, results});
    return results;
  }

  std::string add_constant(const Scope& scope, const Tensor& value) {
    return add(scope, "Const", {}, {{"value", StoredTensor{value, value.shape()}}});
  }

  /// One element, with `rank` axes.
  std::string add_single(const Scope& scope, const std::string& value, int64_t rank = 0) {
    return add(scope, "Reshape", {value, add_constant(scope, filled(DataType::i64, {rank}, 1))});
  }

  /// Adds a copy of a graph's nodes, and returns the names of its outputs.
  Names add_graph(Scope& scope, const NestedGraph& graph, const Names& arguments) {
    for (std::size_t number = 0; number < graph.inputs.size(); ++number) {
      scope.names[graph.inputs[number].name] = number < arguments.size() ? arguments[number] : "";
    }
    for (const NestedNode& nested : graph.nodes) {
      for (const std::string& name : nested.node.outputs) {
        scope.names[name] = unused_name(scope.prefix + name);
      }
    }
    for (const NestedNode& nested : graph.nodes) {
      add_node(scope, nested);
    }
    Names outputs;
    for (const NestedGraph::Port& output : graph.outputs) {
      outputs.push_back(look_up(scope, output.name));
    }
    return outputs;
  }

  void add_node(Scope& scope, NestedNode nested) {
    ModelNode& node = nested.node;
    node.name = scope.prefix + node.name;
    for (Names* const names : {&node.inputs, &node.outputs}) {
      for (std::string& name : *names) {
        name = look_up(scope, name);
      }
    }
    for (const auto& [name, referred] : nested.references) {
      if (scope.call_attributes != nullptr && scope.call_attributes->contains(referred)) {
        node.attributes[name] = scope.call_attributes->at(referred);
      }
    }
    const std::optional<Names> results =
        located(scope.depth == 0 ? fmt::format("node '{}' ({})", node.name, node.op) : "",
                [&] { return expand(scope, nested); });
    if (!results) {
      append(scope, std::move(node));
      return;
    }
    for (std::size_t port = 0; port < std::min(results->size(), node.outputs.size()); ++port) {
      if (!node.outputs[port].empty()) {
        const std::string name = port == 0 ? node.name : fmt::format("{}:{}", node.name, port);
        append(scope, {name, "Identity", {(*results)[port]}, {node.outputs[port]}});
      }
    }
  }

  /// The results of a node that stands for others, once those are added.
  std::optional<Names> expand(Scope& scope, const NestedNode& nested) {
    const std::string& op = nested.node.op;
    if (op == "If") {
      return expand_if(scope, nested);
    }
    if (op == "Loop") {
      return expand_loop(scope, nested);
    }
    if (op == "Scan" || op == "tenon.Scan") {
      const bool has_batch = op == "Scan" && model_.opset < 9;
      return expand_scan(scope, has_batch ? as_scan_of_scans(nested) : nested);
    }
    const auto function = functions_.find(op);
    if (function == functions_.end()) {
      return std::nullopt;
    }
    if (std::ranges::contains(callers_, op) || scope.depth > max_depth) {
      throw error("the function {} calls itself, or calls nest more than {} deep", op, max_depth);
    }
    Attributes attributes = nested.node.attributes;
    attributes.insert(function->second.defaults.begin(), function->second.defaults.end());
    Scope body = scope.inner(nested.node);
    body.outer = nullptr;
    body.prefix = nested.node.name + "/";
    body.call_attributes = &attributes;
    callers_.push_back(op);
    Names results = add_graph(body, function->second.body, nested.node.inputs);
    callers_.pop_back();
    return results;
  }

  Names expand_if(Scope& scope, const NestedNode& nested) {
    const ModelNode& node = nested.node;
    const Scope around = scope.inner(node);
    // A selector of its own keeps this conditional apart from others on the same tensor.
    const std::string selector =
        add(around, "Cast", node.inputs, {{"to", int64_t{onnx_type_code(DataType::boolean)}}});
    const Names sides = add_switch(around, selector, selector);
    std::vector<Names> choices(node.outputs.size());
    for (const int side : {0, 1}) {
      Scope branch = scope.inner(node);
      branch.pivot = add(around, "Identity", {sides[side]});
      const NestedGraph& graph =
          graph_of(nested, side == 0 ? "else_branch" : "then_branch", 0, choices.size());
      auto choice = choices.begin();
      for (const std::string& result : add_graph(branch, graph, {})) {
        // Through a switch, so that a walk along the inputs comes upon the selector.
        choice++->push_back(add_switch(branch, result, selector)[side]);
      }
    }
    Names results;
    for (const Names& merged : choices) {
      results.push_back(add(around, "Merge", merged));
    }
    return results;
  }

  /// Adds a frame, and returns its number of steps, its last condition, its state and its arrays.
  Names add_frame(Scope& scope, const ModelNode& node, const Steps& steps, const Names& arrays) {
    Scope body = scope.inner(node);
    body.is_loop = true;
    Names initial{add_constant(body, Tensor(DataType::i64, {})), steps.goes_on};
    initial.append_range(steps.state);
    const std::size_t first_array = initial.size();
    initial.append_range(arrays);
    Names merges;
    for (const std::string& value : initial) {
      merges.push_back(add(body, "Merge", {add(body, "Enter", {value})}));
    }
    std::string goes_on = merges[1];
    if (!steps.limit.empty()) {
      const std::string limit = add(body, "Enter", {steps.limit});
      goes_on = add(body, "And", {add(body, "Less", {merges[0], limit}), goes_on});
    }
    goes_on = add(body, "LoopCond", {goes_on});
    Names current;
    Names results;
    for (const std::string& merge : merges) {
      const Names sides = add_switch(body, merge, goes_on);
      results.push_back(add(body, "Exit", {sides[0]}));
      current.push_back(sides[1]);
    }
    Names next = steps.add_step(body, {current.begin(), current.begin() + first_array});
    const std::string one = add_constant(body, filled(DataType::i64, {}, 1));
    next.insert(next.begin(), add(body, "Add", {current[0], one}));
    for (std::size_t number = 0; number < merges.size(); ++number) {
      if (number >= first_array) {
        next[number] = add(body, "tenon.WriteStep", {current[number], current[0], next[number]});
      }
      const std::string handed_on = add(body, "NextIteration", {next[number]});
      model_.nodes[producers_.at(merges[number])].inputs.push_back(handed_on);
    }
    return results;
  }

  /// Whether a tensor visibly is a copy of `condition`, or a constant that is true.
  bool stays_true(std::string name, const std::string& condition) const {
    // A longer chain is a cycle.
    for (std::size_t step = 0; step < model_.nodes.size() && name != condition; ++step) {
      if (!producers_.contains(name)) {
        return false;
      }
      const ModelNode& node = model_.nodes[producers_.at(name)];
      const auto* const stored = node.find_attribute<StoredTensor>("value");
      if (stored != nullptr && node.op.starts_with("Const") && node.inputs.empty()) {
        return stored->listed.to_vector<double>() == std::vector{1.0};
      }
      if ((node.op != "Identity" && node.op != "Cast" && node.op != "Enter") ||
          node.inputs.empty()) {
        return false;
      }
      name = node.inputs.front();
    }
    return name == condition;
  }

  /// The outputs of a step, held to the shapes that its graph declares.
  Names add_body(Scope& scope, const NestedGraph& graph, const Names& arguments) {
    Names results = add_graph(scope, graph, arguments);
    for (std::size_t number = 0; number < results.size(); ++number) {
      const DeclaredShape& shape = graph.outputs[number].shape;
      if (!shape.axes.empty()) {
        results[number] = add(scope, "tenon.Declared", {results[number]}, {{"shape", shape}});
      }
    }
    return results;
  }

  Names expand_loop(Scope& scope, const NestedNode& nested) {
    const ModelNode& node = nested.node;
    Names inputs = node.inputs;
    inputs.resize(std::max<std::size_t>(inputs.size(), 2));
    const std::size_t variables = inputs.size() - 2;
    const std::size_t outputs = std::max(node.outputs.size(), variables);
    const NestedGraph& graph = graph_of(nested, "body", inputs.size(), outputs + 1);
    const Scope around = scope.inner(node);
    bool may_stop = true;
    const Steps steps{
        .limit = inputs[0].empty() ? "" : add_single(around, inputs[0]),
        .goes_on = inputs[1].empty() ? add_constant(around, filled(DataType::boolean, {}, 1))
                                     : add_single(around, inputs[1]),
        .state{inputs.begin() + 2, inputs.end()},
        .add_step = [&](Scope& body, Names arguments) {
          for (const int number : {0, 1}) {
            arguments[number] =
                add_single(body, arguments[number], count_of(graph.inputs[number].shape.axes));
          }
          Names results = add_body(body, graph, arguments);
          may_stop = !stays_true(look_up(body, graph.outputs[0].name), arguments[1]);
          results[0] = add_single(body, results[0]);
          return results;
        }};
    Names arrays(outputs - variables);
    if (!arrays.empty()) {
      // Without a modest limit, only a first run can tell how long the arrays must be.
      const std::string counted = add_frame(scope, node, steps, {}).front();
      std::ranges::fill(arrays, add(around, "tenon.NewArray", {steps.limit, counted}));
    }
    const Names last = add_frame(scope, node, steps, arrays);
    Names results(last.begin() + 2, last.end());
    for (std::size_t port = variables; port < outputs; ++port) {
      results[port] = add(around, "tenon.FinishArray", {results[port], last[0], steps.goes_on},
                          {{"may_stop", may_stop}});
    }
    return results;
  }

  Names expand_scan(Scope& scope, const NestedNode& nested) {
    const ModelNode& node = nested.node;
    const auto* const scanned = node.find_attribute<int64_t>("num_scan_inputs");
    if (scanned == nullptr || *scanned < 1 || *scanned > count_of(node.inputs)) {
      throw error("num_scan_inputs must be from 1 to its {} inputs", node.inputs.size());
    }
    const std::size_t variables = node.inputs.size() - *scanned;
    const std::size_t outputs = std::max(node.outputs.size(), variables);
    const NestedGraph& graph = graph_of(nested, "body", node.inputs.size(), outputs);
    const auto order = [&](const std::string& side, std::size_t number) {
      return Attributes{{"axis", entry_of(node, "scan_" + side + "_axes", number)},
                        {"reverse", entry_of(node, "scan_" + side + "_directions", number)}};
    };
    const Scope around = scope.inner(node);
    Names sequences;
    for (std::size_t number = variables; number < node.inputs.size(); ++number) {
      sequences.push_back(add(around, "tenon.StepsFirst", {node.inputs[number]},
                              order("input", number - variables)));
    }
    const Steps steps{.limit = add(around, "tenon.StepCount", sequences),
                      .goes_on = add_constant(around, filled(DataType::boolean, {}, 1)),
                      .state{node.inputs.begin(), node.inputs.begin() + variables},
                      .add_step = [&](Scope& body, const Names& current) {
                        Names arguments(current.begin() + 2, current.end());
                        for (const std::string& sequence : sequences) {
                          arguments.push_back(add(body, "tenon.ReadStep",
                                                  {add(body, "Enter", {sequence}), current[0]}));
                        }
                        Names results = add_body(body, graph, arguments);
                        results.insert(results.begin(), current[1]);
                        return results;
                      }};
    const Names arrays(outputs - variables, add(around, "tenon.NewArray", {steps.limit}));
    const Names last = add_frame(scope, node, steps, arrays);
    Names results(last.begin() + 2, last.end());
    for (std::size_t port = variables; port < outputs; ++port) {
      results[port] =
          add(around, "tenon.FinishArray", {results[port]}, order("output", port - variables));
    }
    return results;
  }

  const LocalFunctions& functions_;
  ModelGraph model_;
  /// Those of tensors, which ONNX keeps apart from those of nodes.
  std::unordered_set<std::string> used_names_;
  std::unordered_set<std::string> node_names_;
  std::unordered_map<std::string, std::size_t> producers_;
  Names callers_;
  std::size_t node_limit_ = 0;
};

}  // namespace

ModelGraph flatten(const NestedGraph& graph, const LocalFunctions& functions, int64_t opset) {
  return Flattener(functions, opset).run(graph);
}

}  // namespace tenon
