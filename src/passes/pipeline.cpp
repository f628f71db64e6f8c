#include <array>
#include <span>

#include "base/log.h"
#include "base/stopwatch.h"
#include "passes/passes.h"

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
};

constexpr std::array after_padding_passes{
    Pass{"merge-views", merge_views},
    Pass{"simplify", simplify},
    Pass{"merge-equal-nodes", merge_equal_nodes},
};

constexpr std::array bound_passes{
    Pass{"merge-views", merge_views},
    Pass{"simplify", simplify},
};

constexpr std::array tensor_core_passes{
    // First, while a bias still follows its product directly.
    Pass{"merge-projections", merge_projections},
    Pass{"merge-views", merge_views},
    Pass{"arrange-products", arrange_products},
    Pass{"merge-views", merge_views},
};

// These multiply by zeros, which turns the neighbours of an infinite element into NaN. FP32
// promises to keep infinities in their places, so it does without them.
constexpr std::array half_passes{
    Pass{"deepen-stems", deepen_stems},
    Pass{"widen-groups", widen_groups},
    Pass{"merge-views", merge_views},
};

void run_passes(std::span<const Pass> passes, Graph& graph, const Logger& logger) {
  for (const Pass& pass : passes) {
    const Stopwatch stopwatch;
    pass.run(graph);
    verify(graph);
    log(logger, Severity::info, "{}: {} nodes ({:.0f} ms)", pass.name, graph.nodes().size(),
        stopwatch.seconds() * 1000);
  }
}

}  // namespace

void optimize(Graph& graph, const Logger& logger) { run_passes(portable_passes, graph, logger); }

SizeReport make_static(Graph& graph, const Capacities& capacities, const Logger& logger) {
  if (has_op<Extent>(graph)) {
    run_passes(before_padding_passes, graph, logger);
  }
  if (!has_op<Extent>(graph)) {
    return {};
  }
  const Stopwatch stopwatch;
  SizeReport report = pad_to_bounds(graph, capacities);
  log(logger, Severity::info, "pad-to-bounds: {} nodes ({:.0f} ms)", graph.nodes().size(),
      stopwatch.seconds() * 1000);
  run_passes(after_padding_passes, graph, logger);
  return report;
}

void specialize(Graph& graph, const Logger& logger) { run_passes(bound_passes, graph, logger); }

void shape_for_tensor_cores(Graph& graph, bool halves, const Logger& logger) {
  run_passes(tensor_core_passes, graph, logger);
  if (halves) {
    run_passes(half_passes, graph, logger);
  }
}

}  // namespace tenon
