#pragma once

#include <string_view>

#include "tenon/tensor.h"

namespace tenon {

/// NumPy's name for a type, and "bfloat16".
const char* numpy_name(DataType type);
/// The inverse. Throws Error for any other name.
DataType type_named(std::string_view name);

}  // namespace tenon
