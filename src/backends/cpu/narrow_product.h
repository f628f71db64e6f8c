#pragma once

#include "backends/cpu/routine.h"

namespace tenon::cpu {

/// For a contraction whose factors are u8 or bf16.
std::vector<CpuTactic> narrow_tactics(const Job& job, const Contraction& problem);

}  // namespace tenon::cpu
