// The driver calls that Tenon makes. Everything happens at once, in host memory.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/driver_types.h"
#include "scheduler.h"

namespace {

using tenon::cuda::BlockCopy;
using tenon::cuda::DeviceAttribute;
using tenon::cuda::FunctionAttribute;
using tenon::cuda::KernelNodeParameters;
using tenon::cuda::MemoryPlace;
using Event = std::chrono::steady_clock::time_point;

constexpr int invalid_value = 1;

struct Module {
  int descriptor;
  void* library;
  emulator::Kernel* kernel;
  unsigned max_shared_bytes = 48 * 1024;
};

struct Launch {
  KernelNodeParameters launch;
  std::vector<char> parameters;

  explicit Launch(const KernelNodeParameters& given) : launch(given) {
    const auto* const first = static_cast<const char*>(given.arguments[0]);
    parameters.assign(first, first + module().kernel->parameter_bytes);
  }

  const Module& module() const { return *static_cast<Module*>(launch.function); }
};

struct Node;

/// Its nodes run in the order in which they were added.
struct Graph {
  std::list<Node> nodes;
  std::vector<std::shared_ptr<unsigned>> conditions;
};

/// A kernel, or a loop.
struct Node {
  /// Its handle. Later nodes have greater ones.
  std::size_t number;
  std::optional<Launch> kernel;
  const unsigned* condition = nullptr;
  Graph body;
  void* body_handle = nullptr;
};

Node& add_node(Graph& graph, std::size_t* handle) {
  static std::atomic<std::size_t> count = 0;
  *handle = ++count;
  return graph.nodes.emplace_back(Node{*handle});
}

/// Looks within loops too.
Node* find_node(Graph& graph, std::size_t handle) {
  for (Node& node : graph.nodes) {
    if (Node* const found = node.number == handle ? &node : find_node(node.body, handle)) {
      return found;
    }
  }
  return nullptr;
}

void run(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (const std::optional<Launch>& kernel = node.kernel) {
      emulator::run_grid(*kernel->module().kernel, kernel->parameters.data(),
                         kernel->launch.grid[0], kernel->launch.block[0],
                         kernel->launch.shared_bytes);
    }
    while (node.condition != nullptr && *node.condition != 0) {
      run(node.body);
    }
  }
}

/// The compute capability to pose as, times ten.
int architecture() {
  const char* const chosen = secure_getenv("TENON_EMULATED_ARCHITECTURE");
  return chosen == nullptr ? 90 : std::stoi(chosen);
}

template <typename T>
int destroy(T* object) {
  delete object;
  return 0;
}

template <typename T>
int give(T* place, T value) {
  *place = std::move(value);
  return 0;
}

int copy(void* target, const void* source, std::size_t bytes) {
  std::copy_n(static_cast<const char*>(source), bytes, static_cast<char*>(target));
  return 0;
}

int context = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter): the driver's own names
extern "C" {

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* release) { return give(release, 13'000); }
int cuGetErrorString(int, const char** text) {
  return give(text, "an invalid call to the emulator");
}
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
int cuDeviceGetName(char* name, int length, int) {
  return std::snprintf(name, length, "Emulated GPU") < 0 ? 1 : 0;
}

int cuDeviceGetAttribute(int* value, DeviceAttribute attribute, int) {
  if (attribute != DeviceAttribute::major_version && attribute != DeviceAttribute::minor_version) {
    return give(value, 132);
  }
  return give(value, attribute == DeviceAttribute::major_version ? architecture() / 10
                                                                 : architecture() % 10);
}

int cuDevicePrimaryCtxRetain(int** handle, int) { return give(handle, &context); }
int cuCtxPushCurrent_v2(void*) { return 0; }
int cuCtxPopCurrent_v2(void**) { return 0; }
int cuCtxGetDevice(int* device) { return give(device, 0); }

int cuMemAlloc_v2(void** address, std::size_t bytes) {
  constexpr std::size_t memory_bytes = std::size_t{16} << 30;
  return bytes > memory_bytes ? tenon::cuda::out_of_memory
                              : give(address, emulator::allocate_guarded(bytes, 16));
}
int cuMemAllocHost_v2(void** address, std::size_t bytes) { return cuMemAlloc_v2(address, bytes); }

int cuMemFree_v2(void* address) {
  emulator::free_guarded(address);
  return 0;
}

int cuPointerGetAttributes(unsigned, const int*, int* const* places, const void*) {
  return give(places[0], 0);
}
int cuMemFreeHost(void* address) { return cuMemFree_v2(address); }
int cuMemcpyHtoDAsync_v2(void* target, const void* source, std::size_t bytes, void*) {
  return copy(target, source, bytes);
}
int cuMemcpyDtoHAsync_v2(void* target, const void* source, std::size_t bytes, void*) {
  return copy(target, source, bytes);
}

int cuMemcpyAsync(void* target, const void* source, std::size_t bytes, void*) {
  return copy(target, source, bytes);
}

int cuMemcpy3DAsync_v2(const BlockCopy* copy, void*) {
  const auto line_of = [](const BlockCopy::End& end, std::size_t plane, std::size_t line) {
    const void* const start = end.place == MemoryPlace::host ? end.host : end.device;
    return static_cast<char*>(const_cast<void*>(start)) + (plane * end.lines + line) * end.pitch;
  };
  for (std::size_t plane = 0; plane < copy->planes; ++plane) {
    for (std::size_t line = 0; line < copy->lines; ++line) {
      std::memcpy(line_of(copy->target, plane, line), line_of(copy->source, plane, line),
                  copy->line_bytes);
    }
  }
  return 0;
}
int cuMemsetD8Async(void* target, unsigned char value, std::size_t bytes, void*) {
  std::memset(target, value, bytes);
  return 0;
}

int cuStreamCreate(int** stream, unsigned) { return give(stream, new int); }
int cuStreamDestroy_v2(int* stream) { return destroy(stream); }
int cuStreamSynchronize(void*) { return 0; }
int cuEventCreate(Event** event, unsigned) { return give(event, new Event); }
int cuEventDestroy_v2(Event* event) { return destroy(event); }
int cuEventRecord(Event* event, void*) { return give(event, std::chrono::steady_clock::now()); }

int cuEventElapsedTime(float* milliseconds, const Event* start, const Event* stop) {
  return give(milliseconds, std::chrono::duration<float, std::milli>(*stop - *start).count());
}

/// An image is its length, and then a shared library.
int cuModuleLoadData(Module** module, const char* image) {
  std::size_t length = 0;
  std::memcpy(&length, image, sizeof length);
  const int descriptor = memfd_create("kernel", MFD_CLOEXEC);
  if (write(descriptor, image + sizeof length, length) < 0) {
    return invalid_value;
  }
  void* const library = dlopen(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), RTLD_NOW);
  if (library == nullptr) {
    return invalid_value;
  }
  return give(module,
              new Module{descriptor, library,
                         static_cast<emulator::Kernel*>(dlsym(library, "emulated_kernel"))});
}

int cuModuleUnload(Module* module) {
  dlclose(module->library);
  close(module->descriptor);
  return destroy(module);
}

int cuModuleGetFunction(Module** function, Module* module, const char*) {
  return give(function, module);
}

int cuFuncSetAttribute(Module* function, FunctionAttribute attribute, unsigned value) {
  const std::map<int, unsigned> kibibytes{{75, 64}, {80, 163}, {90, 227}};
  const unsigned limit = kibibytes.at(architecture()) * 1024;
  if (attribute == FunctionAttribute::max_dynamic_shared_bytes) {
    function->max_shared_bytes = value;
  }
  return value <= limit ? 0 : invalid_value;
}

int cuTensorMapEncodeIm2col(emulator::TensorMap* map, int type, unsigned, const char* start,
                            const long* extents, const long* byte_strides, const int* first,
                            const int* last, int channels, int rows, const int* strides, int, int,
                            int, int) {
  *map = {start,
          {extents[0], extents[1], extents[2], extents[3]},
          {byte_strides[0], byte_strides[1], byte_strides[2]},
          {first[0], first[1]},
          {last[0], last[1]},
          {strides[1], strides[2]},
          rows,
          128 / channels};
  const long address_bits =
      reinterpret_cast<long>(start) | byte_strides[0] | byte_strides[1] | byte_strides[2];
  const std::map<int, int> element_bytes{{0, 1}, {6, 2}, {7, 4}, {9, 2}};
  return address_bits % 16 == 0 && channels * element_bytes.at(type) == 128 && rows <= 256
             ? 0
             : invalid_value;
}

int cuTensorMapEncodeTiled(emulator::TensorMap* map, int type, unsigned, const char* start,
                           const long* extents, const long* byte_strides, const int* box,
                           const int*, int, int, int, int) {
  const std::array<long, 4> line{extents[0], extents[1], 1, 1};
  const std::array<long, 3> line_strides{byte_strides[0]};
  constexpr std::array corner{0, 0};
  constexpr std::array strides{1, 1, 1};
  return cuTensorMapEncodeIm2col(map, type, 0, start, line.data(), line_strides.data(),
                                 corner.data(), corner.data(), box[0], box[1], strides.data(), 0, 0,
                                 0, 0);
}

int cuGraphCreate(Graph** graph, unsigned) { return give(graph, new Graph); }
int cuGraphDestroy(Graph* graph) { return destroy(graph); }

int cuGraphAddKernelNode_v2(std::size_t* handle, Graph* graph, const void*, std::size_t,
                            const KernelNodeParameters* launch) {
  const Module& module = add_node(*graph, handle).kernel.emplace(*launch).module();
  const bool valid = launch->shared_bytes <= module.max_shared_bytes && launch->block[0] <= 1024 &&
                     launch->grid[0] > 0 && launch->grid[0] % module.kernel->cluster == 0;
  return valid ? 0 : invalid_value;
}

/// It starts as true, so that a loop whose test is missing shows.
int cuGraphConditionalHandleCreate(unsigned** handle, Graph* graph, void*, unsigned, unsigned) {
  return give(handle, graph->conditions.emplace_back(std::make_shared<unsigned>(1)).get());
}

int cuGraphAddNode_v2(std::size_t* handle, Graph* graph, const void*, const void*, std::size_t,
                      tenon::cuda::LoopNodeParameters* loop) {
  Node& node = add_node(*graph, handle);
  node.condition = std::bit_cast<const unsigned*>(loop->condition);
  node.body_handle = &node.body;
  loop->bodies = &node.body_handle;
  return loop->context == &context ? 0 : invalid_value;
}

// The vendor's libraries do not run here, so there are no calls of theirs to record.
int cuStreamBeginCapture_v2(void*, int) { return invalid_value; }
int cuStreamEndCapture(void*, Graph**) { return invalid_value; }
int cuGraphAddChildGraphNode(std::size_t*, Graph*, const void*, std::size_t, Graph*) {
  return invalid_value;
}
int cuGraphExecChildGraphNodeSetParams(Graph*, std::size_t, Graph*) { return invalid_value; }

int cuGraphAddDependencies_v2(Graph*, const std::size_t* from, const std::size_t* to, const void*,
                              std::size_t) {
  return *from < *to ? 0 : invalid_value;
}

int cuGraphInstantiateWithFlags(Graph** instance, const Graph* graph, unsigned long long) {
  return give(instance, new Graph(*graph));
}
int cuGraphExecDestroy(Graph* instance) { return destroy(instance); }

int cuGraphExecKernelNodeSetParams_v2(Graph* instance, std::size_t handle,
                                      const KernelNodeParameters* launch) {
  Node* const node = find_node(*instance, handle);
  return node != nullptr ? give(&node->kernel, std::optional(Launch(*launch))) : invalid_value;
}

int cuGraphLaunch(const Graph* instance, void*) {
  run(*instance);
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-named-parameter)
