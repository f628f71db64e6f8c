#include "formats/node_limit.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "base/error.h"
#include "base/numbers.h"

namespace tenon {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

/// An ONNX graph within a graph takes three levels, and the importer allows 128 of those.
constexpr int max_message_depth = 420;

/// Adds to `nodes` those up to the stream's limit. Returns whether that was reached without damage.
bool count_nodes(CodedInputStream& stream, const Descriptor& type, int& nodes) {
  // Each format's schema has this name for them.
  if (type.name() == "NodeMessage" && ++nodes > max_file_nodes) {
    throw error("it has more than {} nodes, which is Tenon's limit", max_file_nodes);
  }
  while (const std::uint32_t tag = stream.ReadTag()) {
    const auto* const field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const Descriptor* const inner = field != nullptr ? field->message_type() : nullptr;
    if (inner == nullptr ||
        WireFormatLite::GetTagWireType(tag) != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&stream, tag)) {
        return false;
      }
      continue;
    }
    const CodedInputStream::Limit outer = stream.ReadLengthAndPushLimit();
    if (!stream.IncrementRecursionDepth()) {
      throw error("its graphs or attributes are nested more deeply than Tenon's limit");
    }
    if (!count_nodes(stream, *inner, nodes) || !stream.DecrementRecursionDepthAndPopLimit(outer)) {
      return false;
    }
  }
  return true;
}

}  // namespace

void refuse_too_many_nodes(std::string_view bytes, const Descriptor& type) {
  CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()), count_of(bytes));
  stream.SetRecursionLimit(max_message_depth);
  int nodes = 0;
  count_nodes(stream, type, nodes);
}

bool parse_within_limits(std::string_view bytes, google::protobuf::Message& message) {
  refuse_too_many_nodes(bytes, *message.GetDescriptor());
  CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()), count_of(bytes));
  stream.SetRecursionLimit(max_message_depth);
  return message.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
}

}  // namespace tenon
