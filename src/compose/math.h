// Arithmetic with NumPy's broadcasting, and the functions that are compositions of primitive ones.
#pragma once

#include "ir/builder.h"

namespace tenon {

/// Applies a scalar function to operands that are first broadcast to one shape.
Value broadcast_apply(Builder& builder, ScalarFunction function, std::vector<Value> operands);
Value cast(Builder& builder, Value input, DataType type);

/// A value with its builder, so that a formula reads as one. Numbers take the other operand's type.
class Formula {
 public:
  Formula(Builder& builder, Value value) : builder_(&builder), value_(value) {}

  operator Value() const { return value_; }  // NOLINT(google-explicit-constructor)
  Builder& builder() const { return *builder_; }
  Formula number(double value) const {
    return {*builder_, builder_->scalar(value_.element(), value)};
  }
  DataType element() const { return value_.element(); }
  const Shape& shape() const { return value_.shape(); }
  Formula as(DataType type) const { return {*builder_, cast(*builder_, value_, type)}; }
  /// `function` of this value and then `others`.
  template <typename... Others>
  Formula call(ScalarFunction function, const Others&... others) const {
    return {*builder_, broadcast_apply(*builder_, function, {value_, operand(others)...})};
  }

  // clang-format off
  template <typename T> Formula operator+(const T& other) const { return call(ScalarFunction::add, other); }
  template <typename T> Formula operator-(const T& other) const { return call(ScalarFunction::sub, other); }
  template <typename T> Formula operator*(const T& other) const { return call(ScalarFunction::mul, other); }
  template <typename T> Formula operator/(const T& other) const { return call(ScalarFunction::div, other); }
  template <typename T> Formula operator<(const T& other) const { return call(ScalarFunction::less, other); }
  // clang-format on

 private:
  static Value operand(Value value) { return value; }
  Value operand(double value) const { return number(value); }

  Builder* builder_;
  Value value_;
};

Formula where(Formula condition, Value chosen, Value otherwise);
Formula clamp(Formula x, double lowest, double highest);
Formula is_nan(Formula x);
Formula is_infinite(Formula x);
Formula sign(Formula x);
Formula square(Formula x);
Formula round_half_up(Formula x);
Formula round_half_away(Formula x);
Formula relu(Formula x);
Formula leaky_relu(Formula x, double slope);
Formula elu(Formula x, double alpha);
Formula softplus(Formula x);
Formula softsign(Formula x);
Formula gelu(Formula x);
Formula gelu_by_tanh(Formula x);

Value reduce(Builder& builder, ScalarFunction combine, Value input, const Extents& axes,
             bool keep_axes);
Value mean(Builder& builder, Value input, const Extents& axes, bool keep_axes);

/// `first`, `first` + 1 and so on, up to but without `end`.
Extents axes_between(int first, int end);

/// NumPy's matmul: batch axes broadcast, and a vector counts as a row or a column.
Value matmul(Builder& builder, Value left, Value right);

}  // namespace tenon
