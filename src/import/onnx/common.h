// What ONNX's importers share.
#pragma once

#include <initializer_list>

#include "import/node_reader.h"

namespace tenon {

/// An attribute that must be one of some words. The first is its default.
std::string read_choice(const NodeReader& node, std::string_view name,
                        std::initializer_list<std::string_view> words);
/// The attribute "axis", for the first input.
int read_axis(const NodeReader& node, int64_t otherwise);
/// An attribute that holds an element type's number, or 0 for the default.
DataType read_type(const NodeReader& node, std::string_view name, DataType otherwise);

/// A list that must be as long as its default.
Extents read_per_axis(const NodeReader& node, std::string_view name, const Extents& otherwise);

/// An input that must not hold reals or truth values.
Formula read_integers(const NodeReader& node, int number);
/// The second input, as positions on an axis. The negative ones count from its end.
Formula read_positions(Builder& builder, const NodeReader& node, const Expr& extent);

/// Reals of 16 bits as FP32.
inline Formula widened(Formula x) { return x.as(compute_type(x.element())); }

/// ONNX's images are always channels-first.
AxisRoles image_axes_of(Value image);
Window read_window(const NodeReader& node, const Shape& image_extents, const Shape& sizes);
Conv read_conv(const NodeReader& node, Value image, Value filter);
/// Adds the input with this number along the channels, if it is there.
Formula with_bias(const NodeReader& node, int number, Formula sums);

/// The activations that take parameters, which the recurrent ops can name too.
Formula hard_sigmoid(Formula x, double alpha, double beta);
Formula thresholded_relu(Formula x, double alpha);

Value import_resize(Builder& builder, const NodeReader& node);

}  // namespace tenon
