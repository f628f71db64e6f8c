// Finding where a wrong output begins.
#pragma once

#include <optional>

#include "engine/core.h"
#include "tenon/verify.h"

namespace tenon {

/// A run in which an output is not what the reference evaluator makes of `origin`.
struct Mismatch {
  const EngineCore& core;
  const EnginePlan& plan;
  /// The graph as imported or, if that is not at hand, the engine's own.
  const Graph& origin;
  /// A rung's extents come last.
  std::vector<Tensor> inputs;
  int output;
  Tensor right;
  double max_error;
};

/// Repeats the build's passes, to find the one after which the graph gives the wrong output.
std::optional<Fault> blame_pass(const Mismatch& mismatch);

/// Repeats the run kernel by kernel, for a graph that is right after all passes.
Fault blame_kernel(const Mismatch& mismatch);

}  // namespace tenon
