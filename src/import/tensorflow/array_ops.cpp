// TensorFlow's ops that move elements or describe shapes.
#include <algorithm>

#include "compose/indexing.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"
#include "reference/fold.h"

namespace tenon {
namespace {

std::vector<Value> import_shapes(Builder& builder, const NodeReader& node) {
  std::vector<Value> shapes = node.inputs();
  for (Value& value : shapes) {
    value =
        builder.dims(node.attribute_or("out_type", DataType::i32), {value.rank()}, value.shape());
  }
  return shapes;
}

Value import_size(Builder& builder, const NodeReader& node) {
  return builder.dims(node.attribute_or("out_type", DataType::i32), {},
                      {element_count(node.input(0).shape())});
}

Value import_rank(Builder& builder, const NodeReader& node) {
  return builder.scalar(DataType::i32, node.input(0).rank());
}

Value import_ensure_shape(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const auto& declared = node.attribute<DeclaredShape>("shape");
  Extents expected;
  for (const DeclaredExtent& axis : declared.axes) {
    expected.push_back(axis.extent);
  }
  const auto failure = [&] { return error("expected the shape {}, found {}", expected, input); };
  if (declared.has_rank && count_of(expected) != input.rank()) {
    throw failure();
  }
  for (int axis = 0; axis < count_of(expected); ++axis) {
    if (expected[axis] >= 0) {
      builder.require_equal(input.shape()[axis], expected[axis], failure);
    }
  }
  return input;
}

Value import_broadcast_args(Builder& builder, const NodeReader& node) {
  const Shape shape = broadcast_shapes(builder, node.dimensions(0), node.dimensions(1));
  return builder.dims(node.input(0).element(), {count_of(shape)}, shape);
}

Value import_reshape(Builder& builder, const NodeReader& node) {
  return reshape_as_told(builder, node.input(0), node.input(1));
}

Value import_transpose(Builder& builder, const NodeReader& node) {
  const bool is_known = node.input(0).rank() == 0 || symbolic_value(node.input(1));
  return is_known ? transpose(builder, node.input(0), node.integers(1))
                  : transpose_as_told(builder, node.input(0), node.input(1));
}

Value import_expand_dims(Builder& builder, const NodeReader& node) {
  return unsqueeze(builder, node.input(0), {node.integer(1)});
}

Value import_squeeze(Builder& builder, const NodeReader& node) {
  const auto axes = node.attribute_or<Extents>("squeeze_dims", {});
  return axes.empty() ? squeeze_all(builder, node.input(0)) : squeeze(builder, node.input(0), axes);
}

Value import_broadcast_to(Builder& builder, const NodeReader& node) {
  return broadcast_to(builder, node.input(0), node.sizes(1));
}

Value import_fill(Builder& builder, const NodeReader& node) {
  return broadcast_to(builder, reshape(builder, node.input(1), {}), node.sizes(0));
}

Importer filled_like(double value) {
  return [value](Builder& builder, const NodeReader& node) {
    return broadcast_to(builder, node[0].number(value), node.input(0).shape());
  };
}

Value import_tile(Builder& builder, const NodeReader& node) {
  return tile(builder, node.input(0), node.sizes(1));
}

Value import_concat(Builder& builder, const NodeReader& node) {
  return concatenate(builder, node.inputs(1, node.input_count()), node.integer(0));
}

Value import_concat_v2(Builder& builder, const NodeReader& node) {
  // Scripts that edit graphs write it so.
  if (node.has_attribute("axis")) {
    return concatenate(builder, node.inputs(), node.attribute<int64_t>("axis"));
  }
  const int last = std::max(node.input_count() - 1, 1);
  return concatenate(builder, node.inputs(0, last), node.integer(last));
}

Value import_pack(Builder& builder, const NodeReader& node) {
  const auto axis = node.attribute_or<int64_t>("axis", 0);
  std::vector<Value> slices = node.inputs();
  for (Value& part : slices) {
    part = unsqueeze(builder, part, {axis});
  }
  return concatenate(builder, slices, axis);
}

std::vector<Value> import_unpack(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const int axis = normalize_axis(node.attribute_or<int64_t>("axis", 0), input.rank());
  const Shape ones(checked_part_count(node.attribute<int64_t>("num")), 1);
  std::vector<Value> parts = split(builder, input, axis, ones);
  for (Value& part : parts) {
    part = squeeze(builder, part, {axis});
  }
  return parts;
}

std::vector<Value> import_split(Builder& builder, const NodeReader& node) {
  const Value input = node.input(1);
  const int axis = normalize_axis(node.integer(0), input.rank());
  const int parts = checked_part_count(node.attribute<int64_t>("num_split"));
  return split(builder, input, axis, Shape(parts, input.shape()[axis] / parts));
}

std::vector<Value> import_split_v(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const int axis = normalize_axis(node.integer(2), input.rank());
  return split(builder, input, axis, part_sizes(builder, node.input(1), input.shape()[axis]));
}

Value import_slice(Builder& builder, const NodeReader& node) {
  Value result = node.input(0);
  const Shape begin = node.sizes(1);
  const Value sizes = node.input(2);
  if (count_of(begin) != result.rank() || element_count(sizes.shape()) != result.rank()) {
    throw error("the start {} and the size {} do not fit {}", begin, sizes, result);
  }
  for (int axis = 0; axis < result.rank(); ++axis) {
    const Expr rest = result.shape()[axis] - begin[axis];
    const Expr size = size_within(builder, sizes, axis, rest);
    result = split(builder, result, axis, {begin[axis], size, rest - size})[1];
  }
  return result;
}

Value import_strided_slice(Builder& builder, const NodeReader& node) {
  Value result = node.input(0);
  const Shape begin = node.dimensions(1);
  const Shape end = node.dimensions(2);
  const Extents steps = node.integers(3);
  const int entries = count_of(steps);
  if (count_of(begin) != entries || count_of(end) != entries || entries > 2 * max_rank) {
    throw error("begin {}, end {} and strides {} do not make a slice", begin, end, steps);
  }
  const auto is_set = [&](std::string_view mask, int entry) {
    return ((node.attribute_or<int64_t>(mask, 0) >> entry) & 1) != 0;
  };
  int axis = 0;
  for (int entry = 0; entry < entries; ++entry) {
    if (is_set("ellipsis_mask", entry)) {
      int still_to_index = 0;
      for (int later = entry + 1; later < entries; ++later) {
        still_to_index += is_set("new_axis_mask", later) ? 0 : 1;
      }
      axis = std::max(axis, result.rank() - still_to_index);
    } else if (is_set("new_axis_mask", entry)) {
      result = unsqueeze(builder, result, {axis++});
    } else if (axis >= result.rank()) {
      throw error("the slice has more axes than {}", node.input(0));
    } else if (is_set("shrink_axis_mask", entry) && !begin[entry].is_constant() &&
               !symbolic_value(node.input(1))) {
      // A loop's x[i]: as a gather, it needs no size, and its products can be hoisted.
      const Formula position(builder, builder.view(node.input(1), {{}, {entry}}));
      const Value extent = dimension_value(builder, result.shape()[axis], node.input(1).element());
      result =
          builder.add(Gather{axis}, {result, where(position < 0.0, position + extent, position)});
    } else if (is_set("shrink_axis_mask", entry)) {
      const Expr position = checked_position(builder, begin[entry], result.shape()[axis]);
      result = squeeze(builder, slice(builder, result, axis, {position, 1}), {axis});
    } else {
      const auto start = is_set("begin_mask", entry) ? std::nullopt : std::optional(begin[entry]);
      const auto stop = is_set("end_mask", entry) ? std::nullopt : std::optional(end[entry]);
      const Range range = python_range(result.shape()[axis], start, stop, steps[entry]);
      result = slice(builder, result, axis++, range);
    }
  }
  return result;
}

Value import_reverse(Builder& builder, const NodeReader& node) {
  Value result = node.input(0);
  for (const int64_t given : node.integers(1)) {
    const int axis = normalize_axis(given, result.rank());
    result = slice(builder, result, axis, python_range(result.shape()[axis], {}, {}, -1));
  }
  return result;
}

Value import_pad(Builder& builder, const NodeReader& node) {
  const Shape amounts = node.sizes(1);
  Shape before;
  Shape after;
  for (std::size_t number = 0; number < amounts.size(); ++number) {
    (number % 2 == 0 ? before : after).push_back(amounts[number]);
  }
  if (node.has_attribute("mode")) {
    const bool reflects = node.attribute<std::string>("mode") == "REFLECT";
    return pad(builder, node.input(0), before, after,
               reflects ? PadMode::reflect : PadMode::symmetric);
  }
  return node.has_input(2) ? pad_with(builder, node.input(0), before, after, node.input(2))
                           : pad(builder, node.input(0), before, after);
}

Value import_gather(Builder& builder, const NodeReader& node) {
  const Value source = node.input(0);
  const auto given = node.attribute_or<int64_t>("batch_dims", 0);
  const int batch_rank = normalize_axis(given < 0 ? given - 1 : given, node.input(1).rank() + 1);
  const int axis = normalize_axis(node.has_input(2) ? node.integer(2) : batch_rank, source.rank());
  if (batch_rank > 0) {
    return gather_batched(builder, source, node.input(1), axis, batch_rank);
  }
  require_positions_within(node.input(1), 0, source.shape()[axis]);
  return builder.add(Gather{axis}, {source, node.input(1)});
}

Value import_gather_nd(Builder& builder, const NodeReader& node) {
  return gather_nd(builder, node.input(0), node.input(1), 0, false);
}

Value import_roll(Builder& builder, const NodeReader& node) {
  const Shape shifts = node.dimensions(1);
  const Extents axes = node.integers(2);
  if (shifts.size() != axes.size()) {
    throw error("the shifts {} do not fit the axes {}", shifts, axes);
  }
  const Shape shape = node.input(0).shape();
  IndexMap map = IndexMap::identity(shape);
  for (std::size_t number = 0; number < axes.size(); ++number) {
    const int axis = normalize_axis(axes[number], count_of(shape));
    map.source[axis] = (map.source[axis] - shifts[number]) % max(shape[axis], 1);
  }
  return builder.view(node.input(0), map);
}

Value import_band_part(Builder& builder, const NodeReader& node) {
  IndexMap map = IndexMap::identity(node.input(0).shape());
  const int rows = normalize_axis(-2, count_of(map.shape));
  const Expr below = map.source[rows] - map.source[rows + 1];
  // A negative width keeps that whole triangle.
  if (node.integer(1) >= 0) {
    map.require(std::min(node.integer(1), max_extent) - below);
  }
  if (node.integer(2) >= 0) {
    map.require(std::min(node.integer(2), max_extent) + below);
  }
  return builder.view(node.input(0), map);
}

Value import_parallel_concat(Builder& builder, const NodeReader& node) {
  return concatenate(builder, node.inputs(), 0);
}

}  // namespace

ImporterTable tensorflow_array_importers() {
  return {
      {"BroadcastArgs", import_broadcast_args},
      {"BroadcastTo", import_broadcast_to},
      {"CheckNumerics", import_identity},
      {"Concat", import_concat},
      {"ConcatV2", import_concat_v2},
      {"ConjugateTranspose", import_transpose},
      {"DeepCopy", import_identity},
      {"EnsureShape", import_ensure_shape},
      {"ExpandDims", import_expand_dims},
      {"Fill", import_fill},
      {"Gather", import_gather},
      {"GatherNd", import_gather_nd},
      {"GatherV2", import_gather},
      {"GuaranteeConst", import_identity},
      {"Identity", import_identity},
      {"IdentityN", [](Builder&, const NodeReader& node) { return node.inputs(); }},
      {"MatrixBandPart", import_band_part},
      {"MirrorPad", import_pad},
      {"OnesLike", filled_like(1)},
      {"Pack", import_pack},
      {"Pad", import_pad},
      {"PadV2", import_pad},
      {"ParallelConcat", import_parallel_concat},
      {"PlaceholderWithDefault", import_identity},
      {"PreventGradient", import_identity},
      {"Rank", import_rank},
      {"ReadVariableOp", import_identity},
      {"RefIdentity", import_identity},
      {"Reshape", import_reshape},
      {"ResourceGather", import_gather},
      {"ResourceGatherNd", import_gather_nd},
      {"ReverseV2", import_reverse},
      {"Roll", import_roll},
      {"Shape", import_shapes},
      {"ShapeN", import_shapes},
      {"Size", import_size},
      {"Slice", import_slice},
      {"Snapshot", import_identity},
      {"Split", import_split},
      {"SplitV", import_split_v},
      {"Squeeze", import_squeeze},
      {"StopGradient", import_identity},
      {"StridedSlice", import_strided_slice},
      {"Tile", import_tile},
      {"Transpose", import_transpose},
      {"Unpack", import_unpack},
      {"VariableShape", import_shapes},
      {"ZerosLike", filled_like(0)},
  };
}

}  // namespace tenon
