#include "formats/edit.h"

#include <algorithm>
#include <set>

namespace tenon {

std::string location_of(const ModelNode& node) {
  return fmt::format("node '{}' ({})", node.name, node.op);
}

const AttributeValue& readable_attribute(const ModelNode& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) {
    throw error("it lacks the attribute '{}'", name);
  }
  if (const auto* const unreadable = std::get_if<Unreadable>(&found->second)) {
    throw error("attribute '{}': {}", name, unreadable->reason);
  }
  return found->second;
}

std::vector<std::vector<int>> readers_of(const ModelGraph& model, const TensorIndex& index) {
  std::vector<std::vector<int>> readers(model.nodes.size());
  for (int number = 0; number < count_of(model.nodes); ++number) {
    for (const std::string& input : model.nodes[number].inputs) {
      const std::optional<TensorReference> tensor = index.find(input);
      if (tensor && (readers[tensor->node].empty() || readers[tensor->node].back() != number)) {
        readers[tensor->node].push_back(number);
      }
    }
  }
  return readers;
}

TensorReference find_tensor(const ModelGraph& model, const TensorIndex& index,
                            const std::string& name) {
  const auto& keys = model.output_keys.contains(name) ? model.output_keys : model.input_keys;
  const auto tensor = index.find(keys.contains(name) ? keys.at(name) : name);
  if (!tensor) {
    throw error("the tensor '{}' is not in the model", name);
  }
  return *tensor;
}

std::string name_of(const ModelGraph& model, TensorReference tensor) {
  const ModelNode& node = model.nodes[tensor.node];
  if (model.dialect == Dialect::onnx) {
    return node.outputs.at(tensor.port);
  }
  return tensor.port == 0 ? node.name : fmt::format("{}:{}", node.name, tensor.port);
}

const StoredTensor* constant_behind(const ModelGraph& model, const TensorIndex& index,
                                    const std::string& name) {
  const std::optional<TensorReference> origin = origin_of(model, index, name);
  if (!origin) {
    return nullptr;
  }
  const ModelNode& node = model.nodes[origin->node];
  const bool is_stored = node.op == "Const" || node.op == "Constant";
  return is_stored ? node.find_attribute<StoredTensor>("value") : nullptr;
}

std::optional<Extents> integers_behind(const ModelGraph& model, const TensorIndex& index,
                                       const std::string& name) {
  constexpr int64_t max_count = 64;
  const StoredTensor* const stored = constant_behind(model, index, name);
  if (stored == nullptr || !is_integer(stored->listed.type()) ||
      product(stored->shape) > max_count) {
    return std::nullopt;
  }
  return stored->whole().to_vector<int64_t>();
}

std::optional<Extents> declared_extents(const ModelNode& node) {
  const auto* const shape = node.find_attribute<DeclaredShape>("shape");
  if (shape == nullptr || !shape->has_rank) {
    return std::nullopt;
  }
  Extents extents(shape->axes.size());
  std::ranges::transform(shape->axes, extents.begin(), &DeclaredExtent::extent);
  return extents;
}

DeclaredShape declared_shape(const std::optional<Extents>& extents) {
  DeclaredShape shape{.has_rank = extents.has_value()};
  for (const int64_t extent : extents.value_or(Extents{})) {
    shape.axes.push_back({extent});
  }
  return shape;
}

bool is_elementwise(const ModelNode& node) {
  static const std::set<std::string_view> ops{
      "Abs",      "Add",         "AddN",  "AddV2",     "BiasAdd", "Cast",
      "Ceil",     "Clip_TRT",    "Cos",   "Div",       "Elu",     "CustomClipPlugin",
      "Exp",      "Floor",       "Log",   "LReLU_TRT", "Maximum", "Identity",
      "Minimum",  "Mul",         "Neg",   "LeakyRelu", "Pow",     "RealDiv",
      "Relu",     "Relu6",       "Rsqrt", "Selu",      "Sigmoid", "Sin",
      "Softplus", "Softsign",    "Sqrt",  "Square",    "Sub",     "SquaredDifference",
      "Tanh",     "StopGradient"};
  return ops.contains(node.op);
}

bool writes_variable(const ModelNode& node) {
  const auto starts = [&](std::string_view prefix) { return node.op.starts_with(prefix); };
  return !node.inputs.empty() &&
         (starts("Assign") || starts("ResourceScatter") || node.op.ends_with("StridedSliceAssign"));
}

std::vector<bool> needed_for(const ModelGraph& model, const TensorIndex& index,
                             const Names& tensors, bool follows_controls) {
  std::vector<bool> needed(model.nodes.size(), false);
  std::vector<int> pending;
  const auto want = [&](const std::optional<TensorReference>& tensor) {
    if (tensor && !needed[tensor->node]) {
      needed[tensor->node] = true;
      pending.push_back(tensor->node);
    }
  };
  for (const std::string& name : tensors) {
    want(find_tensor(model, index, name));
  }
  while (!pending.empty()) {
    const ModelNode& node = model.nodes[pending.back()];
    pending.pop_back();
    // Collapsing a scope into a placeholder leaves it with inputs, which mean nothing.
    for (const std::string& name : node.op == "Placeholder" ? Names{} : node.inputs) {
      want(index.find(name));
    }
    for (const std::string& name : follows_controls ? node.controls : Names{}) {
      want(index.find(name));
    }
  }
  return needed;
}

void keep_nodes(ModelGraph& model, const std::vector<bool>& kept) {
  std::vector<ModelNode> nodes;
  for (std::size_t number = 0; number < kept.size(); ++number) {
    if (kept[number]) {
      nodes.push_back(std::move(model.nodes[number]));
    }
  }
  model.nodes = std::move(nodes);
  const TensorIndex index(model);
  for (ModelNode& node : model.nodes) {
    std::erase_if(node.controls, [&](const std::string& name) { return !index.find(name); });
    if (node.op == "Placeholder") {
      node.inputs.clear();
    }
  }
  for (auto* const keys : {&model.input_keys, &model.output_keys}) {
    std::erase_if(*keys, [&](const auto& entry) { return !index.find(entry.second); });
  }
  std::erase_if(model.outputs, [&](const std::string& name) {
    return !model.output_keys.contains(name) && !index.find(name);
  });
}

void for_each_use(ModelGraph& model, bool with_marks,
                  const std::function<void(std::string&)>& edit) {
  for (ModelNode& node : model.nodes) {
    std::ranges::for_each(node.inputs, edit);
    std::ranges::for_each(node.controls, edit);
  }
  for (auto* const keys : {&model.input_keys, &model.output_keys}) {
    for (auto& entry : *keys) {
      edit(entry.second);
    }
  }
  for (std::string& output : model.outputs) {
    if (with_marks && !model.output_keys.contains(output)) {
      edit(output);
    }
  }
}

void rename_node(ModelGraph& model, int node, const std::string& name) {
  const TensorIndex index(model);
  const std::string old_name = std::exchange(model.nodes[node].name, name);
  // In ONNX only a result that is named after its node follows it.
  std::ranges::replace(model.nodes[node].outputs, old_name, name);
  for_each_use(model, true, [&](std::string& use) {
    const std::optional<TensorReference> tensor = index.find(use);
    if (tensor && tensor->node == node) {
      use = model.dialect == Dialect::onnx ? name_of(model, *tensor)
                                           : name + use.substr(old_name.size());
    }
  });
}

ModelGraph with_keys_as_names(ModelGraph model) {
  NodeMaker maker(model);
  const auto vacate = [&](const std::string& name) {
    const auto holder = std::ranges::find(model.nodes, name, &ModelNode::name);
    if (holder != model.nodes.end()) {
      rename_node(model, static_cast<int>(holder - model.nodes.begin()), maker.unused_name(name));
    }
  };
  for (const auto& [key, tensor] : model.input_keys) {
    vacate(key);
    if (const std::optional<TensorReference> input = TensorIndex(model).find(tensor)) {
      rename_node(model, input->node, key);
    }
  }
  for (std::string& output : model.outputs) {
    if (const auto key = model.output_keys.find(output); key != model.output_keys.end()) {
      if (model.input_keys.contains(output)) {
        output = maker.unused_name(output);
      }
      vacate(output);
      model.nodes.push_back({output, "Identity", {key->second}});
    }
  }
  model.input_keys.clear();
  model.output_keys.clear();
  return model;
}

NodeMaker::NodeMaker(ModelGraph& model) : model_(model) {
  for (const ModelNode& node : model.nodes) {
    names_.insert(node.name);
    names_.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const auto* const keys : {&model.input_keys, &model.output_keys}) {
    for (const auto& entry : *keys) {
      names_.insert(entry.first);
    }
  }
}

std::string NodeMaker::unused_name(const std::string& wanted) {
  std::string name = wanted;
  for (int number = 1; !names_.insert(name).second; ++number) {
    name = fmt::format("{}_{}", wanted, number);
  }
  return name;
}

std::string NodeMaker::add(const std::string& owner, const std::string& op, Names inputs,
                           AttributeMap attributes) {
  std::string name = unused_name(fmt::format("{}/{}", owner, op));
  made_.push_back({.name = name,
                   .op = op,
                   .inputs = std::move(inputs),
                   .outputs = model_.dialect == Dialect::onnx ? Names{name} : Names{},
                   .attributes = std::move(attributes)});
  return name;
}

std::string NodeMaker::constant(const std::string& owner, const Tensor& value) {
  return add(owner, "Const", {}, {{"value", StoredTensor{value, value.shape()}}});
}

std::string NodeMaker::integers(const std::string& owner, const Extents& values, DataType type) {
  return constant(owner, Tensor::from({count_of(values)}, values).cast(type));
}

std::string NodeMaker::integer(const std::string& owner, int64_t value) {
  return constant(owner, Tensor::from<int64_t>({}, {value}).cast(DataType::i32));
}

std::string NodeMaker::extents(const std::string& owner, const std::string& tensor,
                               const Extents& axes, DataType type) {
  const AttributeMap typed =
      model_.dialect == Dialect::onnx ? AttributeMap{} : AttributeMap{{"out_type", type}};
  return add(owner, "Gather", {add(owner, "Shape", {tensor}, typed), integers(owner, axes, type)});
}

void NodeMaker::finish() {
  std::ranges::move(std::exchange(made_, {}), std::back_inserter(model_.nodes));
}

}  // namespace tenon
