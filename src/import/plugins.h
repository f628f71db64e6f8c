// Nodes that stand for plugins, the user's or TensorRT's stock ones.
#pragma once

#include "import/node_reader.h"
#include "ir/plugin.h"

namespace tenon {

/// Without the domain that the reader of ONNX prefixes.
std::string_view plain_op(const ModelNode& node);

/// A node's attributes as a plugin gets them. Those that Tenon cannot read are left out.
std::vector<PluginField> plugin_fields(const ModelNode& node);

/// Adds the stock plugins, and puts the registered ones in the place of any op of their name.
ImporterTable with_plugins(ImporterTable importers, const ModelGraph& model);

/// Whether a node that names another, which has several results, without a port means them all
/// rather than the first. Throws Error if there is no telling.
bool takes_all_results(const ModelNode& reader, const ModelNode& producer);
Error lost_port_error(const ModelNode& producer);

}  // namespace tenon
