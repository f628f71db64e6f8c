// ONNX's ops that move elements or describe shapes.
#include "compose/indexing.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"
#include "reference/fold.h"

namespace tenon {
namespace {

Value import_constant(Builder& builder, const NodeReader& node) {
  if (node.has_attribute("value_float")) {
    return builder.scalar(DataType::f32, node.attribute<double>("value_float"));
  }
  if (node.has_attribute("value_int")) {
    return builder.dims(DataType::i64, {}, {node.attribute<int64_t>("value_int")});
  }
  if (node.has_attribute("value_floats")) {
    const auto& values = node.attribute<std::vector<double>>("value_floats");
    return builder.constant(Tensor::from({count_of(values)}, values).cast(DataType::f32));
  }
  if (node.has_attribute("value_ints")) {
    const auto& values = node.attribute<Extents>("value_ints");
    return builder.constant(Tensor::from({count_of(values)}, values));
  }
  return import_stored(builder, node);
}

Value import_constant_of_shape(Builder& builder, const NodeReader& node) {
  const Value value = node.has_attribute("value")
                          ? reshape(builder, import_stored(builder, node), {})
                          : builder.scalar(DataType::f32, 0);
  return broadcast_to(builder, value, node.sizes(0));
}

Value import_shape(Builder& builder, const NodeReader& node) {
  const Shape shape = node.input(0).shape();
  const Value all = builder.dims(DataType::i64, {count_of(shape)}, shape);
  return slice(builder, all, 0,
               python_range(count_of(shape), node.attribute_or<int64_t>("start", 0),
                            node.attribute_or<int64_t>("end", count_of(shape)), 1));
}

Value import_reshape(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const Value given = node.input(1);
  if (!symbolic_value(given) && given.rank() == 1) {
    const Value extents = builder.dims(given.element(), {input.rank()}, input.shape());
    const Value kept = pad(builder, extents, {0}, {given.shape()[0] - input.rank()});
    const Value shape = where(node[1].call(ScalarFunction::equal, 0.0), kept, given);
    return reshape_as_told(builder, input, node.flag("allowzero") ? given : shape);
  }
  Shape shape = node.dimensions(1);
  for (int axis = 0; axis < count_of(shape) && axis < input.rank(); ++axis) {
    if (shape[axis] == 0 && !node.flag("allowzero")) {
      shape[axis] = input.shape()[axis];
    }
  }
  return reshape(builder, input, shape);
}

Value import_flatten(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const auto given = node.attribute_or<int64_t>("axis", 1);
  const int axis = given == input.rank() ? input.rank() : normalize_axis(given, input.rank());
  const std::span shape(input.shape());
  return reshape(builder, input,
                 {element_count(shape.first(axis)), element_count(shape.subspan(axis))});
}

Value import_transpose(Builder& builder, const NodeReader& node) {
  Extents reversed(node.input(0).rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return transpose(builder, node.input(0), node.attribute_or("perm", reversed));
}

Value import_squeeze(Builder& builder, const NodeReader& node) {
  const std::optional<Extents> axes = node.attribute_or_input("axes", 1);
  return axes ? squeeze(builder, node.input(0), *axes) : squeeze_all(builder, node.input(0));
}

Value import_unsqueeze(Builder& builder, const NodeReader& node) {
  const std::optional<Extents> axes = node.attribute_or_input("axes", 1);
  if (!axes) {
    throw error("it has no axes");
  }
  return unsqueeze(builder, node.input(0), *axes);
}

Value import_expand(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  return broadcast_to(builder, input, broadcast_shapes(builder, input.shape(), node.sizes(1)));
}

Value import_tile(Builder& builder, const NodeReader& node) {
  return tile(builder, node.input(0), node.sizes(1));
}

Value import_concat(Builder& builder, const NodeReader& node) {
  return concatenate(builder, node.inputs(), node.attribute<int64_t>("axis"));
}

std::vector<Value> import_split(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const int axis = normalize_axis(node.attribute_or<int64_t>("axis", 0), input.rank());
  if (node.has_attribute("split") || node.has_input(1)) {
    return split(builder, input, axis, node.dimensions("split", 1));
  }
  const int parts = checked_part_count(node.output_count());
  Shape sizes(parts, ceil_div(input.shape()[axis], parts));
  sizes.back() = input.shape()[axis] - sizes.front() * (parts - 1);
  return split(builder, input, axis, sizes);
}

/// The axes that an optional list names, or else the first `count`.
std::vector<int> read_axes(const NodeReader& node, int input, int count) {
  const std::optional<Extents> given = node.attribute_or_input("axes", input);
  std::vector<int> axes(given ? count_of(*given) : count);
  for (int number = 0; number < count_of(axes); ++number) {
    axes[number] = normalize_axis(given ? (*given)[number] : number, node.input(0).rank());
  }
  return axes;
}

Value import_slice(Builder& builder, const NodeReader& node) {
  const Shape starts = node.dimensions("starts", 1);
  const Shape ends = node.dimensions("ends", 2);
  const std::vector<int> axes = read_axes(node, 3, count_of(starts));
  const Extents steps = node.has_input(4) ? node.integers(4) : Extents(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    throw error("starts, ends, axes and steps differ in length");
  }
  Value result = node.input(0);
  for (std::size_t number = 0; number < axes.size(); ++number) {
    const Expr extent = result.shape()[axes[number]];
    // Unlike Python, ONNX takes a start before the first element as that element.
    const Expr start =
        steps[number] < 0 && starts[number].is_constant() && starts[number].constant() < 0
            ? max(std::max(starts[number].constant(), -max_extent), -max(extent, 1))
            : starts[number];
    result = slice(builder, result, axes[number],
                   python_range(extent, start, ends[number], steps[number]));
  }
  return result;
}

Value import_pad(Builder& builder, const NodeReader& node) {
  static const std::map<std::string, PadMode> modes{{"constant", PadMode::constant},
                                                    {"reflect", PadMode::reflect},
                                                    {"edge", PadMode::edge},
                                                    {"wrap", PadMode::wrap}};
  const Value input = node.input(0);
  const Shape amounts = node.dimensions("pads", 1);
  const std::vector<int> axes = read_axes(node, 3, input.rank());
  const auto mode = node.attribute_or<std::string>("mode", "constant");
  if (amounts.size() != 2 * axes.size() || !modes.contains(mode)) {
    throw error("cannot pad {} by {} in mode '{}'", input, amounts, mode);
  }
  Shape before(input.rank());
  Shape after(input.rank());
  for (std::size_t number = 0; number < axes.size(); ++number) {
    before[axes[number]] = amounts[number];
    after[axes[number]] = amounts[axes.size() + number];
  }
  if (node.has_input(2) && modes.at(mode) == PadMode::constant) {
    return pad_with(builder, input, before, after, node.input(2));
  }
  return pad(builder, input, before, after, modes.at(mode), node.attribute_or("value", 0.0));
}

/// A gather's positions, of which the negative count from the end.
Formula read_positions(Builder& builder, const NodeReader& node, const Expr& extent) {
  require_positions_within(node.input(1), Expr(0) - extent, extent);
  const Formula given = node[1];
  const Value end = builder.dims(node.input(1).element(), {}, {extent});
  // As a product this stays foldable for unknown extents.
  const Formula is_negative(builder, cast(builder, given < 0.0, end.element()));
  return given + is_negative * end;
}

Value import_gather(Builder& builder, const NodeReader& node) {
  const Value source = node.input(0);
  const int axis = normalize_axis(node.attribute_or<int64_t>("axis", 0), source.rank());
  return builder.add(Gather{axis}, {source, read_positions(builder, node, source.shape()[axis])});
}

Value import_gather_elements(Builder& builder, const NodeReader& node) {
  const Value source = node.input(0);
  const int axis = normalize_axis(node.attribute_or<int64_t>("axis", 0), source.rank());
  return gather_elements(builder, source, read_positions(builder, node, source.shape()[axis]),
                         axis);
}

Value import_dropout(Builder& /*builder*/, const NodeReader& node) {
  if (node.has_input(2) && node.real(2) != 0) {
    throw error("training mode is not supported");
  }
  return node.input(0);
}

Value import_gather_nd(Builder& builder, const NodeReader& node) {
  return gather_nd(builder, node.input(0), node.input(1),
                   node.attribute_or<int64_t>("batch_dims", 0), true);
}

}  // namespace

ImporterTable onnx_array_importers() {
  return {
      {"Concat", import_concat},
      {"Constant", import_constant},
      {"ConstantOfShape", import_constant_of_shape},
      {"Dropout", import_dropout},
      {"Expand", import_expand},
      {"Flatten", import_flatten},
      {"Gather", import_gather},
      {"GatherElements", import_gather_elements},
      {"GatherND", import_gather_nd},
      {"Identity", import_identity},
      {"Pad", import_pad},
      {"Reshape", import_reshape},
      {"Shape", import_shape},
      {"Slice", import_slice},
      {"Split", import_split},
      {"Squeeze", import_squeeze},
      {"Tile", import_tile},
      {"Transpose", import_transpose},
      {"Unsqueeze", import_unsqueeze},
  };
}

}  // namespace tenon
