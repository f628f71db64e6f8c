// Running the reference evaluator on a graph from any stage of a build, and measuring against it.
#pragma once

#include <unordered_map>
#include <vector>

#include "base/relative_error.h"
#include "ir/graph.h"

namespace tenon {

/// The relative error of a tensor that may have been padded to bounds.
double error_without_padding(const Tensor& found, const Tensor& right);

/// A copy of a graph at the shapes of these inputs, with nothing that its outputs do not need.
Graph bound_to(const Graph& graph, const std::vector<Tensor>& inputs);
/// As many inputs as a bound graph takes, padded with zeros where it has more room.
std::vector<Tensor> fitted_to(const Graph& graph, std::vector<Tensor> inputs);

/// The results of each node.
using Trace = std::unordered_map<const Node*, std::vector<Tensor>>;

Trace trace(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace tenon
