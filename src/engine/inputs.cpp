#include "engine/inputs.h"

#include <algorithm>
#include <random>

#include "formats/model.h"

namespace tenon {
namespace {

std::string location_of(const std::string& input) { return fmt::format("input '{}'", input); }

std::string print_declared(const Shape& shape) {
  std::vector<std::string> extents;
  for (const Expr& extent : shape) {
    extents.push_back(extent.is_constant() ? to_string(extent) : "?");
  }
  return fmt::format("[{}]", fmt::join(extents, ", "));
}

void bind_input(const Shape& declared, const Extents& shape, Bindings& bindings) {
  checked_element_count(shape);
  const auto mismatch = [&] {
    return error("the model takes the shape {}, not {}", print_declared(declared), shape);
  };
  if (shape.size() + 1 == declared.size()) {
    throw mismatch().hint("if that is a single example, add a batch axis of 1");
  }
  if (shape.size() != declared.size()) {
    throw mismatch();
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Atom* const symbol = declared[axis].as_atom();
    if (symbol == nullptr && declared[axis] != shape[axis]) {
      throw mismatch().note("shapes are in the model's own axis order, batch included");
    }
    if (symbol != nullptr &&
        bindings.try_emplace(symbol->name, shape[axis]).first->second != shape[axis]) {
      throw error("the extent '{}' is {} here, but {} elsewhere", symbol->name, shape[axis],
                  bindings.at(symbol->name));
    }
  }
}

void require_within(const InputShape& range, const Extents& shape) {
  if (!std::ranges::equal(range.lowest, shape, std::less_equal{}) ||
      !std::ranges::equal(shape, range.highest, std::less_equal{})) {
    throw error("the shape {} is outside the engine's range, from {} to {}", shape, range.lowest,
                range.highest);
  }
}

}  // namespace

TensorInfo info_of(const std::string& name, const TensorType& type) {
  TensorInfo info{name, type.element};
  for (const Expr& extent : type.shape) {
    info.shape.push_back(extent.is_constant() ? extent.constant() : -1);
  }
  return info;
}

std::vector<TensorInfo> input_infos(const Graph& graph) {
  std::vector<TensorInfo> infos;
  for (const Value input : graph.inputs()) {
    infos.push_back(info_of(input.produced_by<Input>()->label, input.type()));
  }
  return infos;
}

std::vector<TensorInfo> output_infos(const Graph& graph) {
  std::vector<TensorInfo> infos;
  for (const Output& output : graph.outputs()) {
    infos.push_back(info_of(output.label, output.value.type()));
  }
  return infos;
}

int find_input(const std::vector<TensorInfo>& inputs, const std::string& name) {
  auto found = std::ranges::find(inputs, name, &TensorInfo::name);
  if (found == inputs.end()) {
    found = std::ranges::find(inputs, without_default_port(name), [](const TensorInfo& input) {
      return without_default_port(input.name);
    });
  }
  if (found == inputs.end()) {
    std::vector<std::string> names(inputs.size());
    std::ranges::transform(inputs, names.begin(), &TensorInfo::name);
    throw error("there is no input '{}'", name)
        .note(fmt::format("the inputs are {}", names))
        .hint(
            "to feed any other tensor, such as a PlaceholderWithDefault, give it a sample or a "
            "shape when the engine is built");
  }
  return static_cast<int>(found - inputs.begin());
}

Tensor converted(const TensorInfo& input, const Tensor& given) {
  Tensor result = given.cast(input.type);
  if (!is_real(input.type) && given.type() != input.type && given.size() > 0 &&
      (is_real(given.type()) || result.to_vector<double>() != given.to_vector<double>())) {
    throw error("expected {}, but the {} values given do not convert exactly", input.type,
                given.type())
        .in(location_of(input.name));
  }
  return result;
}

std::vector<std::optional<Tensor>> arrange_inputs(const std::vector<TensorInfo>& inputs,
                                                  const NamedTensors& given) {
  std::vector<std::optional<Tensor>> arranged(inputs.size());
  for (const auto& entry : given) {
    const int number = find_input(inputs, entry.first);
    if (arranged[number]) {
      throw error("the input '{}' is given twice", entry.first);
    }
    arranged[number] = converted(inputs[number], entry.second);
  }
  return arranged;
}

void learn_extents(const Shape& declared, const Extents& shape, Bindings& known) {
  for (std::size_t axis = 0; axis < std::min(declared.size(), shape.size()); ++axis) {
    if (const Atom* const symbol = declared[axis].as_atom()) {
      known.try_emplace(symbol->name, shape[axis]);
    }
  }
}

Bindings bind_inputs(const Portable& portable, const std::vector<Extents>& shapes) {
  const std::vector<Value> inputs = portable.graph.inputs();
  if (shapes.size() != inputs.size()) {
    throw error("the engine has {} inputs, but {} shapes are given", inputs.size(), shapes.size());
  }
  Bindings bindings;
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    const std::string& name = inputs[number].produced_by<Input>()->label;
    located(location_of(name), [&] {
      bind_input(inputs[number].shape(), shapes[number], bindings);
      const auto range = std::ranges::find(portable.ranges, name, &InputShape::name);
      if (range != portable.ranges.end()) {
        require_within(*range, shapes[number]);
      }
    });
  }
  return bindings;
}

Tensor synthetic_input(const TensorInfo& input) {
  if (!is_real(input.type)) {
    return filled(input.type, input.shape, 1);
  }
  Tensor noise(DataType::f32, input.shape);
  std::minstd_rand bits(1);  // NOLINT(bugprone-random-generator-seed): the same noise every time
  std::uniform_real_distribution<float> draw(-1, 1);
  std::ranges::generate(noise.values<float>(), [&] { return draw(bits); });
  return noise.cast(input.type);
}

}  // namespace tenon
