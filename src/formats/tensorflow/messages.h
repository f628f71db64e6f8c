// What the readers and writers of TensorFlow's formats, and of UFF, share.
#pragma once

#include <string_view>

#include "formats/model.h"
#include "formats/tensorflow/graph_def.h"
#include "formats/tensorflow/graph_def.pb.h"

namespace tenon {

/// `format` names what the bytes should be, for an error.
void parse_message(std::string_view bytes, Encoding encoding, std::string_view format,
                   google::protobuf::Message& message);

std::string serialize_message(const google::protobuf::Message& message, Encoding encoding);

/// Names a node's attributes that had TensorFlow's quantised types, which Tenon reads as integers.
constexpr const char* quantized_attributes = "tenon.quantized";

/// Where two stand for one of Tenon's, the plain one comes first and the quantised one last.
const std::vector<std::pair<tensorflow::ElementType, DataType>>& element_types();
DataType read_type(tensorflow::ElementType type);
Extents read_extents(const tensorflow::ShapeMessage& message);

/// Takes the weights out of the message. Calls of the library's functions are inlined.
ModelGraph read_graph(tensorflow::GraphMessage& graph);

}  // namespace tenon
