#include "import/onnx/common.h"

#include <algorithm>

#include "compose/indexing.h"
#include "compose/layers.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "formats/onnx/onnx_model.h"

namespace tenon {

std::string read_choice(const NodeReader& node, std::string_view name,
                        std::initializer_list<std::string_view> words) {
  std::string word = node.attribute_or(name, std::string(*words.begin()));
  if (!std::ranges::contains(words, word)) {
    throw error("{} is '{}'; expected one of {}", name, word, fmt::join(words, ", "));
  }
  return word;
}

int read_axis(const NodeReader& node, int64_t otherwise) {
  return normalize_axis(node.attribute_or("axis", otherwise), node.input(0).rank());
}

DataType read_type(const NodeReader& node, std::string_view name, DataType otherwise) {
  const auto code = node.attribute_or<int64_t>(name, 0);
  return code == 0 ? otherwise : onnx_element_type(code);
}

Extents read_per_axis(const NodeReader& node, std::string_view name, const Extents& otherwise) {
  Extents values = node.attribute_or(name, otherwise);
  if (values.size() != otherwise.size()) {
    throw error("{} is {}; expected {} entries", name, values, otherwise.size());
  }
  return values;
}

Formula read_integers(const NodeReader& node, int number) {
  if (!is_integer(node[number].element())) {
    throw error("expected integers, found {}", node.input(number));
  }
  return node[number];
}

Formula read_positions(Builder& builder, const NodeReader& node, const Expr& extent) {
  // A narrower type could not hold the extent.
  const DataType type = node[1].element() == DataType::i32 ? DataType::i32 : DataType::i64;
  const Formula given = read_integers(node, 1).as(type);
  require_positions_within(given, -extent, extent);
  const Value end = dimension_value(builder, extent, type);
  // As a product this stays foldable for unknown extents.
  return given + (given < 0.0).as(type) * end;
}

AxisRoles image_axes_of(Value image) {
  return AxisRoles::around_spatial("NC", image.rank() - 2, "");
}

Window read_window(const NodeReader& node, const Shape& image_extents, const Shape& sizes) {
  const int rank = count_of(image_extents);
  const Extents pads = read_per_axis(node, "pads", Extents(2 * image_extents.size(), 0));
  Window window{.strides = read_per_axis(node, "strides", Extents(rank, 1)),
                .dilations = read_per_axis(node, "dilations", Extents(rank, 1)),
                .before{pads.begin(), pads.begin() + rank},
                .after{pads.begin() + rank, pads.end()}};
  const auto mode = node.attribute_or<std::string>("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER" || mode == "SAME_LOWER") {
    pad_to_same(window, image_extents, sizes,
                mode == "SAME_UPPER" ? OddPadding::after : OddPadding::before);
  } else if (mode != "NOTSET" && mode != "VALID" && !mode.empty()) {
    throw error("auto_pad '{}' is not supported", mode);
  }
  return window;
}

Conv read_conv(const NodeReader& node, Value image, Value filter) {
  Conv conv{.image_axes = image_axes_of(image),
            .filter_axes = AxisRoles::around_spatial("OI", image.rank() - 2, ""),
            .groups = node.attribute_or<int64_t>("group", 1)};
  conv.window = read_window(node, spatial_shape(image, conv.image_axes),
                            spatial_shape(filter, conv.filter_axes));
  return conv;
}

Formula with_bias(const NodeReader& node, int number, Formula sums) {
  return node.has_input(number) ? sums + along_axis(sums.builder(), node.input(number), sums, 1)
                                : sums;
}

Formula hard_sigmoid(Formula x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }

Formula thresholded_relu(Formula x, double alpha) {
  return where(x.number(alpha) < x, x, x.number(0));
}

}  // namespace tenon
