// Random tensors. An engine keeps no state, so each is one draw from the right distribution, the
// same on every run. The draw follows from the seed and from the node's name.
#pragma once

#include "compose/math.h"

namespace tenon {

/// In FP32: multiples of 2 to the -`bits`, from 0 up to but without 1.
Formula uniform_noise(Builder& builder, const Shape& shape, int bits, std::string_view seed);
/// In FP32, with a mean of 0 and a deviation of 1.
Formula normal_noise(Builder& builder, const Shape& shape, std::string_view seed);

}  // namespace tenon
