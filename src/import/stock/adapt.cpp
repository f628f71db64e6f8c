#include "import/stock/adapt.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "compose/views.h"
#include "formats/edit.h"
#include "import/import.h"
#include "import/stock/stock.h"

namespace tenon {
namespace {

constexpr const char* merge_regions = "tenon.MergeRegions";
constexpr const char* split_regions = "tenon.SplitRegions";
constexpr const char* flatten = "tenon.Flatten";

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
        if (order != nullptr ? !std::ranges::contains(*order, number) : number > 2) {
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

ImporterTable adaptation_importers() {
  return {{merge_regions, import_merge_regions},
          {split_regions, import_split_regions},
          {flatten, import_flatten}};
}

}  // namespace tenon
