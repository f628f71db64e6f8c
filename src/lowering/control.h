#pragma once

#include <functional>

#include "ir/schedule.h"

namespace tenon {

using LowerStraight = std::function<Schedule(const Graph&)>;

/// Lowers a graph with loops, branches and plugins, as the straight pieces between them in one
/// schedule. An If becomes two loops, of which one runs once.
Schedule lower_control(const Graph& graph, const LoweringTarget& target,
                       const LowerStraight& lower_straight);

}  // namespace tenon
