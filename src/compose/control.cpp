#include "compose/control.h"

#include <algorithm>
#include <set>
#include <span>

#include "compose/math.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "reference/fold.h"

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

/// Crops or pads at the end of each axis.
Value fitted(Builder& builder, Value value, const Shape& shape) {
  IndexMap map = IndexMap::identity(shape);
  map.require_within(value.shape());
  return value.shape() == shape ? value : builder.view(value, map);
}

/// An axis of a result along which the branches differ, and the further result that has its extent.
struct OpenAxis {
  int result;
  int axis;
  int extent_result;
};

/// What an extent cannot exceed, in terms that hold outside the graph that defines `local`.
std::optional<Expr> outer_bound(const Expr& extent, const Bindings& local) {
  const auto of_atom = [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind == Atom::Kind::symbol) {
      const auto found = local.find(atom.name);
      if (found == local.end()) {
        return Expr::symbol(atom.name);
      }
      return found->second == Extent::unbounded ? std::nullopt
                                                : outer_bound(max(found->second, 0), local);
    }
    const std::optional<Expr> left = outer_bound(atom.left, local);
    const std::optional<Expr> right = outer_bound(atom.right, local);
    if (atom.kind == Atom::Kind::min) {
      const std::optional<Expr> either = left ? left : right;
      return left && right ? min(*left, *right) : either;
    }
    if (atom.kind == Atom::Kind::max) {
      return left && right ? std::optional(max(*left, *right)) : std::nullopt;
    }
    return atom.kind == Atom::Kind::mod ? right : left;
  };
  Expr total = extent.constant();
  for (const Term& term : extent.terms()) {
    Expr product = std::max<int64_t>(term.coefficient, 0);
    for (const AtomPointer& factor : term.factors) {
      const std::optional<Expr> bound = term.coefficient > 0 ? of_atom(*factor) : 0;
      const bool may_be_negative = factor->bounds.low < 0;
      if (!bound || (may_be_negative && (term.coefficient < 0 || term.factors.size() > 1))) {
        return std::nullopt;
      }
      product *= *bound;
    }
    total += product;
  }
  return total;
}

Expr outer_bound(const Branch& branch, const Expr& extent) {
  if (!is_local_to(branch.closure.graph(), {extent})) {
    return extent;
  }
  Bindings local;
  for (const auto& node : branch.closure.graph().nodes()) {
    if (const auto* const defined = node->as<Extent>()) {
      local[defined->symbol] = defined->bound;
    }
  }
  const std::optional<Expr> bound = outer_bound(extent, local);
  if (!bound) {
    throw error("a branch gives a size that depends on data and has no upper bound")
        .hint("limit it with a minimum");
  }
  return *bound;
}

/// Gives one result the same type in all branches, by padding where their extents differ.
void reconcile(std::vector<Branch>& branches, int result, std::vector<OpenAxis>& open_axes) {
  const auto is_written = [&](const Branch& branch) { return !is_blank(branch.results[result]); };
  const auto written = std::ranges::find_if(branches, is_written);
  const Branch& model = written != branches.end() ? *written : branches.front();
  TensorType type = model.results[result].type();
  for (Expr& extent : type.shape) {
    extent = outer_bound(model, extent);
  }
  std::set<int> differing;
  const Shape model_shape = type.shape;
  for (Branch& branch : branches) {
    Value& value = branch.results[result];
    if (type.rank() > 0) {
      value = with_slice_shape(branch.closure.builder(), value,
                               {model_shape.begin() + 1, model_shape.end()});
    }
    if (value.element() != type.element || value.rank() != type.rank()) {
      throw error("its branches give {} and {}", type, value);
    }
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (const Expr& extent = value.shape()[axis]; extent != model_shape[axis]) {
        differing.insert(axis);
        type.shape[axis] = max(type.shape[axis], outer_bound(branch, extent));
      }
    }
  }
  for (const int axis : differing) {
    open_axes.push_back({result, axis, count_of(branches.front().results)});
    for (Branch& branch : branches) {
      const Expr extent = branch.results[result].shape()[axis];
      branch.results.push_back(dimension_value(branch.closure.builder(), extent));
    }
  }
  for (Branch& branch : branches) {
    branch.results[result] = fitted(branch.closure.builder(), branch.results[result], type.shape);
  }
}

bool differ_in_rank(const std::vector<Branch>& branches, int result) {
  std::set<int> ranks;
  for (const Branch& branch : branches) {
    if (!is_blank(branch.results[result])) {
      ranks.insert(branch.results[result].rank());
    }
  }
  return ranks.size() > 1;
}

/// Copies a value that follows from shapes in at most `steps` nodes, with each symbol at least 1.
std::optional<Value> with_positive_symbols(Builder& builder, Value value, int& steps) {
  const Node& node = *value.node;
  if (--steps < 0 || node.as<Input>() != nullptr || node.results.size() > 1) {
    return std::nullopt;
  }
  Values operands;
  for (const Value operand : node.operands) {
    const std::optional<Value> copy = with_positive_symbols(builder, operand, steps);
    if (!copy) {
      return std::nullopt;
    }
    operands.push_back(*copy);
  }
  Symbols symbols;
  collect_symbols(node, symbols);
  Bindings positive;
  for (const std::string& name : symbols) {
    positive[name] = Expr::symbol(name) + 1;
  }
  return builder.add(with_bindings(node.op, positive), operands);
}

/// The branch that `number` names unless some tensor is empty, if that is always the same.
std::optional<double> usual_branch(Value number) {
  Graph scratch;
  Builder builder(scratch, fold_small);
  int steps = 64;
  const std::optional<Value> copy = with_positive_symbols(builder, number, steps);
  return copy ? uniform_value(*copy) : std::nullopt;
}

/// Branches of different ranks cannot both stay. PyTorch writes such a pair for each squeeze of an
/// unknown extent, and for a slice such as x[:, :1] only an empty input takes the other one.
std::optional<Values> take_usual_branch(Builder& builder, Value number,
                                        const std::vector<Branch>& branches) {
  const std::optional<double> usual = usual_branch(number);
  if (!usual || *usual < 0 || *usual >= count_of(branches)) {
    return std::nullopt;
  }
  refuse_if(builder, Formula(builder, number).call(ScalarFunction::not_equal, *usual),
            [] { return error("an empty input would give its result another rank"); });
  const auto& [closure, results] = branches[static_cast<std::size_t>(*usual)];
  return inline_values(builder, closure.graph(), closure.arguments(), results);
}

}  // namespace

Value conformed(Builder& builder, Value value, const TensorType& type,
                const std::function<Error()>& failure) {
  if (value.element() != type.element || value.rank() != type.rank()) {
    throw failure();
  }
  for (int axis = 0; axis < type.rank(); ++axis) {
    builder.require_equal(value.shape()[axis], type.shape[axis], failure);
  }
  return fitted(builder, value, type.shape);
}

Values choose_branch(Builder& builder, Value number, std::vector<Branch> branches) {
  const int count = count_of(branches.front().results);
  const auto differs = [&](int result) { return differ_in_rank(branches, result); };
  if (std::ranges::any_of(first_integers(count), differs)) {
    if (const std::optional<Values> results = take_usual_branch(builder, number, branches)) {
      return *results;
    }
  }
  std::vector<OpenAxis> open_axes;
  for (int result = 0; result < count; ++result) {
    reconcile(branches, result, open_axes);
  }
  const Formula given(builder, cast(builder, number, DataType::i32));
  Values operands{where(given < 0.0, given.number(count_of(branches)), given)};
  for (const Branch& branch : branches) {
    const Values& arguments = branch.closure.arguments();
    operands.append_range(arguments);
  }
  Values results = choose_among(builder, operands, branches, 0, 1);
  for (const auto& [result, axis, extent_result] : open_axes) {
    const Expr extent = builder.extent(results[extent_result], results[result].shape()[axis]);
    results[result] = prefix_of(builder, results[result], axis, extent);
  }
  results.resize(count);
  return results;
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

Recurrence recur(Builder& builder, Value count, const Recurrence& initial,
                 const AddStep& add_step) {
  Closure body;
  Builder& inner = body.builder();
  inner.set_sources(builder.sources());
  const auto parameters_for = [&](Values values) {
    for (Value& value : values) {
      value = body.parameter(value);
    }
    return values;
  };
  const Values state = parameters_for(initial.state);
  const Values arrays = parameters_for(initial.outputs);
  const Formula step(inner, body.parameter(builder.scalar(count.element(), 0)));
  auto [next, slices] = add_step(body, step, state);
  for (std::size_t number = 0; number < arrays.size(); ++number) {
    next.push_back(write_slice(inner, arrays[number], step, slices[number]));
  }
  next.push_back(step + 1.0);
  const Values last = repeat_while(builder, body, step < body.capture(count), next);
  const auto first_array = last.begin() + count_of(state);
  return {{last.begin(), first_array}, {first_array, last.end() - 1}};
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
