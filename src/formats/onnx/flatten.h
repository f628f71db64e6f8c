#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/model.h"

namespace tenon {

struct NestedGraph;

struct NestedNode {
  ModelNode node;
  /// The attributes that are graphs.
  std::map<std::string, std::shared_ptr<const NestedGraph>> graphs;
  /// Within a function, the attribute of the call that stands for each of these.
  std::map<std::string, std::string> references;
};

/// A graph as ONNX has it, which may read the tensors of those around it.
struct NestedGraph {
  struct Port {
    std::string name;
    DeclaredShape shape;
  };

  std::vector<Port> inputs;
  std::vector<NestedNode> nodes;
  std::vector<Port> outputs;
};

struct LocalFunction {
  NestedGraph body;
  decltype(ModelNode::attributes) defaults;
};

/// By the op that calls them.
using LocalFunctions = std::map<std::string, LocalFunction>;

/// Inlines the calls, and spells `If`, `Loop` and `Scan` with the switches and frames of TensorFlow
/// 1, so that the importer knows one form. Ops of the domain "tenon" read and write their arrays.
ModelGraph flatten(const NestedGraph& graph, const LocalFunctions& functions, int64_t opset);

}  // namespace tenon
