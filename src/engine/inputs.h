// Between what users give, and what a graph's inputs declare.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/engine_file.h"
#include "tenon/engine.h"

namespace tenon {

/// Unknown extents become -1.
TensorInfo info_of(const std::string& name, const TensorType& type);
std::vector<TensorInfo> input_infos(const Graph& graph);
std::vector<TensorInfo> output_infos(const Graph& graph);

/// The place of the input that a user's name means. Throws Error, listing the inputs, if none.
int find_input(const std::vector<TensorInfo>& inputs, const std::string& name);

/// Reals may be rounded, since NumPy makes float64 by default. Integers must keep their values.
Tensor converted(const TensorInfo& input, const Tensor& given);

/// The given tensors in the inputs' order and types, with nothing where one is not given.
std::vector<std::optional<Tensor>> arrange_inputs(const std::vector<TensorInfo>& inputs,
                                                  const NamedTensors& given);

/// Adds the symbols that are whole extents of `declared`, unless they are known.
void learn_extents(const Shape& declared, const Extents& shape, Bindings& known);

/// The symbols' values at these shapes. Throws Error if the model or its ranges forbid them.
Bindings bind_inputs(const Portable& portable, const std::vector<Extents>& shapes);

/// An input to time and check kernels on: seeded noise for reals, ones for the rest.
Tensor synthetic_input(const TensorInfo& input);

}  // namespace tenon
