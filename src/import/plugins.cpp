#include "import/plugins.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/hash.h"
#include "base/log.h"
#include "base/overloaded.h"
#include "compose/views.h"
#include "import/import.h"
#include "import/stock/stock.h"
#include "ir/nested.h"
#include "reference/fold.h"

namespace tenon {
namespace {

// Ops that only `adapt_to_plugins` writes.
constexpr const char* merge_regions = "tenon.MergeRegions";
constexpr const char* split_regions = "tenon.SplitRegions";
constexpr const char* flatten = "tenon.Flatten";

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

/// ONNX puts a plugin in some domain, which the reader prefixes.
std::string_view plain_op(const ModelNode& node) {
  return std::string_view(node.op).substr(node.op.rfind('.') + 1);
}

/// The one that the node names, or else "1", or else the only one.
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

/// [N, R, C, H, W] as N R images.
Value import_merge_regions(Builder& builder, const NodeReader& node) {
  const Shape& shape = node.input(0).shape();
  if (shape.size() != 5) {
    return node.input(0);
  }
  return in_author_order(
      builder, node,
      reshape(builder, node.input(0), {shape[0] * shape[1], shape[2], shape[3], shape[4]}));
}

/// The inverse, with the regions of the second input. TensorRT gave a vector two more axes.
Value import_split_regions(Builder& builder, const NodeReader& node) {
  const Shape& regions = node.input(1).shape();
  Shape shape = node.input(0).shape();
  if (regions.size() != 5 || shape.empty() || shape[0] != regions[0] * regions[1]) {
    return node.input(0);
  }
  shape[0] = regions[1];
  shape.insert(shape.begin(), regions[0]);
  shape.resize(std::max<std::size_t>(shape.size(), 5), 1);
  return reshape(builder, node.input(0), shape);
}

Value import_flatten(Builder& builder, const NodeReader& node) {
  return node.input(0).rank() == 4 ? flattened(builder, node.input(0)) : node.input(0);
}

/// graphsurgeon put each attribute's type at the end of its name.
std::string without_type_suffix(const std::string& name) {
  for (const std::string_view suffix :
       {"_u_int", "_u_float", "_u_str", "_u_ilist", "_u_flist", "_u_bool"}) {
    if (name.ends_with(suffix)) {
      return name.substr(0, name.size() - suffix.size());
    }
  }
  return name;
}

bool has_type_suffix(const ModelNode& node) {
  return std::ranges::any_of(node.attributes, [](const auto& entry) {
    return without_type_suffix(entry.first) != entry.first;
  });
}

/// TensorFlow has an op of that name too.
bool is_stock(const ModelNode& node) {
  return stock_importers().contains(plain_op(node)) &&
         (plain_op(node) != "CropAndResize" || node.attributes.contains("crop_height"));
}

/// The axis order that a node of TensorFlow's demands of its images, if it does.
std::optional<std::string> image_format(const ModelNode& node) {
  static const std::set<std::string_view> on_images{"AvgPool",
                                                    "Conv2D",
                                                    "Conv2DBackpropInput",
                                                    "DepthwiseConv2dNative",
                                                    "FusedBatchNorm",
                                                    "FusedBatchNormV2",
                                                    "FusedBatchNormV3",
                                                    "MaxPool",
                                                    "ResizeBilinear",
                                                    "Conv3D",
                                                    "MaxPool3D",
                                                    "AvgPool3D",
                                                    "ResizeNearestNeighbor"};
  const auto* const format = node.find_attribute<std::string>("data_format");
  if (!on_images.contains(node.op)) {
    return std::nullopt;
  }
  return format != nullptr ? *format : "NHWC";
}

class Adapter {
 public:
  Adapter(ModelGraph& model, const Names& outputs, const Logger& logger)
      : model_(model), index_(model), outputs_(outputs), logger_(logger), maker_(model) {
    for (const PluginDefinition& definition : all_plugins()) {
      overridden_.insert(definition.name);
    }
  }

  void run() {
    for (ModelNode& node : model_.nodes) {
      for (auto& [name, value] : std::exchange(node.attributes, {})) {
        node.attributes.insert_or_assign(without_type_suffix(name), std::move(value));
      }
      if (is_stock(node)) {
        drop_junk(node);
      }
    }
    if (model_.dialect == Dialect::onnx) {
      return;
    }
    readers_ = readers_of(model_, index_);
    const int count = count_of(model_.nodes);
    for (int number = 0; number < count; ++number) {
      if (is_built_in(number) && image_operand(model_.nodes[number]) >= 0) {
        note_image_format(number);
      }
    }
    for (int number = 0; number < count; ++number) {
      if (is_built_in(number) && gives_regions(model_.nodes[number])) {
        merge_regions_after(number);
      }
    }
    split_regions_at_outputs();
    maker_.finish();
  }

 private:
  bool is_built_in(int number) const {
    const ModelNode& node = model_.nodes[number];
    return is_stock(node) && !overridden_.contains(node.op);
  }

  /// Collapsing a scope leaves inputs that must not be evaluated.
  void drop_junk(ModelNode& node) const {
    const std::string_view op = plain_op(node);
    if (overridden_.contains(std::string(op))) {
      return;
    }
    if (op.starts_with("GridAnchor")) {
      node.inputs.clear();
    } else if (op == "NMS_TRT" || op == "NMSDynamic_TRT") {
      const auto* const order = node.find_attribute<Extents>("inputOrder");
      for (int number = 0; number < count_of(node.inputs); ++number) {
        if (order != nullptr ? std::ranges::count(*order, number) == 0 : number > 2) {
          node.inputs[number].clear();
        }
      }
    } else if ((op == "Clip_TRT" || op == "CustomClipPlugin") &&
               !(node.attributes.contains("clipMin") && node.attributes.contains("clipMax"))) {
      log(logger_, Severity::warning, "{}: a missing bound is taken from Relu6, which has 0 and 6",
          location_of(node));
    }
  }

  /// TensorRT handed an image plugin its own channels-first tensor, whatever the graph's order. The
  /// nearest op that has an order tells the graph's.
  void note_image_format(int plugin) {
    const auto keeps_axes = [&](const ModelNode& node) {
      return is_elementwise(node) || node.op == "Pad" || node.op == "ConcatV2" ||
             (is_stock(node) && keeps_image_axes(node));
    };
    std::vector<int> pending;
    std::set<int> seen{plugin};
    const auto reach = [&](int number) {
      if (seen.insert(number).second) {
        pending.push_back(number);
      }
    };
    const auto reach_input = [&](const std::string& name) {
      const std::optional<TensorReference> tensor = origin_of(model_, index_, name);
      if (tensor && model_.nodes[tensor->node].op != "Const") {
        reach(tensor->node);
      }
    };
    ModelNode& node = model_.nodes[plugin];
    if (image_operand(node) < count_of(node.inputs)) {
      reach_input(node.inputs[image_operand(node)]);
    }
    if (keeps_image_axes(node)) {
      std::ranges::for_each(readers_[plugin], reach);
    }
    for (std::size_t next = 0; next < pending.size();) {
      const int number = pending[next++];
      const ModelNode& near = model_.nodes[number];
      if (const std::optional<std::string> format = image_format(near)) {
        node.attributes.try_emplace("data_format", *format);
        return;
      }
      if (keeps_axes(near) || near.op == "Placeholder") {
        std::ranges::for_each(near.inputs, reach_input);
        std::ranges::for_each(readers_[number], reach);
      }
    }
  }

  /// TensorRT took all axes before an image's own for the batch, and its dense layer flattened the
  /// image. So the layers after a region's plugin get the regions as one batch of images.
  void merge_regions_after(int plugin) {
    const ModelNode& regions = model_.nodes[plugin];
    std::vector<int> pending;
    for (const int reader : readers_[plugin]) {
      ModelNode& node = model_.nodes[reader];
      if (image_format(node) || node.op == "MatMul") {
        const auto* const own = regions.find_attribute<std::string>("data_format");
        const std::string format = image_format(node).value_or(own != nullptr ? *own : "NCHW");
        const std::string merged =
            maker_.add(regions.name, merge_regions, {regions.name}, {{"data_format", format}});
        std::ranges::replace_if(
            node.inputs,
            [&](const std::string& input) {
              return index_.find(input) == TensorReference{plugin, 0};
            },
            merged);
        pending.push_back(reader);
      }
    }
    while (!pending.empty()) {
      const int number = pending.back();
      pending.pop_back();
      ModelNode& node = model_.nodes[number];
      if (is_stock(node) || !merged_.try_emplace(number, regions.name).second) {
        continue;
      }
      if (node.op == "MatMul") {
        node.inputs[0] = maker_.add(node.name, flatten, {node.inputs[0]});
      }
      std::ranges::copy(readers_[number], std::back_inserter(pending));
    }
  }

  void split_regions_at_outputs() {
    std::set<int> named;
    for (const std::string& name : outputs_.empty() ? model_.outputs : outputs_) {
      const auto key = model_.output_keys.find(name);
      if (const auto tensor = index_.find(key != model_.output_keys.end() ? key->second : name)) {
        named.insert(tensor->node);
      }
    }
    for (const auto& [number, regions] : merged_) {
      if (named.contains(number) || readers_[number].empty()) {
        // Its readers get a copy, so that the name is free for the output.
        ModelNode& node = model_.nodes[number];
        const std::string copy = maker_.add(node.name, node.op, node.inputs, node.attributes);
        for (const int reader : readers_[number]) {
          std::ranges::replace(model_.nodes[reader].inputs, node.name, copy);
        }
        node = {node.name, split_regions, {copy, regions}};
      }
    }
  }

  ModelGraph& model_;
  TensorIndex index_;
  const Names& outputs_;
  const Logger& logger_;
  NodeMaker maker_;
  std::set<std::string> overridden_;
  std::vector<std::vector<int>> readers_;
  /// The nodes that work on merged regions, with the plugin that gave those.
  std::map<int, std::string> merged_;
};

}  // namespace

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
  plugins.insert({{merge_regions, import_merge_regions},
                  {split_regions, import_split_regions},
                  {flatten, import_flatten}});
  plugins.merge(importers);
  return plugins;
}

std::optional<ModelGraph> adapt_to_plugins(const ModelGraph& model, const Names& outputs,
                                           const Logger& logger) {
  if (std::ranges::none_of(model.nodes, is_stock) &&
      std::ranges::none_of(model.nodes, has_type_suffix)) {
    return std::nullopt;
  }
  ModelGraph adapted = model;
  // Dropping a plugin's junk must not make outputs of it.
  if (outputs.empty() && std::ranges::any_of(model.nodes, is_stock)) {
    adapted.outputs = default_outputs(model);
  }
  Adapter(adapted, outputs, logger).run();
  return adapted;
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
