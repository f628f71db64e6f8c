#pragma once

#include <cstddef>
#include <memory>

#include "tenon/error.h"

namespace tenon {

/// A GPU or one of its libraries is missing or has failed, or its memory has run out.
class DeviceError : public Error {
 public:
  explicit DeviceError(const Error& cause) : Error(cause) {}
};

/// Memory for `Context::enqueue`, for programs that do not use CUDA themselves. It lies in the
/// primary context, as that of the CUDA runtime does. A `stream` is a `cudaStream_t`.
class Gpu {
 public:
  explicit Gpu(int ordinal = 0);

  /// The ordinal of the GPU whose context this thread is in, as it is in a plugin's `run_cuda`.
  static int current();

  /// The block is freed with its last owner.
  std::shared_ptr<void> allocate(std::size_t bytes) const;
  /// Queues a copy. Either end may be on the host or on the GPU.
  void copy(void* target, const void* source, std::size_t bytes, void* stream) const;
  /// Waits for all that is queued on `stream`.
  void synchronize(void* stream) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tenon
