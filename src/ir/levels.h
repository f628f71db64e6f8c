// INT8 needs no types or ops of its own in a graph. A *level* is a float that is a whole number
// from 0 to 255, so it is stored in a byte, and its product with whole weights is one of integers.
#pragma once

#include "ir/graph.h"

namespace tenon {

/// Whether a node rounds a float to a level.
bool makes_levels(const Node& node);

/// Whether the graph shows that all of a node's elements are levels.
bool holds_levels(const Node& node);

/// Whether a node is a convolution or a matrix product of levels and constant weights that a signed
/// byte holds.
bool multiplies_levels(const Node& node);

}  // namespace tenon
