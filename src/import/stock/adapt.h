#pragma once

#include "import/node_reader.h"
#include "tenon/logger.h"

namespace tenon {

/// A copy that says outright what TensorRT took for granted, if the model has any such nodes.
/// `outputs` are those that the user asks for.
std::optional<ModelGraph> adapt_to_plugins(const ModelGraph& model, const Names& outputs,
                                           const Logger& logger);

/// For the ops that only such a copy has.
ImporterTable adaptation_importers();

}  // namespace tenon
