#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cuda/workspace.h"
#include "backends/portion.h"
#include "base/thread_pool.h"

namespace tenon::cuda {

/// Moves a schedule's inputs and outputs between the caller's memory and a workspace. The GPU can
/// reach only pinned memory, so other memory goes through a pinned copy. Needs a Device::Scope.
class Staging {
 public:
  Staging(const Device& device, const Schedule& schedule, const Workspace& workspace);

  /// Where the kernels of a staged run find the inputs and then the outputs. They write a small
  /// output straight into pinned memory, which saves the run a transfer.
  const std::vector<void*>& edges() const { return edges_; }

  /// The caller's memory may be read until the workspace's stream is next synchronised.
  void upload(std::span<const void* const> inputs, const Portion& portion);
  /// Waits for the stream. `edges` are those that the run had.
  void download(std::span<void* const> outputs, const Portion& portion,
                std::span<void* const> edges);

 private:
  std::byte* pinned(int buffer) const { return static_cast<std::byte*>(pinned_[buffer].get()); }
  void copy(std::byte* target, const std::byte* source, std::size_t bytes);

  const Schedule& schedule_;
  const Workspace& workspace_;
  std::vector<Resource> pinned_;
  std::vector<void*> edges_;
  std::unique_ptr<ThreadPool> pool_;
};

}  // namespace tenon::cuda
