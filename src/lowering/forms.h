#pragma once

#include <optional>
#include <vector>

#include "ir/schedule.h"

namespace tenon {

/// What a kernel does with an operand, which decides what may be fused into its load.
enum class OperandUse : std::uint8_t {
  /// Read once, an element at a time: anything can be computed on the way in.
  streamed,
  /// Read many times, and best with its channels side by side.
  image,
  /// Read many times, after the back end has packed it.
  filter,
};

struct OperandForm {
  /// From the axes that the problem names for this operand to the operand's own.
  IndexMap map;
  OperandUse use;
  /// The order to store the operand in, if the kernel cannot take it as it is.
  AxisOrder order;
};

/// A node as one of the few problems that back ends solve. Axis roles end here.
struct Form {
  Problem problem;
  std::vector<OperandForm> operands;
  /// From the result program's axes to the node's.
  IndexMap result;
};

/// The axis of a node that works on each line along it.
std::optional<int> line_axis(const Node& node);

/// Whether a node needs a loop of its own, rather than fitting into a neighbour's load or store.
bool is_dominant(const Node& node);

/// The form of a dominant node, or that of a pointwise loop over any other, for a result in
/// `order`.
Form form_of(const Node& node, const AxisOrder& order);

}  // namespace tenon
