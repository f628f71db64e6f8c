// Contractions that cuBLASLt or cuDNN computes. Both are optional, and opened on first use.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "backends/cuda/device.h"
#include "ir/schedule.h"

namespace tenon::cuda {

/// The most scratch memory that a library may ask for.
constexpr std::size_t max_library_scratch = std::size_t{32} << 20;

/// What a library does to the sums before it stores them, in this order.
struct LibraryEpilogue {
  float scale = 1;
  bool adds_bias = false;
  bool adds_residual = false;
};

/// Each is aligned to 16 bytes. The residual lies as the result does.
struct LibraryOperands {
  void* image;
  void* filter;
  void* result;
  void* bias;
  void* residual;
};

/// One problem, with the algorithm that the library chose for it.
class LibraryCall {
 public:
  virtual ~LibraryCall() = default;

  virtual std::size_t scratch_bytes() const = 0;
  /// Needs a Device::Scope. Throws Error if the library refuses.
  virtual void enqueue(const LibraryOperands& operands, void* scratch, Handle stream) const = 0;
};

/// Elements from one group to the next, and from one row to the next.
struct MatrixStrides {
  int64_t group;
  int64_t row;
};

struct LibraryProduct {
  DataType element;
  int64_t groups;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  MatrixStrides image;
  MatrixStrides filter;
  /// Whether the filter has a row for each column of the result.
  bool filter_is_transposed;
  MatrixStrides result;
  LibraryEpilogue epilogue;
};

/// A planar convolution, with its filter packed over (column, tap, channel).
struct LibraryConvolution {
  DataType element;
  Contraction problem;
  /// Elements from one image, line and pixel to the next.
  std::array<int64_t, 3> image_strides;
  /// Elements from one pixel of the result to the next.
  int64_t result_stride;
  LibraryEpilogue epilogue;
};

// These need a Device::Scope, and throw Error if the library is absent or has no such algorithm.

/// The algorithm in place `rank` of cuBLASLt's own order.
std::shared_ptr<const LibraryCall> plan_with_cublas(const Device& device,
                                                    const LibraryProduct& product, int rank);
std::shared_ptr<const LibraryCall> plan_with_cudnn(const Device& device,
                                                   const LibraryConvolution& convolution);

/// A call as a graph of its own. Nothing runs.
Resource capture(const Device& device, const LibraryCall& call, const LibraryOperands& operands,
                 void* scratch);

/// A library's handle for each GPU. They are kept until the process ends, as contexts are.
class LibraryHandles {
 public:
  template <typename Create>
  Handle of(const Device& device, const Create& create) {
    const std::scoped_lock lock(mutex_);
    Handle& handle = handles_[device.context()];
    return handle = handle != nullptr ? handle : create();
  }

 private:
  std::mutex mutex_;
  std::map<Handle, Handle> handles_;
};

}  // namespace tenon::cuda
