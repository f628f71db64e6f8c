// Changing a model's nodes.
#pragma once

#include <functional>
#include <unordered_set>

#include "formats/query.h"

namespace tenon {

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
