// Looking through a model's nodes, and changing them.
#pragma once

#include <functional>
#include <unordered_set>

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
/// Deletes the other nodes, and what waits for them waits no longer.
void keep_nodes(ModelGraph& model, const std::vector<bool>& kept);

/// Calls `edit` with each name of a tensor in the nodes' inputs and in the signature, and with
/// `with_marks` also in the marked outputs.
void for_each_use(ModelGraph& model, bool with_marks,
                  const std::function<void(std::string&)>& edit);
/// Its readers, the signature and the marked outputs follow it.
void rename_node(ModelGraph& model, int node, const std::string& name);

/// A copy for a format without signatures: nodes take the names of their keys.
ModelGraph with_keys_as_names(ModelGraph model);

/// Makes helper nodes under unused names. They join the model at `finish`, so that references to
/// its nodes hold until then.
class NodeMaker {
 public:
  explicit NodeMaker(ModelGraph& model);

  std::string unused_name(const std::string& wanted);
  /// These return the name of the result, which starts with `owner`.
  std::string add(const std::string& owner, const std::string& op, Names inputs,
                  AttributeMap attributes = {});
  std::string constant(const std::string& owner, const Tensor& value);
  std::string integers(const std::string& owner, const Extents& values,
                       DataType type = DataType::i32);
  std::string integer(const std::string& owner, int64_t value);
  /// The extents of `tensor` along these axes, as a vector.
  std::string extents(const std::string& owner, const std::string& tensor, const Extents& axes,
                      DataType type = DataType::i32);
  void finish();

 private:
  ModelGraph& model_;
  std::unordered_set<std::string> names_;
  std::vector<ModelNode> made_;
};

}  // namespace tenon
