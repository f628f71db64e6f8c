#include "import/import.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/log.h"
#include "compose/views.h"
#include "import/branches.h"
#include "import/importers.h"
#include "reference/fold.h"

namespace tenon {
namespace {

constexpr std::array conditional_ops{"Case", "If", "StatelessCase", "StatelessIf", "Switch"};

ImporterTable join(std::vector<ImporterTable> parts) {
  ImporterTable table{{"Const", import_stored}};
  for (ImporterTable& part : parts) {
    table.merge(part);
  }
  return table;
}

const ImporterTable& importers_of(Dialect dialect) {
  if (dialect == Dialect::onnx) {
    static const ImporterTable onnx = join({onnx_array_importers(), onnx_math_importers(),
                                            onnx_layer_importers(), onnx_scatter_importers()});
    return onnx;
  }
  static const ImporterTable tensorflow =
      join({tensorflow_array_importers(), tensorflow_image_importers(), tensorflow_cell_importers(),
            tensorflow_quantization_importers(), tensorflow_math_importers(),
            tensorflow_layer_importers(), tensorflow_box_importers(),
            tensorflow_scatter_importers(), tensorflow_selection_importers()});
  return tensorflow;
}

std::string location_of(const ModelNode& node) {
  return fmt::format("node '{}' ({})", node.name, node.op);
}

bool is_placeholder(const ModelNode& node) { return node.op == "Placeholder"; }

/// Whether a node changes the variable that is its first input.
bool writes_variable(const ModelNode& node) {
  const auto starts = [&](std::string_view prefix) { return node.op.starts_with(prefix); };
  return !node.inputs.empty() &&
         (starts("Assign") || starts("ResourceScatter") || node.op.ends_with("StridedSliceAssign"));
}

/// How many results a node has, if that is up to an attribute.
int64_t counted_results(const ModelNode& node) {
  if (node.op == "IdentityN") {
    return count_of(node.inputs);
  }
  const auto* const count = node.find_attribute<int64_t>(node.op == "Unpack" ? "num" : "num_split");
  return count != nullptr ? std::min<int64_t>(*count, max_split_parts) : 1;
}

/// The tensors that nothing reads.
std::vector<std::string> unread_tensors(const ModelGraph& model, const TensorIndex& index) {
  std::vector<bool> read(model.nodes.size(), false);
  for (const ModelNode& node : model.nodes) {
    for (const std::string& name : node.inputs) {
      if (const auto tensor = index.find(name)) {
        read[tensor->node] = true;
      }
    }
  }
  // Sources that nothing reads, ops with no result, and the identities that mark the branches of
  // a conditional are left-overs rather than outputs.
  const std::set<std::string_view> without_result{"Assert", "AssignVariableOp", "NoOp", "SaveV2"};
  const auto marks_branch = [&](const ModelNode& node) {
    const auto origin = origin_of(model, index, node.name);
    return origin && model.nodes[origin->node].op == "Switch";
  };
  std::vector<std::string> names;
  for (std::size_t number = 0; number < read.size(); ++number) {
    const ModelNode& node = model.nodes[number];
    if (read[number] || node.inputs.empty() || node.is_inlined ||
        without_result.contains(node.op) || marks_branch(node)) {
      continue;
    }
    names.push_back(node.name);
    for (int64_t port = 1; port < counted_results(node); ++port) {
      names.push_back(fmt::format("{}:{}", node.name, port));
    }
  }
  return names;
}

class ModelImporter {
 public:
  ModelImporter(const ModelGraph& model, const TensorIndex& index, const Branches& branches,
                const ImportRequest& request, const Logger& logger)
      : model_(model), index_(index), branches_(branches), request_(request), logger_(logger) {
    for (const auto& [name, hint] : request_.inputs) {
      if (!given_.emplace(find_named(name, model_.input_keys, "input"), name).second) {
        throw error("the input '{}' is given twice", name);
      }
    }
  }

  bool is_given(TensorReference tensor) const { return given_.contains(tensor); }

  TensorReference find_output(const std::string& name) const {
    return find_named(name, model_.output_keys, "output");
  }

  Graph run(const std::vector<std::string>& outputs) {
    for (const std::string& name : outputs) {
      schedule(find_output(name));
    }
    refuse_unsupported();
    refuse_state();

    for (const auto& [tensor, name] : given_) {
      located(location_of(model_.nodes[tensor.node]), [&] { import_input(tensor, name); });
    }
    for (const int number : order_) {
      located(location_of(model_.nodes[number]), [&] { import_node(number); });
    }
    for (const std::string& name : outputs) {
      graph_.add_output(name, value_of(find_output(name), name));
    }
    return std::move(graph_);
  }

  /// Imports what it can of the way to a tensor, to learn whether that is one constant.
  std::optional<int64_t> probe(const std::string& name) {
    // A failure matters only if the outputs need the node, and then their import reports it.
    const auto attempt = [](const auto& step) {
      try {
        step();
        return true;
      } catch (const Error&) {
        return false;
      }
    };
    attempt([&] { schedule(find(name, "input")); });
    for (const auto& [tensor, given_name] : given_) {
      if (!values_.contains(tensor)) {
        attempt([&] { import_input(tensor, given_name); });
      }
    }
    for (const int number : std::exchange(order_, {})) {
      if (importers_of(model_.dialect).contains(model_.nodes[number].op)) {
        attempt([&] { import_node(number); });
      }
    }
    Value value;
    if (!attempt([&] { value = value_of(name); }) || value.rank() != 0 ||
        is_real(value.element())) {
      return std::nullopt;
    }
    const std::optional<Tensor> known = constant_value(value);
    return known ? std::optional(known->to_vector<int64_t>().front()) : std::nullopt;
  }

 private:
  TensorReference find(const std::string& name, std::string_view role) const {
    const std::optional<TensorReference> tensor = index_.find(name);
    if (!tensor) {
      throw error("the {} '{}' is not in the model", role, name);
    }
    return *tensor;
  }

  /// A tensor that the user names, perhaps by a signature's key.
  TensorReference find_named(const std::string& name,
                             const std::map<std::string, std::string>& keys,
                             std::string_view role) const {
    const auto key = keys.find(keys.contains(name) ? name : without_default_port(name));
    if (key != keys.end()) {
      return located(fmt::format("the signature's {} '{}'", role, name),
                     [&] { return find(key->second, "tensor"); });
    }
    try {
      return find(name, role);
    } catch (Error& failure) {
      for (const auto& entry : keys) {
        failure.note(fmt::format("the signature has the {} '{}'", role, entry.first));
      }
      throw;
    }
  }

  /// What users call a placeholder.
  const std::string& public_name(int placeholder) const {
    const auto key = std::ranges::find_if(model_.input_keys, [&](const auto& entry) {
      return index_.find(entry.second) == TensorReference{placeholder, 0};
    });
    return key != model_.input_keys.end() ? key->first : model_.nodes[placeholder].name;
  }

  /// Appends what `wanted` needs to the order, operands first. Graphs are too deep to recurse.
  void schedule(TensorReference wanted) {
    struct Visit {
      int node;
      std::size_t next_input;
    };
    std::vector<Visit> path;
    const auto enter = [&](TensorReference named) {
      if (branches_.is_dead(named)) {
        throw error("it lies in a branch that is never taken")
            .in(location_of(model_.nodes[named.node]));
      }
      const TensorReference tensor = branches_.source_of(named);
      const ModelNode& node = model_.nodes[tensor.node];
      if (is_placeholder(node)) {
        given_.try_emplace({tensor.node, 0}, public_name(tensor.node));
      } else if (!given_.contains(tensor)) {
        const auto [state, is_new] = finished_.try_emplace(tensor.node, false);
        if (is_new) {
          path.push_back({tensor.node, 0});
        } else if (!state->second && cycle_.empty()) {
          cycle_ = location_of(node);
        }
      }
    };
    enter(wanted);
    while (!path.empty()) {
      const int number = path.back().node;
      const ModelNode& node = model_.nodes[number];
      if (path.back().next_input == node.inputs.size()) {
        finished_[number] = true;
        order_.push_back(number);
        path.pop_back();
      } else if (const std::string& name = node.inputs[path.back().next_input++]; !name.empty()) {
        enter(located(location_of(node), [&] { return find(name, "input"); }));
      }
    }
  }

  void refuse_unsupported() const {
    std::map<std::string, std::vector<std::string>> missing;
    for (const int number : order_) {
      const ModelNode& node = model_.nodes[number];
      if (!importers_of(model_.dialect).contains(node.op)) {
        missing[node.op].push_back(node.name);
      }
    }
    if (missing.empty()) {
      // Only now, since a loop's cycle is better explained by the ops that it is made of.
      if (!cycle_.empty()) {
        throw error("it is part of a cycle").in(cycle_);
      }
      return;
    }
    Error failure = error("the outputs need {} that Tenon does not support",
                          missing.size() == 1 ? "an op" : fmt::format("{} ops", missing.size()));
    for (const auto& [op, names] : missing) {
      const std::string others = fmt::format(" and {} more", names.size() - 1);
      failure.note(fmt::format("{}, in node '{}'{}", op, names[0], names.size() > 1 ? others : ""));
    }
    if (missing.contains("VariableV2") || missing.contains("VarHandleOp")) {
      failure.hint(
          "the graph has variables without values: freeze it, or give its SavedModel or .meta "
          "file");
    }
    if (std::ranges::any_of(conditional_ops,
                            [&](const char* op) { return missing.contains(op); })) {
      failure.note(
          "a conditional is supported only if its condition is known when the engine is built");
    }
    throw failure;  // NOLINT(misc-throw-by-value-catch-by-reference)
  }

  /// An engine keeps nothing between runs, so it would silently ignore such a write.
  void refuse_state() const {
    for (int number = 0; number < count_of(model_.nodes); ++number) {
      const ModelNode& node = model_.nodes[number];
      if (!branches_.runs(number) || !writes_variable(node)) {
        continue;
      }
      const auto target = origin_of(model_, index_, node.inputs.front());
      const int variable = target ? branches_.source_of(*target).node : number;
      if (finished_.contains(variable) &&
          model_.nodes[variable].attributes.contains(restored_variable)) {
        throw error("it changes the variable '{}', which the outputs read",
                    model_.nodes[variable].name)
            .note("models that keep state between runs are not supported")
            .in(location_of(node));
      }
    }
  }

  void import_input(TensorReference tensor, const std::string& name) {
    const ModelNode& node = model_.nodes[tensor.node];
    const NodeReader reader(builder_, node, {}, model_.opset);
    const auto hint = request_.inputs.find(name);
    const bool hinted = hint != request_.inputs.end();
    DeclaredShape declared;
    TensorType type;
    if (is_placeholder(node)) {
      declared = reader.attribute_or<DeclaredShape>("shape", {});
      type.element = reader.attribute<DataType>("dtype");
    } else {
      type.element = hint->second.element;
    }
    if (!declared.has_rank && !hinted) {
      throw error("the model does not give this input's rank").hint("give it --input or --shape");
    }
    if (!declared.has_rank) {
      for (const int64_t extent : hint->second.shape) {
        declared.axes.push_back({extent});
      }
    }
    const bool fixes =
        request_.fix_extents && hinted && hint->second.shape.size() == declared.axes.size();
    for (const auto& [extent, symbol] : declared.axes) {
      const int axis = type.rank();
      const int64_t known = extent < 0 && fixes ? hint->second.shape[axis] : extent;
      // Some exporters call every unknown extent "?", which says nothing about their being equal.
      const bool named = !symbol.empty() && symbol != "?" && symbol != "None";
      const std::string own_name = fmt::format("{}_{}", without_default_port(name), axis);
      type.shape.push_back(known >= 0 ? known : Expr::symbol(named ? symbol : own_name));
    }
    builder_.set_sources({node.name});
    const std::string label =
        is_placeholder(node) && !model_.input_keys.contains(name) ? node.name : name;
    values_[tensor] = builder_.add(Input{label, type});
    log(logger_, Severity::debug, "{}: {}", location_of(node), type);
  }

  void import_node(int number) {
    const ModelNode& node = model_.nodes[number];
    std::vector<std::optional<Value>> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::string& name : node.inputs) {
      inputs.push_back(name.empty() ? std::nullopt : std::optional(value_of(name)));
    }
    builder_.set_sources({node.name});
    const NodeReader reader(builder_, node, std::move(inputs), model_.opset);
    const Imported results = importers_of(model_.dialect).at(node.op)(builder_, reader);
    for (int port = 0; port < count_of(results.values); ++port) {
      values_.try_emplace({number, port}, results.values[port]);
    }
    log(logger_, Severity::debug, "{}: {}", location_of(node), fmt::join(results.values, ", "));
  }

  Value value_of(const std::string& name) const { return value_of(find(name, "tensor"), name); }

  Value value_of(TensorReference named, const std::string& name) const {
    const TensorReference tensor = branches_.source_of(named);
    const auto found = values_.find(tensor);
    if (found == values_.end()) {
      throw error("'{}' is result {} of {}, which has no such result or does not support it", name,
                  tensor.port, location_of(model_.nodes[tensor.node]));
    }
    return found->second;
  }

  const ModelGraph& model_;
  const TensorIndex& index_;
  const Branches& branches_;
  const ImportRequest& request_;
  const Logger& logger_;
  /// The graph's inputs, with the names that the user calls them by.
  std::map<TensorReference, std::string> given_;
  std::unordered_map<int, bool> finished_;
  std::vector<int> order_;
  std::string cycle_;
  Graph graph_;
  Builder builder_{graph_, fold_small};
  std::map<TensorReference, Value> values_;
};

}  // namespace

Graph import_model(const ModelGraph& model, const ImportRequest& request, const Logger& logger) {
  const TensorIndex index(model);
  // Conditions are imported into a graph of their own, so that they leave nothing in the model's.
  std::optional<ModelImporter> conditions;
  Branches branches(
      model, index, [&](TensorReference tensor) { return conditions->is_given(tensor); },
      [&](const std::string& name) { return conditions->probe(name); });
  conditions.emplace(model, index, branches, request, logger);
  ModelImporter importer(model, index, branches, request, logger);

  std::vector<std::string> outputs = request.outputs.empty() ? model.outputs : request.outputs;
  const bool deduces = outputs.empty();
  if (deduces) {
    outputs = unread_tensors(model, index);
  }
  for (const std::string& name : outputs) {
    branches.explore(importer.find_output(name));
  }
  std::erase_if(outputs, [&](const std::string& name) {
    return deduces && branches.is_dead(importer.find_output(name));
  });
  if (outputs.empty()) {
    throw error("the model has no outputs").hint("name one with --output");
  }
  return importer.run(outputs);
}

std::vector<std::string> supported_ops(Dialect dialect) {
  std::vector<std::string> names;
  for (const auto& entry : importers_of(dialect)) {
    names.push_back(entry.first);
  }
  return names;
}

}  // namespace tenon
