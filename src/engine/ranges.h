// Serving a range of input shapes. A few plans, the rungs of a ladder, each have room for some
// upper bounds and take their extents at run time. A run uses the lowest rung that it fits.
#pragma once

#include <vector>

#include "engine/core.h"

namespace tenon {

/// The upper bounds of each rung, highest first. `highest` has the highest shape of every input.
std::vector<std::vector<Extents>> ladder_for(const Portable& portable,
                                             const std::vector<Extents>& highest);

/// The symbols that a rung with these bounds leaves open, with their bounds.
Bindings open_symbols(const Portable& portable, const std::vector<Extents>& bounds);

/// The graph at these bounds, in which Extents take the `open` symbols from a new, last input.
Graph with_open_extents(const Portable& portable, const std::vector<Extents>& bounds,
                        const Bindings& open);
/// The elements of that input.
Extents extents_input(const Bindings& open, const Bindings& values);

/// Marks the kernels that can leave out unused examples, and returns how many examples a run has.
Expr follow_batch(Schedule& schedule, const SizeReport& sizes, const Bindings& open);

/// Whether a rung has room for the shapes at which the symbols have these values.
bool has_room(const Portable& portable, const EnginePlan& rung, const Bindings& values);
/// A rung as a plan for smaller shapes. Throws Error if the model forbids them.
EnginePlan narrowed(const Portable& portable, const EnginePlan& rung,
                    const std::vector<Extents>& shapes);

}  // namespace tenon
