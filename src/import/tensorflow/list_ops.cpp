// TensorFlow 1's TensorArrays and TensorFlow 2's TensorLists. Each is one tensor, with its elements
// along the first axis. A TensorArray's flow holds that, and its handle only whether it may grow.
#include <algorithm>

#include "compose/control.h"
#include "compose/indexing.h"
#include "compose/views.h"
#include "import/importers.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// Scattering at computed positions takes a write for each.
constexpr int64_t max_scattered_slices = 1 << 14;

Expr length_of(Value array) {
  if (array.rank() == 0) {
    throw error("{} has no axis to take elements from", array);
  }
  return array.shape().front();
}

Expr read_length(const NodeReader& node, int number) {
  const Expr length = node.size(number);
  if (length.bounds().high < 0) {
    throw error("{} is no number of elements", length);
  }
  return length;
}

/// Shapes a blank array by a list's `element_shape` input, if that leaves nothing open.
Value shaped_by_input(Builder& builder, Value array, Value shape) {
  const std::optional<Shape> extents = shape.rank() == 1 ? symbolic_value(shape) : std::nullopt;
  const bool is_known = extents && std::ranges::all_of(*extents, provably_nonnegative);
  return is_known ? with_slice_shape(builder, array, *extents) : array;
}

Value shaped_by_attribute(Builder& builder, Value array, const NodeReader& node) {
  const auto declared = node.attribute_or<DeclaredShape>("element_shape", {});
  Shape extents;
  for (const DeclaredExtent& axis : declared.axes) {
    extents.emplace_back(axis.extent);
  }
  const bool is_known = declared.has_rank && std::ranges::all_of(extents, provably_nonnegative);
  return is_known ? with_slice_shape(builder, array, extents) : array;
}

Value written(Value array) {
  if (is_blank(array)) {
    throw error("nothing is written to the array, so the shape of its elements is not known");
  }
  return array;
}

/// Cuts an array to a length, or appends zeros.
Value resized(Builder& builder, Value array, const Expr& length) {
  Shape after(array.rank(), 0);
  after.at(0) = length - length_of(array);
  return pad(builder, array, Shape(array.rank(), 0), after);
}

/// Whether a vector of positions visibly is 0, 1, 2 and so on.
bool counts_from_zero(Value positions) {
  if (const std::optional<Tensor> known = constant_value(positions)) {
    return known->to_vector<int>() == first_integers(static_cast<int>(known->size()));
  }
  if (const auto* const iota = positions.produced_by<Iota>()) {
    return iota->map.is_identity(positions.shape());
  }
  if (const auto* const op = positions.produced_by<Elementwise>()) {
    const bool is_neutral =
        (op->function == ScalarFunction::add && uniform_value(positions.operand(0)) == 0) ||
        (op->function == ScalarFunction::mul && uniform_value(positions.operand(0)) == 1);
    return is_neutral && counts_from_zero(positions.operand(1));
  }
  return positions.produced_by<Cast>() != nullptr && counts_from_zero(positions.operand(0));
}

/// Makes sure that an array has the given positions.
Value with_room(Builder& builder, Value array, Value positions, bool may_grow) {
  if (!may_grow) {
    require_positions_within(positions, 0, length_of(array));
    return array;
  }
  const std::optional<Shape> known = counts_from_zero(positions)
                                         ? Shape{element_count(positions.shape()) - 1}
                                         : symbolic_value(positions);
  if (!known) {
    throw error("the array grows to a position that is known only at run time")
        .hint("give the array its size when it is made");
  }
  Expr length = length_of(array);
  for (const Expr& position : *known) {
    length = max(length, position + 1);
  }
  return resized(builder, array, length);
}

Value read(Builder& builder, Value array, Value positions) {
  require_positions_within(positions, 0, length_of(array));
  if (positions.rank() == 1 && counts_from_zero(positions)) {
    return resized(builder, written(array), length_of(positions));
  }
  return read_slice(builder, written(array), positions);
}

Value write(Builder& builder, Value array, Value position, Value element, bool may_grow) {
  return write_slice(builder, with_room(builder, array, position, may_grow), position, element);
}

Value scatter(Builder& builder, Value array, Value positions, Value elements, bool may_grow) {
  const Expr count = length_of(elements);
  array = with_room(builder, array, positions, may_grow);
  array = with_slice_shape(builder, array, slice_shape(elements));
  if (counts_from_zero(positions)) {
    if (count == length_of(array)) {
      return elements;
    }
    const Values parts = split(builder, array, 0, {count, length_of(array) - count});
    return concatenate(builder, {elements, parts[1]}, 0);
  }
  if (!count.is_constant() || count.constant() > max_scattered_slices) {
    throw error("cannot scatter {} elements to computed positions", count);
  }
  for (int64_t number = 0; number < count.constant(); ++number) {
    const auto part = [&](Value whole) {
      return squeeze(builder, slice(builder, whole, 0, {number, 1}), {0});
    };
    array = write_slice(builder, array, part(positions), part(elements));
  }
  return array;
}

/// The elements end to end, and the length of each.
Values join_elements(Builder& builder, Value array) {
  Shape shape = written(array).shape();
  if (shape.size() < 2) {
    throw error("single numbers cannot be joined end to end");
  }
  const Value lengths =
      broadcast_to(builder, builder.dims(DataType::i64, {}, {shape[1]}), {shape[0]});
  shape[1] *= shape[0];
  shape.erase(shape.begin());
  return {reshape(builder, array, shape), lengths};
}

Value cut_into_elements(Builder& builder, Value joined, const Shape& lengths) {
  if (lengths.empty() || std::ranges::count(lengths, lengths.front()) != count_of(lengths)) {
    throw error("the elements of an array must have one length, not {}", lengths);
  }
  Shape shape = joined.shape();
  shape.insert(shape.begin(), count_of(lengths));
  shape.at(1) = length_of(joined) == 0 ? 0 : lengths.front();
  return reshape(builder, joined, shape);
}

Importer length_of_input(int number) {
  return [number](Builder& builder, const NodeReader& node) {
    return builder.dims(DataType::i32, {}, {length_of(node.input(number))});
  };
}

bool may_grow(const NodeReader& node) { return uniform_value(node.input(0)) == 1; }

Values import_array(Builder& builder, const NodeReader& node) {
  const Value blank = blank_array(builder, node.attribute<DataType>("dtype"), read_length(node, 0));
  return {builder.scalar(DataType::boolean, node.flag("dynamic_size") ? 1 : 0),
          shaped_by_attribute(builder, blank, node)};
}

Value import_array_read(Builder& builder, const NodeReader& node) {
  return read(builder, shaped_by_attribute(builder, node.input(2), node), node.input(1));
}

Value import_array_write(Builder& builder, const NodeReader& node) {
  return write(builder, node.input(3), node.input(1), node.input(2), may_grow(node));
}

Value import_array_scatter(Builder& builder, const NodeReader& node) {
  return scatter(builder, node.input(3), node.input(1), node.input(2), may_grow(node));
}

Values import_array_concat(Builder& builder, const NodeReader& node) {
  return join_elements(builder, node.input(1));
}

Value import_array_split(Builder& builder, const NodeReader& node) {
  return cut_into_elements(builder, node.input(1), node.dimensions(2));
}

Value new_list(Builder& builder, const NodeReader& node, const Expr& length) {
  const Value blank = blank_array(builder, node.attribute<DataType>("element_dtype"), length);
  return shaped_by_input(builder, blank, node.input(0));
}

Value import_reserve(Builder& builder, const NodeReader& node) {
  return new_list(builder, node, read_length(node, 1));
}

Value import_empty_list(Builder& builder, const NodeReader& node) {
  return new_list(builder, node, 0);
}

Value import_get(Builder& builder, const NodeReader& node) {
  return read(builder, shaped_by_input(builder, node.input(0), node.input(2)), node.input(1));
}

Value import_set(Builder& builder, const NodeReader& node) {
  return write(builder, node.input(0), node.input(1), node.input(2),
               node.flag("resize_if_index_out_of_bounds"));
}

Value import_stack(Builder& builder, const NodeReader& node) {
  return written(shaped_by_input(builder, node.input(0), node.input(1)));
}

Value import_push(Builder& builder, const NodeReader& node) {
  const Value list = with_slice_shape(builder, node.input(0), node.input(1).shape());
  return concatenate(builder, {list, unsqueeze(builder, node.input(1), {0})}, 0);
}

Values import_pop(Builder& builder, const NodeReader& node) {
  const Value list = import_stack(builder, node);
  const Values parts = split(builder, list, 0, {length_of(list) - 1, 1});
  return {parts[0], squeeze(builder, parts[1], {0})};
}

Value import_list_scatter(Builder& builder, const NodeReader& node) {
  const Expr length = node.has_input(3) ? max(node.integer(3), 0) : 0;
  const Value blank = blank_array(builder, node.input(0).element(), length);
  return scatter(builder, blank, node.input(1), node.input(0), length == 0);
}

Value import_scatter_into(Builder& builder, const NodeReader& node) {
  const bool is_known = counts_from_zero(node.input(2)) || symbolic_value(node.input(2));
  return scatter(builder, node.input(0), node.input(2), node.input(1), is_known);
}

Values import_list_concat(Builder& builder, const NodeReader& node) {
  return join_elements(builder, node.input(0));
}

Value import_list_split(Builder& builder, const NodeReader& node) {
  return cut_into_elements(builder, node.input(0), node.dimensions(2));
}

Value import_list_resize(Builder& builder, const NodeReader& node) {
  return resized(builder, node.input(0), read_length(node, 1));
}

Value import_element_shape(Builder& builder, const NodeReader& node) {
  const Value list = node.input(0);
  const auto type = node.attribute<DataType>("shape_type");
  if (is_blank(list) || list.rank() == 0) {
    return builder.scalar(type, -1);
  }
  return builder.dims(type, {list.rank() - 1}, slice_shape(list));
}

/// One element is true unless it is zero; any other tensor, unless it is empty.
Value import_to_bool(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const Value tested =
      input.rank() == 0 ? input : builder.dims(DataType::i64, {}, {element_count(input.shape())});
  return cast(builder, tested, DataType::boolean);
}

}  // namespace

ImporterTable tensorflow_list_importers() {
  return {
      {"EmptyTensorList", import_empty_list},
      {"TensorArrayConcatV3", import_array_concat},
      {"TensorArrayGatherV3", import_array_read},
      {"TensorArrayReadV3", import_array_read},
      {"TensorArrayScatterV3", import_array_scatter},
      {"TensorArraySizeV3", length_of_input(1)},
      {"TensorArraySplitV3", import_array_split},
      {"TensorArrayV3", import_array},
      {"TensorArrayWriteV3", import_array_write},
      {"TensorListConcat", import_list_concat},
      {"TensorListConcatV2", import_list_concat},
      {"TensorListElementShape", import_element_shape},
      {"TensorListFromTensor", import_identity},
      {"TensorListGather", import_get},
      {"TensorListGetItem", import_get},
      {"TensorListLength", length_of_input(0)},
      {"TensorListPopBack", import_pop},
      {"TensorListPushBack", import_push},
      {"TensorListReserve", import_reserve},
      {"TensorListResize", import_list_resize},
      {"TensorListScatter", import_list_scatter},
      {"TensorListScatterIntoExistingList", import_scatter_into},
      {"TensorListScatterV2", import_list_scatter},
      {"TensorListSetItem", import_set},
      {"TensorListSplit", import_list_split},
      {"TensorListStack", import_stack},
      {"ToBool", import_to_bool},
  };
}

}  // namespace tenon
