#include "formats/query.h"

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

}  // namespace tenon
