#include "tenon/gpu.h"

#include "backends/cuda/device.h"

namespace tenon {

struct Gpu::State : cuda::Device {
  using Device::Device;
};

Gpu::Gpu(int ordinal) : state_(std::make_shared<const State>(ordinal)) {}

int Gpu::current() {
  int ordinal = 0;
  cuda::check(cuda::driver().current_device(&ordinal), "be found");
  return ordinal;
}

std::shared_ptr<void> Gpu::allocate(std::size_t bytes) const {
  const State::Scope scope(*state_);
  return state_->allocate(bytes);
}

void Gpu::copy(void* target, const void* source, std::size_t bytes, void* stream) const {
  const State::Scope scope(*state_);
  cuda::check(cuda::driver().copy(target, source, bytes, stream), "copy a tensor");
}

void Gpu::synchronize(void* stream) const {
  const State::Scope scope(*state_);
  cuda::check(cuda::driver().synchronize_stream(stream), "finish its work");
}

}  // namespace tenon
