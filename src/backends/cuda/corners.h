// Copies between a caller's dense tensor and its corner of a padded one on the device.
#pragma once

#include "backends/cuda/device.h"
#include "backends/portion.h"

namespace tenon::cuda {

// Both are queued on `stream`, and need a Device::Scope. `place` is that of the dense tensor.
void pad(const Corner& corner, const void* dense, MemoryPlace place, void* padded, Handle stream);
void trim(const Corner& corner, const void* padded, void* dense, MemoryPlace place, Handle stream);

}  // namespace tenon::cuda
