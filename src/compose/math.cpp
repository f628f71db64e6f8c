#include "compose/math.h"

#include <cmath>
#include <numbers>
#include <set>

#include "compose/views.h"

namespace tenon {
namespace {

using enum ScalarFunction;

std::vector<int> distinct_axes(const Extents& axes, int rank) {
  std::set<int> distinct;
  for (const int64_t axis : axes) {
    distinct.insert(normalize_axis(axis, rank));
  }
  return {distinct.begin(), distinct.end()};
}

Shape batch_shape(Value matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

Value with_batch_shape(Builder& builder, Value matrices, Shape shape) {
  shape.insert(shape.end(), matrices.shape().end() - 2, matrices.shape().end());
  return broadcast_to(builder, matrices, shape);
}

}  // namespace

Value broadcast_apply(Builder& builder, ScalarFunction function, std::vector<Value> operands) {
  Shape shape;
  for (const Value operand : operands) {
    shape = broadcast_shapes(builder, shape, operand.shape());
  }
  for (Value& operand : operands) {
    operand = broadcast_to(builder, operand, shape);
  }
  return builder.add(Elementwise{function}, std::move(operands));
}

Value cast(Builder& builder, Value input, DataType type) {
  return input.element() == type ? input : builder.add(Cast{type}, {input});
}

Formula where(Formula condition, Value chosen, Value otherwise) {
  return condition.call(ScalarFunction::select, chosen, otherwise);
}

Formula clamp(Formula x, double lowest, double highest) {
  return x.call(ScalarFunction::max, lowest).call(ScalarFunction::min, highest);
}

Formula is_nan(Formula x) { return x.call(not_equal, x); }

Formula is_infinite(Formula x) { return x.call(ScalarFunction::abs).call(equal, HUGE_VAL); }

Formula square(Formula x) { return x * x; }

Formula sign(Formula x) {
  return where(x < 0.0, x.number(-1), where(x.number(0) < x, x.number(1), x));
}

Formula round_half_up(Formula x) { return (x + 0.5).call(ScalarFunction::floor); }

Formula round_half_away(Formula x) {
  const Formula size = round_half_up(x.call(ScalarFunction::abs));
  return where(x < 0.0, size.call(neg), size);
}

Formula relu(Formula x) { return x.call(ScalarFunction::max, 0.0); }

Formula leaky_relu(Formula x, double slope) {
  const bool never_above = slope > 0 && slope <= 1;
  return never_above ? x.call(ScalarFunction::max, x * slope) : where(x < 0.0, x * slope, x);
}

Formula elu(Formula x, double alpha) {
  return where(x < 0.0, x.call(ScalarFunction::expm1) * alpha, x);
}

Formula softplus(Formula x) {
  // In this form the exponential cannot overflow.
  const Formula tail = x.call(ScalarFunction::abs).call(neg).call(ScalarFunction::exp);
  return relu(x) + tail.call(ScalarFunction::log1p);
}

Formula softsign(Formula x) { return x / (x.call(ScalarFunction::abs) + 1.0); }

Formula gelu(Formula x) {
  return x * ((x * (1 / std::numbers::sqrt2)).call(ScalarFunction::erf) * 0.5 + 0.5);
}

Formula gelu_by_tanh(Formula x) {
  constexpr double scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Formula inner = x * (x * x * (scale * 0.044715) + scale);
  return x * (inner.call(ScalarFunction::tanh) * 0.5 + 0.5);
}

Value reduce(Builder& builder, ScalarFunction combine, Value input, const Extents& axes,
             bool keep_axes) {
  if (axes.empty()) {
    return input;
  }
  const Value reduced = builder.add(Reduce{combine, distinct_axes(axes, input.rank())}, {input});
  return keep_axes ? reduced : squeeze(builder, reduced, axes);
}

Value mean(Builder& builder, Value input, const Extents& axes, bool keep_axes) {
  // The sum, or the count, may lie beyond a narrow type's range where the mean does not.
  const bool widens_to_i64 = !is_real(input.element()) && input.element() != DataType::u64;
  const DataType wide = widens_to_i64 ? DataType::i64 : compute_type(input.element());
  const Formula total(builder, reduce(builder, add, cast(builder, input, wide), axes, keep_axes));
  const Expr count = element_count(permuted(input.shape(), distinct_axes(axes, input.rank())));
  const Value divisor = cast(builder, builder.dims(DataType::i64, {}, {count}), wide);
  return cast(builder, total / divisor, input.element());
}

Extents axes_between(int first, int end) {
  Extents axes(std::max(end - first, 0));
  std::ranges::iota(axes, first);
  return axes;
}

Value matmul(Builder& builder, Value left, Value right) {
  if (left.rank() == 0 || right.rank() == 0) {
    throw error("cannot multiply {} by {}", left, right);
  }
  if (right.rank() == 1) {
    return squeeze(builder, matmul(builder, left, unsqueeze(builder, right, {1})), {-1});
  }
  if (left.rank() == 1) {
    return squeeze(builder, matmul(builder, unsqueeze(builder, left, {0}), right), {-2});
  }
  if (right.rank() > 2) {
    const Shape batch = broadcast_shapes(builder, batch_shape(left), batch_shape(right));
    left = with_batch_shape(builder, left, batch);
    right = element_count(batch_shape(right)) == 1
                ? reshape(builder, right, {right.shape().end() - 2, right.shape().end()})
                : with_batch_shape(builder, right, batch);
  }
  return builder.add(MatMul{}, {left, right});
}

}  // namespace tenon
