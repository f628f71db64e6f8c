// The kernel that tells a graph's loop node whether to run its body once more.
#pragma once

// The driver supplies it when the module is loaded.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

namespace tenon {

struct Parameters {
  unsigned long long handle;
  const bool* flag;
};

extern "C" __global__ void run_kernel(const Parameters parameters) {
  cudaGraphSetConditional(parameters.handle, *parameters.flag ? 1 : 0);
}

}  // namespace tenon
