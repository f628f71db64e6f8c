// Graph rewrites. Each has a file of its own, and pipeline.cpp gives their order.
#pragma once

#include "ir/graph.h"
#include "passes/pad_to_bounds.h"
#include "tenon/logger.h"

namespace tenon {

/// Runs the rewrites that suit every device. The graph may have symbols.
void optimize(Graph& graph, const Logger& logger);

/// Takes a graph whose inputs' shapes are bound, and leaves no symbols in it.
SizeReport make_static(Graph& graph, const Capacities& capacities, const Logger& logger);

/// Runs the rewrites that known shapes make possible.
void specialize(Graph& graph, const Logger& logger);

/// Runs the rewrites that only a GPU gains from, and more of them if it multiplies `halves`.
void shape_for_tensor_cores(Graph& graph, bool halves, const Logger& logger);

/// Evaluates constants and shape arithmetic, and drops arithmetic that changes nothing.
void simplify(Graph& graph);
/// Turns a chain of views into one view, or none.
void merge_views(Graph& graph);
/// Moves explicit padding into the window of the convolution or pool that reads it.
void absorb_padding(Graph& graph);
/// Moves per-channel scales, such as batch norm's, into the weights before them, and joins shifts.
void fold_scales(Graph& graph);
/// Moves an average pool from after a pointwise convolution to before it.
void pool_before_convs(Graph& graph);
/// Moves strides to earlier layers, where nothing reads the pixels between.
void hoist_strides(Graph& graph);
/// Turns layer norms that are spelled out in sums and roots into one op.
void find_layer_norms(Graph& graph);
/// Replaces each symbol whose Extent turns out not to depend on data by its value.
void fold_extents(Graph& graph);
/// Lets a suppression of filtered boxes read the unfiltered ones, with the filter as a mask.
void unfilter_suppressions(Graph& graph);
/// Computes like branches that each hold a suppression, such as a detector's classes, as one batch.
void batch_branches(Graph& graph);
/// Computes equal nodes once.
void merge_equal_nodes(Graph& graph);
/// Rewrites concat(a, b, c) as concat(concat(a, b), c) if that prefix exists, to share a buffer.
void share_concat_prefixes(Graph& graph);
/// Moves row permutations and scalar factors from before a matrix product to after it.
void arrange_products(Graph& graph);
/// Computes the dense layers that share an input, such as attention's Q, K and V, as one.
void merge_projections(Graph& graph);
/// Keeps the taken branch of each If whose condition is known. Gives nested graphs the constants
/// that they read, and drops the operands and results that nothing needs.
void prune_control(Graph& graph);
/// Multiplies all slices that a loop will read by its weights at once, before it starts.
void hoist_products(Graph& graph);
/// Writes out the steps of each loop whose number of steps is known and modest.
void unroll_loops(Graph& graph);
/// Computes both branches of an If and selects, where that costs less than branching.
void flatten_conditionals(Graph& graph);
/// Has each If and Loop report whether the requirements within it held, for the outermost graph to
/// check.
void lift_requirements(Graph& graph);
/// Turns an array's writes at known positions into one concatenation, and its reads into values.
void resolve_updates(Graph& graph);
/// Sorts and scans a long line in pieces, so that all of a GPU works on it.
void split_long_lines(Graph& graph);
/// Joins a convolution's narrow groups into ones that are wide enough for tensor cores.
void widen_groups(Graph& graph);
/// Gives a convolution on a few channels the depth that tensor cores need.
void deepen_stems(Graph& graph);

}  // namespace tenon
