// UFF's ops as TensorFlow's, and guesses at what NVIDIA's converter left out.
#include <algorithm>
#include <set>

#include "formats/edit.h"
#include "formats/uff/functions.h"
#include "formats/uff/uff.h"

namespace tenon {
namespace {

// These read a node as the file has it, whose attributes are UFF's fields.

double real_field(const ModelNode& fields, std::string_view name) {
  const auto* const whole = fields.find_attribute<int64_t>(name);
  return whole != nullptr ? static_cast<double>(*whole) : required_attribute<double>(fields, name);
}

std::string order_of(const ModelNode& fields, std::size_t operand, const char* otherwise) {
  const Names orders = attribute_or(fields, operand_orders, Names{});
  return operand < orders.size() ? orders[operand] : otherwise;
}

bool is_channels_last(const ModelNode& fields) {
  const std::string image = order_of(fields, 0, "0+1");
  if (image != "0+1" && image != "01+" && image != "01") {
    throw error("its image is neither channels-first nor channels-last");
  }
  return image != "01+";
}

/// A list for `rank` spatial axes, with `neutral` for the batch, the channels and what is left out.
Extents per_axis(const ModelNode& fields, std::string_view name, std::size_t rank,
                 int64_t neutral) {
  Extents values = attribute_or(fields, name, Extents{});
  if (!values.empty() && values.size() != rank) {
    throw error("its {} is {}; expected {} entries", name, values, rank);
  }
  values.resize(rank, neutral);
  values.insert(is_channels_last(fields) ? values.end() : values.begin(), neutral);
  values.insert(values.begin(), neutral);
  return values;
}

bool pads_to_same(const ModelNode& fields) {
  const auto mode = attribute_or<std::string>(fields, "implicit_padding", "");
  if (!mode.empty() && mode != "same") {
    throw error("the implicit padding '{}' is not known", mode);
  }
  return !mode.empty();
}

/// A pair for each axis. Empty if there is none.
Extents explicit_padding(const ModelNode& fields, std::size_t rank) {
  const Extents amounts = per_axis(fields, "padding", rank, 0);
  Extents pairs;
  for (const int64_t amount : amounts) {
    pairs.insert(pairs.end(), 2, amount);
  }
  return pads_to_same(fields) || amounts == Extents(rank + 2, 0) ? Extents{} : pairs;
}

AttributeMap window_attributes(const ModelNode& fields, std::size_t rank) {
  const std::string letters = rank == 3 ? "DHW" : "HW";
  return {{"data_format", is_channels_last(fields) ? "N" + letters + "C" : "NC" + letters},
          {"strides", per_axis(fields, "strides", rank, 1)},
          {"padding", std::string(pads_to_same(fields) ? "SAME" : "VALID")}};
}

std::string function_op(const std::string& op, const std::string& function) {
  for (const UffFunction& row : uff_functions) {
    // The old converter meant to send Pow to Unary.
    if (row.function == function && (row.op == op || function == "pow")) {
      return std::string(row.tensorflow_op);
    }
  }
  return fmt::format("{} '{}'", op, function);
}

/// An empty list stands for an unknown rank, not for a scalar.
DeclaredShape listed_shape(const Extents& extents) {
  return declared_shape(extents.empty() ? std::nullopt : std::optional(extents));
}

class FromUff {
 public:
  FromUff(ModelGraph& model, bool is_lossy)
      : model_(model), index_(model), maker_(model), is_lossy_(is_lossy) {
    for (const ModelNode& node : model.nodes) {
      is_custom_.push_back(node.op.starts_with('_'));
    }
  }

  void run() {
    for (ModelNode& node : model_.nodes) {
      located(location_of(node), [&] { translate(node); });
    }
    if (is_lossy_) {
      mark_lost_ports();
    }
    std::erase_if(model_.nodes, [](const ModelNode& node) { return node.op == "MarkOutput"; });
    maker_.finish();
  }

 private:
  using Rule = void (FromUff::*)(ModelNode&, const ModelNode&);

  struct CoreOp {
    /// Any more are control inputs, which lost their mark. Negative for any number.
    int operands;
    /// Null if TensorFlow's op has the same name and no attributes.
    Rule rule;
  };

  void translate(ModelNode& node) {
    static const std::map<std::string_view, CoreOp> core_ops{
        {"Activation", {1, &FromUff::function}},
        {"ArgMax", {1, &FromUff::position}},
        {"ArgMin", {1, &FromUff::position}},
        {"BatchNorm", {5, &FromUff::batch_norm}},
        {"Binary", {2, &FromUff::function}},
        {"Concat", {-1, &FromUff::concat}},
        {"Conv", {2, &FromUff::conv}},
        {"ConvTranspose", {3, &FromUff::conv}},
        {"ExpandDims", {1, &FromUff::axis_operand}},
        {"Flatten", {1, &FromUff::flatten}},
        {"FullyConnected", {2, &FromUff::product}},
        {"Gather", {2, nullptr}},
        {"GatherV2", {2, &FromUff::axis_operand}},
        {"Identity", {1, nullptr}},
        {"LRN", {1, &FromUff::response_norm}},
        {"LeakyRelu", {1, &FromUff::leaky_relu}},
        {"MarkOutput", {-1, &FromUff::mark_output}},
        {"Pad", {2, nullptr}},
        {"Pool", {1, &FromUff::pool}},
        {"Reduce", {1, &FromUff::reduce}},
        {"Reshape", {2, &FromUff::reshape}},
        {"Shape", {1, &FromUff::shape}},
        {"Softmax", {1, nullptr}},
        {"Squeeze", {1, &FromUff::squeeze}},
        {"Stack", {-1, &FromUff::stack}},
        {"StridedSlice", {4, &FromUff::strided_slice}},
        {"Transpose", {1, &FromUff::transpose}},
        {"Unary", {1, &FromUff::function}}};
    const auto core = core_ops.find(node.op);
    if (node.op == "Input") {
      input(node);
    } else if (node.op == "Const") {
      node.inputs.clear();
    } else if (node.op.starts_with('_')) {
      custom(node);
    } else if (core != core_ops.end()) {
      const auto [operands, rule] = core->second;
      if (count_of(node.inputs) < std::max(operands, 1)) {
        throw error("it has {} inputs, which are too few", node.inputs.size());
      }
      node.inputs.resize(operands < 0 ? node.inputs.size() : operands);
      const ModelNode fields{.attributes = std::exchange(node.attributes, {})};
      if (rule != nullptr) {
        (this->*rule)(node, fields);
      }
    }
  }

  static void input(ModelNode& node) {
    node.op = "Placeholder";
    node.inputs.clear();
    node.attributes.try_emplace("dtype", DataType::f32);
    if (const auto* const extents = node.find_attribute<Extents>("shape")) {
      node.attributes["shape"] = listed_shape(*extents);
    }
    node.attributes[loose_shape] = std::string();
  }

  void custom(ModelNode& node) const {
    node.op.erase(0, 1);
    for (const char* const name : {"shape", "element_shape"}) {
      if (const auto* const extents = is_lossy_ ? node.find_attribute<Extents>(name) : nullptr) {
        node.attributes[name] = listed_shape(*extents);
      }
    }
  }

  /// A reader that names a port shows that the file's writer kept them.
  void mark_lost_ports() {
    std::vector<bool> lost = is_custom_;
    for (const ModelNode& node : model_.nodes) {
      for (const std::string& name : node.op != "MarkOutput" ? node.inputs : Names{}) {
        const std::optional<TensorReference> tensor = index_.find(name);
        if (tensor && name != model_.nodes[tensor->node].name) {
          lost[tensor->node] = false;
        }
      }
    }
    for (std::size_t number = 0; number < lost.size(); ++number) {
      if (lost[number]) {
        model_.nodes[number].attributes[lost_ports] = true;
      }
    }
  }

  // NOLINTBEGIN(readability-convert-member-functions-to-static): the table holds members
  void mark_output(ModelNode& node, const ModelNode&) {
    for (const std::string& output : node.inputs) {
      if (!std::ranges::contains(model_.outputs, output)) {
        model_.outputs.push_back(output);
      }
    }
    model_.output_keys[node.name] = node.inputs.front();
  }

  void function(ModelNode& node, const ModelNode& fields) {
    node.op = function_op(node.op, required_attribute<std::string>(fields, "func"));
  }

  void axis_operand(ModelNode& node, const ModelNode& fields) {
    node.inputs.push_back(maker_.integer(node.name, attribute_or<int64_t>(fields, "axis", 0)));
  }

  void position(ModelNode& node, const ModelNode& fields) {
    axis_operand(node, fields);
    node.attributes["output_type"] = DataType::i64;
  }

  void shape(ModelNode& node, const ModelNode&) { node.attributes["out_type"] = DataType::i32; }

  void concat(ModelNode& node, const ModelNode& fields) {
    node.op = "ConcatV2";
    const bool joins_custom = std::ranges::any_of(node.inputs, [&](const std::string& name) {
      const std::optional<TensorReference> tensor = index_.find(name);
      return tensor && is_custom_[tensor->node];
    });
    if (fields.attributes.contains(joins_all_results) || (is_lossy_ && joins_custom)) {
      node.attributes["axis"] = required_attribute<int64_t>(fields, "axis");
    } else {
      axis_operand(node, fields);
    }
  }

  void stack(ModelNode& node, const ModelNode& fields) {
    node.op = "Pack";
    node.attributes["axis"] = attribute_or<int64_t>(fields, "axis", 0);
  }

  void squeeze(ModelNode& node, const ModelNode& fields) {
    node.attributes["squeeze_dims"] = attribute_or(fields, "axes", Extents{});
  }

  void transpose(ModelNode& node, const ModelNode& fields) {
    node.inputs.push_back(
        maker_.integers(node.name, required_attribute<Extents>(fields, "permutation")));
  }

  void strided_slice(ModelNode& node, const ModelNode& fields) {
    for (const char* const mask : {"begin_mask", "end_mask", "shrink_axis_mask"}) {
      node.attributes[mask] = attribute_or<int64_t>(fields, mask, 0);
    }
  }

  void flatten(ModelNode& node, const ModelNode&) {
    const std::string batch = maker_.extents(node.name, node.inputs[0], {0});
    node.op = "Reshape";
    node.inputs.push_back(
        maker_.add(node.name, "ConcatV2",
                   {batch, maker_.integers(node.name, {-1}), maker_.integer(node.name, 0)}));
  }

  /// For TensorRT a 0 copied the input's extent, and no file of its time means an empty tensor.
  void reshape(ModelNode& node, const ModelNode&) {
    const Extents target = integers_behind(model_, index_, node.inputs[1]).value_or(Extents{});
    if (!is_lossy_ || !std::ranges::contains(target, 0)) {
      return;
    }
    Extents axes;
    Extents copies;
    for (const int64_t extent : target) {
      axes.push_back(extent == 0 ? count_of(axes) : 0);
      copies.push_back(extent == 0 ? 1 : 0);
    }
    const std::string copied = maker_.add(
        node.name, "Mul",
        {maker_.extents(node.name, node.inputs[0], axes), maker_.integers(node.name, copies)});
    node.inputs[1] = maker_.add(node.name, "Add", {maker_.integers(node.name, target), copied});
  }

  void reduce(ModelNode& node, const ModelNode& fields) {
    function(node, fields);
    node.inputs.push_back(maker_.integers(node.name, attribute_or(fields, "axes", Extents{})));
    if (fields.attributes.contains("keepdims")) {
      node.attributes["keep_dims"] = required_attribute<bool>(fields, "keepdims");
    }
  }

  void product(ModelNode& node, const ModelNode& fields) {
    node.op = "MatMul";
    node.attributes = {{"transpose_a", order_of(fields, 0, "01") == "10"},
                       {"transpose_b", order_of(fields, 1, "10") == "01"}};
  }

  void leaky_relu(ModelNode& node, const ModelNode& fields) {
    node.attributes["alpha"] = real_field(fields, "alpha");
  }

  void response_norm(ModelNode& node, const ModelNode& fields) {
    node.attributes = {{"depth_radius", required_attribute<int64_t>(fields, "window_size")},
                       {"alpha", real_field(fields, "alpha")},
                       {"beta", real_field(fields, "beta")},
                       {"bias", real_field(fields, "k")}};
  }

  /// A graph that was frozen in training mode has no mean.
  void batch_norm(ModelNode& node, const ModelNode& fields) {
    const StoredTensor* const mean = constant_behind(model_, index_, node.inputs[3]);
    node.op = "FusedBatchNorm";
    node.attributes = {{"data_format", std::string(is_channels_last(fields) ? "NHWC" : "NCHW")},
                       {"epsilon", real_field(fields, "epsilon")},
                       {"is_training", mean != nullptr && mean->shape == Extents{0}}};
  }

  /// Explicit padding was a Pad of its own in the source, so its zeros take part.
  void pool(ModelNode& node, const ModelNode& fields) {
    const std::size_t rank = required_attribute<Extents>(fields, "kernel").size() == 3 ? 3 : 2;
    function(node, fields);
    node.op += rank == 3 ? "3D" : "";
    node.attributes = window_attributes(fields, rank);
    node.attributes["ksize"] = per_axis(fields, "kernel", rank, 1);
    if (const Extents pairs = explicit_padding(fields, rank); !pairs.empty()) {
      const Tensor amounts = Tensor::from({count_of(pairs) / 2, 2}, pairs).cast(DataType::i32);
      node.inputs[0] =
          maker_.add(node.name, "Pad", {node.inputs[0], maker_.constant(node.name, amounts)});
    }
  }
  // NOLINTEND(readability-convert-member-functions-to-static)

  void conv(ModelNode& node, const ModelNode& fields) {
    const bool is_transposed = node.op == "ConvTranspose";
    const char* const wanted = is_transposed ? "+01" : "+10";
    const std::string order = order_of(fields, 1, wanted);
    const StoredTensor* const kernel = constant_behind(model_, index_, node.inputs[1]);
    const bool is_solid = kernel != nullptr
                              ? kernel->shape.size() == 5
                              : attribute_or(fields, "strides", Extents{}).size() == 3;
    const int rank = is_solid ? 3 : 2;
    const Extents axes = kernel_axes(order, wanted, rank);
    if (!std::ranges::is_sorted(axes)) {
      node.inputs[1] =
          maker_.add(node.name, "Transpose", {node.inputs[1], maker_.integers(node.name, axes)});
    }
    node.attributes = window_attributes(fields, rank);
    node.attributes["dilations"] = per_axis(fields, "dilation", rank, 1);
    if (const Extents pairs = explicit_padding(fields, rank); !pairs.empty()) {
      node.attributes["padding"] = std::string("EXPLICIT");
      node.attributes["explicit_paddings"] = pairs;
    }
    if (is_transposed) {
      node.op = is_solid ? "Conv3DBackpropInputV2" : "Conv2DBackpropInput";
      std::swap(node.inputs[0], node.inputs[2]);
      return;
    }
    // A depthwise kernel has all the channels, and a grouped one only those of one group.
    const auto groups = attribute_or<int64_t>(fields, "number_groups", 1);
    const bool is_depthwise =
        groups > 1 &&
        (kernel == nullptr || (kernel->shape.size() == 4 && kernel->shape[axes[2]] == groups));
    node.op = is_depthwise ? "DepthwiseConv2dNative" : fmt::format("Conv{}D", rank);
  }

  /// The permutation that takes a kernel from one order to another.
  static Extents kernel_axes(const std::string& from, std::string_view to, int rank) {
    if (!std::ranges::is_permutation(from, to)) {
      throw error("its kernel's order is not that of a convolution");
    }
    Extents axes;
    for (const char role : to) {
      const auto place = static_cast<int64_t>(from.find(role));
      const int64_t first = place + (from.find('+') < from.find(role) ? rank - 1 : 0);
      for (int step = 0; step < (role == '+' ? rank : 1); ++step) {
        axes.push_back(first + step);
      }
    }
    return axes;
  }

  ModelGraph& model_;
  TensorIndex index_;
  NodeMaker maker_;
  bool is_lossy_;
  std::vector<bool> is_custom_;
};

/// Looks along the ops that keep a tensor's axes.
class Neighbours {
 public:
  explicit Neighbours(const ModelGraph& model)
      : model_(model), index_(model), readers_(readers_of(model, index_)) {}

  const TensorIndex& index() const { return index_; }

  /// The nodes that take the tensor as their first input or, if they pass it on, as any.
  std::vector<int> after(int start, const std::function<bool(const ModelNode&)>& passes) const {
    std::vector<int> found{start};
    std::set<int> seen{start};
    for (std::size_t next = 0; next < found.size(); ++next) {
      const int source = found[next];
      for (const int reader :
           next == 0 || passes(model_.nodes[source]) ? readers_[source] : std::vector<int>{}) {
        const ModelNode& node = model_.nodes[reader];
        if ((passes(node) || index_.find(node.inputs[0]) == TensorReference{source, 0}) &&
            seen.insert(reader).second) {
          found.push_back(reader);
        }
      }
    }
    return {found.begin() + 1, found.end()};
  }

  /// The nodes that a tensor is an elementwise function of, its own included.
  std::set<int> before(const std::string& name) const {
    std::set<int> found;
    for (Names pending{name}; !pending.empty();) {
      const std::optional<TensorReference> tensor = index_.find(pending.back());
      pending.pop_back();
      if (tensor && found.insert(tensor->node).second &&
          is_elementwise(model_.nodes[tensor->node])) {
        std::ranges::copy(model_.nodes[tensor->node].inputs, std::back_inserter(pending));
      }
    }
    return found;
  }

 private:
  const ModelGraph& model_;
  TensorIndex index_;
  std::vector<std::vector<int>> readers_;
};

bool is_convolution(const ModelNode& node) {
  return node.op == "Conv2D" || node.op == "DepthwiseConv2dNative";
}

/// Old files do not say whether a reduction keeps its axes. It does if a reader needs them, or if
/// its result meets the tensor that it came from.
void guess_kept_axes(ModelGraph& model, const Neighbours& neighbours, int number) {
  ModelNode& node = model.nodes[number];
  std::set<int> sources = neighbours.before(node.inputs[0]);
  std::erase_if(sources, [&](int source) {
    return constant_behind(model, neighbours.index(), model.nodes[source].name) != nullptr;
  });
  const auto needs_axes = [&](int reader) {
    const ModelNode& other = model.nodes[reader];
    const auto* const squeezed = other.find_attribute<Extents>("squeeze_dims");
    const auto is_source = [&](const std::string& name) {
      const std::optional<TensorReference> tensor = neighbours.index().find(name);
      return tensor && sources.contains(tensor->node);
    };
    return other.attributes.contains("strides") || (squeezed != nullptr && !squeezed->empty()) ||
           (is_elementwise(other) && std::ranges::any_of(other.inputs, is_source));
  };
  node.attributes["keep_dims"] =
      std::ranges::any_of(neighbours.after(number, is_elementwise), needs_axes);
}

/// Scripts declared the shape that TensorRT wanted, which need not be the one that the graph has.
void reread_input_shape(ModelGraph& model, const Neighbours& neighbours, int number) {
  ModelNode& node = model.nodes[number];
  const Extents declared = declared_extents(node).value_or(Extents{});
  const std::vector<int> readers = neighbours.after(number, [](const ModelNode& reader) {
    return is_elementwise(reader) || reader.op == "Pad" || reader.op.ends_with("Pool");
  });
  const auto first =
      std::ranges::find_if(readers, [&](int one) { return is_convolution(model.nodes[one]); });
  if (first == readers.end() || (declared.size() != 3 && declared.size() != 4)) {
    return;
  }
  const ModelNode& conv = model.nodes[*first];
  const auto* const format = conv.find_attribute<std::string>("data_format");
  const StoredTensor* const kernel = constant_behind(model, neighbours.index(), conv.inputs.back());
  if (format == nullptr || kernel == nullptr || kernel->shape.size() != 4 || kernel->shape[2] < 1) {
    return;
  }
  Extents shape = declared;
  shape.insert(shape.begin(), 4 - shape.size(), -1);
  const int64_t channels = kernel->shape[2];
  const int64_t groups = shape[3] / channels;
  const bool fits_last = shape[3] < 0 || shape[3] == channels ||
                         (conv.op == "Conv2D" && groups > 0 && shape[3] % channels == 0 &&
                          kernel->shape[3] % groups == 0);
  if (*format == "NHWC" && !fits_last && shape[1] == channels) {
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  }
  if (shape != declared) {
    node.attributes["shape"] = declared_shape(shape);
    node.attributes[loose_shape] =
        fmt::format("it declares {}, which does not fit '{}', so it is taken to be {}", declared,
                    conv.name, shape);
  }
}

}  // namespace

void translate_from_uff(ModelGraph& model, bool is_lossy) {
  std::vector<std::string> bare_reductions;
  for (const ModelNode& node : model.nodes) {
    if (node.op == "Reduce" && !node.attributes.contains("keepdims")) {
      bare_reductions.push_back(node.name);
    }
  }
  FromUff(model, is_lossy).run();
  const Neighbours neighbours(model);
  for (const std::string& name : bare_reductions) {
    guess_kept_axes(model, neighbours, neighbours.index().find(name)->node);
  }
  for (int number = 0; number < count_of(model.nodes); ++number) {
    if (model.nodes[number].op == "Placeholder") {
      reread_input_shape(model, neighbours, number);
    }
  }
}

}  // namespace tenon
