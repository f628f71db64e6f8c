#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/core.h"

namespace tenon {

/// Makes an engine in which just the layers that are set multiply bytes.
using MakeInt8Engine = std::function<std::shared_ptr<const EngineCore>(const std::vector<bool>&)>;

/// Which of these layers, by their sources, make a run faster in INT8. It tunes up to three plans
/// as `request` says, and races them for as long again, on `inputs` or else on noise. The verdict
/// is kept in the timing cache.
std::vector<bool> find_faster_in_int8(const std::vector<Sources>& layers,
                                      const MakeInt8Engine& make_engine, const PlanRequest& request,
                                      const NamedTensors& inputs, const DiskCache& cache);

}  // namespace tenon
