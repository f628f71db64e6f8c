#include "formats/tensorflow/graph_def.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include "formats/node_limit.h"
#include "formats/payload.h"
#include "formats/tensorflow/functions.h"
#include "formats/tensorflow/messages.h"

namespace tenon {
namespace {

using namespace tensorflow;  // NOLINT(google-build-using-namespace): the schema's own names

DeclaredShape read_shape(const ShapeMessage& message) {
  DeclaredShape shape{.has_rank = !message.unknown_rank()};
  for (const auto& dimension : message.dim()) {
    shape.axes.push_back({dimension.size()});
  }
  return shape;
}

Tensor read_listed(DataType type, const TensorMessage& message) {
  switch (type) {
    case DataType::f16:
    case DataType::bf16:
      return listed_values(type, message.half_val());
    case DataType::f32:
      return listed_values(type, message.float_val());
    case DataType::f64:
      return listed_values(type, message.double_val());
    case DataType::i64:
      return listed_values(type, message.int64_val());
    case DataType::u32:
      return listed_values(type, message.uint32_val());
    case DataType::u64:
      return listed_values(type, message.uint64_val());
    case DataType::boolean:
      return listed_values(type, message.bool_val());
    default:
      return listed_values(type, message.int_val());
  }
}

StoredTensor read_tensor(TensorMessage& message) {
  const DataType type = read_type(message.dtype());
  const Extents shape = read_extents(message.tensor_shape());
  const int64_t count = checked_element_count(shape);
  if (!message.tensor_content().empty()) {
    return {adopt_bytes(type, shape, std::move(*message.mutable_tensor_content())), shape};
  }
  const Tensor listed = read_listed(type, message);
  if (listed.size() > count) {
    throw error("a tensor of shape {} lists {} values", shape, listed.size());
  }
  return {listed.size() == 0 && count > 0 ? Tensor(type, {1}) : listed, shape};
}

template <typename Items, typename Read>
auto read_each(Items&& items, const Read& read) {  // NOLINT(*-missing-std-forward): const or not
  std::vector<decltype(read(*items.begin()))> values;
  values.reserve(items.size());
  for (auto&& item : items) {
    values.push_back(read(item));
  }
  return values;
}

AttributeValue read_list(AttributeMessage::List& list) {
  if (list.type_size() > 0) {
    return read_each(list.type(), [](int type) { return read_type(ElementType(type)); });
  }
  if (list.shape_size() > 0) {
    return read_each(list.shape(), read_shape);
  }
  if (list.tensor_size() > 0) {
    return read_each(*list.mutable_tensor(), read_tensor);
  }
  if (list.b_size() > 0) {
    return std::vector<bool>(list.b().begin(), list.b().end());
  }
  if (list.s_size() > 0) {
    return std::vector<std::string>(list.s().begin(), list.s().end());
  }
  if (list.func_size() > 0) {
    return read_each(list.func(), [](const auto& function) { return function.name(); });
  }
  if (list.f_size() > 0) {
    return std::vector<double>(list.f().begin(), list.f().end());
  }
  return Extents(list.i().begin(), list.i().end());
}

AttributeValue read_attribute(AttributeMessage& message) {
  switch (message.value_case()) {
    case AttributeMessage::kList:
      return read_list(*message.mutable_list());
    case AttributeMessage::kS:
      return message.s();
    case AttributeMessage::kI:
      return message.i();
    case AttributeMessage::kF:
      return double{message.f()};
    case AttributeMessage::kB:
      return message.b();
    case AttributeMessage::kType:
      return read_type(message.type());
    case AttributeMessage::kShape:
      return read_shape(message.shape());
    case AttributeMessage::kFunc:
      return message.func().name();
    case AttributeMessage::kTensor:
      return read_tensor(*message.mutable_tensor());
    default:
      throw error("it has no value of a kind that Tenon reads");
  }
}

AttributeValue read_or_keep(AttributeMessage& message) {
  AttributeValue value = read_or_defer([&] { return read_attribute(message); });
  if (auto* const unreadable = std::get_if<Unreadable>(&value)) {
    unreadable->original = message.SerializeAsString();
  }
  return value;
}

/// Before GraphDef version 22, a placeholder's empty shape meant "unknown", not "scalar".
void upgrade_placeholder(ModelNode& node, int version) {
  const auto attribute = node.attributes.find("shape");
  if (version >= 22 || node.op != "Placeholder" || attribute == node.attributes.end()) {
    return;
  }
  if (auto* const shape = std::get_if<DeclaredShape>(&attribute->second)) {
    shape->has_rank = !shape->axes.empty();
  }
}

bool is_quantized(ElementType type) { return ElementType_Name(type).starts_with("DT_Q"); }

ModelNode read_node(NodeMessage& message) {
  std::vector<std::string> quantized;
  ModelNode node{message.name(), message.op()};
  for (const std::string& name : message.input()) {
    if (name.starts_with('^')) {
      node.controls.push_back(name.substr(1));
    } else {
      node.inputs.push_back(name);
    }
  }
  for (auto& entry : *message.mutable_attr()) {
    if (const auto& strings = entry.value().tensor().string_val(); !strings.empty()) {
      node.attributes[string_elements] = std::vector<std::string>(strings.begin(), strings.end());
    }
    if (is_quantized(entry.value().type()) || is_quantized(entry.value().tensor().dtype())) {
      quantized.push_back(entry.key());
    }
    // TensorFlow lets pass an attribute that it does not know if it starts with an underscore.
    const std::string name = entry.key().substr(entry.key().starts_with("_tenon.") ? 1 : 0);
    node.attributes[name] = read_or_keep(*entry.mutable_value());
  }
  if (!quantized.empty()) {
    node.attributes[quantized_attributes] = quantized;
  }
  return node;
}

LibraryFunction read_function(FunctionMessage& message) {
  LibraryFunction function;
  for (const auto& parameter : message.signature().input_arg()) {
    function.parameters.push_back(parameter.name());
  }
  for (NodeMessage& node : *message.mutable_node_def()) {
    function.nodes.push_back(read_node(node));
  }
  std::map<std::string, std::string> returned;
  for (const auto& entry : message.ret()) {
    returned[entry.key()] = entry.value();
  }
  for (const auto& result : message.signature().output_arg()) {
    function.results.push_back(returned[result.name()]);
  }
  for (const auto& entry : message.control_ret()) {
    function.effects.push_back(entry.value());
  }
  return function;
}

struct FirstError : google::protobuf::io::ErrorCollector {
  std::string text;

  void AddError(int line, int /*column*/, const std::string& message) override {
    if (text.empty()) {
      text = fmt::format("line {}: {}", line + 1, message);
    }
  }
};

}  // namespace

void parse_message(std::string_view bytes, Encoding encoding, std::string_view format,
                   google::protobuf::Message& message) {
  if (encoding == Encoding::binary) {
    if (!parse_within_limits(bytes, message)) {
      throw error("it is damaged or cut short, or is not {}", format);
    }
    return;
  }
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (bytes.starts_with(byte_order_mark)) {
    bytes.remove_prefix(byte_order_mark.size());
  }
  FirstError failure;
  google::protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.RecordErrorsTo(&failure);
  parser.SetRecursionLimit(100);
  google::protobuf::io::ArrayInputStream stream(bytes.data(), count_of(bytes));
  if (!parser.Parse(&stream, &message)) {
    throw error("it is text, but not {}: {}", format, failure.text);
  }
  refuse_too_many_nodes(message.SerializeAsString(), *message.GetDescriptor());
}

const std::vector<std::pair<ElementType, DataType>>& element_types() {
  static const std::vector<std::pair<ElementType, DataType>> known{
      {DT_HALF, DataType::f16},     {DT_BFLOAT16, DataType::bf16}, {DT_FLOAT, DataType::f32},
      {DT_DOUBLE, DataType::f64},   {DT_INT8, DataType::i8},       {DT_INT16, DataType::i16},
      {DT_INT32, DataType::i32},    {DT_INT64, DataType::i64},     {DT_UINT8, DataType::u8},
      {DT_UINT16, DataType::u16},   {DT_UINT32, DataType::u32},    {DT_UINT64, DataType::u64},
      {DT_BOOL, DataType::boolean}, {DT_QINT8, DataType::i8},      {DT_QUINT8, DataType::u8},
      {DT_QINT16, DataType::i16},   {DT_QUINT16, DataType::u16},   {DT_QINT32, DataType::i32}};
  return known;
}

DataType read_type(ElementType type) {
  const auto found =
      std::ranges::find(element_types(), type, &std::pair<ElementType, DataType>::first);
  if (found == element_types().end()) {
    throw error("the element type {} ({}) is not supported", ElementType_Name(type),
                static_cast<int>(type));
  }
  return found->second;
}

Extents read_extents(const ShapeMessage& message) {
  Extents extents;
  for (const auto& dimension : message.dim()) {
    extents.push_back(dimension.size());
  }
  return extents;
}

ModelGraph read_graph(GraphMessage& graph) {
  if (graph.node().empty()) {
    throw error("it is not a model: read as a TensorFlow GraphDef, it has no nodes");
  }
  ModelGraph model{.dialect = Dialect::tensorflow};
  for (NodeMessage& message : *graph.mutable_node()) {
    upgrade_placeholder(model.nodes.emplace_back(read_node(message)), graph.versions().producer());
  }
  FunctionLibrary library;
  for (FunctionMessage& function : *graph.mutable_library()->mutable_function()) {
    library[function.signature().name()] = read_function(function);
  }
  inline_calls(model, library);
  return model;
}

AttributeValue decode_attribute(std::string_view bytes) {
  AttributeMessage message;
  parse_message(bytes, Encoding::binary, "an attribute", message);
  return read_or_keep(message);
}

ModelGraph read_graph_def(std::string_view bytes, Encoding encoding) {
  GraphMessage graph;
  parse_message(bytes, encoding,
                encoding == Encoding::text ? "a TensorFlow GraphDef" : "a TensorFlow or ONNX model",
                graph);
  return read_graph(graph);
}

}  // namespace tenon
