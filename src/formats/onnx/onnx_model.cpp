#include "formats/onnx/onnx_model.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "base/files.h"
#include "formats/node_limit.h"
#include "formats/onnx/flatten.h"
#include "formats/onnx/onnx_model.pb.h"
#include "formats/payload.h"

namespace tenon {
namespace {

using namespace onnx;  // NOLINT(google-build-using-namespace): the schema's own names
namespace fs = std::filesystem;

constexpr int64_t oldest_opset = 7;
constexpr int64_t newest_opset = 29;

struct ElementType {
  std::string_view name;
  std::optional<DataType> type;
};

/// In the order of their numbers.
constexpr std::array<ElementType, 27> element_types{{
    {"undefined"},
    {"float", DataType::f32},
    {"uint8", DataType::u8},
    {"int8", DataType::i8},
    {"uint16", DataType::u16},
    {"int16", DataType::i16},
    {"int32", DataType::i32},
    {"int64", DataType::i64},
    {"string"},
    {"bool", DataType::boolean},
    {"float16", DataType::f16},
    {"double", DataType::f64},
    {"uint32", DataType::u32},
    {"uint64", DataType::u64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DataType::bf16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
}};

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(const std::string& domain, const std::string& op,
                      const std::string& overload) {
  const std::string name = is_default_domain(domain) ? op : domain + "." + op;
  return overload.empty() ? name : name + ":" + overload;
}

std::size_t read_size(const std::string& text) {
  std::size_t value = 0;
  const char* const end = text.data() + text.size();
  if (const auto result = std::from_chars(text.data(), end, value);
      result.ptr != end || result.ec != std::errc{}) {
    throw error("'{}' is not a byte count", text);
  }
  return value;
}

Tensor read_listed(DataType type, const TensorMessage& message) {
  switch (type) {
    case DataType::f32:
      return listed_values(type, message.float_data());
    case DataType::f64:
      return listed_values(type, message.double_data());
    case DataType::i64:
      return listed_values(type, message.int64_data());
    case DataType::u32:
    case DataType::u64:
      return listed_values(type, message.uint64_data());
    default:
      return listed_values(type, message.int32_data());
  }
}

DataType read_element_type(const ValueMessage::Type& type) {
  if (type.has_sequence_type() || type.has_optional_type()) {
    throw error("{} are not supported", type.has_sequence_type() ? "sequences" : "optionals");
  }
  if (type.has_map_type()) {
    throw error("maps are not supported");
  }
  return onnx_element_type(type.tensor_type().elem_type());
}

NestedGraph::Port read_port(const ValueMessage& message) {
  const auto& type = message.type().tensor_type();
  DeclaredShape shape{.has_rank = type.has_shape()};
  for (const auto& axis : type.shape().dim()) {
    shape.axes.push_back({axis.has_dim_value() ? axis.dim_value() : -1, axis.dim_param()});
  }
  return {message.name(), shape};
}

ModelNode read_input(const ValueMessage& message) {
  ModelNode node{.name = message.name(), .op = "Placeholder", .outputs{message.name()}};
  node.attributes["dtype"] = read_or_defer([&] { return read_element_type(message.type()); });
  node.attributes["shape"] = read_port(message).shape;
  return node;
}

class GraphReader {
 public:
  explicit GraphReader(fs::path model) : model_(std::move(model)) {}

  const std::vector<fs::path>& data_files() const { return data_files_; }

  /// The inputs of the outermost graph become placeholders.
  NestedGraph read(GraphMessage& message, bool is_outermost) {
    NestedGraph graph;
    std::set<std::string> stored;
    const auto store = [&](const std::string& name, const auto& read_value) {
      ModelNode node{.name = name, .op = "Const", .outputs{name}};
      node.attributes["value"] = read_or_defer(read_value);
      graph.nodes.push_back({std::move(node)});
      stored.insert(name);
    };
    for (TensorMessage& tensor : *message.mutable_initializer()) {
      store(tensor.name(), [&] { return read_tensor(tensor); });
    }
    for (SparseTensorMessage& tensor : *message.mutable_sparse_initializer()) {
      store(tensor.values().name(), [&] { return read_sparse(tensor); });
    }
    for (const ValueMessage& input : message.input()) {
      // Older exporters list their weights as inputs too.
      if (stored.contains(input.name())) {
        continue;
      }
      if (is_outermost) {
        graph.nodes.push_back({read_input(input)});
      } else {
        graph.inputs.push_back(read_port(input));
      }
    }
    for (NodeMessage& node : *message.mutable_node()) {
      graph.nodes.push_back(read_node(node));
    }
    for (const ValueMessage& output : message.output()) {
      graph.outputs.push_back(read_port(output));
    }
    return graph;
  }

  LocalFunction read(FunctionMessage& message) {
    LocalFunction function;
    for (const std::string& name : message.input()) {
      function.body.inputs.push_back({name});
    }
    for (NodeMessage& node : *message.mutable_node()) {
      function.body.nodes.push_back(read_node(node));
    }
    for (const std::string& name : message.output()) {
      function.body.outputs.push_back({name});
    }
    for (AttributeMessage& attribute : *message.mutable_attribute_proto()) {
      function.defaults[attribute.name()] =
          read_or_defer([&] { return read_attribute(attribute); });
    }
    return function;
  }

 private:
  NestedNode read_node(NodeMessage& message) {
    NestedNode nested{{.name = message.name(),
                       .op = qualified(message.domain(), message.op_type(), message.overload()),
                       .inputs{message.input().begin(), message.input().end()},
                       .outputs{message.output().begin(), message.output().end()}}};
    ModelNode& node = nested.node;
    for (const std::string& output : node.outputs) {
      node.name = node.name.empty() ? output : node.name;
    }
    for (AttributeMessage& attribute : *message.mutable_attribute()) {
      const std::string& name = attribute.name();
      if (!attribute.ref_attr_name().empty()) {
        nested.references[name] = attribute.ref_attr_name();
      } else if (attribute.has_g()) {
        nested.graphs[name] = std::make_shared<NestedGraph>(read(*attribute.mutable_g(), false));
      } else {
        node.attributes[name] = read_or_defer([&] { return read_attribute(attribute); });
      }
    }
    return nested;
  }

  AttributeValue read_attribute(AttributeMessage& message) {
    switch (message.type()) {
      case AttributeMessage::FLOAT:
        return double{message.f()};
      case AttributeMessage::INT:
        return message.i();
      case AttributeMessage::STRING:
        return message.s();
      case AttributeMessage::TENSOR:
        return read_tensor(*message.mutable_t());
      case AttributeMessage::SPARSE_TENSOR:
        return read_sparse(*message.mutable_sparse_tensor());
      case AttributeMessage::FLOATS:
        return std::vector<double>(message.floats().begin(), message.floats().end());
      case AttributeMessage::INTS:
        return Extents(message.ints().begin(), message.ints().end());
      case AttributeMessage::STRINGS:
        return std::vector<std::string>(message.strings().begin(), message.strings().end());
      default:
        throw error("it has no value of a kind that Tenon reads");
    }
  }

  StoredTensor read_tensor(TensorMessage& message) {
    const DataType type = onnx_element_type(message.data_type());
    const Extents shape(message.dims().begin(), message.dims().end());
    if (message.data_location() == 1) {
      return {read_external(type, shape, message), shape};
    }
    if (message.has_raw_data()) {
      return {adopt_bytes(type, shape, std::move(*message.mutable_raw_data())), shape};
    }
    return {read_listed(type, message).reshaped(shape), shape};
  }

  /// Each value has one row-major offset, or a coordinate for each axis.
  StoredTensor read_sparse(SparseTensorMessage& message) {
    const Extents shape(message.dims().begin(), message.dims().end());
    const Tensor values = read_tensor(*message.mutable_values()).listed;
    const Tensor indices = read_tensor(*message.mutable_indices()).listed;
    const Extents limits = indices.shape().size() == 1 ? Extents{product(shape)} : shape;
    const auto coordinates = indices.to_vector<int64_t>();
    if (indices.size() != values.size() * count_of(limits)) {
      throw error("{} indices do not fit {} sparse values", indices.size(), values.size());
    }
    Tensor dense(values.type(), shape);
    const std::size_t size = size_of(values.type());
    auto coordinate = coordinates.begin();
    for (int64_t number = 0; number < values.size(); ++number) {
      int64_t offset = 0;
      for (const int64_t limit : limits) {
        if (*coordinate < 0 || *coordinate >= limit) {
          throw error("the sparse index {} lies outside {}", *coordinate, shape);
        }
        offset = offset * limit + *coordinate++;
      }
      std::copy_n(values.data() + number * size, size, dense.data() + offset * size);
    }
    return {dense, shape};
  }

  Tensor read_external(DataType type, const Extents& shape, const TensorMessage& message) {
    std::map<std::string, std::string> entries{{"offset", "0"}};
    for (const auto& entry : message.external_data()) {
      entries[entry.key()] = entry.value();
    }
    return located(fmt::format("the external data file '{}'", entries["location"]), [&] {
      const std::span<const std::byte> file = open_external(entries["location"]).bytes();
      const std::size_t offset = read_size(entries["offset"]);
      const std::size_t length = entries.contains("length")
                                     ? read_size(entries["length"])
                                     : checked_element_count(shape) * size_of(type);
      if (offset > file.size() || length > file.size() - offset) {
        throw error("it is cut short: it has {} bytes, and {} are expected from byte {} on",
                    file.size(), length, offset);
      }
      return Tensor::from_bytes(type, shape, file.subspan(offset, length));
    });
  }

  const MappedFile& open_external(const std::string& location) {
    if (model_.empty()) {
      throw error("a model read from memory has no folder to find it in");
    }
    // Links are followed first, or one could bring any of the user's files into an engine. That
    // takes a path that exists: "missing/../link" would be shortened to a link not yet followed.
    std::error_code failure;
    const fs::path target = fs::canonical(model_.parent_path() / location, failure);
    if (failure) {
      throw error("cannot open it: {}", failure.message());
    }
    const auto lies_in = [&](const fs::path& parent) {
      const fs::path relative = target.lexically_relative(parent);
      return !relative.empty() && *relative.begin() != "..";
    };
    // The model may be a link itself, as in a download cache, with its data beside its target.
    if (!lies_in(fs::canonical(fs::absolute(model_).parent_path(), failure)) &&
        !lies_in(fs::canonical(model_, failure).parent_path())) {
      throw error("it lies outside the model's folder, so Tenon does not read it");
    }
    if (!files_.contains(location)) {
      data_files_.push_back(target);
    }
    return files_.try_emplace(location, target).first->second;
  }

  fs::path model_;
  std::map<std::string, MappedFile> files_;
  std::vector<fs::path> data_files_;
};

}  // namespace

DataType onnx_element_type(int64_t code) {
  if (code < 0 || code >= count_of(element_types)) {
    throw error("ONNX's element type number {} is not supported", code);
  }
  const auto& [name, type] = element_types[code];
  if (!type) {
    throw error("the element type {} is not supported", name);
  }
  return *type;
}

int onnx_type_code(DataType type) {
  return static_cast<int>(std::ranges::find(element_types, type, &ElementType::type) -
                          element_types.begin());
}

ModelGraph read_onnx(std::string_view bytes, const fs::path& path) {
  ModelMessage message;
  if (!parse_within_limits(bytes, message) || !message.has_graph()) {
    throw error(
        "it is damaged or cut short, or is neither an ONNX model nor a TensorFlow GraphDef");
  }
  // A model that uses only other domains is then refused by the names of its ops.
  int64_t opset = newest_opset;
  for (const auto& operator_set : message.opset_import()) {
    opset = is_default_domain(operator_set.domain()) ? operator_set.version() : opset;
  }
  if (opset < oldest_opset || opset > newest_opset || message.opset_import().empty()) {
    throw error("it uses ONNX opset {}, and Tenon reads {} to {}",
                message.opset_import().empty() ? 1 : opset, oldest_opset, newest_opset)
        .hint("export it again with one of those, or use onnx.version_converter");
  }
  GraphReader reader(path);
  LocalFunctions functions;
  for (FunctionMessage& function : *message.mutable_functions()) {
    functions[qualified(function.domain(), function.name(), function.overload())] =
        reader.read(function);
  }
  ModelGraph model = flatten(reader.read(*message.mutable_graph(), true), functions, opset);
  model.files = reader.data_files();
  return model;
}

}  // namespace tenon
