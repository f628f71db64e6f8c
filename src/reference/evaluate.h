// The plain evaluator: each op written as its definition reads. It folds constants and is the
// oracle for checks, and never runs a user's engine.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace tenon {

/// The results of a node whose shapes are bound. Sums of reals are taken in double precision.
std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& operands);

/// Is shown the results of each node of the outermost graph, in order.
using ResultObserver = std::function<void(const Node&, const std::vector<Tensor>&)>;

/// The outputs of a graph, given its inputs in order. Extents must define any symbols that are
/// left.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs,
                             const ResultObserver& observe = nullptr);

}  // namespace tenon
