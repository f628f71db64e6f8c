// Rewrites convolutions and dense layers as products of levels and whole weights: see ir/levels.h.
#pragma once

#include <map>

#include "compose/math.h"
#include "ir/nested.h"
#include "passes/grids.h"

namespace tenon {

/// The layers to quantise, each with the grid of its input.
using LayerGrids = std::map<const Node*, Grid>;

/// Whether a node is a layer with constant weights, and deep enough to gain from INT8.
bool can_be_quantized(const Node& node);

/// The inputs of convolutions that only residual sums read besides, each with one such convolution.
/// The sums read the levels too, so that nothing wider is stored.
std::map<Value, const Node*, ByIdentity> find_shared_inputs(const Graph& graph,
                                                            const LayerGrids& layers);

Formula rounded_to(Formula value, const Grid& grid);

Graph quantized(const Graph& graph, const LayerGrids& layers);
/// A quantised graph with its activations neither rounded nor saturated. Its weights stay rounded.
Graph without_levels(const Graph& graph);

}  // namespace tenon
