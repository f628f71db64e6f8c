#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/cuda/target.h"

namespace tenon::cuda {

/// A constant buffer, rearranged and converted for one kind of kernel.
struct Packing {
  /// A load, run at each position of its shape.
  Program program;
  DataType type;
  /// If not 0, runs of this many floats alternate between their high TF32 parts and their low
  /// parts.
  int64_t split_run = 0;
};

/// One pointer that a kernel is given.
struct Argument {
  int buffer;
  int64_t byte_offset = 0;
  std::optional<Packing> packing;
};

/// A tensor as the copy engine sees it, with axes from the innermost outward.
struct TensorMap {
  /// Where the corner of a window starts, how far beyond the last element it ends, and its stride.
  struct WindowAxis {
    int first;
    int last;
    int stride;
  };

  int buffer;
  DataType type;
  int64_t byte_offset;
  Extents extents;
  /// Of all axes but the innermost.
  Extents byte_strides;
  /// For an image to unfold, its x and y; for a matrix, nothing.
  std::vector<WindowAxis> window;
  /// The channels and the rows of one copy.
  std::array<int, 2> box{};
};

class Device;
class LibraryCall;

/// A call of a vendor's library, which comes before the kernel.
struct LibraryPart {
  using Open = std::function<std::shared_ptr<const LibraryCall>(const Device&)>;

  /// Its LibraryOperands follow the kernel's own arguments.
  int first_argument;
  Open open;
};

/// A call of a plugin, in the place of a kernel. Its arguments are its `plugin_buffers`.
struct PluginPart {
  std::shared_ptr<const BoundPlugin> plugin;
  int operand_count;
  /// Of each argument.
  Extents bytes;
};

/// A kernel's work as equal bands along the outermost axis of its result, in the order of its
/// blocks.
struct Bands {
  int64_t count = 1;
  /// Those that one band can keep busy.
  int64_t blocks = 1;
};

/// A kernel's source and how to start it. Nothing from the model's text is in the source.
struct Launch {
  /// Empty if a library or a plugin does all the work.
  std::string source;
  std::vector<Argument> arguments;
  int64_t blocks = 1;
  int threads = 1;
  int shared_bytes = 0;
  std::optional<TensorMap> tensor_map;
  Bands bands;
  std::optional<LibraryPart> library;
  std::optional<PluginPart> plugin;
};

/// What a tactic is made from.
struct Job {
  Target target;
  const Schedule& schedule;
  const Kernel& kernel;
};

struct CudaTactic {
  Tactic tactic;
  std::function<Launch()> make;
  /// Its main settings, to tell how much it resembles others of its family.
  Extents traits;
  bool needs_library = false;
};

/// The general tactic and the likeliest others, best guess first.
std::vector<CudaTactic> list_tactics(const Job& job);

// Each family of kernels. The first four serve different problems, and list the general tactic
// first.
std::vector<CudaTactic> general_tactics(const Job& job);
std::vector<CudaTactic> chain_tactics(const Job& job, const ContractionThenStencil& problem);
std::vector<CudaTactic> attention_tactics(const Job& job, const Attention& problem);
std::vector<CudaTactic> squeeze_excite_tactics(const Job& job, const SqueezeExcite& problem);
std::vector<CudaTactic> library_tactics(const Job& job, const Contraction& problem);
/// Scans, sorts, scatters and suppressions have only their general tactic.
CudaTactic selection_tactic(const Job& job, const Scanning& problem);
CudaTactic selection_tactic(const Job& job, const Sorting& problem);
CudaTactic selection_tactic(const Job& job, const Scattering& problem);
CudaTactic selection_tactic(const Job& job, const Suppression& problem);
std::vector<CudaTactic> stencil_tactics(const Job& job, const Stencil& problem);
std::vector<CudaTactic> streamed_tactics(const Job& job, const Contraction& problem);
std::vector<CudaTactic> patch_tactics(const Job& job, const Contraction& problem);
std::vector<CudaTactic> tiled_tactics(const Job& job, const Contraction& problem);

}  // namespace tenon::cuda
