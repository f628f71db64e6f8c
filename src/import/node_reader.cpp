#include "import/node_reader.h"

#include "compose/selection.h"
#include "compose/sizes.h"
#include "reference/fold.h"

namespace tenon {

Value NodeReader::input(int number) const {
  const std::optional<Value> value = number < input_count() ? inputs_[number] : std::nullopt;
  if (!value) {
    throw error("it lacks input {}", number);
  }
  return *value;
}

std::vector<Value> NodeReader::inputs(int first, int end) const {
  std::vector<Value> values{input(first)};
  for (int number = first + 1; number < end; ++number) {
    values.push_back(input(number));
  }
  return values;
}

Shape NodeReader::dimensions(int number) const {
  return element_count(input(number).shape()) == 0 ? Shape{}
                                                   : dimensions_of(builder_, input(number));
}

Shape NodeReader::sizes(int number) const {
  return element_count(input(number).shape()) == 0 ? Shape{} : sizes_of(builder_, input(number));
}

Expr NodeReader::size(int number) const {
  const Shape values = sizes(number);
  if (values.size() != 1) {
    throw error("input {} must be one integer, not {}", number, input(number));
  }
  return values.front();
}

Extents NodeReader::integers(int number) const {
  const std::optional<Shape> known =
      element_count(input(number).shape()) == 0 ? Shape{} : symbolic_value(input(number));
  if (known && is_static(*known)) {
    return to_extents(*known);
  }
  const std::optional<Extents> pinned = pinned_integers(builder_, input(number));
  if (!pinned) {
    throw not_known_at_import(number).hint(
        "if the model's inputs decide it, give samples of them (command line: --input)");
  }
  return *pinned;
}

int64_t NodeReader::integer(int number) const {
  const Extents values = integers(number);
  if (values.size() != 1) {
    throw error("input {} must be one integer, not {}", number, input(number));
  }
  return values.front();
}

Shape NodeReader::dimensions(std::string_view name, int number) const {
  return has_attribute(name) ? to_shape(attribute<Extents>(name)) : dimensions(number);
}

std::optional<Extents> NodeReader::attribute_or_input(std::string_view name, int number) const {
  if (has_attribute(name)) {
    return attribute<Extents>(name);
  }
  return has_input(number) ? std::optional(integers(number)) : std::nullopt;
}

double NodeReader::real(int number) const {
  const std::optional<double> known = uniform_value(input(number));
  if (!known) {
    throw not_known_at_import(number);
  }
  return *known;
}

bool NodeReader::flag(std::string_view name, bool otherwise) const {
  if (!has_attribute(name)) {
    return otherwise;
  }
  const auto* const number = std::get_if<int64_t>(&readable_attribute(node_, name));
  return number != nullptr ? *number != 0 : attribute<bool>(name);
}

Error NodeReader::not_known_at_import(int number) const {
  return error("input {} ('{}', {}) must be known when the engine is built", number,
               node_.inputs[number], input(number));
}

Importer elementwise(ScalarFunction function) {
  return [function](Builder& builder, const NodeReader& node) {
    return broadcast_apply(builder, function, node.inputs());
  };
}

Importer mirrored(ScalarFunction function) {
  return [function](Builder&, const NodeReader& node) { return node[1].call(function, node[0]); };
}

Importer chained(ScalarFunction function) {
  return [function](Builder&, const NodeReader& node) {
    Formula total = node[0];
    for (int number = 1; number < node.input_count(); ++number) {
      total = total.call(function, node[number]);
    }
    return total;
  };
}

Importer cumulative(ScalarFunction combine) {
  return [combine](Builder& builder, const NodeReader& node) {
    const int axis = normalize_axis(node.integer(1), node.input(0).rank());
    return scan(builder, combine, node.input(0), axis,
                {node.flag("exclusive"), node.flag("reverse")});
  };
}

Importer unary(Formula (*formula)(Formula)) {
  return [formula](Builder&, const NodeReader& node) { return formula(node[0]); };
}

Value import_identity(Builder& /*builder*/, const NodeReader& node) { return node.input(0); }

Value import_stored(Builder& builder, const NodeReader& node) {
  const auto& [listed, extents] = node.attribute<StoredTensor>("value");
  if (listed.size() == product(extents)) {
    return builder.constant(listed.reshaped(extents));
  }
  const Shape shape = to_shape(extents);
  return builder.view(builder.constant(listed),
                      {shape, {min(row_major_offset(shape), listed.size() - 1)}});
}

}  // namespace tenon
