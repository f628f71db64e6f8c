// The ops with which the reader spells the arrays of ONNX's Loop and Scan.
#include "compose/control.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"
#include "import/onnx/common.h"
#include "reference/fold.h"

namespace tenon {
namespace {

Value import_steps_first(Builder& builder, const NodeReader& node) {
  const Value steps = move_axis(builder, node.input(0), read_axis(node, 0), 0);
  return node.flag("reverse") ? reversed(builder, steps, 0) : steps;
}

Value import_step_count(Builder& builder, const NodeReader& node) {
  const auto length = [](Value steps) { return steps.shape()[normalize_axis(0, steps.rank())]; };
  for (const Value steps : node.inputs()) {
    builder.require_equal(length(steps), length(node.input(0)), [&] {
      return error("the sequences {} and {} differ in length", node.input(0), steps);
    });
  }
  return dimension_value(builder, length(node.input(0)));
}

/// The inputs are the limit on the steps, and the steps that a first run has counted.
Value import_new_array(Builder& builder, const NodeReader& node) {
  constexpr int64_t max_wasted_steps = 1 << 12;
  const std::optional<Shape> limit =
      node.has_input(0) ? symbolic_value(node.input(0)) : std::nullopt;
  const bool suits = limit && limit->size() == 1 &&
                     (!node.has_input(1) || limit->front().bounds().low <= max_wasted_steps);
  const Expr length = suits ? max(limit->front(), 0) : builder.extent(node.input(1));
  return blank_array(builder, DataType::f32, length);
}

Value import_read_step(Builder& builder, const NodeReader& node) {
  return read_slice(builder, node.input(0), node.input(1));
}

Value import_write_step(Builder& builder, const NodeReader& node) {
  const Value slice = node.input(2);
  const Value array = is_blank(node.input(0))
                          ? blank_array(builder, slice.element(), node.input(0).shape().front())
                          : node.input(0);
  return write_slice(builder, array, node.input(1), slice);
}

/// For a Loop, the further inputs are the number of steps taken, and the first condition.
Value import_finish_array(Builder& builder, const NodeReader& node) {
  Value array = with_slice_shape(builder, node.input(0), {});
  const int axis = normalize_axis(0, array.rank());
  if (node.has_input(1) && (node.flag("may_stop") || uniform_value(node.input(2)) != 1)) {
    array = prefix_of(builder, array, axis, builder.extent(node.input(1), array.shape()[axis]));
  }
  return move_axis(builder, node.flag("reverse") ? reversed(builder, array, axis) : array, axis,
                   node.attribute_or<int64_t>("axis", 0));
}

/// A slice at a step's counter has an extent that only the declaration shows to be constant.
Value import_declared(Builder& builder, const NodeReader& node) {
  const Value value = node.input(0);
  const auto& declared = node.attribute<DeclaredShape>("shape").axes;
  TensorType type = value.type();
  for (int axis = 0; axis < type.rank() && count_of(declared) == type.rank(); ++axis) {
    if (declared[axis].extent >= 0 && depends_on_data(type.shape[axis])) {
      type.shape[axis] = declared[axis].extent;
    }
  }
  return conformed(builder, value, type,
                   [&] { return error("a step gives {}, but declares {}", value, type); });
}

}  // namespace

ImporterTable onnx_loop_importers() {
  return {
      {"tenon.Declared", import_declared},    {"tenon.FinishArray", import_finish_array},
      {"tenon.NewArray", import_new_array},   {"tenon.ReadStep", import_read_step},
      {"tenon.StepCount", import_step_count}, {"tenon.StepsFirst", import_steps_first},
      {"tenon.WriteStep", import_write_step},
  };
}

}  // namespace tenon
