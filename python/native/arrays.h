// Other libraries' arrays, read and made through DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <optional>

#include "tenon/numpy_types.h"
#include "tenon/tensor.h"

namespace tenon::python {

namespace nb = nanobind;

/// A dense, row-major array on the host or on a GPU.
struct Array {
  DataType type = DataType::f32;
  Extents shape;
  void* data = nullptr;
  /// The GPU's ordinal, unless it is on the host.
  std::optional<int> gpu;

  /// What keeps the memory alive: any of Python's object, its export, and a block of ours.
  nb::object object;
  nb::ndarray<nb::ro> exported;
  std::shared_ptr<const void> block;

  std::size_t bytes() const;
  /// For an array on the host. It is valid while this array is.
  Tensor as_tensor() const { return {type, shape, data, block}; }
};

Array array_of(const Tensor& tensor);
/// Memory that is not cleared, since a run writes all of it.
Array allocate_on_host(DataType type, const Extents& shape);
/// A numpy array, if `like` is one and the new one is small.
std::optional<Array> allocate_small_like(nb::handle like, DataType type, const Extents& shape);

/// The elements of anything that DLPack or `numpy.asarray` reads. Dense arrays are not copied.
/// A GPU's array is ready for work that is queued on `stream`, which for a PyTorch tensor must be
/// the current one.
Array borrow(nb::handle object, void* stream);
/// The same for an array that will be written, and so cannot be a copy.
Array borrow_to_write(nb::handle object, void* stream);
/// A copy that outlives `object`, which must be on the host.
Tensor copy_to_tensor(nb::handle object);

/// Whether `object` is a tensor of a PyTorch that has DLPack's C interface. Then its memory and its
/// current stream can be had without a call into Python.
bool is_torch_tensor(nb::handle object);
/// PyTorch's current stream, if `object` is such a tensor and is on a GPU.
std::optional<void*> torch_stream_of(nb::handle object);
/// A new tensor from PyTorch's own allocator, which knows about streams, on the device of `like`.
Array allocate_like(nb::handle like, DataType type, const Extents& shape);

/// Hands an array of ours to the library of `like`, or to numpy, without a copy.
nb::object export_like(nb::handle like, const Array& array);
/// numpy has no bfloat16, so that type arrives as float32.
nb::object to_numpy(const Tensor& tensor);

nb::tuple tuple_of(const Extents& shape);

}  // namespace tenon::python
