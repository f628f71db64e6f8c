// TensorRT's conventions for the inputs of a UFF model, for `tenon trtexec` and `tenon.compat`.
#pragma once

#include <string>
#include <vector>

#include "tenon/model.h"

namespace tenon {

/// An input as TensorRT's UffParser was told of it.
struct UffInput {
  std::string name;
  /// Without the batch.
  Extents extents;
  /// Whether three extents are H, W and C, rather than C, H and W.
  bool is_nhwc = false;
};

/// Makes each input take an open batch and then its extents. A transpose or a reshape at the
/// graph's edge turns that into what the model's author declared.
void register_uff_inputs(Model& model, const std::vector<UffInput>& inputs);

}  // namespace tenon
