#include "formats/model.h"

#include <algorithm>
#include <charconv>

namespace tenon {

Tensor StoredTensor::whole() const {
  if (listed.size() == checked_element_count(shape)) {
    return listed.reshaped(shape);
  }
  Tensor all(listed.type(), shape);
  const std::span<const std::byte> last = listed.bytes().last(size_of(listed.type()));
  std::byte* next = std::ranges::copy(listed.bytes(), all.data()).out;
  while (next != all.data() + all.byte_size()) {
    next = std::ranges::copy(last, next).out;
  }
  return all;
}

TensorIndex::TensorIndex(const ModelGraph& model) : dialect_(model.dialect) {
  const auto define = [&](const std::string& name, int node, int port) {
    if (!name.empty() && !tensors_.emplace(name, TensorReference{node, port}).second) {
      throw error("two nodes define the name '{}'", name);
    }
  };
  for (int number = 0; number < count_of(model.nodes); ++number) {
    const ModelNode& node = model.nodes[number];
    if (dialect_ == Dialect::tensorflow) {
      define(node.name, number, 0);
    }
    for (int port = 0; port < count_of(node.outputs); ++port) {
      define(node.outputs[port], number, port);
    }
  }
}

std::optional<TensorReference> TensorIndex::find(const std::string& name) const {
  if (const auto exact = tensors_.find(name); exact != tensors_.end()) {
    return exact->second;
  }
  // Models converted from TensorFlow keep its ":0", which users may leave out here too.
  if (const auto ported = tensors_.find(name + ":0"); ported != tensors_.end()) {
    return ported->second;
  }
  const std::size_t colon = name.rfind(':');
  const auto node = tensors_.find(name.substr(0, colon));
  if (node == tensors_.end()) {
    return std::nullopt;
  }
  int port = -1;
  const char* const end = name.data() + name.size();
  if (std::from_chars(name.data() + colon + 1, end, port).ptr != end || port < 0) {
    return std::nullopt;
  }
  if (dialect_ == Dialect::onnx) {
    return port == 0 ? std::optional(node->second) : std::nullopt;
  }
  return TensorReference{node->second.node, port};
}

std::optional<TensorReference> origin_of(const ModelGraph& model, const TensorIndex& index,
                                         const std::string& name) {
  std::optional<TensorReference> tensor = index.find(name);
  // A longer chain is a cycle.
  for (std::size_t step = 0; tensor && step < model.nodes.size(); ++step) {
    const ModelNode& node = model.nodes[tensor->node];
    if ((node.op != "Identity" && node.op != "IdentityN") ||
        tensor->port >= count_of(node.inputs)) {
      break;
    }
    tensor = index.find(node.inputs[tensor->port]);
  }
  return tensor;
}

std::string without_default_port(const std::string& name) {
  return name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
}

}  // namespace tenon
