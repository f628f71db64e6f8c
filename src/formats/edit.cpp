#include "formats/edit.h"

#include <algorithm>

namespace tenon {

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
