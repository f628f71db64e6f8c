#include "backends/cpu/kernels/simd.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <numbers>
#include <numeric>
#include <string_view>
#include <utility>

#include "backends/cpu/kernels/extensions.h"
#include "base/scalar_math.h"

// Processors without AVX2 get the portable loops, which halves this file's compile time.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd.cpp"
#include <hwy/foreach_target.h>
// These must follow it.
#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats floats;
constexpr int lanes = hn::MaxLanes(floats);

// clang-format off
#include "backends/cpu/kernels/transcendental.inc"
#include "backends/cpu/kernels/levels.inc"
#include "backends/cpu/kernels/elementwise.inc"
#include "backends/cpu/kernels/convert.inc"
#include "backends/cpu/kernels/overlap.inc"
#include "backends/cpu/kernels/product.inc"
#include "backends/cpu/kernels/narrow.inc"
#include "backends/cpu/kernels/stencil.inc"
#include "backends/cpu/kernels/planar.inc"
#include "backends/cpu/kernels/normalize.inc"
#include "backends/cpu/kernels/winograd.inc"
// clang-format on

Simd describe_simd() {
  return {hwy::TargetName(HWY_TARGET),
          lanes,
          registers,
          convert_start,
          line_loop,
          plane_loop,
          choice_loop,
          chain,
          product_loop,
          winograd_forms,
          greatest_size,
          stencil_loop,
          sliding_loop,
          sum_rows,
          planar_loop,
          normalize,
          overlaps_any,
          narrow_loops};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(describe_simd);

Simd best_simd() {
  static const Simd best = [] {
    // Better instruction sets have lower bits.
    const char* const wanted = secure_getenv("TENON_CPU_TARGET");
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      if (wanted != nullptr && std::string_view(wanted) == hwy::TargetName(target)) {
        hwy::DisableTargets(target - 1);
      }
    }
    return HWY_DYNAMIC_DISPATCH(describe_simd)();
  }();
  return best;
}

}  // namespace tenon::cpu
#endif
