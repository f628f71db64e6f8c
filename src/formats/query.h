// Looking through a model's nodes.
#pragma once

#include "formats/model.h"

namespace tenon {

using AttributeMap = decltype(ModelNode::attributes);
using Names = std::vector<std::string>;

/// For example "node 'conv1' (Conv2D)".
std::string location_of(const ModelNode& node);

/// Throws Error if the node lacks the attribute, or if it is unreadable.
const AttributeValue& readable_attribute(const ModelNode& node, std::string_view name);

template <typename T>
const T& required_attribute(const ModelNode& node, std::string_view name) {
  if (const T* const value = std::get_if<T>(&readable_attribute(node, name))) {
    return *value;
  }
  throw error("its attribute '{}' has the wrong type", name);
}

template <typename T>
T attribute_or(const ModelNode& node, std::string_view name, const T& otherwise) {
  return node.attributes.contains(name) ? required_attribute<T>(node, name) : otherwise;
}

/// For each node, those that read one of its results.
std::vector<std::vector<int>> readers_of(const ModelGraph& model, const TensorIndex& index);

/// The tensor that a name stands for, which may be a signature's key. Throws Error if none does.
TensorReference find_tensor(const ModelGraph& model, const TensorIndex& index,
                            const std::string& name);
std::string name_of(const ModelGraph& model, TensorReference tensor);

/// The stored tensor that `name` is a copy of, if it is one.
const StoredTensor* constant_behind(const ModelGraph& model, const TensorIndex& index,
                                    const std::string& name);
/// Its elements, if they are a few integers.
std::optional<Extents> integers_behind(const ModelGraph& model, const TensorIndex& index,
                                       const std::string& name);

/// Nothing if the node declares no shape, or no rank.
std::optional<Extents> declared_extents(const ModelNode& node);
DeclaredShape declared_shape(const std::optional<Extents>& extents);

/// Whether the node's results have the axes of its data operands, element for element.
bool is_elementwise(const ModelNode& node);

/// Whether a node changes the variable that is its first input.
bool writes_variable(const ModelNode& node);

/// For each node, whether the tensors need it. Inputs that are not in the model are passed over.
std::vector<bool> needed_for(const ModelGraph& model, const TensorIndex& index,
                             const Names& tensors, bool follows_controls);

}  // namespace tenon
