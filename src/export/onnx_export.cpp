#include "export/onnx_export.h"

#include "base/files.h"
#include "export/onnx_writer.h"
#include "formats/onnx/onnx_model.h"
#include "ir/nested.h"

namespace tenon {
namespace {

/// The first with dilated average pools, and the version of the format that came with it.
constexpr int opset = 19;
constexpr int format_version = 9;

void write_outermost(OnnxModelState& model, onnx::GraphMessage& message, const Graph& graph) {
  OnnxWriter writer(model, message);
  Compacts arguments;
  for (const Value input : graph.inputs()) {
    const std::string& label = *model.names.insert(input.produced_by<Input>()->label).first;
    arguments.push_back({writer.add_input(input.type(), label), input.shape()});
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (const Atom* const symbol = input.shape()[axis].as_atom()) {
        writer.define_as_extent(symbol->name, arguments.back().tensor, axis);
      }
    }
  }
  for (const Output& output : graph.outputs()) {
    model.names.insert(output.label);
  }
  const Compacts results = write_graph(writer, graph, arguments);
  std::unordered_set<std::string> written;
  for (std::size_t number = 0; number < results.size(); ++number) {
    const auto& [label, value] = graph.outputs()[number];
    if (written.insert(label).second) {
      writer.add_output(writer.expand(results[number], value.shape()), value.shape(), label);
    }
  }
}

/// Adds the constants that are read. With a `data` file, the large ones go there.
void add_initializers(const OnnxModelState& model, onnx::GraphMessage& graph, AtomicFile* data,
                      const std::string& data_name) {
  constexpr std::size_t page = 4096;
  std::size_t offset = 0;
  for (const auto& [name, value] : model.constants) {
    onnx::TensorMessage& message = *graph.add_initializer();
    message.set_name(name);
    message.set_data_type(onnx_type_code(value.type()));
    message.mutable_dims()->Add(value.shape().begin(), value.shape().end());
    if (data == nullptr || value.byte_size() < page) {
      message.set_raw_data(value.data(), value.byte_size());
      continue;
    }
    message.set_data_location(1);
    const std::map<std::string, std::string> entries{{"location", data_name},
                                                     {"offset", std::to_string(offset)},
                                                     {"length", std::to_string(value.byte_size())}};
    for (const auto& [key, text] : entries) {
      auto& entry = *message.add_external_data();
      entry.set_key(key);
      entry.set_value(text);
    }
    // Whole pages, so that a runtime can map them.
    const std::vector<std::byte> padding(-value.byte_size() % page);
    data->write(value.bytes());
    data->write(padding);
    offset += value.byte_size() + padding.size();
  }
}

}  // namespace

std::string export_onnx(const Graph& graph, const std::filesystem::path& data_path,
                        std::size_t max_bytes) {
  onnx::ModelMessage message;
  message.set_ir_version(format_version);
  message.set_producer_name("tenon");
  message.set_producer_version(TENON_VERSION);
  message.add_opset_import()->set_version(opset);
  message.mutable_graph()->set_name("model");
  OnnxModelState model;
  write_outermost(model, *message.mutable_graph(), copy_graph(graph));

  std::erase_if(model.constants,
                [&](const auto& entry) { return !model.read_names.contains(entry.first); });
  std::size_t bytes = message.ByteSizeLong();
  for (const auto& entry : model.constants) {
    bytes += entry.second.byte_size();
  }
  if (bytes <= max_bytes) {
    add_initializers(model, *message.mutable_graph(), nullptr, "");
    return message.SerializeAsString();
  }
  if (data_path.empty()) {
    throw error("its {} bytes do not fit in one ONNX file", bytes)
        .hint("save it to a path instead");
  }
  AtomicFile data(data_path);
  add_initializers(model, *message.mutable_graph(), &data, data_path.filename());
  data.flush();
  data.commit();
  return message.SerializeAsString();
}

}  // namespace tenon
