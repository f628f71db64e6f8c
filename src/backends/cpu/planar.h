#pragma once

#include "backends/cpu/pixel_table.h"
#include "backends/cpu/routine.h"

namespace tenon::cpu {

std::vector<CpuTactic> planar_tactics(const Job& job, const Contraction& problem);
/// For a stencil.
std::vector<CpuTactic> planar_tactics(const Job& job, const Sweep& sweep, StencilKind kind,
                                      const std::optional<StridedOperand>& weights);

}  // namespace tenon::cpu
