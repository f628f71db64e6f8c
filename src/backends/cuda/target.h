#pragma once

#include <cstdint>
#include <string>

namespace tenon::cuda {

/// What planning needs to know of a GPU.
struct Target {
  /// The compute capability, times ten.
  int architecture = 90;
  int multiprocessors = 132;
  /// Whether the driver is of CUDA 12, and so cannot load what a later NVRTC makes.
  bool has_old_driver = false;

  static constexpr int oldest_architecture = 75;

  /// Reads "sm_90", or what `name` gives. Without a count, that of the architecture's flagship.
  static Target parse(const std::string& text);
  std::string name() const;

  /// The most shared memory that a block can have.
  int shared_bytes() const;
  /// Twice the FP16 multiply-adds that a multiprocessor's tensor cores do in a cycle.
  int half_operations_per_cycle() const;
  bool has_tf32() const { return architecture >= 80; }
  /// Clusters, and kernels that start before the last has finished.
  bool has_overlap() const { return architecture >= 90; }
  bool has_warpgroup_products() const { return architecture == 90; }
};

}  // namespace tenon::cuda
