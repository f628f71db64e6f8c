#pragma once

#include <string_view>

#include "formats/model.h"

namespace tenon {

enum class Encoding : std::uint8_t { binary, text };

ModelGraph read_graph_def(std::string_view bytes, Encoding encoding);
std::string write_graph_def(const ModelGraph& model, Encoding encoding);

/// An attribute as the bytes of TensorFlow's AttrValue, and back.
std::string encode_attribute(const AttributeValue& value);
AttributeValue decode_attribute(std::string_view bytes);

}  // namespace tenon
