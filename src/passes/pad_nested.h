#pragma once

#include "ir/nested.h"
#include "passes/padding.h"

namespace tenon {

/// The padded form of an If or a Loop, given its padded operands. Each nested graph is padded by
/// itself, and gets the outer sizes that it mentions as further operands.
Values pad_nested(Builder& builder, Padding& padding, const Node& node, Values operands);

}  // namespace tenon
