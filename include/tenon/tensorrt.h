// The conventions of TensorRT's tools, for `tenon convert`, `tenon trtexec` and `tenon.compat`.
#pragma once

#include <string>
#include <vector>

#include "tenon/model.h"

namespace tenon {

/// Marks outputs and cuts at inputs, as convert-to-uff's -O and -I do. An output is a name, or a
/// node's place: from 1, or negative from the end. An input is "NAME,NEW_NAME,DTYPE,D0,D1...".
void select_uff_nodes(Model& model, const std::vector<std::string>& outputs,
                      const std::vector<std::string>& inputs);

/// An input as TensorRT's UffParser was told of it.
struct UffInput {
  std::string name;
  /// Without the batch.
  Extents extents;
  /// Whether three extents are H, W and C, rather than C, H and W.
  bool is_nhwc = false;
};

/// Makes each input take a batch of up to `max_batch`, and then its extents. A transpose or a
/// reshape at the graph's edge turns that into what the model's author declared.
void register_uff_inputs(Model& model, const std::vector<UffInput>& inputs, std::int64_t max_batch);

}  // namespace tenon
