#pragma once

#include <filesystem>
#include <string_view>

#include "formats/model.h"

namespace tenon {

/// External data must lie within the folder of `path`; with an empty path, there can be none.
ModelGraph read_onnx(std::string_view bytes, const std::filesystem::path& path);

/// The element type with this number in ONNX.
DataType onnx_element_type(int64_t code);
int onnx_type_code(DataType type);

}  // namespace tenon
