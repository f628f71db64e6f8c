#include "tenon/tensorrt.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "tenon/numpy_types.h"

namespace tenon {
namespace {

using Names = std::vector<std::string>;

/// `name` itself, unless it is no node's and is a place among them.
std::string output_named(const Names& nodes, const std::string& name) {
  std::int64_t place = 0;
  const char* const end = name.data() + name.size();
  const bool is_place = std::from_chars(name.data(), end, place).ptr == end && place != 0 &&
                        place >= -std::ssize(nodes) && place <= std::ssize(nodes) &&
                        !std::ranges::contains(nodes, name);
  return is_place ? nodes[place > 0 ? place - 1 : std::ssize(nodes) + place] : name;
}

void cut_at(Model& model, const std::string& specification) {
  const Names parts = split(specification, ',');
  if (parts.size() < 3) {
    throw error("expected NAME,NEW_NAME,DTYPE,D0,D1...");
  }
  Extents shape(parts.size() - 3);
  std::transform(parts.begin() + 3, parts.end(), shape.begin(), parse_integer);
  model.set_input(parts[0], type_named(parts[2]), shape);
  if (!parts[1].empty()) {
    model.rename(parts[0], parts[1]);
  }
}

template <typename T>
std::optional<T> attribute_of(const Model::Node& node, const std::string& name) {
  const auto found = node.attributes.find(name);
  const T* const value = found != node.attributes.end() ? std::get_if<T>(&found->second) : nullptr;
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

/// The `data_format` of the nearest op that has one, if an input reaches it with its own axes.
std::string order_after(const Model& model, const std::string& input) {
  std::vector<std::string> pending = model.readers_of(input);
  std::set<std::string> seen;
  for (std::size_t next = 0; next < pending.size(); ++next) {
    const Model::Node node = model.node(pending[next]);
    // A bias has a format at any rank.
    const auto format = attribute_of<std::string>(node, "data_format");
    if (format && node.op != "BiasAdd") {
      return *format;
    }
    if (node.op != "Transpose" && node.op != "Reshape" && node.op != "Shape" &&
        node.op != "MatMul" && seen.insert(node.name).second) {
      std::ranges::copy(model.readers_of(node.name), std::back_inserter(pending));
    }
  }
  return "";
}

Extents declared_shape(const Model& model, const UffInput& input) {
  const auto shape = attribute_of<Model::Shape>(model.node(input.name), "shape");
  return shape.value_or(Model::Shape{}).extents.value_or(Extents{});
}

/// Whether the model has no batch axis at all, so that the extents are its whole shape.
bool lacks_batch(const Extents& declared, const UffInput& input) {
  return !declared.empty() && declared.front() > 1 && product(declared) == product(input.extents);
}

/// That of the model's author, or -1 if it is open. A file that declares none was exported for 1.
std::int64_t declared_batch(const Extents& declared, const UffInput& input) {
  return declared.empty() || lacks_batch(declared, input) ? 1 : declared.front();
}

/// An op, and its second operand.
using Edge = std::pair<std::string, Extents>;

/// The steps that make the model's own input of TensorRT's.
std::vector<Edge> edges_for(const Model& model, const UffInput& input) {
  const Edge to_channels_last{"Transpose", {0, 2, 3, 1}};
  const Edge to_channels_first{"Transpose", {0, 3, 1, 2}};
  const Extents& extents = input.extents;
  Extents declared = declared_shape(model, input);
  const std::string order = extents.size() == 3 ? order_after(model, input.name) : "";
  std::vector<Edge> edges;
  if (order == (input.is_nhwc ? "NCHW" : "NHWC")) {
    edges.push_back(input.is_nhwc ? to_channels_first : to_channels_last);
  }
  if (lacks_batch(declared, input)) {
    // One image, to which the graph adds the batch. It is turned only if that gives its shape.
    const bool is_turned = !edges.empty() && declared == Extents{extents[edges[0].second[1] - 1],
                                                                 extents[edges[0].second[2] - 1],
                                                                 extents[edges[0].second[3] - 1]};
    edges.resize(is_turned ? 1 : 0);
    edges.emplace_back("Reshape", declared);
    return edges;
  }
  // TensorRT wanted three extents even for a vector, and old files declare no shape.
  if (declared.empty() && order.empty() && !extents.empty() &&
      product(extents) == extents.front()) {
    declared = {-1, extents.front()};
  }
  if (!declared.empty() && declared.size() != extents.size() + 1) {
    declared.front() = -1;
    if (product(declared) == -product(extents)) {
      return {{"Reshape", declared}};
    }
  }
  return edges;
}

/// Has the readers of `tensor` read the edge's result, and returns that.
std::string insert_after(Model& model, const std::string& tensor, const Edge& edge) {
  const auto& [op, operand] = edge;
  std::string name = tensor + "/from_tensorrt";
  const Tensor value = Tensor::from({std::ssize(operand)}, operand);
  model.add({name + "/Const", "Const", {}, {{"value", value}}});
  model.add({name, op, {tensor, name + "/Const"}});
  model.rewire(tensor, name);
  return name;
}

}  // namespace

void select_uff_nodes(Model& model, const Names& outputs, const Names& inputs) {
  const Names nodes = model.node_names();
  Names named(outputs.size());
  std::ranges::transform(outputs, named.begin(),
                         [&](const std::string& name) { return output_named(nodes, name); });
  // Before a cut, which would make outputs of what it cuts off.
  if (!outputs.empty() || !inputs.empty()) {
    model.set_outputs(outputs.empty() ? model.outputs() : named);
  }
  for (const std::string& specification : inputs) {
    located(fmt::format("the input node '{}'", specification),
            [&] { cut_at(model, specification); });
  }
}

void register_uff_inputs(Model& model, const std::vector<UffInput>& inputs,
                         std::int64_t max_batch) {
  const Model original = model;
  bool changes_batch = max_batch > 1;
  for (const UffInput& input : inputs) {
    const Extents declared = declared_shape(original, input);
    if (max_batch > 1 && lacks_batch(declared, input)) {
      throw error("the input '{}' has no batch axis, so the greatest batch must be 1", input.name);
    }
    Extents shape{declared_batch(declared, input)};
    changes_batch |= shape.front() > 1;
    shape.append_range(input.extents);
    const auto type = attribute_of<DataType>(original.node(input.name), "dtype");
    model.set_input(input.name, type.value_or(DataType::f32), shape);
    std::string tensor = input.name;
    for (const Edge& edge : edges_for(original, input)) {
      tensor = insert_after(model, tensor, edge);
    }
  }
  if (changes_batch) {
    model.free_batch();
  }
}

}  // namespace tenon
