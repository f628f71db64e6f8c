#include "formats/tensorflow/saved_model.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <set>

#include "formats/tensorflow/messages.h"
#include "formats/tensorflow/saved_model.pb.h"
#include "formats/tensorflow/variables.h"

namespace tenon {
namespace {

using tensorflow::MetaGraphMessage;
using tensorflow::SignatureMessage;
using Tags = std::set<std::string>;

/// Text from its first field on.
std::string_view skip_comments(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n\xEF\xBB\xBF";
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    if (!text.starts_with('#')) {
      return text;
    }
    text.remove_prefix(std::min(text.find('\n'), text.size()));
  }
}

MetaGraphMessage& choose_graph(tensorflow::SavedModelMessage& saved, const LoadOptions& options) {
  if (options.tags.empty() && saved.meta_graphs_size() == 1) {
    return *saved.mutable_meta_graphs(0);
  }
  const Tags wanted =
      options.tags.empty() ? Tags{"serve"} : Tags(options.tags.begin(), options.tags.end());
  std::vector<std::string> offered;
  for (MetaGraphMessage& graph : *saved.mutable_meta_graphs()) {
    const Tags tags(graph.meta_info_def().tags().begin(), graph.meta_info_def().tags().end());
    if (tags == wanted) {
      return graph;
    }
    offered.push_back(fmt::format("{}", fmt::join(tags, ",")));
  }
  throw error("it has no graph with the tags '{}'", fmt::join(wanted, ","))
      .note(fmt::format("its graphs have the tags {}", offered))
      .hint("give one graph's tags to Model's load (command line: --tags)");
}

/// Null if the graph has none.
const SignatureMessage* choose_signature(const MetaGraphMessage& graph,
                                         const LoadOptions& options) {
  std::map<std::string, const SignatureMessage*> offered;
  for (const auto& entry : graph.signature_def()) {
    // TensorFlow keeps its ops for initialising and training among the signatures.
    if (!entry.key().starts_with("__saved_model_")) {
      offered[entry.key()] = &entry.value();
    }
  }
  if (options.signature.empty() && offered.size() <= 1) {
    return offered.empty() ? nullptr : offered.begin()->second;
  }
  const std::string wanted = options.signature.empty() ? "serving_default" : options.signature;
  if (const auto found = offered.find(wanted); found != offered.end()) {
    return found->second;
  }
  std::vector<std::string> names;
  names.reserve(offered.size());
  for (const auto& entry : offered) {
    names.push_back(entry.first);
  }
  throw error("it has no signature '{}'", wanted)
      .note(fmt::format("its signatures are {}", names))
      .hint("give one of them to Model's load (command line: --signature)");
}

ModelGraph read_with_variables(MetaGraphMessage& graph, const std::filesystem::path& checkpoint,
                               const LoadOptions& options) {
  const SignatureMessage* const signature = choose_signature(graph, options);
  ModelGraph model = read_graph(*graph.mutable_graph_def());
  if (signature != nullptr) {
    for (const auto& entry : signature->inputs()) {
      model.input_keys[entry.key()] = entry.value().name();
    }
    for (const auto& entry : signature->outputs()) {
      model.output_keys[entry.key()] = entry.value().name();
    }
  }
  for (const auto& entry : model.output_keys) {
    model.outputs.push_back(entry.first);
  }
  restore_variables(model, graph.saver_def().restore_op_name(),
                    options.checkpoint.empty() ? checkpoint : options.checkpoint);
  return model;
}

}  // namespace

bool starts_as_saved_model(std::string_view bytes, Encoding encoding) {
  if (encoding == Encoding::text) {
    const std::string_view text = skip_comments(bytes);
    return text.starts_with("saved_model_schema_version") || text.starts_with("meta_graphs");
  }
  // Version 1, and then a graph. ONNX has its version there too, but never one so low.
  return bytes.starts_with("\x08\x01\x12");
}

bool starts_as_meta_graph(std::string_view bytes, Encoding encoding) {
  if (encoding == Encoding::text) {
    const std::string_view text = skip_comments(bytes);
    return text.starts_with("meta_info_def") || text.starts_with("graph_def");
  }
  // A GraphDef of one node and a library also has these two fields, but its node names an op.
  constexpr std::uint32_t first_field = 0x0a;
  constexpr std::uint32_t second_field = 0x12;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                count_of(bytes));
  int size = 0;
  std::string first;
  tensorflow::NodeOutline outline;
  return stream.ReadTag() == first_field && stream.ReadVarintSizeAsInt(&size) &&
         stream.ReadString(&first, size) && stream.ReadTag() == second_field &&
         outline.ParseFromString(first) && (outline.op().empty() || outline.op().front() == '\n');
}

ModelGraph read_saved_model(std::string_view bytes, Encoding encoding,
                            const std::filesystem::path& path, const LoadOptions& options) {
  tensorflow::SavedModelMessage saved;
  parse_message(bytes, encoding, "a SavedModel", saved);
  const std::filesystem::path checkpoint =
      path.empty() ? path : path.parent_path() / "variables" / "variables";
  return read_with_variables(choose_graph(saved, options), checkpoint, options);
}

ModelGraph read_meta_graph(std::string_view bytes, Encoding encoding,
                           const std::filesystem::path& path, const LoadOptions& options) {
  tensorflow::SavedModelMessage saved;
  parse_message(bytes, encoding, "a meta graph", *saved.add_meta_graphs());
  return read_with_variables(choose_graph(saved, options),
                             std::filesystem::path(path).replace_extension(), options);
}

}  // namespace tenon
