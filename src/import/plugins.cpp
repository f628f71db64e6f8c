#include "import/plugins.h"

#include <algorithm>

#include "base/hash.h"
#include "base/overloaded.h"
#include "import/import.h"
#include "import/stock/adapt.h"
#include "import/stock/stock.h"
#include "ir/nested.h"
#include "reference/fold.h"

namespace tenon {
namespace {

void append(PluginField& field, const AttributeValue& value);

template <typename T>
void append_all(PluginField& field, const std::vector<T>& items) {
  field.is_list = true;
  for (const T& item : items) {
    append(field, item);
  }
}

void append(PluginField& field, const AttributeValue& value) {
  const auto integer = [&](int kind, int64_t number) {
    field.kind = kind;
    field.integers.push_back(number);
  };
  const auto tensor = [&](int kind, Tensor elements) {
    field.kind = kind;
    field.tensors.push_back(std::move(elements));
  };
  std::visit(
      Overloaded{
          [&](int64_t number) { integer(TENON_ATTRIBUTE_INTEGER, number); },
          [&](bool truth) { integer(TENON_ATTRIBUTE_BOOL, truth ? 1 : 0); },
          [&](DataType type) { integer(TENON_ATTRIBUTE_TYPE, static_cast<int64_t>(type)); },
          [&](double number) {
            field.kind = TENON_ATTRIBUTE_REAL;
            field.reals.push_back(number);
          },
          [&](const std::string& text) {
            tensor(TENON_ATTRIBUTE_STRING,
                   Tensor::from_bytes(DataType::u8, {std::ssize(text)}, bytes_of(text)));
          },
          [&](const DeclaredShape& shape) {
            Extents extents(shape.axes.size());
            std::ranges::transform(shape.axes, extents.begin(), &DeclaredExtent::extent);
            tensor(TENON_ATTRIBUTE_SHAPE, shape.has_rank
                                              ? Tensor::from({count_of(extents)}, extents)
                                              : Tensor(DataType::i64, {}));
          },
          [&](const StoredTensor& stored) { tensor(TENON_ATTRIBUTE_TENSOR, stored.whole()); },
          [&]<typename T>(const std::vector<T>& items) { append_all(field, items); },
          [](const Unreadable&) {}},
      value);
}

/// The one that the node names, or else the only one, or else "1".
std::string version_for(const ModelNode& node, const std::vector<PluginDefinition>& versions) {
  if (const auto* const number = node.find_attribute<int64_t>("plugin_version")) {
    return std::to_string(*number);
  }
  if (const auto* const text = node.find_attribute<std::string>("plugin_version")) {
    return *text;
  }
  return versions.size() == 1 ? versions.front().version : "1";
}

Values import_plugin(Builder& builder, const NodeReader& node,
                     const std::vector<PluginDefinition>& versions) {
  PluginSpec spec{versions.front().name, version_for(node.source(), versions),
                  plugin_fields(node.source())};
  Values operands;
  for (int number = 0; number < node.input_count(); ++number) {
    if (node.has_input(number)) {
      operands.push_back(node.input(number));
    }
  }
  if (const PluginDefinition definition = find_plugin(spec.name, spec.version); definition.expand) {
    return located(fmt::format("the plugin '{}'", spec.name), [&] {
      return definition.expand(builder, operands, RawFields(spec.fields).all());
    });
  }
  constexpr int64_t max_constant_elements = 256;
  for (int number = 0; number < count_of(operands); ++number) {
    const Expr elements = element_count(operands[number].shape());
    if (elements.is_constant() && elements.constant() <= max_constant_elements) {
      if (const std::optional<Tensor> known = constant_value(operands[number])) {
        spec.constant_places.push_back(number);
        spec.constants.push_back(*known);
      }
    }
  }
  return add_all(builder, Plugin{std::make_shared<const PluginInstance>(std::move(spec))},
                 operands);
}

}  // namespace

std::string_view plain_op(const ModelNode& node) {
  return std::string_view(node.op).substr(node.op.rfind('.') + 1);
}

std::vector<PluginField> plugin_fields(const ModelNode& node) {
  std::vector<PluginField> fields;
  for (const auto& [name, value] : node.attributes) {
    if (!std::holds_alternative<Unreadable>(value) && !name.starts_with("tenon.") &&
        name != "_output_shapes" && name != "_class") {
      append(fields.emplace_back(PluginField{name}), value);
    }
  }
  return fields;
}

ImporterTable with_plugins(ImporterTable importers, const ModelGraph& model) {
  ImporterTable plugins = stock_importers();
  if (const auto own = importers.find("CropAndResize"); own != importers.end()) {
    plugins["CropAndResize"] = [native = own->second](Builder& builder, const NodeReader& node) {
      return (is_stock(node.source()) ? stock_importers().at("CropAndResize") : native)(builder,
                                                                                        node);
    };
  }
  std::map<std::string, std::vector<PluginDefinition>> registered;
  for (PluginDefinition& definition : all_plugins()) {
    registered[definition.name].push_back(std::move(definition));
  }
  for (const auto& [name, versions] : registered) {
    plugins[name] = [versions = versions](Builder& builder, const NodeReader& node) {
      return import_plugin(builder, node, versions);
    };
  }
  for (const ModelNode& node : model.nodes) {
    if (const auto plugin = plugins.find(plain_op(node)); plugin != plugins.end()) {
      importers.try_emplace(node.op, plugin->second);
    }
  }
  plugins.merge(adaptation_importers());
  plugins.merge(importers);
  return plugins;
}

bool takes_all_results(const ModelNode& reader, const ModelNode& producer) {
  if (producer.op.starts_with("FusedBatchNorm")) {
    return false;
  }
  const bool is_lost = producer.attributes.contains(lost_ports);
  const bool joins =
      (reader.op == "ConcatV2" && reader.attributes.contains("axis")) ||
      (is_lost && (reader.op == "Pack" || reader.op == "AddN" || reader.op == "FlattenConcat_TRT"));
  // Among other inputs, one mention of TensorFlow's own op was one of its results.
  if (joins && std::ranges::count(reader.inputs, producer.name) == 1 &&
      (reader.inputs.size() == 1 || !is_native_op(Dialect::tensorflow, producer.op))) {
    return true;
  }
  if (is_lost && producer.op != "NMS_TRT" && producer.op != "NMSDynamic_TRT") {
    throw lost_port_error(producer);
  }
  return false;
}

Error lost_port_error(const ModelNode& producer) {
  return error("{} has several results, and the UFF file does not say which one is read",
               location_of(producer))
      .note("NVIDIA's converter dropped the port from every input")
      .hint(
          "import the GraphDef that it was made from, or convert that again with 'tenon convert'");
}

}  // namespace tenon
