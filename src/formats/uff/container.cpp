// UFF's bytes, to and from a model with UFF's own ops.
//
// Tenon's files have the optional descriptor "tenon". In them an input may be `node:port`, and what
// a field cannot hold exactly is also in `extra_fields`, as the bytes of TensorFlow's AttrValue.
#include <algorithm>
#include <array>
#include <climits>

#include "base/hash.h"
#include "base/overloaded.h"
#include "formats/edit.h"
#include "formats/tensorflow/messages.h"
#include "formats/uff/uff.h"
#include "formats/uff/uff.pb.h"

namespace tenon {
namespace {

using uff::Data;
using uff::Field;
using uff::MetaGraphMessage;
using uff::NodeMessage;

constexpr std::string_view own_extension = "tenon";
constexpr const char* controls_field = "tenon.controls";
constexpr std::string_view use_graph_def = "import the GraphDef that it was made from instead";

using TypeCode = std::pair<int, DataType>;
constexpr std::array<TypeCode, 6> type_codes{{{uff::DT_INT8, DataType::i8},
                                              {uff::DT_INT16, DataType::i16},
                                              {uff::DT_INT32, DataType::i32},
                                              {uff::DT_INT64, DataType::i64},
                                              {uff::DT_FLOAT16, DataType::f16},
                                              {uff::DT_FLOAT32, DataType::f32}}};
/// What NVIDIA's converter wrote for all other types.
constexpr int foreign_type = 7;

/// In an order, this follows the first spatial axis and stands for the others.
constexpr int64_t and_so_on = INT_MAX;
constexpr int any_rank = -1;

DataType read_type_code(int code) {
  const auto* const found = std::ranges::find(type_codes, code, &TypeCode::first);
  if (found == type_codes.end()) {
    throw error("UFF has no bool, unsigned, double or string type, so the converter lost it; {}",
                use_graph_def);
  }
  return found->second;
}

uff::ElementType type_code(DataType type) {
  const auto* const found = std::ranges::find(type_codes, type, &TypeCode::second);
  return static_cast<uff::ElementType>(found != type_codes.end() ? found->first : foreign_type);
}

std::string read_order(const uff::Orders& message) {
  if (message.orders().empty()) {
    throw error("an order is empty");
  }
  const auto& positions = message.orders(0).value().val();
  std::string order;
  int64_t last_spatial = 1;
  for (const int64_t position : positions) {
    if (position == 0 || position == 1) {
      order += position == 0 ? '0' : '1';
    } else if (position <= std::exchange(last_spatial, position)) {
      throw error("the order {} does not have its spatial axes in ascending order", positions);
    } else if (!order.ends_with('+')) {
      order += '+';
    }
  }
  return order;
}

void write_order(const std::string& order, uff::Orders& message) {
  uff::Orders::Entry& entry = *message.add_orders();
  entry.set_key(any_rank);
  for (const char axis : order) {
    entry.mutable_value()->add_val(axis == '+' ? 2 : axis - '0');
    if (axis == '+') {
      entry.mutable_value()->add_val(and_so_on);
    }
  }
}

class Reader {
 public:
  explicit Reader(std::shared_ptr<const MetaGraphMessage> file) : file_(std::move(file)) {
    for (const Field& entry : file_->referenced_data()) {
      referenced_[entry.key()] = &entry.value();
    }
    is_lossy_ = std::ranges::none_of(file_->descriptors(), [](const auto& extension) {
      return extension.id() == own_extension;
    });
  }

  bool is_lossy() const { return is_lossy_; }

  ModelNode read(const NodeMessage& message) const {
    ModelNode node{
        message.id(), message.operation(), {message.inputs().begin(), message.inputs().end()}};
    for (const Field& field : message.fields()) {
      node.attributes[field.key()] = read_or_defer([&] { return read(resolved(field.value())); });
    }
    for (const Field& field : message.extra_fields()) {
      if (field.key() == controls_field) {
        node.controls.assign(field.value().s_list().val().begin(),
                             field.value().s_list().val().end());
      } else if (!is_lossy_) {
        node.attributes[field.key()] = decode_attribute(field.value().blob());
      }
    }
    if (node.op == "Const") {
      node.attributes = {{"value", read_or_defer([&] { return read_constant(node); })}};
    }
    return node;
  }

 private:
  const Data& resolved(const Data& start) const {
    constexpr int max_depth = 32;
    const Data* data = &start;
    for (int depth = 0; data->has_ref(); ++depth) {
      const auto found = referenced_.find(data->ref());
      if (found == referenced_.end() || depth == max_depth) {
        throw error("it refers to '{}', which {}", data->ref(),
                    depth == max_depth ? "refers to itself" : "is not in the file");
      }
      data = found->second;
    }
    return *data;
  }

  /// Under Python 3 the converter wrote the printed form of a bytes object.
  std::string unquoted(const std::string& text) const {
    const bool is_quoted = text.size() >= 3 && text[0] == 'b' &&
                           (text[1] == '\'' || text[1] == '"') && text.back() == text[1];
    return is_lossy_ && is_quoted ? text.substr(2, text.size() - 3) : text;
  }

  template <typename T, typename Items, typename Convert = std::identity>
  static std::vector<T> each(const Items& items, const Convert& convert = {}) {
    std::vector<T> values;
    std::ranges::transform(items.val(), std::back_inserter(values), convert);
    return values;
  }

  AttributeValue read(const Data& data) const {
    switch (data.value_case()) {
      case Data::kS:
        return unquoted(data.s());
      case Data::kSList:
        return each<std::string>(data.s_list(), [&](const auto& text) { return unquoted(text); });
      case Data::kD:
        return data.d();
      case Data::kDList:
        return each<double>(data.d_list());
      case Data::kB:
        return data.b();
      case Data::kBList:
        return each<bool>(data.b_list());
      case Data::kI:
        return data.i();
      case Data::kIList:
        return each<int64_t>(data.i_list());
      case Data::kBlob: {
        const Extents shape{std::ssize(data.blob())};
        return StoredTensor{Tensor(DataType::u8, shape, data.blob().data(), file_), shape};
      }
      case Data::kDtype:
        return read_type_code(data.dtype());
      case Data::kDtypeList:
        return each<DataType>(data.dtype_list(), read_type_code);
      case Data::kDimOrders:
        return Names{read_order(data.dim_orders())};
      case Data::kDimOrdersList:
        return each<std::string>(data.dim_orders_list(), read_order);
      default:
        throw error("UFF cannot hold its value, so the converter lost it; {}", use_graph_def);
    }
  }

  StoredTensor read_constant(const ModelNode& node) const {
    const Tensor& blob = required_attribute<StoredTensor>(node, "values").listed;
    const std::string_view text(reinterpret_cast<const char*>(blob.data()), blob.byte_size());
    if (text.starts_with("(...") && text.ends_with(" bytes skipped...)")) {
      throw error("the weights were elided from this text form of a UFF file; use the .uff file");
    }
    const auto type = required_attribute<DataType>(node, "dtype");
    const auto* const given = node.find_attribute<Extents>("shape");
    const Extents shape = given != nullptr ? *given : Extents{};
    if (is_lossy_ && shape == Extents{0} && (type == DataType::i64 || type == DataType::f16)) {
      throw error("the converter lost the value of this {} constant; {}", type, use_graph_def);
    }
    if (type == DataType::boolean ||
        blob.byte_size() != checked_element_count(shape) * size_of(type)) {
      return {Tensor::from_bytes(type, shape, blob.bytes()), shape};
    }
    return {Tensor(type, shape, blob.data(), file_), shape};
  }

  std::shared_ptr<const MetaGraphMessage> file_;
  std::unordered_map<std::string_view, const Data*> referenced_;
  bool is_lossy_;
};

/// Writes the nearest that a field has, and returns whether that is exact.
bool write_data(const AttributeValue& value, Data& data) {
  const auto fill = [](auto* list, const auto& items) {
    for (const auto& item : items) {
      list->add_val(item);
    }
    return true;
  };
  const auto is_native = [](DataType type) { return type_code(type) != foreign_type; };
  return std::visit(
      Overloaded{
          [&](int64_t number) { return data.set_i(number), true; },
          [&](double number) { return data.set_d(number), true; },
          [&](bool truth) { return data.set_b(truth), true; },
          [&](const std::string& text) { return data.set_s(text), true; },
          [&](DataType type) { return data.set_dtype(type_code(type)), is_native(type); },
          [&](const Extents& items) { return fill(data.mutable_i_list(), items); },
          [&](const std::vector<double>& items) { return fill(data.mutable_d_list(), items); },
          [&](const std::vector<bool>& items) { return fill(data.mutable_b_list(), items); },
          [&](const Names& items) { return fill(data.mutable_s_list(), items); },
          [&](const std::vector<DataType>& types) {
            for (const DataType type : types) {
              data.mutable_dtype_list()->add_val(type_code(type));
            }
            return !types.empty() && std::ranges::all_of(types, is_native);
          },
          [&](const DeclaredShape& shape) {
            uff::Integers& list = *data.mutable_i_list();
            for (const DeclaredExtent& axis : shape.axes) {
              list.add_val(axis.extent);
            }
            return false;
          },
          [](const auto&) { return false; }},
      value);
}

class Writer {
 public:
  Writer() {
    file_.set_version(1);
    file_.set_descriptor_core_version(1);
    describe("tensorflow_extension");
    file_.add_graphs()->set_id("main");
  }

  void write(const ModelNode& node) {
    NodeMessage& message = *file_.mutable_graphs(0)->add_nodes();
    message.set_id(node.name);
    message.set_operation(node.op);
    message.mutable_inputs()->Assign(node.inputs.begin(), node.inputs.end());
    has_custom_ops_ |= node.op.starts_with('_');
    for (const auto& [name, value] : node.attributes) {
      if (name == "values" && node.op == "Const") {
        const Tensor whole = std::get<StoredTensor>(value).whole();
        refer(message, name, "weights_" + node.name).set_blob(whole.data(), whole.byte_size());
      } else if (name == operand_orders && !node.op.starts_with('_')) {
        Data& data = refer(message, name, "orders_" + node.name);
        for (const std::string& order : std::get<Names>(value)) {
          write_order(order, *data.mutable_dim_orders_list()->add_val());
        }
      } else {
        write_field(message, name, value);
      }
    }
    if (!node.controls.empty()) {
      write_data(node.controls, add(*message.mutable_extra_fields(), controls_field));
    }
  }

  std::string finish(Encoding encoding) {
    if (has_custom_ops_) {
      describe("custom");
    }
    describe(own_extension).set_optional(true);
    return serialize_message(file_, encoding);
  }

 private:
  static Data& add(google::protobuf::RepeatedPtrField<Field>& fields, const std::string& key) {
    Field& field = *fields.Add();
    field.set_key(key);
    return *field.mutable_value();
  }

  static void write_field(NodeMessage& message, const std::string& name,
                          const AttributeValue& value) {
    const auto* const lost = std::get_if<Unreadable>(&value);
    if (lost != nullptr && lost->original.empty() && name == "value") {
      throw Error(lost->reason);
    }
    const bool is_exact =
        !name.starts_with("tenon.") && write_data(value, add(*message.mutable_fields(), name));
    if (!is_exact) {
      add(*message.mutable_extra_fields(), name).set_blob(encode_attribute(value));
    }
  }

  Data& refer(NodeMessage& message, const std::string& name, const std::string& key) {
    add(*message.mutable_fields(), name).set_ref(key);
    return add(*file_.mutable_referenced_data(), key);
  }

  MetaGraphMessage::Extension& describe(std::string_view id) {
    MetaGraphMessage::Extension& extension = *file_.add_descriptors();
    extension.set_id(std::string(id));
    extension.set_version(1);
    return extension;
  }

  MetaGraphMessage file_;
  bool has_custom_ops_ = false;
};

/// Control inputs matter only to branches, and to refusing a model that keeps state.
void keep_what_outputs_need(ModelGraph& model) {
  const TensorIndex index(model);
  const std::vector<bool> read = needed_for(model, index, model.outputs, false);
  bool needs_controls = false;
  for (std::size_t number = 0; number < read.size(); ++number) {
    const ModelNode& node = model.nodes[number];
    needs_controls |=
        read[number] && (node.op.contains("Switch") || node.attributes.contains(restored_variable));
  }
  keep_nodes(model, needs_controls ? needed_for(model, index, model.outputs, true) : read);
  for (ModelNode& node : model.nodes) {
    node.controls.resize(needs_controls ? node.controls.size() : 0);
  }
}

}  // namespace

bool starts_as_uff(std::string_view bytes, Encoding encoding) {
  if (encoding == Encoding::text) {
    return bytes.substr(0, 4096).contains("\ndescriptor_core_version");
  }
  // Version 1, and the same for the core ops.
  return bytes.starts_with("\x08\x01\x10");
}

ModelGraph read_uff(std::string_view bytes, Encoding encoding) {
  const auto file = std::make_shared<MetaGraphMessage>();
  parse_message(bytes, encoding, "a UFF file", *file);
  if (file->graphs_size() != 1 || file->graphs(0).nodes().empty()) {
    throw error("a UFF file has one graph with nodes, and this one is cut short or has {}",
                file->graphs_size());
  }
  const Reader reader(file);
  ModelGraph model{.dialect = Dialect::tensorflow};
  for (const NodeMessage& message : file->graphs(0).nodes()) {
    model.nodes.push_back(reader.read(message));
  }
  translate_from_uff(model, reader.is_lossy());
  return model;
}

std::string write_uff(const ModelGraph& model, Encoding encoding) {
  ModelGraph plain = with_keys_as_names(model);
  keep_what_outputs_need(plain);
  translate_to_uff(plain);
  // Constants that have become fields go now.
  const TensorIndex index(plain);
  keep_nodes(plain, needed_for(plain, index, plain.outputs, true));
  Writer writer;
  for (const ModelNode& node : plain.nodes) {
    located(location_of(node), [&] { writer.write(node); });
  }
  NodeMaker maker(plain);
  for (std::size_t number = 0; number < plain.outputs.size(); ++number) {
    writer.write({maker.unused_name(fmt::format("MarkOutput_{}", number)),
                  "MarkOutput",
                  {plain.outputs[number]}});
  }
  return writer.finish(encoding);
}

}  // namespace tenon
