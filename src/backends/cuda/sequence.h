#pragma once

#include <memory>

#include "backends/cuda/kernel_graph.h"

namespace tenon::cuda {

/// The steps of a run. They are one CUDA graph, unless plugins stand between them: the host calls
/// those, and runs the loops that hold them. All members need a Device::Scope.
class Sequence {
 public:
  /// The arguments, and the first two members, are KernelGraph's.
  Sequence(const Device& device, bool overlaps, std::vector<Step> steps,
           std::vector<void*> addresses, Loops loops = {});
  ~Sequence();

  void move_buffers(std::span<void* const> addresses);
  void set_share(Share share);
  /// Waits for the stream wherever the host needs a result.
  void launch(Handle stream) const;
  /// The microseconds of each of `count` launches, by events.
  std::vector<double> time(Handle stream, int count) const;

 private:
  struct Part;
  using Parts = std::vector<Part>;

  Parts divide(int first, int end, std::span<const Repeat> repeats);
  Part make_graph(int first, int end, std::span<const Repeat> repeats);
  void launch(const Parts& parts, Handle stream) const;

  const Device& device_;
  bool overlaps_;
  std::vector<Step> steps_;
  std::vector<void*> addresses_;
  Loops loops_;
  /// Those of all parts, at any depth.
  std::vector<KernelGraph*> graphs_;
  Parts parts_;
};

}  // namespace tenon::cuda
