// What each kernel of a plan stores, beside the reference evaluator's value for it.
#pragma once

#include <functional>
#include <vector>

#include "engine/lowered_plan.h"

namespace tenon {

/// A plan with its tactics and its inputs. A rung's last input is its extents.
struct PlanRun {
  const LoweredPlan& plan;
  const Backend& backend;
  Selection selection;
  std::vector<Tensor> inputs;
};

/// Goes through a run on a workbench, loops included. `run_kernel` must run each candidate.
void step_through(const PlanRun& run,
                  const std::function<void(Workbench&, const Candidate&)>& run_kernel);

struct StoreCheck {
  int kernel;
  int buffer;
  /// The node of the plan's graph whose value it is. Its sources are the model's nodes.
  const Node* node;
  /// The relative error, with all that earlier kernels have added to it.
  double error;
  /// The greatest finite magnitude among the reference's elements.
  double largest;
};

/// A check for each tensor that a kernel stores, in their order. Kernels in loops and branches are
/// left out. A store that no node stands for, such as a loop's flag, may be taken for a wrong one.
std::vector<StoreCheck> check_stores(const PlanRun& run);

}  // namespace tenon
