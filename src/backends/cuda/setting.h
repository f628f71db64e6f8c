#pragma once

#include <map>
#include <memory>
#include <optional>

#include "backends/cuda/compiler.h"
#include "backends/cuda/device.h"
#include "backends/cuda/launch.h"
#include "backends/shared_weights.h"

namespace tenon::cuda {

/// A schedule and the GPU that it is planned for, which need not be in this machine.
struct Setting {
  std::shared_ptr<const Schedule> schedule;
  Target target;
  Compiler compiler;
  std::shared_ptr<const Device> device;
  std::shared_ptr<SharedWeights> weights;

  /// The launch of each candidate.
  std::vector<Launch> launches(std::span<const Candidate> candidates) const;
};

std::shared_ptr<Plan> make_cuda_plan(Setting setting, const Selection& selection,
                                     const Binaries& known);
std::unique_ptr<Workbench> make_cuda_workbench(Setting setting);

}  // namespace tenon::cuda
