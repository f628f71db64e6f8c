#pragma once

#include <google/protobuf/message.h>

#include <string_view>

namespace tenon {

constexpr int max_file_nodes = 1 << 20;

/// Throws Error if the binary message in `bytes` has more nodes, in all its graphs and functions,
/// or is nested too deeply. It allocates nothing, whereas parsing takes a hundred times the size of
/// a small node. Damage is left for the parser to find.
void refuse_too_many_nodes(std::string_view bytes, const google::protobuf::Descriptor& type);

/// Does that, and parses a binary message. Returns whether it was whole.
bool parse_within_limits(std::string_view bytes, google::protobuf::Message& message);

}  // namespace tenon
