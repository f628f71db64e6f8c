#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/driver_types.h"
#include "backends/cuda/shared_library.h"

namespace tenon::cuda {

/// The driver's functions, each under the symbol of the version that has these parameters.
struct DriverApi {
  SharedLibrary library{{"libcuda.so.1"}, Error("no NVIDIA driver is installed")};

  // clang-format off
  Status (*initialize)(unsigned) = library["cuInit"];
  Status (*release)(int*) = library["cuDriverGetVersion"];
  Status (*error_text)(Status, const char**) = library["cuGetErrorString"];
  Status (*device_count)(int*) = library["cuDeviceGetCount"];
  Status (*device_at)(int*, int) = library["cuDeviceGet"];
  Status (*device_name)(char*, int, int) = library["cuDeviceGetName"];
  Status (*device_attribute)(int*, DeviceAttribute, int) = library["cuDeviceGetAttribute"];
  Status (*retain_context)(Handle*, int) = library["cuDevicePrimaryCtxRetain"];
  Status (*push_context)(Handle) = library["cuCtxPushCurrent_v2"];
  Status (*pop_context)(Handle*) = library["cuCtxPopCurrent_v2"];
  Status (*current_device)(int*) = library["cuCtxGetDevice"];

  Status (*allocate)(void**, std::size_t) = library["cuMemAlloc_v2"];
  Status (*free)(void*) = library["cuMemFree_v2"];
  Status (*allocate_pinned)(void**, std::size_t) = library["cuMemAllocHost_v2"];
  Status (*free_pinned)(void*) = library["cuMemFreeHost"];
  Status (*pointer_attributes)(unsigned, const PointerAttribute*, void* const*, const void*) = library["cuPointerGetAttributes"];
  Status (*upload)(void*, const void*, std::size_t, Handle) = library["cuMemcpyHtoDAsync_v2"];
  Status (*download)(void*, const void*, std::size_t, Handle) = library["cuMemcpyDtoHAsync_v2"];
  Status (*copy)(void*, const void*, std::size_t, Handle) = library["cuMemcpyAsync"];
  Status (*copy_block)(const BlockCopy*, Handle) = library["cuMemcpy3DAsync_v2"];
  Status (*fill)(void*, unsigned char, std::size_t, Handle) = library["cuMemsetD8Async"];

  Status (*create_stream)(Handle*, unsigned) = library["cuStreamCreate"];
  Status (*destroy_stream)(Handle) = library["cuStreamDestroy_v2"];
  Status (*synchronize_stream)(Handle) = library["cuStreamSynchronize"];
  Status (*create_event)(Handle*, unsigned) = library["cuEventCreate"];
  Status (*destroy_event)(Handle) = library["cuEventDestroy_v2"];
  Status (*record_event)(Handle, Handle) = library["cuEventRecord"];
  Status (*elapsed_milliseconds)(float*, Handle, Handle) = library["cuEventElapsedTime"];

  Status (*load_module)(Handle*, const void*) = library["cuModuleLoadData"];
  Status (*unload_module)(Handle) = library["cuModuleUnload"];
  Status (*find_function)(Handle*, Handle, const char*) = library["cuModuleGetFunction"];
  Status (*set_function_attribute)(Handle, FunctionAttribute, int) = library["cuFuncSetAttribute"];

  Status (*map_matrix)(void*, int, unsigned, void*, const std::int64_t*, const std::int64_t*, const int*, const int*, int, int, int, int) = library["cuTensorMapEncodeTiled"];
  Status (*map_image)(void*, int, unsigned, void*, const std::int64_t*, const std::int64_t*, const int*, const int*, int, int, const int*, int, int, int, int) = library["cuTensorMapEncodeIm2col"];

  Status (*create_graph)(Handle*, unsigned) = library["cuGraphCreate"];
  Status (*destroy_graph)(Handle) = library["cuGraphDestroy"];
  Status (*add_kernel_node)(Handle*, Handle, const Handle*, std::size_t, const KernelNodeParameters*) = library["cuGraphAddKernelNode_v2"];
  Status (*begin_capture)(Handle, int) = library["cuStreamBeginCapture_v2"];
  Status (*end_capture)(Handle, Handle*) = library["cuStreamEndCapture"];
  Status (*add_child_node)(Handle*, Handle, const Handle*, std::size_t, Handle) = library["cuGraphAddChildGraphNode"];
  Status (*update_child_node)(Handle, Handle, Handle) = library["cuGraphExecChildGraphNodeSetParams"];
  Status (*create_condition)(Condition*, Handle, Handle, unsigned, unsigned) = library["cuGraphConditionalHandleCreate"];
  Status (*add_loop_node)(Handle*, Handle, const Handle*, const EdgeData*, std::size_t, LoopNodeParameters*) = library["cuGraphAddNode_v2"];
  Status (*add_edges)(Handle, const Handle*, const Handle*, const EdgeData*, std::size_t) = library["cuGraphAddDependencies_v2"];
  Status (*instantiate_graph)(Handle*, Handle, unsigned long long) = library["cuGraphInstantiateWithFlags"];
  Status (*destroy_instance)(Handle) = library["cuGraphExecDestroy"];
  Status (*update_kernel_node)(Handle, Handle, const KernelNodeParameters*) = library["cuGraphExecKernelNodeSetParams_v2"];
  Status (*launch_graph)(Handle, Handle) = library["cuGraphLaunch"];
  // clang-format on
};

}  // namespace tenon::cuda
