#pragma once

#include "engine/core.h"

namespace tenon {

/// A plan before its tactics are chosen. Lowering repeats exactly, so plans do not keep this.
struct LoweredPlan {
  /// After all passes.
  Graph graph;
  Schedule schedule;
  /// As in EnginePlan.
  SizeReport sizes;
  Bindings open;
  Expr batch = 1;
};

/// For the shapes and capacities of `record`.
LoweredPlan lower_plan(const Portable& portable, const Backend& backend, const PlanRecord& record,
                       const Logger& logger);

}  // namespace tenon
