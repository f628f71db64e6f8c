#pragma once

#include "engine/choices.h"
#include "tenon/logger.h"

namespace tenon {

/// Chooses tactics by timing, for about `seconds` at most, except where an earlier tuning had as
/// long. First candidates are timed alone, likeliest gains first. Then the close ones are timed
/// within the whole graph, where caches and overlap are as in a real run. Last, each winner's
/// output is checked against the general kernel's, or another tactic's where that would take too
/// long.
void tune(std::vector<Choice>& choices, const Backend& backend,
          const std::shared_ptr<const Schedule>& schedule, const std::vector<Tensor>& inputs,
          double seconds, const Logger& logger);

}  // namespace tenon
