// The plain evaluator: each op written as its definition reads. It folds constants and is the
// oracle for checks, and never runs a user's engine.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace tenon {

/// The results of a node whose shapes are bound. Sums of reals are taken in double precision.
std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& operands);

/// The outputs of a graph, given its inputs in order. Extents must define any symbols that are
/// left.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace tenon
