#pragma once

#include "ir/schedule.h"

namespace tenon {

/// Keeps statistics in FP32 where other activations are halves: the results of reductions, what is
/// computed from those alone, and squares that are summed. A sum of squares soon passes the largest
/// half, and the epsilon that guards a division by it is often below the smallest.
void keep_statistics_wide(Schedule& schedule);

}  // namespace tenon
