// The types of the CUDA driver's C interface that Tenon uses, declared here so that the project
// builds without the toolkit. Handles and device addresses are all pointer-sized.
#pragma once

#include <array>

namespace tenon::cuda {

using Status = int;
using Handle = void*;

constexpr Status out_of_memory = 2;

// NOLINTBEGIN(performance-enum-size): the driver takes them as int
enum class DeviceAttribute : int {
  kilohertz = 13,
  multiprocessors = 16,
  memory_kilohertz = 36,
  bus_bits = 37,
  major_version = 75,
  minor_version = 76
};
enum class FunctionAttribute : int { max_dynamic_shared_bytes = 8, shared_carveout_percent = 9 };
enum class MemoryPlace : int { unknown = 0, host = 1, device = 2 };
enum class PointerAttribute : int { place = 2 };
// NOLINTEND(performance-enum-size)

/// CUDA_MEMCPY3D
struct BlockCopy {
  struct End {
    /// The byte, line, plane and level of detail to start from.
    std::array<std::size_t, 4> start;
    MemoryPlace place;
    const void* host;
    const void* device;
    Handle array;
    void* reserved;
    std::size_t pitch;
    std::size_t lines;
  };

  End source;
  End target;
  std::size_t line_bytes;
  std::size_t lines;
  std::size_t planes;
};

/// CUDA_KERNEL_NODE_PARAMS_v2
struct KernelNodeParameters {
  Handle function;
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void** arguments;
  void** extra;
  Handle kernel;
  Handle context;
};

/// CUgraphConditionalHandle
using Condition = unsigned long long;

/// CUgraphNodeParams for a conditional node of the kind "while".
struct LoopNodeParameters {
  int node_type = 13;
  std::array<int, 3> reserved{};
  Condition condition;
  int kind = 1;
  unsigned body_count = 1;
  /// The driver points it at the body, which belongs to the node.
  Handle* bodies = nullptr;
  Handle context;
  std::array<long long, 26> padding{};
};
static_assert(sizeof(LoopNodeParameters) == 256);

/// CUgraphEdgeData
struct EdgeData {
  unsigned char from_port;
  unsigned char to_port;
  unsigned char type;
  std::array<unsigned char, 5> reserved;
};

/// An edge along which the second kernel may start once the first allows it.
constexpr EdgeData programmatic_edge{.from_port = 1, .type = 1};

}  // namespace tenon::cuda
