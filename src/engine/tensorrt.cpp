#include "tenon/tensorrt.h"

#include <algorithm>
#include <set>

#include "base/numbers.h"

namespace tenon {
namespace {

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

/// The op and its operand that make the model's own input of TensorRT's, if they differ.
std::optional<std::pair<std::string, Extents>> edge_for(const Model& model, const UffInput& input,
                                                        Extents declared) {
  if (lacks_batch(declared, input)) {
    return {{"Reshape", declared}};
  }
  // TensorRT wanted three extents even for a vector, and old files declare no shape.
  const std::string order = input.extents.size() == 3 ? order_after(model, input.name) : "";
  if (declared.empty() && order.empty() && !input.extents.empty() &&
      product(input.extents) == input.extents.front()) {
    declared = {-1, input.extents.front()};
  }
  if (!declared.empty() && declared.size() != input.extents.size() + 1) {
    declared.front() = -1;
    if (product(declared) == -product(input.extents)) {
      return {{"Reshape", declared}};
    }
  }
  if (order == (input.is_nhwc ? "NCHW" : "NHWC")) {
    return {{"Transpose", input.is_nhwc ? Extents{0, 3, 1, 2} : Extents{0, 2, 3, 1}}};
  }
  return std::nullopt;
}

}  // namespace

void register_uff_inputs(Model& model, const std::vector<UffInput>& inputs) {
  const Model original = model;
  if (std::ranges::none_of(inputs, [&](const UffInput& input) {
        return lacks_batch(declared_shape(original, input), input);
      })) {
    model.free_batch();
  }
  for (const UffInput& input : inputs) {
    Extents shape{-1};
    shape.insert(shape.end(), input.extents.begin(), input.extents.end());
    const auto type = attribute_of<DataType>(original.node(input.name), "dtype");
    model.set_input(input.name, type.value_or(DataType::f32), shape);
    if (const auto edge = edge_for(original, input, declared_shape(original, input))) {
      const auto& [op, operand] = *edge;
      const std::string name = input.name + "/from_tensorrt";
      const Tensor value = Tensor::from({std::ssize(operand)}, operand);
      model.add({name + "/Const", "Const", {}, {{"value", value}}});
      model.add({name, op, {input.name, name + "/Const"}});
      model.rewire(input.name, name);
    }
  }
}

}  // namespace tenon
