#pragma once

#include <functional>
#include <memory>

#include "engine/core.h"

namespace tenon {

/// Plans an engine for a graph and its narrowing, with this long to tune.
using PlanEngine =
    std::function<std::shared_ptr<EngineCore>(Graph, Narrowing, double tune_seconds)>;

/// The input shapes of an engine's first plan and of its last. Empty if it has none.
struct PlannedShapes {
  std::vector<Extents> first;
  std::vector<Extents> last;
};

void require_valid_budget(double max_error);

/// An engine in the reduced precision of `options`, as far as that keeps within the error budget.
std::shared_ptr<EngineCore> build_checked(Graph graph,
                                          const std::shared_ptr<const Backend>& backend,
                                          const BuildOptions& options, const PlannedShapes& planned,
                                          const PlanEngine& plan_engine);

}  // namespace tenon
