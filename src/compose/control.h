// Conditionals, loops and the arrays that loops fill.
#pragma once

#include "ir/nested.h"

namespace tenon {

/// A branch, and what it returns.
struct Branch {
  Closure closure;
  Values results;
};

/// The results of the branch that `number` names. One that is out of range names the last.
/// Where the branches' extents differ, the result's depends on data. Their ranks may differ only if
/// all inputs that are not empty take one branch.
Values choose_branch(Builder& builder, Value number, std::vector<Branch> branches);

/// `value` with exactly this type. Extents that cannot be shown to be equal are required to be.
Value conformed(Builder& builder, Value value, const TensorType& type,
                const std::function<Error()>& failure);

/// Runs a loop whose state is the first parameters of `step`, and returns its last state.
Values repeat_while(Builder& builder, const Closure& step, Value condition, Values next);

struct Recurrence {
  Values state;
  /// What a step gives for each array, or the arrays themselves.
  Values outputs;
};

/// Adds one step to a loop's body, given the step's number and the state.
using AddStep = std::function<Recurrence(Closure& body, Value step, const Values& state)>;

/// Runs `count` steps, each of which writes a slice of each array.
Recurrence recur(Builder& builder, Value count, const Recurrence& initial, const AddStep& add_step);

/// An array that nothing has been written to, so that the shape of its slices is not known yet.
Value blank_array(Builder& builder, DataType type, const Expr& length);
bool is_blank(Value array);
inline Shape slice_shape(Value array) { return {array.shape().begin() + 1, array.shape().end()}; }
/// The array itself, or if it is blank, zeros with slices of this shape.
Value with_slice_shape(Builder& builder, Value array, Shape slice);

Value read_slice(Builder& builder, Value array, Value position);
Value write_slice(Builder& builder, Value array, Value position, Value slice);

}  // namespace tenon
