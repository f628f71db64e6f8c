// Which kernels can share a pass over memory depends on their tactics, so that is settled only when
// a plan is made.
#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/routine.h"

namespace tenon::cpu {

/// One for each of a schedule's kernels, or nothing where another has taken over its work.
using Routines = std::vector<std::unique_ptr<Routine>>;

/// Offers each routine the work of its neighbours. Returns the buffers that the routines then need
/// and their places in the arena, as a schedule that need not have kernels.
std::shared_ptr<const Schedule> join_neighbours(const Setting& setting, Routines& routines);

}  // namespace tenon::cpu
