#pragma once

#include <vector>

#include "ir/graph.h"
#include "tenon/options.h"

namespace tenon::testing {

/// An untuned build for the CPU that leaves the user's cache alone.
BuildOptions quick_options();

/// Takes a graph, which may have symbols, through its text form and the whole builder, and runs it.
std::vector<Tensor> build_and_run(const Graph& graph, const std::vector<Tensor>& inputs,
                                  Device device = Device::cpu());

/// Exports a graph as ONNX, imports that again, and evaluates it on the reference.
std::vector<Tensor> evaluate_as_onnx(const Graph& graph, const std::vector<Tensor>& inputs);

/// 0, 1, 2 and so on, in FP32: each element tells where it came from.
Tensor counting(const Extents& shape);

}  // namespace tenon::testing
