#pragma once

#include "ir/schedule.h"

namespace tenon {

/// Keeps in FP32, where other activations are halves, the values that often leave their range:
/// - the results of reductions, and what is computed from those alone, since the epsilon that
/// guards
///   a division by one is often below the smallest half;
/// - squares and exponentials that are summed;
/// - scores and masks on their way into a softmax, and whatever is made with a huge constant.
void keep_statistics_wide(Schedule& schedule);

}  // namespace tenon
