// ONNX's ops that move elements or describe shapes.
#include <algorithm>
#include <ranges>

#include "compose/indexing.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"
#include "import/onnx/common.h"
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
  if (node.has_attribute("value_string") || node.has_attribute("value_strings")) {
    throw error("the element type string is not supported");
  }
  if (node.has_attribute("sparse_value")) {
    return builder.constant(node.attribute<StoredTensor>("sparse_value").listed);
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

Value import_size(Builder& builder, const NodeReader& node) {
  return dimension_value(builder, element_count(node.input(0).shape()));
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
  std::ranges::iota(reversed | std::views::reverse, 0);
  return transpose(builder, node.input(0), node.attribute_or("perm", reversed));
}

Value import_squeeze(Builder& builder, const NodeReader& node) {
  const Extents axes = node.attribute_or_input("axes", 1).value_or(Extents{});
  return axes.empty() ? squeeze_all(builder, node.input(0)) : squeeze(builder, node.input(0), axes);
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
  const int axis = read_axis(node, 0);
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
  if (modes.at(mode) == PadMode::constant) {
    return pad_with(builder, input, before, after,
                    node.has_input(2) ? node[2] : node[0].number(node.attribute_or("value", 0.0)));
  }
  // Negative amounts crop first, so that the padding repeats only what is left.
  const auto limited = [](Shape all, Expr (*limit)(const Expr&, const Expr&)) {
    std::ranges::transform(all, all.begin(), [&](const Expr& amount) { return limit(amount, 0); });
    return all;
  };
  const Value cropped = pad(builder, input, limited(before, min), limited(after, min));
  return pad(builder, cropped, limited(before, max), limited(after, max), modes.at(mode));
}

/// A crop leans to the start, and so does the image within its padding.
Value import_center_crop_pad(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const Shape sizes = node.sizes(1);
  const std::vector<int> axes = read_axes(node, 2, input.rank());
  if (sizes.size() != axes.size()) {
    throw error("expected {} sizes, found {}", axes.size(), sizes);
  }
  IndexMap map = IndexMap::identity(input.shape());
  for (std::size_t number = 0; number < axes.size(); ++number) {
    const int axis = axes[number];
    const Expr excess = input.shape()[axis] - sizes[number];
    map.shape[axis] = sizes[number];
    map.source[axis] = Expr::index(axis, sizes[number]) + max(excess, 0) / 2 - max(-excess, 0) / 2;
  }
  map.require_within(input.shape());
  return builder.view(input, map);
}

/// How far each element of some matrices lies above their main diagonal.
Formula diagonal_numbers(Builder& builder, Value matrices) {
  const int rows = normalize_axis(-2, matrices.rank());
  const Shape shape(matrices.shape().begin() + rows, matrices.shape().end());
  const std::vector<Expr> at = index_variables(shape);
  return {builder, builder.add(Iota{{shape, {at[1] - at[0]}}})};
}

Formula import_triangle(Builder& builder, const NodeReader& node) {
  const Formula diagonals = diagonal_numbers(builder, node.input(0));
  const Formula edge = node.has_input(1) ? node[1].as(DataType::i64) : diagonals.number(0);
  return where(node.flag("upper", true) ? diagonals < edge : edge < diagonals, node[0].number(0),
               node[0]);
}

Formula import_eye(Builder& builder, const NodeReader& node) {
  const auto offset = static_cast<double>(node.attribute_or<int64_t>("k", 0));
  return diagonal_numbers(builder, node.input(0))
      .call(ScalarFunction::equal, offset)
      .as(read_type(node, "dtype", node[0].element()));
}

Formula import_one_hot(Builder& builder, const NodeReader& node) {
  const Formula given = node[0].as(DataType::i64);
  const Value count = reshape(builder, node[1].as(DataType::i64), {});
  const Value values = reshape(builder, node.input(2), {2});
  const Value indices = node.opset() < 11 ? given : where(given < 0.0, given + count, given);
  const Value mask = one_hot_mask(builder, indices, sizes_of(builder, count).front(),
                                  node.attribute_or<int64_t>("axis", -1));
  return where({builder, mask}, list_element(builder, values, 1), list_element(builder, values, 0));
}

Value import_reverse_sequence(Builder& builder, const NodeReader& node) {
  const auto axis = [&](std::string_view name, int64_t otherwise) {
    return normalize_axis(node.attribute_or(name, otherwise), node.input(0).rank());
  };
  return reverse_sequences(builder, node.input(0), node.input(1), axis("time_axis", 0),
                           axis("batch_axis", 1));
}

Value import_gather(Builder& builder, const NodeReader& node) {
  const Value source = node.input(0);
  const int axis = read_axis(node, 0);
  return builder.add(Gather{axis}, {source, read_positions(builder, node, source.shape()[axis])});
}

Value import_gather_elements(Builder& builder, const NodeReader& node) {
  const Value source = node.input(0);
  const int axis = read_axis(node, 0);
  return gather_elements(builder, source, read_positions(builder, node, source.shape()[axis]),
                         axis);
}

std::vector<Value> import_dropout(Builder& builder, const NodeReader& node) {
  if (node.has_input(2)) {
    const Formula trains = node[2].as(DataType::boolean);
    refuse_if(builder,
              node.has_input(1)
                  ? trains.call(ScalarFunction::logical_and, node[1].as(DataType::boolean))
                  : trains,
              [] { return error("training mode is not supported"); });
  }
  const DataType mask_type = node.opset() < 10 ? node[0].element() : DataType::boolean;
  return {node.input(0), broadcast_to(builder, builder.scalar(mask_type, 1), node[0].shape())};
}

Value import_gather_nd(Builder& builder, const NodeReader& node) {
  return gather_nd(builder, node.input(0), node.input(1),
                   node.attribute_or<int64_t>("batch_dims", 0), true);
}

}  // namespace

ImporterTable onnx_array_importers() {
  return {
      {"CenterCropPad", import_center_crop_pad},
      {"Concat", import_concat},
      {"Constant", import_constant},
      {"ConstantOfShape", import_constant_of_shape},
      {"Dropout", import_dropout},
      {"Expand", import_expand},
      {"EyeLike", import_eye},
      {"Flatten", import_flatten},
      {"Gather", import_gather},
      {"GatherElements", import_gather_elements},
      {"GatherND", import_gather_nd},
      {"Identity", import_identity},
      {"OneHot", import_one_hot},
      {"Pad", import_pad},
      {"Reshape", import_reshape},
      {"ReverseSequence", import_reverse_sequence},
      {"Shape", import_shape},
      {"Size", import_size},
      {"Slice", import_slice},
      {"Split", import_split},
      {"Squeeze", import_squeeze},
      {"Tile", import_tile},
      {"Transpose", import_transpose},
      {"Trilu", import_triangle},
      {"Unsqueeze", import_unsqueeze},
  };
}

}  // namespace tenon
