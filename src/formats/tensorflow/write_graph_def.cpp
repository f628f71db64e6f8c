#include <google/protobuf/text_format.h>

#include <algorithm>
#include <climits>
#include <ranges>
#include <set>

#include "base/overloaded.h"
#include "formats/edit.h"
#include "formats/tensorflow/messages.h"

namespace tenon {
namespace {

using namespace tensorflow;  // NOLINT(google-build-using-namespace): the schema's own names

ElementType write_type(DataType type) {
  return std::ranges::find(element_types(), type, &std::pair<ElementType, DataType>::second)->first;
}

void write_shape(const DeclaredShape& shape, ShapeMessage& message) {
  message.set_unknown_rank(!shape.has_rank);
  for (const DeclaredExtent& axis : shape.axes) {
    message.add_dim()->set_size(std::max<int64_t>(axis.extent, -1));
  }
}

void write_tensor(const StoredTensor& tensor, TensorMessage& message) {
  const DataType type = tensor.listed.type();
  message.set_dtype(write_type(type));
  write_shape(declared_shape(tensor.shape), *message.mutable_tensor_shape());
  // Initial states and masks are often one value, which stays one.
  if (tensor.listed.size() == 1 && type == DataType::f32) {
    message.add_float_val(tensor.listed.values<float>().front());
  } else if (tensor.listed.size() == 1 && type == DataType::i32) {
    message.add_int_val(tensor.listed.values<std::int32_t>().front());
  } else {
    const Tensor whole = tensor.whole();
    message.set_tensor_content(whole.data(), whole.byte_size());
  }
}

void write_attribute(const AttributeValue& value, AttributeMessage& message) {
  const auto each = [&](const auto& items, const auto& add) {
    AttributeMessage::List& list = *message.mutable_list();
    for (const auto& item : items) {
      add(list, item);
    }
  };
  using List = AttributeMessage::List;
  std::visit(
      Overloaded{
          [&](int64_t number) { message.set_i(number); },
          [&](double number) { message.set_f(static_cast<float>(number)); },
          [&](bool truth) { message.set_b(truth); },
          [&](const std::string& text) { message.set_s(text); },
          [&](DataType type) { message.set_type(write_type(type)); },
          [&](const DeclaredShape& shape) { write_shape(shape, *message.mutable_shape()); },
          [&](const StoredTensor& tensor) { write_tensor(tensor, *message.mutable_tensor()); },
          [&](const Extents& items) { each(items, std::mem_fn(&List::add_i)); },
          [&](const std::vector<double>& items) { each(items, std::mem_fn(&List::add_f)); },
          [&](const std::vector<bool>& items) { each(items, std::mem_fn(&List::add_b)); },
          [&](const std::vector<std::string>& items) {
            each(items, [](List& list, const std::string& text) { list.add_s(text); });
          },
          [&](const std::vector<DataType>& items) {
            each(items, [](List& list, DataType type) { list.add_type(write_type(type)); });
          },
          [&](const std::vector<DeclaredShape>& items) {
            each(items, [](List& list, const auto& one) { write_shape(one, *list.add_shape()); });
          },
          [&](const std::vector<StoredTensor>& items) {
            each(items, [](List& list, const auto& one) { write_tensor(one, *list.add_tensor()); });
          },
          [&](const Unreadable& kept) { message.ParseFromString(kept.original); }},
      value);
}

/// TensorFlow wants each node to state its operands' types. Tenon does not, so the nodes that come
/// from UFF, from inlined calls and from edits lack them.
class TypeCompleter {
 public:
  explicit TypeCompleter(ModelGraph& model)
      : model_(model), index_(model), types_(model.nodes.size()) {}

  void run() {
    for (ModelNode& node : model_.nodes) {
      freeze(node);
    }
    const std::vector<std::vector<int>> readers = readers_of(model_, index_);
    std::vector<int> pending = first_integers(count_of(model_.nodes));
    for (std::size_t next = 0; next < pending.size(); ++next) {
      const int number = pending[next];
      const std::optional<DataType> type =
          types_[number] ? std::nullopt : result_type(model_.nodes[number]);
      if (type) {
        types_[number] = type;
        std::ranges::copy(readers[number], std::back_inserter(pending));
      }
    }
    for (ModelNode& node : model_.nodes) {
      complete(node);
    }
  }

 private:
  /// Variables are constants by now, and calls are copies.
  void freeze(ModelNode& node) const {
    const auto become = [&](const char* op, AttributeMap attributes) {
      node.op = op;
      node.attributes = std::move(attributes);
    };
    const auto* const batch_rank = node.find_attribute<int64_t>("batch_dims");
    if (node.op == "ReadVariableOp" ||
        (node.op == "Identity" && node.find_attribute<Unreadable>("T") != nullptr &&
         constant_behind(model_, index_, node.name) != nullptr)) {
      become("Identity", {});
    } else if (node.op == "ResourceGather" && (batch_rank == nullptr || *batch_rank == 0)) {
      become("Gather", {});
    } else if (node.op == "IdentityN" && node.attributes.contains("Tout")) {
      become("IdentityN", {{"T", node.attributes.at("Tout")}});
    } else if (const auto* const value = node.find_attribute<StoredTensor>("value");
               value != nullptr && node.op == "Const") {
      AttributeMap kept{{"value", *value}, {"dtype", value->listed.type()}};
      kept.insert(node.attributes.extract(restored_variable));
      kept.insert(node.attributes.extract(quantized_attributes));
      become("Const", std::move(kept));
    }
  }

  std::optional<DataType> type_of(const ModelNode& node, int input) const {
    const auto tensor = input < count_of(node.inputs)
                            ? origin_of(model_, index_, node.inputs[input])
                            : std::nullopt;
    if (tensor && tensor->port == 1 && model_.nodes[tensor->node].op.starts_with("TopK")) {
      return DataType::i32;
    }
    return tensor ? types_[tensor->node] : std::nullopt;
  }

  std::optional<DataType> result_type(const ModelNode& node) const {
    static const std::set<std::string_view> predicates{
        "All",   "Any",   "Equal", "Greater",   "GreaterEqual", "IsFinite",
        "IsInf", "IsNan", "Less",  "LessEqual", "NotEqual"};
    if (predicates.contains(node.op)) {
      return DataType::boolean;
    }
    const auto stated = [&](std::initializer_list<const char*> names) -> std::optional<DataType> {
      for (const char* const name : names) {
        if (const auto* const type = node.find_attribute<DataType>(name)) {
          return *type;
        }
      }
      return std::nullopt;
    };
    if (const auto type = stated({"DstT", "out_type", "output_type", "dtype"})) {
      return type;
    }
    if (node.op == "ArgMax" || node.op == "ArgMin" || node.op == "Where") {
      return DataType::i64;
    }
    if (node.op == "Shape" || node.op == "Size" || node.op == "Rank" ||
        node.op.starts_with("NonMaxSuppression")) {
      return DataType::i32;
    }
    if (const auto type = stated({"Tparams", "T"})) {
      return type;
    }
    return type_of(node, node.op == "Conv2DBackpropInput" ? 1 : 0);
  }

  void complete(ModelNode& node) const {
    static const std::map<std::string_view, std::vector<const char*>> by_input{
        {"Conv2DBackpropInput", {nullptr, "T"}},
        {"Gather", {"Tparams", "Tindices"}},
        {"GatherV2", {"Tparams", "Tindices", "Taxis"}},
        {"Pad", {"T", "Tpaddings"}},
        {"Reshape", {"T", "Tshape"}},
        {"StridedSlice", {"T", "Index"}},
        {"Transpose", {"T", "Tperm"}}};
    const auto listed = by_input.find(node.op);
    const bool is_typed = std::ranges::any_of(node.attributes, [](const auto& entry) {
      return entry.first.starts_with('T') || entry.first == "SrcT" || entry.first == "dtype";
    });
    if (is_typed || node.op.starts_with("Logical") || node.op == "LoopCond" ||
        node.op == "IdentityN") {
      return;
    }
    int input = 0;
    for (const char* const name : listed != by_input.end() ? listed->second : std::vector{"T"}) {
      if (const std::optional<DataType> type = type_of(node, input++); type && name != nullptr) {
        node.attributes.try_emplace(name, *type);
      }
    }
    if (node.op == "ConcatV2" || node.op == "Pack" || node.op == "AddN") {
      const bool ends_in_axis = node.op == "ConcatV2" && !node.attributes.contains("axis");
      node.attributes.try_emplace("N", int64_t{count_of(node.inputs) - (ends_in_axis ? 1 : 0)});
    }
  }

  ModelGraph& model_;
  TensorIndex index_;
  std::vector<std::optional<DataType>> types_;
};

void requantize(AttributeMessage& message) {
  const auto quantized = [](ElementType plain) {
    const auto latest_first = element_types() | std::views::reverse;
    return std::ranges::find(latest_first, read_type(plain),
                             &std::pair<ElementType, DataType>::second)
        ->first;
  };
  if (message.has_tensor()) {
    message.mutable_tensor()->set_dtype(quantized(message.tensor().dtype()));
  } else if (message.has_type()) {
    message.set_type(quantized(message.type()));
  }
}

void write_node(const ModelNode& node, NodeMessage& message) {
  message.set_name(node.name);
  message.set_op(node.op);
  for (const std::string& input : node.inputs) {
    message.add_input(input);
  }
  for (const std::string& control : node.controls) {
    message.add_input(fmt::format("^{}", control.substr(0, control.rfind(':'))));
  }
  for (const auto& [name, value] : node.attributes) {
    const auto* const lost = std::get_if<Unreadable>(&value);
    if (lost != nullptr && lost->original.empty() && !name.starts_with('_')) {
      throw error("attribute '{}': {}", name, lost->reason);
    }
    if (name != string_elements && name != loose_shape && name != quantized_attributes) {
      NodeMessage::Entry& entry = *message.add_attr();
      entry.set_key(fmt::format("{}{}", name.starts_with("tenon.") ? "_" : "", name));
      write_attribute(value, *entry.mutable_value());
      const auto* const quantized = node.find_attribute<Names>(quantized_attributes);
      if (quantized != nullptr && std::ranges::contains(*quantized, name)) {
        requantize(*entry.mutable_value());
      }
    }
  }
}

}  // namespace

std::string serialize_message(const google::protobuf::Message& message, Encoding encoding) {
  const auto require_readable = [](std::size_t bytes) {
    if (bytes > INT_MAX) {
      throw error("it would take {} bytes, and protobuf files end at 2 GiB", bytes);
    }
  };
  require_readable(message.ByteSizeLong());
  if (encoding == Encoding::binary) {
    return message.SerializeAsString();
  }
  std::string text;
  google::protobuf::TextFormat::PrintToString(message, &text);
  require_readable(text.size());
  return text;
}

std::string encode_attribute(const AttributeValue& value) {
  AttributeMessage message;
  write_attribute(value, message);
  return message.SerializeAsString();
}

std::string write_graph_def(const ModelGraph& model, Encoding encoding) {
  ModelGraph plain = with_keys_as_names(model);
  Names roots = plain.outputs;
  for (const ModelNode& node : plain.nodes) {
    if (plain.outputs.empty() && !node.is_inlined) {
      roots.push_back(node.name);
    }
  }
  keep_nodes(plain, needed_for(plain, TensorIndex(plain), roots, true));
  TypeCompleter(plain).run();
  GraphMessage graph;
  for (const ModelNode& node : plain.nodes) {
    located(location_of(node), [&] { write_node(node, *graph.add_node()); });
  }
  // The first in which a placeholder's empty shape means a scalar.
  graph.mutable_versions()->set_producer(22);
  return serialize_message(graph, encoding);
}

}  // namespace tenon
