// The types of tensors, as an inspection shows them.
#pragma once

#include "ir/graph.h"
#include "tenon/inspect.h"

namespace tenon {

/// An extent that is too long to read, such as the sum of a detector's counts, becomes "?".
inline std::string describe_type(const TensorType& type) {
  constexpr std::size_t max_length = 48;
  std::vector<std::string> extents;
  for (const Expr& extent : type.shape) {
    const std::string text = to_string(extent);
    extents.push_back(text.size() > max_length ? "?" : text);
  }
  return fmt::format("{}[{}]", type.element, fmt::join(extents, ", "));
}

/// Gives an inspection the inputs and outputs of a graph.
inline void take_ports(Inspection& inspection, const Graph& graph) {
  for (const Value input : graph.inputs()) {
    inspection.inputs.push_back({input.produced_by<Input>()->label, describe_type(input.type())});
  }
  for (const auto& [label, value] : graph.outputs()) {
    inspection.outputs.push_back({label, describe_type(value.type())});
  }
}

}  // namespace tenon
