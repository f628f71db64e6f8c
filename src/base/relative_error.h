#pragma once

#include "tenon/tensor.h"

namespace tenon {

/// As `TensorCheck::error` defines it.
double relative_error(const Tensor& found, const Tensor& right);

}  // namespace tenon
