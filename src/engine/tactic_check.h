#pragma once

#include "backends/backend.h"

namespace tenon {

/// Runs a candidate and another tactic of its kernel on what the workbench's buffers now hold.
/// Returns whether they agree to within rounding, and leaves the buffers as they were.
bool agrees_with(Workbench& workbench, const Schedule& schedule, const Candidate& candidate,
                 const std::string& yardstick);

}  // namespace tenon
