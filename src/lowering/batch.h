#pragma once

#include <vector>

#include "ir/schedule.h"

namespace tenon {

/// Marks the kernels that follow the batch. Each of the `outputs` buffers is `examples` equal
/// parts, of which a run may want only the first few.
void mark_batch_followers(Schedule& schedule, int64_t examples, const std::vector<int>& outputs);

}  // namespace tenon
