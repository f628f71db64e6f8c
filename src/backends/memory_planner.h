#pragma once

#include "ir/schedule.h"

namespace tenon {

/// Gives each activation a place in one arena, shared with those that are never alive in the same
/// stage. Returns the most bytes that are alive at once, which no arena can be smaller than.
int64_t plan_memory(Schedule& schedule);

}  // namespace tenon
