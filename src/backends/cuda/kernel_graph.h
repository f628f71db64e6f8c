#pragma once

#include <span>
#include <vector>

#include "backends/cuda/kernels/launch_role.h"
#include "backends/cuda/residency.h"

namespace tenon::cuda {

struct Step {
  const ResidentLaunch* resident;
  int stage;
};

/// A chain of kernels as one CUDA graph. All members need a Device::Scope.
class KernelGraph {
 public:
  /// `addresses` has an entry for each buffer; those of constants are not used.
  KernelGraph(const Device& device, bool overlaps, std::vector<Step> steps,
              std::vector<void*> addresses);

  /// Patches the kernels that use the first buffers, whose addresses these now are.
  void move_buffers(std::span<void* const> addresses);
  void launch(Handle stream) const;
  /// The microseconds of each of `count` launches, by events.
  std::vector<double> time(Handle stream, int count) const;

 private:
  /// A step's library call and its kernel. Either may be null.
  struct Nodes {
    Handle library = nullptr;
    Handle kernel = nullptr;
  };

  void add_nodes();
  LaunchHeader header_of(std::size_t step) const;
  std::vector<void*> pointers_of(std::size_t step) const;
  Resource record_library(std::size_t step) const;
  /// Valid until the next call.
  KernelNodeParameters parameters_of(std::size_t step);

  const Device& device_;
  bool overlaps_;
  std::vector<Step> steps_;
  std::vector<void*> addresses_;
  /// For the libraries, whose calls never overlap.
  Resource scratch_;
  Resource graph_;
  Resource instance_;
  std::vector<Nodes> nodes_;
  /// A kernel's one parameter: perhaps a tensor map, a LaunchHeader, and its pointers.
  std::vector<void*> parameter_;
  void* parameter_address_ = nullptr;
};

}  // namespace tenon::cuda
