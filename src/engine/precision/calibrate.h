#pragma once

#include "engine/precision/probes.h"
#include "tenon/precision.h"

namespace tenon {

/// A grid for the input of each layer that can have one: the model's own, else from `given`, else
/// from what `probe` has seen of real samples, if there are any. Adds the ranges to the report.
LayerGrids calibrate(const Graph& graph, const Layers& layers, const Calibration& given,
                     const RangeProbe* probe, PrecisionReport& report);

}  // namespace tenon
