#pragma once

#include "ir/index_map.h"
#include "tenon/tensor.h"

namespace tenon {

/// A tensor with the elements of `source` where `map` puts them, and `fill` where its guards
/// fail, converted to `type`. It folds views of constants and packs weights, so it is fast and
/// threaded. The map must be bound. If nothing changes, the result shares the source's elements.
Tensor rearrange(const Tensor& source, const IndexMap& map, double fill, DataType type);

}  // namespace tenon
