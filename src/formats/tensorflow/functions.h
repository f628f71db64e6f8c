#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/model.h"

namespace tenon {

/// A function of a GraphDef's library. Within it, a tensor is a parameter or `node:result:number`.
struct LibraryFunction {
  std::vector<std::string> parameters;
  std::vector<ModelNode> nodes;
  std::vector<std::string> results;
  /// The nodes that run for their side effects.
  std::vector<std::string> effects;
};

using FunctionLibrary = std::map<std::string, LibraryFunction>;

/// Turns each call into an `IdentityN` of the results of a copy of its function. `If`, `Case` and
/// `While` become the same, around the switches and frames that TensorFlow 1 would have written.
/// A call that is recursive, or whose function is missing, stays as it is.
void inline_calls(ModelGraph& model, const FunctionLibrary& library);

}  // namespace tenon
