#pragma once

#include <map>
#include <set>
#include <span>

#include "backends/cuda/compiler.h"
#include "backends/cuda/device.h"
#include "backends/cuda/launch.h"
#include "backends/shared_weights.h"

namespace tenon::cuda {

/// A launch whose code and constants are on the device.
struct ResidentLaunch {
  const Launch* launch;
  /// Either may be null.
  std::shared_ptr<const LibraryCall> library;
  Handle function = nullptr;
  /// For each argument, the start of its constant, or null if it is no constant.
  std::vector<void*> constants;
  /// The largest constant, which an earlier kernel can prefetch.
  std::span<const std::byte> weights;
  /// Keeps the above alive.
  std::vector<Resource> resources;

  /// Fills `pointers` with where its arguments are, given the buffers' addresses.
  void find_pointers(std::span<void* const> addresses, std::vector<void*>& pointers) const;
};

/// What the launches' constants take on a device.
int64_t constant_bytes(const Schedule& schedule, std::span<const Launch> launches);

/// Puts modules and constants on a device, each once for as long as a launch uses it.
class Residency {
 public:
  Residency(const Device& device, const Schedule& schedule, SharedWeights& weights);

  /// `launch` must outlive the result.
  ResidentLaunch load(const Launch& launch, const Compiler& compiler, const Binaries& binaries);

 private:
  void load_function(ResidentLaunch& resident, const std::string& key, const std::string& binary);
  Resource module(const std::string& key, const std::string& binary);
  Resource constant(const Argument& argument, std::size_t& bytes);

  const Device& device_;
  const Schedule& schedule_;
  SharedWeights& weights_;
  Resource stream_;
  std::map<std::string, std::weak_ptr<void>> modules_;
};

}  // namespace tenon::cuda
