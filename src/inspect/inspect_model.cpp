#include <unordered_set>

#include "backends/cpu/cpu_backend.h"
#include "engine/importing.h"
#include "engine/inputs.h"
#include "engine/internals.h"
#include "engine/lowered_plan.h"
#include "formats/query.h"
#include "import/plugins.h"
#include "inspect/types.h"
#include "passes/passes.h"

namespace tenon {
namespace {

/// The factors of a node's number of multiply-adds; none unless it is a product.
std::optional<Shape> multiply_adds(const Node& node) {
  Shape factors = node.shape();
  if (const auto* const conv = node.as<Conv>()) {
    Shape filter = node.operands[1].shape();
    filter.erase(filter.begin() + conv->filter_axes.axis_of('O'));
    factors.push_back(element_count(filter));
  } else if (node.as<MatMul>() != nullptr) {
    factors.push_back(node.operands[0].shape().back());
  } else {
    return std::nullopt;
  }
  return factors;
}

/// What import has made of one of the model's nodes.
struct Seen {
  Types types;
  std::vector<Shape> products;
};

Seen look_at(const std::string& name, const std::vector<Value>& results) {
  Seen seen;
  for (const Value result : results) {
    seen.types.push_back(result.type());
  }
  std::unordered_set<const Node*> visited;
  for (std::vector<Value> pending = results; !pending.empty();) {
    const Node& node = *pending.back().node;
    pending.pop_back();
    if (node.sources == Sources{name} && visited.insert(&node).second) {
      pending.append_range(node.operands);
      if (const std::optional<Shape> factors = multiply_adds(node)) {
        seen.products.push_back(*factors);
      }
    }
  }
  return seen;
}

class ModelInspector {
 public:
  ModelInspector(const Model& model, const BuildOptions& options)
      : model_(Internals::graph_of(model)), index_(model_), options_(options) {
    result_.name = Internals::origin_of(model);
    result_.kind =
        model.is_onnx() ? fmt::format("ONNX model, opset {}", model_.opset) : "TensorFlow model";
  }

  Inspection run() {
    std::optional<Graph> graph = try_import();
    if (graph) {
      take_ports(result_, *graph);
      inputs_.clear();
      for (const Value input : graph->inputs()) {
        inputs_.push_back(*input.produced_by<Input>());
      }
    } else {
      guess_ports();
    }
    const std::optional<Bindings> bindings = choose_shapes();
    for (const ModelNode& node : model_.nodes) {
      add_node(node, bindings);
    }
    list_unsupported(!graph);
    if (graph && bindings) {
      try_planning(std::move(*graph));
    }
    return std::move(result_);
  }

 private:
  std::optional<Graph> try_import() {
    ImportRequest request = request_for(options_);
    request.fix_extents = true;
    request.observe = [&](const ModelNode& node, const std::vector<Value>& results) {
      seen_[node.name] = look_at(node.name, results);
      const auto* const input = results.empty() ? nullptr : results.front().produced_by<Input>();
      if (input != nullptr && !input->label.empty() &&
          results.front().node->sources == Sources{node.name}) {
        inputs_.push_back(*input);
      }
    };
    try {
      return import_model(model_, request, options_.logger);
    } catch (const Error& failure) {
      result_.failure = failure.what();
      return std::nullopt;
    }
  }

  std::optional<TensorReference> find_output(const std::string& name) const {
    const auto key = model_.output_keys.find(name);
    return index_.find(key != model_.output_keys.end() ? key->second : name);
  }

  /// The inputs and outputs of a model whose import has failed.
  void guess_ports() {
    for (const Input& input : inputs_) {
      result_.inputs.push_back({input.label, describe_type(input.type)});
    }
    for (const ModelNode& node : model_.nodes) {
      if (node.op == "Placeholder" && !seen_.contains(node.name)) {
        result_.inputs.push_back({node.name});
      }
    }
    Names outputs = options_.outputs;
    try {
      outputs = outputs.empty() ? default_outputs(model_) : outputs;
    } catch (const Error&) {
      // The import has failed for the same reason, which is reported.
      return;
    }
    for (const std::string& name : outputs) {
      const std::optional<TensorReference> tensor = find_output(name);
      const auto seen = tensor ? seen_.find(model_.nodes[tensor->node].name) : seen_.end();
      const bool is_typed = seen != seen_.end() && tensor->port < count_of(seen->second.types);
      result_.outputs.push_back(
          {name, is_typed ? describe_type(seen->second.types[tensor->port]) : ""});
    }
  }

  /// The highest shape of each range, and a batch of 1 if that is all that is left open.
  std::optional<Bindings> choose_shapes() {
    Bindings bindings;
    const auto bind = [&](const Shape& declared, const Extents& shape) {
      for (std::size_t axis = 0; axis < std::min(declared.size(), shape.size()); ++axis) {
        if (const Atom* const symbol = declared[axis].as_atom()) {
          bindings.try_emplace(symbol->name, shape[axis]);
        }
      }
    };
    for (const InputShape& given : options_.shapes) {
      for (const Input& input : inputs_) {
        if (without_default_port(given.name) == without_default_port(input.label)) {
          bind(input.type.shape, given.highest);
        }
      }
    }
    std::vector<TensorInfo> measured;
    for (const Input& input : inputs_) {
      bind(input.type.shape, {1});
      const Shape shape = with_bindings(input.type.shape, bindings);
      if (!is_static(shape)) {
        return std::nullopt;
      }
      measured.push_back({input.label, input.type.element, to_extents(shape)});
    }
    if (measured.empty() && !result_.inputs.empty()) {
      return std::nullopt;
    }
    result_.measured_inputs = std::move(measured);
    result_.operations = 0;
    return bindings;
  }

  void add_node(const ModelNode& source, const std::optional<Bindings>& bindings) {
    Inspection::Node& node = result_.nodes.emplace_back(Inspection::Node{source.name, source.op});
    ++result_.op_counts[source.op];
    for (const std::string& name : source.inputs) {
      if (const std::optional<TensorReference> tensor = index_.find(name)) {
        node.inputs.push_back(tensor->node);
      }
    }
    if (const auto* const stored = source.find_attribute<StoredTensor>("value");
        stored != nullptr && source.op == "Const") {
      node.weight_bytes = checked_multiply(product(stored->shape), size_of(stored->listed.type()));
      result_.weights += product(stored->shape);
      result_.weight_bytes += node.weight_bytes;
    }
    const Seen& seen = seen_[source.name];
    for (const TensorType& type : seen.types) {
      node.types.push_back(describe_type(type));
    }
    if (!bindings) {
      return;
    }
    for (const Shape& factors : seen.products) {
      // A size that depends on data has no one value.
      if (const Shape bound = with_bindings(factors, *bindings); is_static(bound)) {
        const Extents extents = to_extents(bound);
        node.operations += std::accumulate(extents.begin(), extents.end(), 2.0, std::multiplies{});
      }
    }
    *result_.operations += node.operations;
  }

  /// An import that has succeeded needed none of them.
  void list_unsupported(bool has_failed) {
    Names outputs;
    for (const Inspection::Port& output : result_.outputs) {
      if (has_failed && find_output(output.name)) {
        outputs.push_back(output.name);
      }
    }
    const std::vector<bool> needed = needed_for(model_, index_, outputs, false);
    const ImporterTable plugins = with_plugins({}, model_);
    std::map<std::string, Inspection::Unsupported> by_op;
    for (std::size_t number = 0; number < needed.size(); ++number) {
      const ModelNode& node = model_.nodes[number];
      if (!is_native_op(model_.dialect, node.op) && !plugins.contains(node.op)) {
        Inspection::Unsupported& entry = by_op[node.op];
        entry.op = node.op;
        entry.nodes.push_back(node.name);
        entry.is_needed |= needed[number];
      }
    }
    for (auto& entry : by_op) {
      result_.unsupported.push_back(std::move(entry.second));
    }
  }

  /// Stops short of choosing tactics and packing weights.
  void try_planning(Graph graph) {
    PlanRecord record;
    for (const TensorInfo& input : result_.measured_inputs) {
      record.input_shapes.push_back(input.shape);
    }
    try {
      optimize(graph, options_.logger);
      const LoweredPlan plan =
          lower_plan({std::move(graph)}, *make_cpu_backend(1), record, options_.logger);
      result_.activation_bytes = plan.schedule.arena_bytes;
    } catch (const Error& failure) {
      result_.failure = failure.what();
    }
  }

  const ModelGraph& model_;
  TensorIndex index_;
  const BuildOptions& options_;
  std::unordered_map<std::string, Seen> seen_;
  std::vector<Input> inputs_;
  Inspection result_;
};

}  // namespace

Inspection inspect(const Model& model, const BuildOptions& options) {
  return located(Internals::origin_of(model), [&] { return ModelInspector(model, options).run(); });
}

}  // namespace tenon
