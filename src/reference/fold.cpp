#include "reference/fold.h"

#include <algorithm>
#include <set>

#include "reference/evaluate.h"

namespace tenon {
namespace {

constexpr int64_t small_elements = 4096;
/// Folds in a row could otherwise double a constant again and again.
constexpr int64_t max_grown_elements = 1 << 26;
/// Shape tensors are tiny; anything longer is data.
constexpr int64_t max_shape_elements = 256;

using Symbolic = std::vector<Expr>;

const Constant* underlying_constant(Value value) {
  return (value.produced_by<View>() != nullptr ? value.operand(0) : value).produced_by<Constant>();
}

bool has_at_most(const Shape& shape, int64_t elements) {
  return is_static(shape) && element_count(shape).constant() <= elements;
}

std::optional<Expr> apply_symbolically(ScalarFunction function, const Expr& left,
                                       const Expr& right) {
  const bool positive_divisor = provably_nonnegative(right) && right != 0;
  switch (function) {
    case ScalarFunction::add:
      return left + right;
    case ScalarFunction::sub:
      return left - right;
    case ScalarFunction::mul:
      return left * right;
    case ScalarFunction::neg:
      return -left;
    case ScalarFunction::min:
      return min(left, right);
    case ScalarFunction::max:
      return max(left, right);
    case ScalarFunction::floor_div:
      return positive_divisor ? std::optional(left / right) : std::nullopt;
    case ScalarFunction::floor_mod:
      return positive_divisor ? std::optional(left % right) : std::nullopt;
    case ScalarFunction::div:
      return positive_divisor ? std::optional(max(left, 0) / right - max(-left, 0) / right)
                              : std::nullopt;
    default:
      return std::nullopt;
  }
}

/// A comparison as 1 or 0, if the ranges of its sides decide it.
std::optional<Expr> compare_symbolically(ScalarFunction function, const Expr& left,
                                         const Expr& right) {
  if (function == ScalarFunction::equal || function == ScalarFunction::not_equal) {
    const bool holds = (left == right) == (function == ScalarFunction::equal);
    return left == right || provably_different(left, right) ? std::optional<Expr>(holds ? 1 : 0)
                                                            : std::nullopt;
  }
  const Expr margin = right - left - (function == ScalarFunction::less ? 1 : 0);
  if (provably_nonnegative(margin)) {
    return 1;
  }
  return provably_nonnegative(-margin - 1) ? std::optional<Expr>(0) : std::nullopt;
}

/// Follows the elements through an op that only moves them, by running it on their serial numbers.
std::optional<Symbolic> move_symbolically(const Node& node, const std::vector<Symbolic>& operands) {
  // Number 0 is what padding and an index out of range yield.
  Symbolic numbered{0};
  std::vector<Tensor> tensors;
  for (std::size_t operand = 0; operand < operands.size(); ++operand) {
    Extents numbers;
    if (node.as<Gather>() != nullptr && operand == 1) {
      if (!is_static(operands[operand])) {
        return std::nullopt;
      }
      numbers = to_extents(operands[operand]);
    } else {
      for (const Expr& element : operands[operand]) {
        numbers.push_back(count_of(numbered));
        numbered.push_back(element);
      }
    }
    tensors.push_back(Tensor::from(to_extents(node.operands[operand].shape()), numbers));
  }
  return permuted(numbered, evaluate(node, tensors).front().to_vector<int>());
}

std::optional<Symbolic> evaluate_symbolically(const Node& node,
                                              const std::vector<Symbolic>& operands) {
  if (const auto* const dims = node.as<Dims>()) {
    return is_static(dims->values) ? std::optional(dims->values) : std::nullopt;
  }
  if (node.as<Cast>() != nullptr) {
    return operands[0];
  }
  if (const auto* const op = node.as<Elementwise>()) {
    Symbolic results;
    if (op->function == ScalarFunction::select) {
      for (std::size_t number = 0; number < operands[0].size(); ++number) {
        results.push_back(operands[operands[0][number] != 0 ? 1 : 2][number]);
      }
      return results;
    }
    for (std::size_t number = 0; number < operands[0].size(); ++number) {
      const auto apply =
          signature_of(op->function).is_predicate ? compare_symbolically : apply_symbolically;
      auto result = apply(op->function, operands[0][number], operands.back()[number]);
      if (!result) {
        return std::nullopt;
      }
      results.push_back(*result);
    }
    return results;
  }
  if (const auto* const op = node.as<Reduce>(); op != nullptr && !operands[0].empty()) {
    std::optional<Expr> total = operands[0].front();
    for (std::size_t number = 1; total && number < operands[0].size(); ++number) {
      total = apply_symbolically(op->combine, *total, operands[0][number]);
    }
    const bool whole = element_count(node.shape()) == 1;
    return total && whole ? std::optional(Symbolic{*total}) : std::nullopt;
  }
  const auto* const view = node.as<View>();
  const bool moves = (view != nullptr && view->fill == 0 && is_bound(view->map)) ||
                     node.as<Concat>() != nullptr || node.as<Gather>() != nullptr;
  return moves ? move_symbolically(node, operands) : std::nullopt;
}

/// The elements of a node's constants together, though only the largest counts beyond a limit.
int64_t room_to_fold(const Node& node) {
  std::set<const Constant*> constants;
  int64_t together = 0;
  int64_t largest = 0;
  for (const Value operand : node.operands) {
    if (const auto [constant, is_new] = constants.insert(underlying_constant(operand)); is_new) {
      together += (*constant)->value.size();
      largest = std::max(largest, (*constant)->value.size());
    }
  }
  return std::max(largest, std::min(together, max_grown_elements));
}

}  // namespace

bool is_constant(Value value) { return underlying_constant(value) != nullptr; }

std::optional<Tensor> constant_value(Value value) {
  const Constant* const constant = underlying_constant(value);
  const auto* const view = value.produced_by<View>();
  if (constant == nullptr || (view != nullptr && !is_bound(view->map))) {
    return std::nullopt;
  }
  return evaluate(*value.node, {constant->value}).front();
}

std::optional<double> uniform_value(Value value) {
  const Constant* const constant = underlying_constant(value);
  const auto* const view = value.produced_by<View>();
  if (constant == nullptr || constant->value.size() != 1 ||
      (view != nullptr && !view->map.guards.empty())) {
    return std::nullopt;
  }
  return constant->value.to_vector<double>().front();
}

std::optional<std::vector<Expr>> symbolic_value(Value value) {
  if (const auto* const dims = value.produced_by<Dims>()) {
    return dims->values;
  }
  if (!is_integer(value.element()) || !has_at_most(value.shape(), max_shape_elements)) {
    return std::nullopt;
  }
  const std::optional<Tensor> constant = constant_value(value);
  return constant ? std::optional(to_shape(constant->to_vector<int64_t>())) : std::nullopt;
}

std::optional<Value> fold_constants(Builder& builder, const Node& node) {
  const bool is_leaf = node.operands.empty() && node.as<Iota>() == nullptr;
  if (is_leaf || node.as<Extent>() != nullptr || node.results.size() != 1 ||
      node.as<Loop>() != nullptr || node.as<Plugin>() != nullptr ||
      !std::ranges::all_of(node.operands, is_constant) || !is_bound(node.op)) {
    return std::nullopt;
  }
  const int64_t stored = room_to_fold(node);
  // A broadcast stays a view, since kernels read it more cheaply than its expansion.
  const bool broadcasts =
      node.as<View>() != nullptr &&
      (!is_integer(node.type().element) || !has_at_most(node.shape(), max_shape_elements));
  // These would cost kernels of their own on every run, as where a model builds a mask piece by
  // piece.
  const bool moves =
      node.as<Concat>() != nullptr || node.as<Gather>() != nullptr || node.as<Scatter>() != nullptr;
  const int64_t limit = broadcasts ? stored : std::max(stored, (moves ? 64 : 1) * small_elements);
  const auto fits = [&](Value operand) { return has_at_most(operand.shape(), 2 * limit); };
  if (!has_at_most(node.shape(), limit) || !std::ranges::all_of(node.operands, fits)) {
    return std::nullopt;
  }
  std::vector<Tensor> operands;
  for (const Value operand : node.operands) {
    std::optional<Tensor> known = constant_value(operand);
    if (!known) {
      return std::nullopt;
    }
    operands.push_back(std::move(*known));
  }
  return builder.constant(evaluate(node, operands).front());
}

std::optional<Value> fold_shapes(Builder& builder, const Node& node) {
  const DataType type = node.type().element;
  const auto is_dims = [](Value operand) { return operand.produced_by<Dims>() != nullptr; };
  const bool compares = type == DataType::boolean && node.as<Elementwise>() != nullptr;
  if ((type != DataType::i32 && type != DataType::i64 && !compares) ||
      !has_at_most(node.shape(), max_shape_elements) ||
      (node.as<Dims>() == nullptr && std::ranges::none_of(node.operands, is_dims))) {
    return std::nullopt;
  }
  std::vector<Symbolic> operands;
  for (const Value operand : node.operands) {
    std::optional<Symbolic> known = symbolic_value(operand);
    // Exporters choose among dimensions by conditions that are known, as for the -1 of an Expand.
    if (operand.element() == DataType::boolean && node.operands.size() == 3) {
      const std::optional<Tensor> flags = constant_value(operand);
      known = flags ? std::optional(to_shape(flags->to_vector<int64_t>())) : std::nullopt;
    }
    if (!known) {
      return std::nullopt;
    }
    operands.push_back(std::move(*known));
  }
  std::optional<Symbolic> result = evaluate_symbolically(node, operands);
  if (!result) {
    return std::nullopt;
  }
  return builder.dims(type, to_extents(node.shape()), std::move(*result));
}

std::optional<Value> fold_small(Builder& builder, const Node& node) {
  if (!has_at_most(node.shape(), small_elements)) {
    return std::nullopt;
  }
  const std::optional<Value> shape = fold_shapes(builder, node);
  return shape ? shape : fold_constants(builder, node);
}

}  // namespace tenon
