// Integer tensors as dimensions. An element that only the data decides gets a symbol of its own.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace tenon {

/// Each element, which may be negative.
Shape dimensions_of(Builder& builder, Value integers);
/// Each element, which must not be.
Shape sizes_of(Builder& builder, Value integers);
/// One element, in which -1 stands for `rest`, and which must not be more than that.
Expr size_within(Builder& builder, Value integers, int64_t element, const Expr& rest);

/// The lengths of the parts of an axis, of which one may be -1 for what is left of `extent`.
Shape part_sizes(Builder& builder, Value integers, const Expr& extent);
/// The elements that the builder's samples give, if they suffice. Every run must then give the
/// same.
std::optional<Extents> pinned_integers(Builder& builder, Value integers);

/// Refuses every run, or if it is known the model, in which one truth value holds.
void refuse_if(Builder& builder, Value condition, const std::function<Error()>& failure);
/// Whether an extent mentions a symbol that Builder::extent made.
bool depends_on_data(const Expr& extent);
/// One element of a short list of numbers as a scalar, which is a constant if it visibly is one.
Value list_element(Builder& builder, Value list, int64_t offset);

/// A reshape to the extents that `shape` holds, of which one may be -1.
Value reshape_as_told(Builder& builder, Value input, Value shape);

/// A transpose by a permutation that only the data decides.
Value transpose_as_told(Builder& builder, Value input, Value permutation);

/// The first `count` slices along `axis`.
Value prefix_of(Builder& builder, Value input, int axis, const Expr& count);
/// A dimension as a scalar tensor.
Value dimension_value(Builder& builder, const Expr& value, DataType type = DataType::i64);
/// The position along `axis` of each element of `shape`.
Value positions_along(Builder& builder, const Shape& shape, int axis);

}  // namespace tenon
