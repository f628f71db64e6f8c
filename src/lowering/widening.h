#pragma once

#include "ir/schedule.h"

namespace tenon {

/// Has each kernel with one of these sources multiply, read and write FP32.
void widen_kernels(Schedule& schedule, const std::set<std::string>& wide_nodes);

}  // namespace tenon
