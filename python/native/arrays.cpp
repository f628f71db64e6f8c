#include "arrays.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <new>
#include <numeric>
#include <utility>

#include "interpreter.h"

namespace tenon::python {
namespace {

using nb::dlpack::dltensor;
using Code = nb::dlpack::dtype_code;

struct TypeRow {
  DataType type;
  Code code;
};

constexpr std::array type_rows{
    TypeRow{DataType::f32, Code::Float},    TypeRow{DataType::f16, Code::Float},
    TypeRow{DataType::f64, Code::Float},    TypeRow{DataType::bf16, Code::Bfloat},
    TypeRow{DataType::i8, Code::Int},       TypeRow{DataType::i16, Code::Int},
    TypeRow{DataType::i32, Code::Int},      TypeRow{DataType::i64, Code::Int},
    TypeRow{DataType::u8, Code::UInt},      TypeRow{DataType::u16, Code::UInt},
    TypeRow{DataType::u32, Code::UInt},     TypeRow{DataType::u64, Code::UInt},
    TypeRow{DataType::boolean, Code::Bool},
};

const TypeRow& row_of(DataType type) { return *std::ranges::find(type_rows, type, &TypeRow::type); }

nb::dlpack::dtype dtype_of(const TypeRow& row) {
  return {static_cast<std::uint8_t>(row.code), static_cast<std::uint8_t>(8 * size_of(row.type)), 1};
}

/// DLManagedTensorVersioned, with what it keeps alive at its end.
struct ManagedTensor {
  std::uint32_t major_version = 1;
  std::uint32_t minor_version = 3;
  void* context = nullptr;
  void (*release)(ManagedTensor*) = [](ManagedTensor* self) { delete self; };
  std::uint64_t flags = 0;
  dltensor tensor;

  std::shared_ptr<const void> block;
  Extents shape;
  Extents strides;
};

/// DLPackExchangeAPI, of DLPack 1.3.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const void* older;
  std::array<void*, 2> unused;
  int (*adopt)(ManagedTensor*, PyObject**);
  int (*describe)(PyObject*, dltensor*);
  int (*current_stream)(int device_type, int device_id, void** stream);
};

/// The slow paths, which are easier said in Python.
template <typename... Arguments>
nb::object ask(const char* function, Arguments... arguments) {
  return surviving_exit(
      [&] { return nb::module_::import_("tenon._arrays").attr(function)(arguments...); });
}

/// What is known of PyTorch, once one of its tensors has been seen. Its objects are never released.
struct Torch {
  nb::handle tensor_type;
  const ExchangeApi* api = nullptr;
  nb::handle new_empty;
  nb::handle get_device;
  nb::handle is_neg;
  std::array<nb::handle, type_rows.size()> dtypes;
};

Torch torch;

/// Its objects are never released either.
struct Numpy {
  nb::handle array_type;
  nb::handle empty;
  nb::handle dtype_name;
  std::array<nb::handle, type_rows.size()> dtypes;
};

const Numpy& numpy() {
  static Numpy known;
  // The import may let other threads run, so it cannot be a static's initialiser.
  if (!known.array_type) {
    const nb::module_ module = nb::module_::import_("numpy");
    for (std::size_t row = 0; row < type_rows.size(); ++row) {
      if (const DataType type = type_rows[row].type; type != DataType::bf16) {
        known.dtypes[row] = module.attr("dtype")(numpy_name(type)).release();
      }
    }
    known.dtype_name = PyUnicode_InternFromString("dtype");
    known.empty = nb::object(module.attr("empty")).release();
    known.array_type = nb::object(module.attr("ndarray")).release();
  }
  return known;
}

bool is_numpy(nb::handle object) { return object.type().is(numpy().array_type); }

void learn_torch(nb::handle object) {
  const char* const api_name = "__dlpack_c_exchange_api__";
  const nb::object module = nb::hasattr(object, api_name) ? ask("torch_of", object) : nb::none();
  if (module.is_none()) {
    return;
  }
  nb::object type = module.attr("Tensor");
  const auto* const api =
      static_cast<const ExchangeApi*>(nb::capsule(type.attr(api_name)).data("dlpack_exchange_api"));
  if (api->major_version != 1 || api->describe == nullptr) {
    return;
  }
  for (std::size_t row = 0; row < type_rows.size(); ++row) {
    torch.dtypes[row] = nb::object(module.attr(numpy_name(type_rows[row].type))).release();
  }
  torch.new_empty = nb::object(type.attr("new_empty")).release();
  torch.get_device = nb::object(type.attr("get_device")).release();
  torch.is_neg = nb::object(type.attr("is_neg")).release();
  torch.api = api;
  torch.tensor_type = type.release();
}

bool is_dense(const dltensor& tensor) {
  if (std::count(tensor.shape, tensor.shape + tensor.ndim, 0) != 0) {
    return true;
  }
  // PyTorch has tensors with elements but no memory, such as those that it traces with.
  if (tensor.data == nullptr) {
    return false;
  }
  if (tensor.strides == nullptr) {
    return true;
  }
  std::int64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) {
      return false;
    }
    stride *= tensor.shape[axis];
  }
  return true;
}

std::optional<int> gpu_of(const nb::dlpack::device& device) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return std::nullopt;
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return device.device_id;
    default:
      throw Error("it is neither on the host nor on a CUDA GPU");
  }
}

/// Nothing if it is strided or misaligned.
std::optional<Array> view_of(const dltensor& tensor, nb::handle object,
                             nb::ndarray<nb::ro> exported) {
  const auto* const row = std::ranges::find(type_rows, tensor.dtype, dtype_of);
  if (row == type_rows.end()) {
    throw Error(fmt::format("Tenon has no type for elements of {}",
                            nb::str(nb::getattr(object, "dtype", nb::str("its kind"))).c_str()));
  }
  void* const data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  if (!is_dense(tensor) || reinterpret_cast<std::uintptr_t>(data) % size_of(row->type) != 0) {
    return std::nullopt;
  }
  return Array{.type = row->type,
               .shape = {tensor.shape, tensor.shape + tensor.ndim},
               .data = data,
               .gpu = gpu_of(tensor.device),
               .object = nb::borrow(object),
               .exported = std::move(exported)};
}

std::optional<Array> view_of_torch(nb::handle object) {
  dltensor tensor;
  if (torch.api->describe(object.ptr(), &tensor) != 0) {
    const std::string cause = nb::str(nb::python_error().value()).c_str();
    throw Error("PyTorch cannot share it: " + cause.substr(0, cause.find('\n')));
  }
  // A negation that PyTorch has put off is not in the tensor's memory yet.
  return nb::cast<bool>(torch.is_neg(object)) ? std::nullopt : view_of(tensor, object, {});
}

/// Quicker than DLPack, for the commonest case: a dense array of a native type.
std::optional<Array> view_of_numpy(nb::handle object, bool writable) {
  const nb::object dtype = nb::getattr(object, numpy().dtype_name);
  const auto& dtypes = numpy().dtypes;
  const auto* const known =
      std::ranges::find(dtypes, dtype.ptr(), [](nb::handle own) { return own.ptr(); });
  Py_buffer view;
  if (known == dtypes.end() ||
      PyObject_GetBuffer(object.ptr(), &view, writable ? PyBUF_CONTIG : PyBUF_CONTIG_RO) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  Array array{.type = type_rows[known - dtypes.begin()].type,
              .shape = {view.shape, view.shape + view.ndim},
              .data = view.buf,
              .object = nb::borrow(object)};
  PyBuffer_Release(&view);
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(array.data) % size_of(array.type) == 0;
  return is_aligned ? std::optional(std::move(array)) : std::nullopt;
}

/// `Access` is `nb::ro`, or nothing for an array that must be writable.
template <typename... Access>
std::optional<Array> try_to_borrow(nb::handle object, void* stream) {
  if (is_torch_tensor(object)) {
    return view_of_torch(object);
  }
  if (auto array =
          is_numpy(object) ? view_of_numpy(object, sizeof...(Access) == 0) : std::nullopt) {
    return array;
  }
  const nb::object source =
      is_numpy(object) ? nb::borrow(object)
                       : ask("hand_over", object, reinterpret_cast<std::uintptr_t>(stream));
  nb::ndarray<Access...> array;
  if (source.is_none() || !nb::try_cast(source, array, false)) {
    return std::nullopt;
  }
  const dltensor tensor{.data = const_cast<void*>(array.data()),
                        .device = {array.device_type(), array.device_id()},
                        .ndim = static_cast<std::int32_t>(array.ndim()),
                        .dtype = array.dtype(),
                        .shape = const_cast<std::int64_t*>(array.shape_ptr()),
                        .strides = const_cast<std::int64_t*>(array.stride_ptr())};
  return view_of(tensor, object, nb::ndarray<nb::ro>(array));
}

template <typename Framework>
nb::object export_as(const Array& array) {
  using Block = std::shared_ptr<const void>;
  const nb::capsule owner(new Block(array.block),
                          [](void* block) noexcept { delete static_cast<Block*>(block); });
  const std::vector<std::size_t> shape(array.shape.begin(), array.shape.end());
  return nb::cast(nb::ndarray<Framework>(
      array.data, shape.size(), shape.data(), owner, nullptr, dtype_of(row_of(array.type)),
      array.gpu ? nb::device::cuda::value : nb::device::cpu::value, array.gpu.value_or(0)));
}

/// For an array on the host. It is quicker than `new_empty`, which parses arguments and dispatches.
nb::object export_to_torch(const Array& array) {
  auto* const managed =
      new ManagedTensor{.block = array.block, .shape = array.shape, .strides = array.shape};
  std::exclusive_scan(array.shape.rbegin(), array.shape.rend(), managed->strides.rbegin(),
                      std::int64_t{1}, std::multiplies<>());
  managed->tensor = {.data = array.data,
                     .device = {nb::device::cpu::value, 0},
                     .ndim = static_cast<std::int32_t>(array.shape.size()),
                     .dtype = dtype_of(row_of(array.type)),
                     .shape = managed->shape.data(),
                     .strides = managed->strides.data()};
  PyObject* tensor = nullptr;
  if (torch.api->adopt(managed, &tensor) != 0) {
    throw nb::python_error();
  }
  return nb::steal(tensor);
}

}  // namespace

std::size_t Array::bytes() const {
  return std::accumulate(shape.begin(), shape.end(), size_of(type), std::multiplies<>());
}

Array array_of(const Tensor& tensor) {
  return {.type = tensor.type(),
          .shape = tensor.shape(),
          .data = const_cast<std::byte*>(tensor.data()),
          .block = std::make_shared<const Tensor>(tensor)};
}

Array allocate_on_host(DataType type, const Extents& shape) {
  static constexpr std::align_val_t cache_line{64};
  Array array{type, shape};
  array.data = operator new(array.bytes(), cache_line);
  array.block =
      std::shared_ptr<void>(array.data, [](void* data) { operator delete(data, cache_line); });
  return array;
}

std::optional<Array> allocate_small_like(nb::handle like, DataType type, const Extents& shape) {
  // Larger ones gain more from Tenon's wider alignment than they lose by being wrapped.
  constexpr std::size_t max_bytes = std::size_t{16} << 10;
  if (!is_numpy(like) || type == DataType::bf16 || Array{type, shape}.bytes() > max_bytes) {
    return std::nullopt;
  }
  const nb::handle dtype = numpy().dtypes[&row_of(type) - type_rows.data()];
  return view_of_numpy(numpy().empty(tuple_of(shape), dtype), true);
}

Array borrow(nb::handle object, void* stream) {
  std::optional<Array> array = try_to_borrow<nb::ro>(object, stream);
  if (!array) {
    array = try_to_borrow<nb::ro>(ask("dense_copy", object), stream);
  }
  if (!array) {
    Error failure(fmt::format("this {} is no array of numbers that Tenon can read",
                              nb::inst_name(object).c_str()));
    if (nb::hasattr(object, "dtype")) {
      failure.note(fmt::format("its dtype is {}", nb::str(nb::getattr(object, "dtype")).c_str()));
    }
    throw Error(failure);
  }
  return std::move(*array);
}

Array borrow_to_write(nb::handle object, void* stream) {
  std::optional<Array> array = try_to_borrow<>(object, stream);
  if (!array) {
    throw Error("it must be a writable array in row-major order, without gaps");
  }
  return std::move(*array);
}

Tensor copy_to_tensor(nb::handle object) {
  const Array array = borrow(ask("on_host", object), nullptr);
  return Tensor::from_bytes(array.type, array.shape, array.as_tensor().bytes());
}

bool is_torch_tensor(nb::handle object) {
  if (is_numpy(object)) {
    return false;
  }
  if (!torch.tensor_type) {
    learn_torch(object);
  }
  return torch.tensor_type && nb::isinstance(object, torch.tensor_type);
}

std::optional<void*> torch_stream_of(nb::handle object) {
  const int gpu = is_torch_tensor(object) ? nb::cast<int>(torch.get_device(object)) : -1;
  if (gpu < 0) {
    return std::nullopt;
  }
  void* stream = nullptr;
  if (torch.api->current_stream(nb::device::cuda::value, gpu, &stream) != 0) {
    throw nb::python_error();
  }
  return stream;
}

Array allocate_like(nb::handle like, DataType type, const Extents& shape) {
  const nb::handle dtype = torch.dtypes[&row_of(type) - type_rows.data()];
  return borrow(torch.new_empty(like, tuple_of(shape), nb::arg("dtype") = dtype), nullptr);
}

nb::object export_like(nb::handle like, const Array& array) {
  if (!array.gpu && is_torch_tensor(like)) {
    return export_to_torch(array);
  }
  const nb::object adopt = is_numpy(like) ? nb::none() : ask("adopter_of", like);
  if (adopt.is_none() && !array.gpu) {
    return array.type == DataType::bf16 ? to_numpy(array.as_tensor()) : export_as<nb::numpy>(array);
  }
  const nb::object exported = export_as<nb::array_api>(array);
  return adopt.is_none() ? exported : adopt(exported);
}

nb::object to_numpy(const Tensor& tensor) {
  const bool widens = tensor.type() == DataType::bf16;
  return export_as<nb::numpy>(array_of(widens ? tensor.cast(DataType::f32) : tensor));
}

nb::tuple tuple_of(const Extents& shape) {
  nb::list extents;
  for (const std::int64_t extent : shape) {
    extents.append(extent);
  }
  return nb::tuple(extents);
}

}  // namespace tenon::python
