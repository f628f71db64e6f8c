#include "formats/tensorflow/functions.h"

#include <algorithm>
#include <charconv>
#include <unordered_set>

namespace tenon {
namespace {

/// A few nested functions can stand for more nodes than memory holds.
constexpr std::size_t max_inlined_nodes = std::size_t{1} << 20;
constexpr std::size_t max_call_depth = 200;

/// Functions name a node's results where graphs number them. An op that is not listed has one
/// result, or one list of them.
int first_port(const std::string& op, std::string_view result) {
  using Names = std::vector<std::string_view>;
  static const Names batch_norm{
      "y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"};
  static const Names lstm{"i", "cs", "f", "o", "ci", "co", "h"};
  static const std::map<std::string_view, Names> results_of{
      {"BlockLSTM", lstm},
      {"BlockLSTMV2", lstm},
      {"CombinedNonMaxSuppression",
       {"nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"}},
      {"FusedBatchNorm", batch_norm},
      {"FusedBatchNormV2", batch_norm},
      {"FusedBatchNormV3", batch_norm},
      {"GRUBlockCell", {"r", "u", "c", "h"}},
      {"LSTMBlockCell", lstm},
      {"ListDiff", {"out", "idx"}},
      {"MaxPoolWithArgmax", {"output", "argmax"}},
      {"Merge", {"output", "value_index"}},
      {"NonMaxSuppressionV4", {"selected_indices", "valid_outputs"}},
      {"NonMaxSuppressionV5", {"selected_indices", "selected_scores", "valid_outputs"}},
      {"SoftmaxCrossEntropyWithLogits", {"loss", "backprop"}},
      {"SparseSoftmaxCrossEntropyWithLogits", {"loss", "backprop"}},
      {"Switch", {"output_false", "output_true"}},
      {"TensorArrayConcatV3", {"value", "lengths"}},
      {"TensorArrayV3", {"handle", "flow"}},
      {"TensorListConcat", {"tensor", "lengths"}},
      {"TensorListConcatV2", {"tensor", "lengths"}},
      {"TensorListPopBack", {"output_handle", "tensor"}},
      {"TopKV2", {"values", "indices"}},
  };
  const auto names = results_of.find(op);
  if (names == results_of.end()) {
    return 0;
  }
  return static_cast<int>(std::ranges::find(names->second, result) - names->second.begin());
}

/// What the names within one copy of a function stand for in the graph.
class Scope {
 public:
  void define(const std::string& local, std::string global, std::string op = {}) {
    entries_[local] = {std::move(global), std::move(op)};
  }

  std::string translate(const std::string& tensor) const {
    const std::size_t colon = tensor.find(':');
    const auto found = entries_.find(tensor.substr(0, colon));
    if (found == entries_.end()) {
      throw error("it reads '{}', which it does not define", tensor);
    }
    const auto& [name, op] = found->second;
    if (colon == std::string::npos || op.empty()) {
      return name;
    }
    const std::string_view rest = std::string_view(tensor).substr(colon + 1);
    const std::string_view result = rest.substr(0, rest.find(':'));
    int number = 0;
    if (result.size() < rest.size()) {
      std::from_chars(rest.data() + result.size() + 1, rest.data() + rest.size(), number);
    }
    return fmt::format("{}:{}", name, int64_t{first_port(op, result)} + number);
  }

  std::vector<std::string> translate(std::vector<std::string> tensors) const {
    for (std::string& tensor : tensors) {
      tensor = translate(tensor);
    }
    return tensors;
  }

 private:
  struct Entry {
    std::string name;
    /// Empty for a parameter.
    std::string op;
  };

  std::unordered_map<std::string, Entry> entries_;
};

bool is_if(const ModelNode& node) { return node.op == "If" || node.op == "StatelessIf"; }
bool is_case(const ModelNode& node) { return node.op == "Case" || node.op == "StatelessCase"; }
bool is_while(const ModelNode& node) { return node.op == "While" || node.op == "StatelessWhile"; }

std::string result_of(const std::string& node, std::size_t port) {
  return fmt::format("{}:{}", node, port);
}

/// The functions that a node calls or chooses among, in the order of its selector's values.
std::vector<std::string> callees_of(const ModelNode& node) {
  const auto function = [&](std::string_view attribute) {
    const auto* const name = node.find_attribute<std::string>(attribute);
    return name != nullptr ? *name : std::string();
  };
  if (node.op == "PartitionedCall" || node.op == "StatefulPartitionedCall") {
    return {function("f")};
  }
  if (is_if(node)) {
    return {function("else_branch"), function("then_branch")};
  }
  if (is_while(node)) {
    return {function("cond"), function("body")};
  }
  const auto* const branches = node.find_attribute<std::vector<std::string>>("branches");
  return is_case(node) && branches != nullptr ? *branches : std::vector{node.op};
}

class Inliner {
 public:
  Inliner(ModelGraph& model, const FunctionLibrary& library) : model_(model), library_(library) {}

  void run() {
    std::vector<ModelNode> nodes = std::exchange(model_.nodes, {});
    node_limit_ = nodes.size() + max_inlined_nodes;
    for (const ModelNode& node : nodes) {
      names_.insert(node.name);
    }
    for (ModelNode& node : nodes) {
      add(std::move(node));
    }
  }

 private:
  bool can_inline(const std::string& function) const {
    return library_.contains(function) && !std::ranges::contains(callers_, function);
  }

  std::string unused_name(std::string name) {
    while (!names_.insert(name).second) {
      name += fmt::format("_{}", names_.size());
    }
    return name;
  }

  void add(ModelNode node) {
    if (model_.nodes.size() > node_limit_ || callers_.size() > max_call_depth) {
      throw error("its functions nest more than {} deep, or expand to more than {} nodes",
                  max_call_depth, max_inlined_nodes);
    }
    if (node.inputs.empty() && !pivot_.empty()) {
      node.controls.push_back(pivot_);
    }
    const std::vector<std::string> callees = callees_of(node);
    if (std::ranges::all_of(callees, [&](const std::string& name) { return can_inline(name); })) {
      if (is_while(node)) {
        expand_loop(node, callees[0], callees[1]);
      } else if (!is_if(node) && !is_case(node)) {
        expand_call(node, callees.front());
      } else if (!node.inputs.empty()) {
        expand_branches(node, callees);
      }
    }
    model_.nodes.push_back(std::move(node));
  }

  /// Adds a part of what `whole` expands to, and returns its name.
  std::string add_part(const ModelNode& whole, const std::string& op,
                       std::vector<std::string> inputs) {
    std::string name = unused_name(fmt::format("{}/{}", whole.name, op));
    model_.nodes.push_back(
        {.name = name, .op = op, .inputs = std::move(inputs), .is_inlined = true});
    return name;
  }

  /// Adds a call, and returns the names of its results.
  std::vector<std::string> add_call(const ModelNode& whole, const std::string& function,
                                    std::vector<std::string> arguments) {
    ModelNode call{.name = unused_name(fmt::format("{}/{}", whole.name, function)),
                   .inputs = std::move(arguments),
                   .is_inlined = true};
    expand_call(call, function);
    std::vector<std::string> results;
    results.reserve(call.inputs.size());
    for (std::size_t port = 0; port < call.inputs.size(); ++port) {
      results.push_back(result_of(call.name, port));
    }
    model_.nodes.push_back(std::move(call));
    return results;
  }

  void expand_branches(ModelNode& node, const std::vector<std::string>& functions) {
    node.inputs.front() = add_part(node, is_if(node) ? "ToBool" : "Snapshot", {node.inputs[0]});
    std::vector<std::string> switches;
    for (const std::string& input : node.inputs) {
      switches.push_back(add_part(node, "_SwitchN", {input, node.inputs.front()}));
      model_.nodes.back().attributes["num_outs"] = int64_t{count_of(functions)};
    }
    std::vector<std::vector<std::string>> choices;
    const std::string outer_pivot = pivot_;
    for (std::size_t branch = 0; branch < functions.size(); ++branch) {
      pivot_ = add_part(node, "Identity", {result_of(switches.front(), branch)});
      std::vector<std::string> arguments;
      for (std::size_t number = 1; number < switches.size(); ++number) {
        arguments.push_back(result_of(switches[number], branch));
      }
      const std::vector<std::string> results = add_call(node, functions[branch], arguments);
      choices.resize(branch == 0 ? results.size() : choices.size());
      require_results(node, results, choices.size());
      for (std::size_t number = 0; number < results.size(); ++number) {
        choices[number].push_back(results[number]);
      }
    }
    pivot_ = outer_pivot;
    node.op = "IdentityN";
    node.inputs.clear();
    for (std::vector<std::string>& merged : choices) {
      node.inputs.push_back(add_part(node, "Merge", std::move(merged)));
    }
  }

  void expand_loop(ModelNode& node, const std::string& condition, const std::string& body) {
    std::vector<std::string> merges;
    std::vector<std::size_t> merge_places;
    for (const std::string& input : node.inputs) {
      merges.push_back(add_part(node, "Merge", {add_part(node, "Enter", {input})}));
      merge_places.push_back(model_.nodes.size() - 1);
    }
    const std::vector<std::string> verdicts = add_call(node, condition, merges);
    require_results(node, verdicts, 1);
    const std::string goes_on = add_part(node, "LoopCond", {add_part(node, "ToBool", verdicts)});
    std::vector<std::string> arguments;
    for (std::size_t number = 0; number < merges.size(); ++number) {
      const std::string fork = add_part(node, "Switch", {merges[number], goes_on});
      node.inputs[number] = add_part(node, "Exit", {fork});
      arguments.push_back(result_of(fork, 1));
    }
    const std::vector<std::string> results = add_call(node, body, arguments);
    require_results(node, results, merges.size());
    for (std::size_t number = 0; number < merges.size(); ++number) {
      std::string next = add_part(node, "NextIteration", {results[number]});
      model_.nodes[merge_places[number]].inputs.push_back(std::move(next));
    }
    node.op = "IdentityN";
  }

  static void require_results(const ModelNode& node, const std::vector<std::string>& results,
                              std::size_t count) {
    if (results.size() != count) {
      throw error("a function of node '{}' ({}) has {} results, not {}", node.name, node.op,
                  results.size(), count);
    }
  }

  void expand_call(ModelNode& call, const std::string& name) {
    const LibraryFunction& function = library_.at(name);
    Scope scope;
    std::vector<ModelNode> body = function.nodes;
    located(fmt::format("function '{}', called by node '{}'", name, call.name), [&] {
      if (call.inputs.size() != function.parameters.size()) {
        throw error("it takes {} inputs, not {}", function.parameters.size(), call.inputs.size());
      }
      for (std::size_t number = 0; number < call.inputs.size(); ++number) {
        scope.define(function.parameters[number], call.inputs[number]);
      }
      for (ModelNode& node : body) {
        const std::string local =
            std::exchange(node.name, unused_name(call.name + "/" + node.name));
        scope.define(local, node.name, node.op);
      }
      for (ModelNode& node : body) {
        node.inputs = scope.translate(node.inputs);
        node.controls = scope.translate(node.controls);
        node.is_inlined = true;
      }
      // A call is dead if any argument is, whether or not its results depend on that one.
      std::ranges::copy(call.inputs, std::back_inserter(call.controls));
      std::ranges::copy(scope.translate(function.effects), std::back_inserter(call.controls));
      call.inputs = scope.translate(function.results);
      call.op = "IdentityN";
    });
    callers_.push_back(name);
    for (ModelNode& node : body) {
      add(std::move(node));
    }
    callers_.pop_back();
  }

  ModelGraph& model_;
  const FunctionLibrary& library_;
  std::unordered_set<std::string> names_;
  std::vector<std::string> callers_;
  /// What ties the nodes without inputs to the branch that is being copied, if any.
  std::string pivot_;
  std::size_t node_limit_ = 0;
};

}  // namespace

void inline_calls(ModelGraph& model, const FunctionLibrary& library) {
  if (!library.empty()) {
    Inliner(model, library).run();
  }
}

}  // namespace tenon
