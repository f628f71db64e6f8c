#pragma once

#include <optional>

#include "backends/backend.h"

namespace tenon {

/// Runs a candidate and another tactic of its kernel on what the workbench's buffers now hold.
/// Returns whether they agree to within `max_error`, by default that of rounding, and leaves the
/// buffers as they were.
bool agrees_with(Workbench& workbench, const Schedule& schedule, const Candidate& candidate,
                 const std::string& yardstick, std::optional<double> max_error = {});

}  // namespace tenon
