#include "export/onnx_writer.h"

#include <algorithm>

#include "base/overloaded.h"
#include "compose/math.h"
#include "formats/onnx/onnx_model.h"
#include "ir/rearrange.h"

namespace tenon {
namespace {

using onnx::AttributeMessage;

/// An extent that is neither a number nor an input's symbol stays unnamed.
void describe(onnx::ValueMessage& message, const OnnxTensor& tensor, const Shape& shape,
              const std::function<bool(const std::string&)>& is_named) {
  message.set_name(tensor.name);
  auto& type = *message.mutable_type()->mutable_tensor_type();
  type.set_elem_type(onnx_type_code(tensor.type));
  auto& axes = *type.mutable_shape();
  for (const Expr& extent : shape) {
    auto& axis = *axes.add_dim();
    if (extent.is_constant()) {
      axis.set_dim_value(extent.constant());
    } else if (const Atom* const atom = extent.as_atom(); atom != nullptr && is_named(atom->name)) {
      axis.set_dim_param(atom->name);
    }
  }
}

void write_attribute(AttributeMessage& message, const OnnxAttribute& attribute) {
  message.set_name(attribute.name);
  std::visit(Overloaded{[&](int64_t value) {
                          message.set_type(AttributeMessage::INT);
                          message.set_i(value);
                        },
                        [&](double value) {
                          message.set_type(AttributeMessage::FLOAT);
                          message.set_f(static_cast<float>(value));
                        },
                        [&](const std::string& value) {
                          message.set_type(AttributeMessage::STRING);
                          message.set_s(value);
                        },
                        [&](const Extents& values) {
                          message.set_type(AttributeMessage::INTS);
                          message.mutable_ints()->Add(values.begin(), values.end());
                        },
                        [&](const onnx::GraphMessage* graph) {
                          message.set_type(AttributeMessage::GRAPH);
                          *message.mutable_g() = *graph;
                          message.mutable_g()->set_name(attribute.name);
                        }},
             attribute.value);
}

}  // namespace

DataType carrier_type(DataType type) {
  if (is_real(type)) {
    return type == DataType::bf16 ? DataType::f32 : type;
  }
  if (size_of(type) < sizeof(std::int32_t)) {
    return DataType::i32;
  }
  return type == DataType::u32 ? DataType::i64 : type;
}

std::string OnnxModelState::unused_name(std::string_view role) {
  std::string name = source.empty() ? std::string(role) : fmt::format("{}/{}", source, role);
  while (!names.insert(name).second) {
    name += fmt::format("_{}", names.size());
  }
  return name;
}

OnnxTensor OnnxWriter::add_input(const TensorType& type, const std::string& name) {
  OnnxTensor input{name.empty() ? model_.unused_name("input") : name, type.element};
  describe(*graph_.add_input(), input, type.shape,
           [&](const std::string&) { return outer_ == nullptr; });
  return input;
}

void OnnxWriter::add_output(const OnnxTensor& value, const Shape& shape, const std::string& name) {
  const OnnxTensor output{name.empty() ? model_.unused_name("output") : name, value.type};
  // An input may be asked for as an output too.
  if (output.name != value.name) {
    onnx::NodeMessage& node = *graph_.add_node();
    node.set_op_type("Identity");
    node.add_input(value.name);
    node.add_output(output.name);
    model_.read_names.insert(value.name);
  }
  describe(*graph_.add_output(), output, shape,
           [&](const std::string& symbol) { return extents_.contains(symbol); });
}

OnnxTensors OnnxWriter::add_all(const std::vector<DataType>& results, const std::string& op,
                                const OnnxTensors& inputs, const OnnxAttributes& attributes) {
  onnx::NodeMessage node;
  node.set_op_type(op);
  for (const OnnxTensor& input : inputs) {
    node.add_input(input.name);
    model_.read_names.insert(input.name);
  }
  for (const OnnxAttribute& attribute : attributes) {
    write_attribute(*node.add_attribute(), attribute);
  }
  const std::string key = node.SerializeAsString();
  for (const OnnxWriter* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->results_.find(key); found != scope->results_.end()) {
      return found->second;
    }
  }
  OnnxTensors outputs;
  for (const DataType type : results) {
    node.add_output(outputs.emplace_back(model_.unused_name(op), type).name);
  }
  node.set_name(outputs.front().name);
  *graph_.add_node() = std::move(node);
  return results_[key] = outputs;
}

OnnxTensor OnnxWriter::add(const std::string& op, const OnnxTensors& inputs,
                           const OnnxAttributes& attributes) {
  return add_all({inputs.front().type}, op, inputs, attributes).front();
}

OnnxTensor OnnxWriter::test(const std::string& op, const OnnxTensors& inputs) {
  return add_all({DataType::boolean}, op, inputs).front();
}

OnnxTensor OnnxWriter::constant(const Tensor& value) {
  constexpr std::size_t max_compared_bytes = 256;
  const std::string content =
      value.byte_size() <= max_compared_bytes
          ? std::string(reinterpret_cast<const char*>(value.data()), value.byte_size())
          : fmt::to_string(fmt::ptr(value.data()));
  std::string& name =
      model_.constant_names[fmt::format("{}{}{}", value.type(), value.shape(), content)];
  if (name.empty()) {
    name = model_.unused_name("constant");
    model_.constants[name] = value;
  }
  return {name, value.type()};
}

const Tensor* OnnxWriter::known(const OnnxTensor& tensor) const {
  const auto found = model_.constants.find(tensor.name);
  return found != model_.constants.end() ? &found->second : nullptr;
}

void OnnxWriter::define_as_extent(const std::string& symbol, const OnnxTensor& tensor, int axis) {
  extents_.try_emplace(symbol, tensor, axis);
}

OnnxTensor OnnxWriter::symbol(const std::string& name) {
  for (const OnnxWriter* scope = this; scope != nullptr; scope = scope->outer_) {
    if (scope->symbols_.contains(name)) {
      return scope->symbols_.at(name);
    }
    if (scope->extents_.contains(name)) {
      const auto& [tensor, axis] = scope->extents_.at(name);
      const OnnxTensor shape = add_all({DataType::i64}, "Shape", {tensor}).front();
      return add("Gather", {shape, scalar(DataType::i64, axis)});
    }
  }
  fail_invariant("a symbol is defined before it is used");
}

OnnxTensor OnnxWriter::evaluate(const Atom& atom, int rank) {
  if (atom.kind == Atom::Kind::symbol) {
    return symbol(atom.name);
  }
  const OnnxTensor left = evaluate(atom.left, rank);
  if (atom.kind == Atom::Kind::index) {
    return unsqueeze(add("Range", {evaluate(0), left, evaluate(1)}),
                     axes_between(1, rank - atom.axis));
  }
  if (atom.kind == Atom::Kind::min || atom.kind == Atom::Kind::max) {
    return add(atom.kind == Atom::Kind::min ? "Min" : "Max", {left, evaluate(atom.right, rank)});
  }
  // A divisor is zero only for an empty tensor.
  const OnnxTensor divisor = evaluate(max(atom.right, 1), rank);
  if (atom.kind == Atom::Kind::mod) {
    return add("Mod", {left, divisor});
  }
  return add(
      "Div",
      {provably_nonnegative(atom.left) ? left : add("Sub", {left, add("Mod", {left, divisor})}),
       divisor});
}

OnnxTensor OnnxWriter::evaluate(const Expr& value, int rank) {
  const auto number = [&](int64_t whole) { return constant(Tensor::from({}, Extents{whole})); };
  const auto fold = [&](const std::string& op, const OnnxTensors& parts) {
    OnnxTensor total = parts.front();
    for (const OnnxTensor& part : std::span(parts).subspan(1)) {
      total = add(op, {total, part});
    }
    return total;
  };
  OnnxTensors summands;
  if (value.is_constant() || value.constant() != 0) {
    summands.push_back(number(value.constant()));
  }
  for (const Term& term : value.terms()) {
    OnnxTensors factors;
    if (term.coefficient != 1) {
      factors.push_back(number(term.coefficient));
    }
    for (const AtomPointer& atom : term.factors) {
      factors.push_back(evaluate(*atom, rank));
    }
    summands.push_back(fold("Mul", factors));
  }
  return fold("Add", summands);
}

OnnxTensor OnnxWriter::list(const Shape& values) {
  if (is_static(values)) {
    return constant(Tensor::from({count_of(values)}, to_extents(values)));
  }
  OnnxTensors parts;
  for (const Expr& value : values) {
    parts.push_back(value.is_constant() ? list({value}) : unsqueeze(evaluate(value), {0}));
  }
  if (parts.size() == 1) {
    return parts.front();
  }
  return add("Concat", parts, {{"axis", 0}});
}

OnnxTensor OnnxWriter::cast(const OnnxTensor& input, DataType type) {
  if (input.type == type) {
    return input;
  }
  if (const Tensor* const elements = known(input); elements != nullptr && elements->size() == 1) {
    return constant(elements->cast(type));
  }
  return add_all({type}, "Cast", {input}, {{"to", onnx_type_code(type)}}).front();
}

OnnxTensor OnnxWriter::where(const OnnxTensor& condition, const OnnxTensor& chosen,
                             const OnnxTensor& otherwise) {
  const DataType type = chosen.type == DataType::u64 ? DataType::i64 : carrier_type(chosen.type);
  const OnnxTensors operands{condition, cast(chosen, type), cast(otherwise, type)};
  return cast(add_all({type}, "Where", operands).front(), chosen.type);
}

OnnxTensor OnnxWriter::pad(const OnnxTensor& input, Shape before, const Shape& after, double fill) {
  before.append_range(after);
  if (before == Shape(before.size())) {
    return input;
  }
  const DataType type = carrier_type(input.type);
  return cast(add("Pad", {cast(input, type), list(before), cast(scalar(input.type, fill), type)}),
              input.type);
}

OnnxTensor OnnxWriter::expand(const Compact& input, const Shape& shape) {
  if (input.shape == shape) {
    return input.tensor;
  }
  const DataType type = input.tensor.type;
  return cast(add("Expand",
                  {cast(input.tensor, type == DataType::bf16 ? DataType::f32 : type), list(shape)}),
              type);
}

OnnxTensor OnnxWriter::reshape(const OnnxTensor& input, const Shape& shape) {
  if (const Tensor* const elements = known(input); elements != nullptr && is_static(shape)) {
    return constant(elements->reshaped(to_extents(shape)));
  }
  return add("Reshape", {input, list(shape)}, {{"allowzero", 1}});
}

OnnxTensor OnnxWriter::unsqueeze(const OnnxTensor& input, const Extents& axes) {
  return axes.empty() ? input : add("Unsqueeze", {input, list(to_shape(axes))});
}

OnnxTensor OnnxWriter::transpose(const OnnxTensor& input, const AxisOrder& order) {
  if (std::ranges::is_sorted(order)) {
    return input;
  }
  if (const Tensor* const elements = known(input)) {
    const IndexMap map = IndexMap::transpose(to_shape(elements->shape()), order);
    return constant(rearrange(*elements, map, 0, input.type));
  }
  return add("Transpose", {input}, {{"perm", Extents(order.begin(), order.end())}});
}

OnnxTensor OnnxWriter::slice(const OnnxTensor& input, int axis, const Expr& first, const Expr& end,
                             int64_t step) {
  return add("Slice", {input, list({first}), list({end}), list({axis}), list({step})});
}

OnnxTensor OnnxWriter::gather_or(const Compact& table, int axis, const OnnxTensor& positions,
                                 const OnnxTensor& condition, double fill) {
  const Expr& extent = table.shape[axis];
  const int rank = count_of(table.shape);
  // A table that may be empty has no slice to read in the meantime, so it gets one of the fill.
  if (extent.bounds().low <= 0) {
    Shape after(rank);
    after[axis] = 1;
    return add("Gather",
               {pad(table.tensor, Shape(rank), after, fill),
                where(condition, positions, evaluate(extent))},
               {{"axis", axis}});
  }
  const Extents later_axes = axes_between(axis + 1 - rank, 0);
  const OnnxTensor slices =
      add("Gather", {table.tensor, where(condition, positions, evaluate(0))}, {{"axis", axis}});
  return where(unsqueeze(condition, later_axes), slices, scalar(slices.type, fill));
}

}  // namespace tenon
