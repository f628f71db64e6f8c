#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "formats/model.h"
#include "ir/graph.h"
#include "tenon/logger.h"

namespace tenon {

/// What the user has said about an input. Naming a tensor that is no placeholder cuts the graph.
struct InputHint {
  /// Used only where the model declares no type.
  DataType element = DataType::f32;
  /// Negative where an extent is to stay unknown.
  Extents shape;
  /// Used only where an axis or a rank depends on the input's elements.
  std::optional<Tensor> sample;
};

/// Is shown the results of each node that is imported, also by an import that fails in the end.
using ImportObserver = std::function<void(const ModelNode&, const std::vector<Value>&)>;

struct ImportRequest {
  std::map<std::string, InputHint> inputs;
  /// If empty, those that the file declares, or else the nodes that nothing reads.
  std::vector<std::string> outputs;
  /// Whether the hints' extents replace those that the model leaves unknown.
  bool fix_extents = false;
  ImportObserver observe = [](const ModelNode&, const std::vector<Value>&) {};
};

/// Imports the nodes that the outputs need. An unknown extent becomes a symbol.
Graph import_model(const ModelGraph& model, const ImportRequest& request, const Logger& logger);

/// The outputs that the file declares, or else the tensors that nothing reads.
std::vector<std::string> default_outputs(const ModelGraph& model);

/// Whether Tenon itself has an importer for an op, rather than a plugin.
bool is_native_op(Dialect dialect, std::string_view op);

/// The ops that have an importer, sorted.
std::vector<std::string> supported_ops(Dialect dialect);

}  // namespace tenon
