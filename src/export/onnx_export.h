#pragma once

#include <filesystem>

#include "ir/graph.h"

namespace tenon {

/// A protobuf file ends at 2 GiB, and the weights' names and shapes need room too.
constexpr std::size_t max_onnx_file_bytes = 2'000'000'000;

/// The bytes of an ONNX model with the graph's inputs, outputs and symbols. If they would be more
/// than `max_bytes`, the weights are written to `data_path`, beside which the model must be saved.
/// Throws Error, naming the source node, for what ONNX cannot say.
std::string export_onnx(const Graph& graph, const std::filesystem::path& data_path = {},
                        std::size_t max_bytes = max_onnx_file_bytes);

}  // namespace tenon
