#include "import/import.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/log.h"
#include "compose/views.h"
#include "formats/free_batch.h"
#include "import/importers.h"
#include "import/plugins.h"
#include "import/scope.h"
#include "import/stock/adapt.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// The ops that the scopes import themselves, or that the readers turn into those.
constexpr std::array control_flow_ops{"Case",
                                      "Enter",
                                      "Exit",
                                      "If",
                                      "LoopCond",
                                      "Merge",
                                      "NextIteration",
                                      "PartitionedCall",
                                      "StatefulPartitionedCall",
                                      "StatelessCase",
                                      "StatelessIf",
                                      "StatelessWhile",
                                      "Switch",
                                      "While"};

ImporterTable join(std::vector<ImporterTable> parts) {
  ImporterTable table{{"Const", import_stored}};
  for (ImporterTable& part : parts) {
    table.merge(part);
  }
  return table;
}

const ImporterTable& importers_of(Dialect dialect) {
  if (dialect == Dialect::onnx) {
    static const ImporterTable onnx =
        join({onnx_array_importers(), onnx_math_importers(), onnx_layer_importers(),
              onnx_scatter_importers(), onnx_attention_importers(), onnx_normalization_importers(),
              onnx_quantization_importers(), onnx_sampling_importers(), onnx_signal_importers(),
              onnx_recurrent_importers(), onnx_loop_importers()});
    return onnx;
  }
  static const ImporterTable tensorflow = join(
      {tensorflow_array_importers(), tensorflow_image_importers(), tensorflow_cell_importers(),
       tensorflow_quantization_importers(), tensorflow_math_importers(),
       tensorflow_layer_importers(), tensorflow_list_importers(), tensorflow_matrix_importers(),
       tensorflow_random_importers(), tensorflow_box_importers(), tensorflow_scatter_importers(),
       tensorflow_selection_importers()});
  return tensorflow;
}

bool is_placeholder(const ModelNode& node) { return node.op == "Placeholder"; }

/// How many results a node has, if that is up to an attribute.
int64_t counted_results(const ModelNode& node) {
  if (node.op == "IdentityN") {
    return count_of(node.inputs);
  }
  if (node.op != "Unpack" && node.op != "Split" && node.op != "SplitV") {
    return 1;
  }
  const auto* const count = node.find_attribute<int64_t>(node.op == "Unpack" ? "num" : "num_split");
  return count != nullptr ? std::min<int64_t>(*count, max_split_parts) : 1;
}

/// The tensors that nothing reads or waits for.
std::vector<std::string> unread_tensors(const ModelGraph& model, const TensorIndex& index) {
  std::vector<bool> read(model.nodes.size(), false);
  for (const ModelNode& node : model.nodes) {
    for (const auto* const names : {&node.inputs, &node.controls}) {
      for (const std::string& name : *names) {
        if (const auto tensor = index.find(name)) {
          read[tensor->node] = true;
        }
      }
    }
  }
  // Sources that nothing reads, ops with no result, and the identities that mark the branches of
  // a conditional are left-overs rather than outputs.
  const std::set<std::string_view> without_result{"Assert", "AssignVariableOp", "NoOp", "SaveV2",
                                                  "TensorArrayCloseV3"};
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
  ModelImporter(const ModelGraph& model, const ImportRequest& request, const Logger& logger)
      : model_(model), index_(model), request_(request), logger_(logger) {
    for (const auto& [name, hint] : request_.inputs) {
      if (!given_.emplace(find_named(name, model_.input_keys, "input"), name).second) {
        throw error("the input '{}' is given twice", name);
      }
    }
  }

  std::vector<std::string> default_outputs() const {
    return model_.outputs.empty() ? deduce_outputs() : model_.outputs;
  }

  Graph run() {
    std::vector<std::string> outputs = request_.outputs.empty() ? model_.outputs : request_.outputs;
    const bool deduces = outputs.empty();
    if (deduces) {
      outputs = deduce_outputs();
    }
    const Regions regions = regions_of(outputs);
    const ImporterTable importers = with_plugins(importers_of(model_.dialect), model_);
    ImportJob job{.model = model_,
                  .regions = regions,
                  .importers = importers,
                  .logger = logger_,
                  .observe = request_.observe,
                  .import_input = [&](TensorReference tensor) { return import_input(tensor); }};
    Scope scope(job, builder_);
    Outcomes outcomes;
    for (const auto& entry : given_) {
      outcomes.push_back(scope.import(entry.first));
    }
    std::erase_if(outputs, [&](const std::string& name) {
      const TensorReference tensor = find_output(name);
      const bool is_dead = scope.rules_out(regions.guards_of(tensor));
      if (!deduces && (is_dead || regions.lies_in_loop(tensor))) {
        throw Error(is_dead ? "it lies in a branch that is never taken"
                            : "it lies inside a loop, so it has no one value")
            .in(location_of(model_.nodes[tensor.node]));
      }
      return is_dead;
    });
    if (outputs.empty()) {
      throw error("the model has no outputs").hint("name one (command line: --output)");
    }
    for (const std::string& name : outputs) {
      outcomes.push_back(scope.import(find_output(name)));
    }
    if (const std::optional<Outcome> failed = job.failures.among(outcomes)) {
      job.failures.raise(*failed);
    }
    refuse_state(job, scope);
    for (int number = 0; number < count_of(model_.nodes); ++number) {
      if (job.imported[number] && model_.nodes[number].op.starts_with("Random")) {
        log(logger_, Severity::warning, "{} draws the same numbers on every run",
            location_of(model_.nodes[number]));
      }
    }

    if (request_.outputs.empty()) {
      outputs = with_further_results(outputs, scope);
    }
    for (const std::string& name : outputs) {
      graph_.add_output(name, scope.import(find_output(name)).value);
    }
    Values inputs;
    for (const auto& entry : inputs_) {
      inputs.push_back(entry.second);
    }
    graph_.order_inputs(inputs);
    return std::move(graph_);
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

  /// A mark on a node is one on all its results. Only import can count those of a plugin.
  std::vector<std::string> with_further_results(const std::vector<std::string>& outputs,
                                                const Scope& scope) const {
    std::set<TensorReference> listed;
    for (const std::string& name : outputs) {
      listed.insert(find_output(name));
    }
    std::vector<std::string> all;
    for (const std::string& name : outputs) {
      all.push_back(name);
      const int number = find_output(name).node;
      const ModelNode& node = model_.nodes[number];
      const bool has_all = model_.outputs.empty() ? !is_native_op(model_.dialect, node.op)
                                                  : !node.op.starts_with("FusedBatchNorm");
      if (model_.dialect != Dialect::tensorflow || name != node.name || !has_all) {
        continue;
      }
      const int count = scope.result_count(number);
      for (int port = 1; port < count; ++port) {
        if (listed.insert({number, port}).second) {
          all.push_back(name_of(model_, {number, port}));
        }
      }
    }
    return all;
  }

  TensorReference find_output(const std::string& name) const {
    // TensorRT called a plugin's further results NMS_1 and so on.
    if (const std::size_t mark = name.rfind('_'); mark != std::string::npos && !index_.find(name)) {
      const auto result = index_.find(name.substr(0, mark) + ":" + name.substr(mark + 1));
      if (result && !model_.output_keys.contains(name) &&
          !is_native_op(model_.dialect, model_.nodes[result->node].op)) {
        return *result;
      }
    }
    return find_named(name, model_.output_keys, "output");
  }

  /// What users call a placeholder.
  const std::string& public_name(int placeholder) const {
    const auto key = std::ranges::find_if(model_.input_keys, [&](const auto& entry) {
      return index_.find(entry.second) == TensorReference{placeholder, 0};
    });
    return key != model_.input_keys.end() ? key->first : model_.nodes[placeholder].name;
  }

  Regions regions_of(const std::vector<std::string>& outputs) const {
    References tensors;
    for (const std::string& name : outputs) {
      tensors.push_back(find_output(name));
    }
    const auto is_given = [this](TensorReference tensor) {
      return given_.contains(tensor) ||
             (tensor.port == 0 && is_placeholder(model_.nodes[tensor.node]));
    };
    return {model_, index_, is_given, tensors};
  }

  std::vector<std::string> deduce_outputs() const {
    std::vector<std::string> names = unread_tensors(model_, index_);
    const Regions regions = regions_of(names);
    std::erase_if(names,
                  [&](const std::string& name) { return regions.lies_in_loop(find_output(name)); });
    // Every variable leaves its loop, the counter included, whether or not anyone wants it.
    const auto is_exit = [&](const std::string& name) {
      return model_.nodes[find_output(name).node].op == "Exit";
    };
    if (!std::ranges::all_of(names, is_exit)) {
      std::erase_if(names, is_exit);
    }
    return names;
  }

  /// The node whose result a tensor is a copy of, if only in the first step of a loop.
  int node_behind(const Regions& regions, TensorReference tensor) const {
    // A longer chain is a cycle.
    for (std::size_t step = 0; step < model_.nodes.size(); ++step) {
      const std::string_view op = flow_op(model_.nodes[tensor.node]);
      const bool copies = op == "Identity" || op == "Merge" || op == "Exit";
      const auto source = copies ? regions.input(tensor.node, 0) : regions.steered(tensor);
      if (!source) {
        break;
      }
      tensor = *source;
    }
    return tensor.node;
  }

  /// An engine keeps nothing between runs, so it would silently ignore such a write.
  void refuse_state(const ImportJob& job, Scope& scope) const {
    for (int number = 0; number < count_of(model_.nodes); ++number) {
      const ModelNode& node = model_.nodes[number];
      const bool writes = job.regions.may_run(number) && writes_variable(node);
      const auto target = writes ? job.regions.input(number, 0) : std::nullopt;
      if (!target) {
        continue;
      }
      const int variable = node_behind(job.regions, *target);
      if (job.imported[variable] && model_.nodes[variable].attributes.contains(restored_variable) &&
          !scope.rules_out(job.regions.guards_of(number))) {
        throw error("it changes the variable '{}', which the outputs read",
                    model_.nodes[variable].name)
            .note("models that keep state between runs are not supported")
            .in(location_of(node));
      }
    }
  }

  /// UFF's declared shapes are often not the graph's, so the user's come first.
  void loosen(const ModelNode& node, DeclaredShape& declared, const InputHint* hint) const {
    if (hint == nullptr) {
      if (const auto& remark = required_attribute<std::string>(node, loose_shape);
          !remark.empty()) {
        log(logger_, Severity::warning, "{}: {}", location_of(node), remark);
      }
      return;
    }
    if (declared.axes.size() != hint->shape.size() || hint->shape.empty()) {
      declared = {};
      return;
    }
    const int64_t batch = declared.axes.front().extent;
    const bool has_other_batch = batch > 0 && batch != hint->shape.front();
    if (const ModelNode* const fixer =
            has_other_batch ? node_that_fixes_batch(model_, batch) : nullptr) {
      throw error("the model has a batch of {}, which {} spells out", batch, location_of(*fixer))
          .hint("free it with Model's free_batch (command line: --free-batch)");
    }
    for (std::size_t axis = 0; axis < hint->shape.size(); ++axis) {
      int64_t& extent = declared.axes[axis].extent;
      extent = extent < 0 ? extent : hint->shape[axis];
    }
  }

  Value import_input(TensorReference tensor) {
    const ModelNode& node = model_.nodes[tensor.node];
    const std::string& name =
        given_.contains(tensor) ? given_.at(tensor) : public_name(tensor.node);
    const NodeReader reader(builder_, node, {}, model_.opset);
    const auto hint = request_.inputs.find(name);
    const bool hinted = hint != request_.inputs.end();
    DeclaredShape declared;
    TensorType type;
    if (is_placeholder(node) || node.op == "PlaceholderWithDefault") {
      declared = reader.attribute_or<DeclaredShape>("shape", {});
      const bool is_loose = reader.has_attribute(loose_shape);
      const bool is_type_lost = is_loose && node.find_attribute<Unreadable>("dtype") != nullptr;
      type.element = is_type_lost && hinted && hint->second.sample
                         ? hint->second.element
                         : reader.attribute_or("dtype", DataType::f32);
      if (is_loose) {
        loosen(node, declared, hinted ? &hint->second : nullptr);
      }
    } else {
      type.element = hint->second.element;
    }
    if (!declared.has_rank && !hinted) {
      throw error("the model does not give this input's rank")
          .hint("give it a sample or a shape (command line: --input, --shape)");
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
      // Some exporters give every unknown extent one mark, which does not make them equal.
      const bool named = !symbol.empty() && symbol != "?" && symbol != "None" && symbol != "-1";
      const std::string own_name = fmt::format("{}_{}", without_default_port(name), axis);
      type.shape.push_back(known >= 0 ? known : Expr::symbol(named ? symbol : own_name));
    }
    builder_.set_sources({node.name});
    const std::string label =
        is_placeholder(node) && !model_.input_keys.contains(name) ? node.name : name;
    log(logger_, Severity::debug, "{}: {}", location_of(node), type);
    inputs_[tensor] = builder_.add(Input{label, type});
    request_.observe(node, {inputs_[tensor]});
    if (hinted && hint->second.sample) {
      builder_.set_sample(inputs_[tensor], *hint->second.sample);
    }
    return inputs_[tensor];
  }

  const ModelGraph& model_;
  TensorIndex index_;
  const ImportRequest& request_;
  const Logger& logger_;
  /// The inputs that the user has named, with those names.
  std::map<TensorReference, std::string> given_;
  std::map<TensorReference, Value> inputs_;
  Graph graph_;
  Builder builder_{graph_, fold_small};
};

}  // namespace

Graph import_model(const ModelGraph& model, const ImportRequest& request, const Logger& logger) {
  const std::optional<ModelGraph> adapted = adapt_to_plugins(model, request.outputs, logger);
  return ModelImporter(adapted ? *adapted : model, request, logger).run();
}

std::vector<std::string> default_outputs(const ModelGraph& model) {
  return ModelImporter(model, {}, {}).default_outputs();
}

bool is_native_op(Dialect dialect, std::string_view op) {
  return importers_of(dialect).contains(op) || op == "Placeholder" ||
         std::ranges::contains(control_flow_ops, op);
}

std::vector<std::string> supported_ops(Dialect dialect) {
  std::vector<std::string> names;
  for (const auto& entry : importers_of(dialect)) {
    names.push_back(entry.first);
  }
  if (dialect == Dialect::tensorflow) {
    names.append_range(control_flow_ops);
  } else {
    // The reader spells control flow with ops of its own.
    std::erase_if(names, [](const std::string& name) { return name.starts_with("tenon."); });
    names.insert(names.end(), {"If", "Loop", "Scan"});
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace tenon
