#include <array>
#include <span>

#include "base/log.h"
#include "base/stopwatch.h"
#include "ir/nested.h"
#include "passes/passes.h"
#include "passes/watch.h"

namespace tenon {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(Graph&);
};

constexpr std::array portable_passes{
    Pass{"remove-dead-nodes", [](Graph& graph) { graph.remove_dead_nodes(); }},
    // Before views merge, while a pad still looks like one.
    Pass{"absorb-padding", absorb_padding},
    Pass{"merge-views", merge_views},
    Pass{"simplify", simplify},
    Pass{"prune-control", prune_control},
    // After constants are folded, so that a spelled-out batch norm is a scale and a shift.
    Pass{"fold-scales", fold_scales},
    Pass{"merge-equal-nodes", merge_equal_nodes},
    // After equal nodes are merged, so that a square's two factors are one value.
    Pass{"find-layer-norms", find_layer_norms},
    Pass{"share-concat-prefixes", share_concat_prefixes},
};

constexpr std::array before_padding_passes{
    Pass{"fold-extents", fold_extents},
    Pass{"merge-views", merge_views},
    Pass{"simplify", simplify},
    Pass{"unfilter-suppressions", unfilter_suppressions},
};

constexpr std::array after_padding_passes{
    Pass{"merge-views", merge_views},
    Pass{"simplify", simplify},
    Pass{"merge-equal-nodes", merge_equal_nodes},
    // Once no symbols tell the branches apart, and what they share is one node.
    Pass{"batch-branches", batch_branches},
    Pass{"simplify", simplify},
};

constexpr std::array bound_passes{
    Pass{"merge-views", merge_views},
    Pass{"simplify", simplify},
    // These change what layers read, so they follow calibration, whose ranges are of the model's
    // own tensors.
    Pass{"pool-before-convs", pool_before_convs},
    Pass{"hoist-strides", hoist_strides},
};

constexpr std::array control_passes{
    Pass{"prune-control", prune_control},
    // Before loops are unrolled, while one product still stands for all steps.
    Pass{"hoist-products", hoist_products},
    Pass{"unroll-loops", unroll_loops},
    // Again, since a step's counter may decide the conditions within it.
    Pass{"simplify", simplify},
    Pass{"prune-control", prune_control},
    Pass{"resolve-updates", resolve_updates},
    Pass{"flatten-conditionals", flatten_conditionals},
};

constexpr std::array tensor_core_passes{
    // First, while a bias still follows its product directly.
    Pass{"merge-projections", merge_projections},
    Pass{"merge-views", merge_views},
    Pass{"arrange-products", arrange_products},
    Pass{"split-long-lines", split_long_lines},
    Pass{"merge-views", merge_views},
};

// These multiply by zeros, which turns the neighbours of an infinite element into NaN. FP32
// promises to keep infinities in their places, so it does without them.
constexpr std::array half_passes{
    Pass{"deepen-stems", deepen_stems},
    Pass{"widen-groups", widen_groups},
    Pass{"merge-views", merge_views},
};

/// A branch that the shapes do not fit is an error once it is clear that it may be taken.
void refuse_unmet_requirements(Graph& graph) {
  for (const Requirement& requirement : graph.requirements()) {
    if (provably_different(requirement.zero, 0)) {
      throw Error(requirement.failure);
    }
  }
}

void run_at_every_depth(const Pass& pass, Graph& graph) {
  pass.run(graph);
  for (const auto& node : graph.nodes()) {
    for (Subgraph* const nested : subgraphs_of(node->op)) {
      Graph copy = copy_graph(**nested);
      run_at_every_depth(pass, copy);
      *nested = std::make_shared<const Graph>(std::move(copy));
    }
  }
}

void run_passes(std::span<const Pass> passes, Graph& graph, const Logger& logger) {
  for (const Pass& pass : passes) {
    report_progress(logger, pass.name, 0);
    const Stopwatch stopwatch;
    run_at_every_depth(pass, graph);
    PassWatch::show(pass.name, graph);
    verify(graph);
    log(logger, Severity::info, "{}: {} nodes ({:.0f} ms)", pass.name, graph.nodes().size(),
        stopwatch.seconds() * 1000);
  }
}

}  // namespace

const PassWatch*& PassWatch::newest() {
  thread_local const PassWatch* watch = nullptr;
  return watch;
}

void PassWatch::show(std::string_view pass, Graph& graph, const PassWatch* watch) {
  if (watch != nullptr) {
    show(pass, graph, watch->older_);
    watch->observer_(pass, graph);
  }
}

void optimize(Graph& graph, const Logger& logger) { run_passes(portable_passes, graph, logger); }

SizeReport make_static(Graph& graph, const Capacities& capacities, const Logger& logger) {
  // Unrolling brings the sizes within loops to the surface.
  if (has_steps(graph) && !symbols_defined_in(graph).empty()) {
    specialize(graph, logger);
  }
  if (!symbols_defined_in(graph).empty()) {
    run_passes(before_padding_passes, graph, logger);
  }
  if (symbols_defined_in(graph).empty() && !has_op<Suppress>(graph)) {
    return {};
  }
  const Stopwatch stopwatch;
  lift_requirements(graph);
  SizeReport report = pad_to_bounds(graph, capacities);
  PassWatch::show("pad-to-bounds", graph);
  log(logger, Severity::info, "pad-to-bounds: {} nodes ({:.0f} ms)", graph.nodes().size(),
      stopwatch.seconds() * 1000);
  run_passes(after_padding_passes, graph, logger);
  return report;
}

void specialize(Graph& graph, const Logger& logger) {
  run_passes(bound_passes, graph, logger);
  if (has_steps(graph)) {
    run_passes(control_passes, graph, logger);
    run_at_every_depth({"", refuse_unmet_requirements}, graph);
    // What was nested now has new neighbours.
    run_passes(portable_passes, graph, logger);
  }
}

void shape_for_tensor_cores(Graph& graph, bool halves, const Logger& logger) {
  run_passes(tensor_core_passes, graph, logger);
  if (halves) {
    run_passes(half_passes, graph, logger);
  }
}

}  // namespace tenon
