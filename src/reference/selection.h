// The plain definitions of the ops that rank and place elements.
#pragma once

#include "ir/ops.h"

namespace tenon {

Tensor sorted_positions(const Sort& op, const Tensor& keys, const Extents& shape);
Tensor scattered(const Scatter& op, const Tensor& data, const Tensor& rows, const Tensor& updates);
Tensor suppressed(const Suppress& op, const Tensor& scores, const Tensor& boxes,
                  const Tensor& rules);

}  // namespace tenon
