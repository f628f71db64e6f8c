// UFF is a TensorFlow graph with other names. It is read in two steps: the container gives a model
// with UFF's own ops and fields, and those then become TensorFlow's. Writing goes the other way.
#pragma once

#include <string_view>

#include "formats/model.h"
#include "formats/tensorflow/graph_def.h"

namespace tenon {

bool starts_as_uff(std::string_view bytes, Encoding encoding);
ModelGraph read_uff(std::string_view bytes, Encoding encoding);
/// The model's outputs must be marked.
std::string write_uff(const ModelGraph& model, Encoding encoding);

/// The field that holds an order for each operand. An order has a character for each axis as it is
/// stored: '0' for the batch or a kernel's outputs, '1' for the channels or a kernel's inputs, and
/// one '+' for all the spatial axes. So NHWC is "0+1".
constexpr const char* operand_orders = "inputs_orders";
/// Marks a Concat that takes all the results of a plugin that it names once.
constexpr const char* joins_all_results = "tenon.joins_all_results";

/// `is_lossy` tells a file of NVIDIA's converter from one of Tenon's.
void translate_from_uff(ModelGraph& model, bool is_lossy);
/// An op that UFF lacks, or that its own would not do justice to, becomes the custom op `_Op`.
void translate_to_uff(ModelGraph& model);

}  // namespace tenon
