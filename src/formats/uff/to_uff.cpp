// TensorFlow's ops as UFF's.
#include <algorithm>

#include "formats/edit.h"
#include "formats/free_batch.h"
#include "formats/uff/functions.h"
#include "formats/uff/uff.h"

namespace tenon {
namespace {

/// A node in UFF's terms, or nothing if no core op means exactly the same.
using Core = std::optional<ModelNode>;

class ToUff {
 public:
  ToUff(const ModelGraph& model, const TensorIndex& index, const ModelNode& node)
      : model_(model), index_(index), node_(node) {}

  Core run() const {
    using Rule = Core (ToUff::*)() const;
    static const std::map<std::string_view, Rule> rules{
        {"ArgMax", &ToUff::position},
        {"ArgMin", &ToUff::position},
        {"BiasAdd", &ToUff::bias_add},
        {"ConcatV2", &ToUff::concat},
        {"Const", &ToUff::constant},
        {"Conv2D", &ToUff::conv},
        {"Conv2DBackpropInput", &ToUff::conv_transpose},
        {"DepthwiseConv2dNative", &ToUff::depthwise},
        {"ExpandDims", &ToUff::expand_dims},
        {"FusedBatchNorm", &ToUff::batch_norm},
        {"FusedBatchNormV2", &ToUff::batch_norm},
        {"FusedBatchNormV3", &ToUff::batch_norm},
        {"Gather", &ToUff::gather},
        {"GatherV2", &ToUff::gather},
        {"Identity", &ToUff::identity},
        {"LRN", &ToUff::response_norm},
        {"LeakyRelu", &ToUff::leaky_relu},
        {"MatMul", &ToUff::product},
        {"Pack", &ToUff::stack},
        {"Pad", &ToUff::pair},
        {"Placeholder", &ToUff::input},
        {"ReadVariableOp", &ToUff::identity},
        {"Reshape", &ToUff::pair},
        {"Shape", &ToUff::shape},
        {"Softmax", &ToUff::softmax},
        {"Squeeze", &ToUff::squeeze},
        {"StridedSlice", &ToUff::strided_slice},
        {"Transpose", &ToUff::transpose}};
    if (const auto rule = rules.find(node_.op); rule != rules.end()) {
      return (this->*rule->second)();
    }
    const auto* const row = std::ranges::find(uff_functions, node_.op, &UffFunction::tensorflow_op);
    return row != uff_functions.end() ? function(*row) : std::nullopt;
  }

 private:
  /// The node must have `operands` inputs, and keeps the first `kept`.
  Core make(std::string_view op, int operands, int kept, AttributeMap fields = {}) const {
    if (count_of(node_.inputs) != operands) {
      return std::nullopt;
    }
    return ModelNode{.name = node_.name,
                     .op = std::string(op),
                     .inputs{node_.inputs.begin(), node_.inputs.begin() + kept},
                     .attributes = std::move(fields),
                     .controls = node_.controls};
  }

  /// The same, with the last operand, which must be a constant, as a field.
  Core with_field(std::string_view op, int operands, const char* name, bool is_list,
                  AttributeMap fields = {}) const {
    const std::optional<Extents> values =
        node_.inputs.empty() ? std::nullopt : integers_behind(model_, index_, node_.inputs.back());
    if (!values || (!is_list && values->size() != 1)) {
      return std::nullopt;
    }
    // What a constant waits for puts it in a loop, which a field cannot say.
    if (!model_.nodes[index_.find(node_.inputs.back())->node].controls.empty()) {
      return std::nullopt;
    }
    fields[name] = is_list ? AttributeValue(*values) : AttributeValue(values->front());
    return make(op, operands, operands - 1, std::move(fields));
  }

  bool is_channels_last() const {
    return !attribute_or<std::string>(node_, "data_format", "").starts_with("NC");
  }
  std::string image_order() const { return is_channels_last() ? "0+1" : "01+"; }

  /// Adds an attribute's spatial entries. Returns whether the others are 1.
  bool add_spatial(AttributeMap& fields, const char* field, const char* attribute) const {
    const Extents all = attribute_or(node_, attribute, Extents(4, 1));
    const int first = is_channels_last() ? 1 : 2;
    if (all.size() != 4 || all[0] != 1 || all[is_channels_last() ? 3 : 1] != 1) {
      return false;
    }
    fields[field] = Extents{all[first], all[first + 1]};
    return true;
  }

  Core windowed(std::string_view op, int operands, Names orders, AttributeMap fields = {}) const {
    const auto padding = attribute_or<std::string>(node_, "padding", "");
    orders.insert(orders.begin(), image_order());
    fields[operand_orders] = orders;
    if (padding == "SAME") {
      fields["implicit_padding"] = std::string("same");
    }
    const bool fits = (padding == "SAME" || padding == "VALID") &&
                      add_spatial(fields, "strides", "strides") &&
                      (op == "Pool" ? add_spatial(fields, "kernel", "ksize")
                                    : add_spatial(fields, "dilation", "dilations"));
    return fits ? make(op, operands, operands, std::move(fields)) : std::nullopt;
  }

  Core function(const UffFunction& row) const {
    AttributeMap fields{{"func", std::string(row.function)}};
    if (row.op == "Pool") {
      return windowed(row.op, 1, {}, fields);
    }
    if (row.op == "Reduce") {
      fields["keepdims"] = attribute_or(node_, "keep_dims", false);
      return with_field(row.op, 2, "axes", true, fields);
    }
    const int operands = row.op == "Binary" ? 2 : 1;
    return make(row.op, operands, operands, fields);
  }

  Core input() const {
    const Extents extents = declared_extents(node_).value_or(Extents{});
    const bool is_scalar = declared_extents(node_) == Extents{};
    const auto type = node_.attributes.find("dtype");
    AttributeMap fields{{"dtype", type != node_.attributes.end() ? type->second : DataType::f32},
                        {"shape", is_scalar ? AttributeValue(declared_shape(extents)) : extents}};
    if (const auto* const batch = node_.find_attribute<int64_t>(exported_batch)) {
      fields[exported_batch] = *batch;
    }
    return make("Input", 0, 0, fields);
  }

  Core constant() const {
    const auto* const value = node_.find_attribute<StoredTensor>("value");
    if (value == nullptr || node_.attributes.contains(restored_variable)) {
      return std::nullopt;
    }
    return make("Const", 0, 0,
                {{"dtype", value->listed.type()}, {"shape", value->shape}, {"values", *value}});
  }

  Core identity() const { return make("Identity", 1, 1); }
  Core pair() const { return make(node_.op, 2, 2); }
  Core expand_dims() const { return with_field("ExpandDims", 2, "axis", false); }
  Core transpose() const { return with_field("Transpose", 2, "permutation", true); }
  Core conv() const { return windowed("Conv", 2, {"+10"}); }
  Core leaky_relu() const {
    return make("LeakyRelu", 1, 1, {{"alpha", attribute_or(node_, "alpha", 0.2)}});
  }

  Core bias_add() const {
    return is_channels_last() ? make("Binary", 2, 2, {{"func", std::string("add")}}) : std::nullopt;
  }

  Core squeeze() const {
    return make("Squeeze", 1, 1, {{"axes", attribute_or(node_, "squeeze_dims", Extents{})}});
  }

  Core softmax() const {
    return make("Softmax", 1, 1, {{"axis", int64_t{0}}, {operand_orders, Names{"0+1"}}});
  }

  Core stack() const {
    const int count = count_of(node_.inputs);
    return make("Stack", count, count, {{"axis", attribute_or<int64_t>(node_, "axis", 0)}});
  }

  Core shape() const {
    return attribute_or(node_, "out_type", DataType::i32) == DataType::i32 ? make("Shape", 1, 1)
                                                                           : std::nullopt;
  }

  Core position() const {
    const bool is_wide = attribute_or(node_, "output_type", DataType::i64) == DataType::i64;
    return is_wide ? with_field(node_.op, 2, "axis", false) : std::nullopt;
  }

  Core concat() const {
    const int count = count_of(node_.inputs);
    if (const auto* const axis = node_.find_attribute<int64_t>("axis")) {
      return make("Concat", count, count, {{"axis", *axis}, {joins_all_results, true}});
    }
    return with_field("Concat", count, "axis", false);
  }

  Core gather() const {
    AttributeMap fields{{"params_dtype", attribute_or(node_, "Tparams", DataType::f32)},
                        {"indices_dtype", attribute_or(node_, "Tindices", DataType::i32)}};
    if (node_.op == "Gather") {
      fields["validate_indices"] = true;
      return make("Gather", 2, 2, fields);
    }
    return attribute_or<int64_t>(node_, "batch_dims", 0) == 0
               ? with_field("GatherV2", 3, "axis", false, fields)
               : std::nullopt;
  }

  Core strided_slice() const {
    AttributeMap fields;
    for (const char* const mask : {"begin_mask", "end_mask", "shrink_axis_mask"}) {
      fields[mask] = attribute_or<int64_t>(node_, mask, 0);
    }
    const bool is_plain = attribute_or<int64_t>(node_, "ellipsis_mask", 0) == 0 &&
                          attribute_or<int64_t>(node_, "new_axis_mask", 0) == 0;
    return is_plain ? make("StridedSlice", 4, 4, fields) : std::nullopt;
  }

  Core product() const {
    const Names orders{attribute_or(node_, "transpose_a", false) ? "10" : "01",
                       attribute_or(node_, "transpose_b", false) ? "01" : "10"};
    return make("FullyConnected", 2, 2, {{operand_orders, orders}});
  }

  Core response_norm() const {
    return make("LRN", 1, 1,
                {{operand_orders, Names{"0+1"}},
                 {"window_size", attribute_or<int64_t>(node_, "depth_radius", 5)},
                 {"alpha", attribute_or(node_, "alpha", 1.0)},
                 {"beta", attribute_or(node_, "beta", 0.5)},
                 {"k", attribute_or(node_, "bias", 1.0)}});
  }

  Core batch_norm() const {
    const AttributeMap fields{{operand_orders, Names{image_order()}},
                              {"epsilon", attribute_or(node_, "epsilon", 1e-4)}};
    const bool is_planar = attribute_or<std::string>(node_, "data_format", "NHWC").size() == 4;
    return attribute_or(node_, "is_training", true) || !is_planar ? std::nullopt
                                                                  : make("BatchNorm", 5, 5, fields);
  }

  Core depthwise() const {
    const StoredTensor* const kernel =
        node_.inputs.empty() ? nullptr : constant_behind(model_, index_, node_.inputs.back());
    if (kernel == nullptr || kernel->shape.size() != 4) {
      return std::nullopt;
    }
    return windowed("Conv", 2, {"+10"}, {{"number_groups", kernel->shape[2]}});
  }

  Core conv_transpose() const {
    Core core = windowed("ConvTranspose", 3, {"+01"});
    if (core) {
      std::swap(core->inputs[0], core->inputs[2]);
    }
    return core;
  }

  const ModelGraph& model_;
  const TensorIndex& index_;
  const ModelNode& node_;
};

ModelNode as_custom(ModelNode node) {
  node.op = fmt::format("_{}", node.op);
  std::erase_if(node.attributes, [](const auto& entry) {
    return entry.first.starts_with('_') || entry.first == string_elements;
  });
  return node;
}

Core as_core(const ModelGraph& model, const TensorIndex& index, const ModelNode& node) {
  try {
    return ToUff(model, index, node).run();
  } catch (const Error&) {
    // An attribute is not what the core op takes. Import will tell, should the node be needed.
    return std::nullopt;
  }
}

}  // namespace

void translate_to_uff(ModelGraph& model) {
  const TensorIndex index(model);
  // A core op has one result.
  std::vector<bool> has_more_results(model.nodes.size(), false);
  for_each_use(model, true, [&](const std::string& name) {
    if (const std::optional<TensorReference> tensor = index.find(name);
        tensor && tensor->port > 0) {
      has_more_results[tensor->node] = true;
    }
  });
  // A variable's mark matters only where something writes to one.
  if (std::ranges::none_of(model.nodes, writes_variable)) {
    for (ModelNode& node : model.nodes) {
      node.attributes.erase(restored_variable);
    }
  }
  std::vector<ModelNode> nodes;
  for (const ModelNode& node : model.nodes) {
    ModelNode& made = nodes.emplace_back(
        (has_more_results[nodes.size()] ? std::nullopt : as_core(model, index, node))
            .value_or(as_custom(node)));
    // The inputs of the anchors' plugin are left-overs of an edit, and need not exist.
    std::erase_if(made.inputs, [&](const std::string& input) {
      return node.op.starts_with("GridAnchor") && !index.find(input);
    });
    for (std::string& input : made.inputs) {
      const std::optional<TensorReference> tensor = index.find(input);
      if (!tensor) {
        throw error("the input '{}' is not in the model", input).in(location_of(node));
      }
      input = made.attributes.contains(joins_all_results) ? input : name_of(model, *tensor);
    }
  }
  model.nodes = std::move(nodes);
}

}  // namespace tenon
