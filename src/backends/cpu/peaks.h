#pragma once

#include "backends/backend.h"
#include "backends/cpu/kernels/simd.h"

namespace tenon::cpu {

/// Measured, in some tens of milliseconds, since a processor does not tell its clock or its
/// memory's.
Peaks measure_peaks(const Simd& simd, DataType factors, int threads);

}  // namespace tenon::cpu
