// What NVRTC gives a kernel without any header.
#pragma once

#include "thread.h"

extern "C" __attribute__((visibility("default"))) emulator::Kernel emulated_kernel;

#define __CUDACC_RTC__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define threadIdx (emulated_kernel.current->thread_index)
#define blockIdx (emulated_kernel.current->block_index)
#define blockDim (emulated_kernel.current->block_size)
#define gridDim (emulated_kernel.current->grid_size)

#define EMULATED_KERNEL(cluster)                                                              \
  emulator::Kernel emulated_kernel{[](const void* given) {                                    \
                                     tenon::Parameters parameters;                            \
                                     __builtin_memcpy(&parameters, given, sizeof parameters); \
                                     tenon::run_kernel(parameters);                           \
                                   },                                                         \
                                   sizeof(tenon::Parameters), cluster, nullptr};

/// A condition's handle is its address.
extern "C" inline void cudaGraphSetConditional(unsigned long long handle, unsigned value) {
  *reinterpret_cast<unsigned*>(handle) = value;
}

inline void __syncthreads() { emulated_kernel.current->sync(emulator::Scope::block); }
inline void __syncwarp() { emulated_kernel.current->sync(emulator::Scope::warp); }
inline int atomicAdd(int* total, int more) {
  return __atomic_fetch_add(total, more, __ATOMIC_RELAXED);
}
inline float __fmul_rn(float left, float right) { return left * right; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

#define EMULATED_UNARY(name)               \
  extern "C" double name(double) noexcept; \
  inline float name(float x) { return __builtin_##name##f(x); }
#define EMULATED_BINARY(name)                      \
  extern "C" double name(double, double) noexcept; \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }

// clang-format off
EMULATED_UNARY(exp) EMULATED_UNARY(expm1) EMULATED_UNARY(log) EMULATED_UNARY(log1p)
EMULATED_UNARY(sqrt) EMULATED_UNARY(erf) EMULATED_UNARY(erfc) EMULATED_UNARY(fabs)
EMULATED_UNARY(sin) EMULATED_UNARY(cos) EMULATED_UNARY(tan)
EMULATED_UNARY(asin) EMULATED_UNARY(acos) EMULATED_UNARY(atan)
EMULATED_UNARY(sinh) EMULATED_UNARY(cosh) EMULATED_UNARY(tanh)
EMULATED_UNARY(asinh) EMULATED_UNARY(acosh) EMULATED_UNARY(atanh)
EMULATED_UNARY(floor) EMULATED_UNARY(ceil) EMULATED_UNARY(rint)
EMULATED_BINARY(atan2) EMULATED_BINARY(fmod) EMULATED_BINARY(pow)
    // clang-format on
