#pragma once

#include <span>
#include <vector>

#include "backends/cuda/kernels/launch_role.h"
#include "backends/cuda/residency.h"

namespace tenon::cuda {

struct Step {
  const ResidentLaunch* resident;
  int stage;
  bool follows_batch = false;
};

/// The ranges of steps that repeat.
struct Loops {
  std::span<const Repeat> repeats;
  /// The loaded `condition_launch`, if there are any.
  Handle set_condition = nullptr;
};

/// The kernel that hands a loop's flag to its node.
Launch condition_launch();

/// A chain of kernels as one CUDA graph, in which a loop is a node with a chain of its own.
/// All members need a Device::Scope.
class KernelGraph {
 public:
  /// `addresses` has an entry for each buffer; those of constants are not used.
  KernelGraph(const Device& device, bool overlaps, std::vector<Step> steps,
              std::vector<void*> addresses, Loops loops = {});

  /// Patches the kernels that use the first buffers, whose addresses these now are.
  void move_buffers(std::span<void* const> addresses);
  /// Patches the kernels that follow the batch, so that they start just the blocks that it needs.
  void set_share(Share share);
  void launch(Handle stream) const;

 private:
  /// A step's library call and its kernel. Either may be null.
  struct Nodes {
    Handle library = nullptr;
    Handle kernel = nullptr;
  };

  class Chain;

  void instantiate();
  void add_steps(Chain& chain, int first, int end, std::span<const Repeat> repeats);
  void add_step(Chain& chain, int step);
  void add_loop(Chain& chain, std::span<const Repeat> repeats);
  void add_test(Chain& chain, Condition condition, int flag) const;
  void patch_steps(int moved_buffers);
  void update_kernel(std::size_t step);
  LaunchHeader header_of(std::size_t step) const;
  std::vector<void*> pointers_of(std::size_t step) const;
  Resource record_library(std::size_t step) const;
  /// Valid until the next call.
  KernelNodeParameters parameters_of(std::size_t step);

  const Device& device_;
  bool overlaps_;
  Share share_;
  std::vector<Step> steps_;
  std::vector<void*> addresses_;
  Loops loops_;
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
