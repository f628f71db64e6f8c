#include "compose/control.h"

#include <span>

#include "compose/math.h"
#include "compose/views.h"

namespace tenon {
namespace {

/// Halves the branches until one is left. The operands are the number, then each one's arguments.
Values choose_among(Builder& builder, const Values& operands, std::span<const Branch> branches,
                    int first_branch, int first_argument) {
  if (branches.size() == 1) {
    const auto& [closure, results] = branches.front();
    const auto arguments = operands.begin() + first_argument;
    return inline_values(builder, closure.graph(),
                         {arguments, arguments + count_of(closure.arguments())}, results);
  }
  const int half = count_of(branches) / 2;
  int later_argument = first_argument;
  for (const Branch& branch : branches.first(half)) {
    later_argument += count_of(branch.closure.arguments());
  }
  const auto part = [&](std::span<const Branch> some, int branch, int argument) {
    return make_subgraph(operands, [&](Builder& inner, const Values& parameters) {
      inner.set_sources(builder.sources());
      return choose_among(inner, parameters, some, branch, argument);
    });
  };
  const If choice{part(branches.first(half), first_branch, first_argument),
                  part(branches.subspan(half), first_branch + half, later_argument)};
  Values all = operands;
  all.insert(all.begin(), Formula(builder, operands.front()) < first_branch + half);
  return add_all(builder, choice, all);
}

}  // namespace

Values choose_branch(Builder& builder, Value number, const std::vector<Branch>& branches) {
  const Formula given(builder, cast(builder, number, DataType::i32));
  Values operands{where(given < 0.0, given.number(count_of(branches)), given)};
  for (const Branch& branch : branches) {
    const Values& arguments = branch.closure.arguments();
    operands.insert(operands.end(), arguments.begin(), arguments.end());
  }
  return choose_among(builder, operands, branches, 0, 1);
}

Values repeat_while(Builder& builder, const Closure& step, Value condition, Values next) {
  const std::size_t count = next.size();
  const Values parameters = step.graph().inputs();
  next.insert(next.end(), parameters.begin() + count_of(next), parameters.end());
  Values results =
      add_all(builder, Loop{step.returning({condition}), step.returning(next)}, step.arguments());
  results.resize(count);
  return results;
}

// No model has a use for an empty tensor with as many axes as there can be.
Value blank_array(Builder& builder, DataType type, const Expr& length) {
  Shape shape(max_rank, 0);
  shape.front() = length;
  return broadcast_to(builder, builder.scalar(type, 0), shape);
}

bool is_blank(Value array) { return array.rank() == max_rank && array.shape().back() == 0; }

Value with_slice_shape(Builder& builder, Value array, Shape slice) {
  if (!is_blank(array)) {
    return array;
  }
  slice.insert(slice.begin(), array.shape().front());
  return broadcast_to(builder, builder.scalar(array.element(), 0), slice);
}

Value read_slice(Builder& builder, Value array, Value position) {
  return builder.add(Gather{0}, {array, position});
}

Value write_slice(Builder& builder, Value array, Value position, Value slice) {
  const Value shaped = with_slice_shape(builder, array, slice.shape());
  const Value result = builder.add(Update{}, {shaped, position, slice});
  for (int axis = 0; axis < slice.rank(); ++axis) {
    builder.require_equal(slice.shape()[axis], shaped.shape()[axis + 1], [&] {
      return error("{} does not fit among the slices of {}", slice, shaped);
    });
  }
  return result;
}

}  // namespace tenon
