#include "import/onnx/resize.h"

#include <algorithm>
#include <cmath>

#include "compose/resize.h"
#include "compose/views.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// An axis's new extent, and its scale as a fraction: dividing last keeps ties exact.
struct Target {
  Expr extent;
  Formula numerator;
  Formula denominator;
};

/// Before opset 11 the op had no region of interest, and at first its scales were an attribute.
bool is_old(const NodeReader& node) { return node.opset() < 11; }

std::vector<float> read_scales(const NodeReader& node) {
  if (node.has_attribute("scales")) {
    const auto& listed = node.attribute<std::vector<double>>("scales");
    return {listed.begin(), listed.end()};
  }
  const std::optional<Tensor> scales = constant_value(node.input(is_old(node) ? 1 : 2));
  return scales ? scales->to_vector<float>() : std::vector<float>{};
}

/// The one scale that takes all extents just within their sizes, or just around them.
float common_scale(const std::string& policy, const Shape& from, const Shape& sizes) {
  if ((policy != "not_larger" && policy != "not_smaller") || !is_static(from) ||
      !is_static(sizes)) {
    throw error("cannot resize {} to {} by the policy '{}'", from, sizes, policy);
  }
  std::vector<float> scales;
  scales.reserve(sizes.size());
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    scales.push_back(static_cast<float>(sizes[number].constant()) /
                     static_cast<float>(from[number].constant()));
  }
  return policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
}

Target read_target(Builder& builder, const NodeReader& node, const Shape& extents, int number) {
  const int count = count_of(extents);
  const Expr& from = extents[number];
  if (node.has_input(3)) {
    const Shape sizes = node.dimensions(3);
    if (count_of(sizes) != count || sizes[number].bounds().high < 0) {
      throw error("expected {} sizes, found {}", count, sizes);
    }
    const auto policy = node.attribute_or<std::string>("keep_aspect_ratio_policy", "stretch");
    if (policy == "stretch") {
      return {sizes[number], real_extent(builder, sizes[number]), real_extent(builder, from)};
    }
    const float scale = common_scale(policy, extents, sizes);
    return {std::llround(scale * static_cast<float>(from.constant())),
            {builder, builder.scalar(DataType::f32, scale)},
            real_extent(builder, 1)};
  }
  const std::vector<float> scales = read_scales(node);
  if (count_of(scales) != count) {
    throw error("expected {} scales that are known when the engine is built", count);
  }
  const float scale = scales[number];
  const float scaled = scale * static_cast<float>(from.is_constant() ? from.constant() : 1);
  if (!(scale > 0 && scaled < max_extent) || (!from.is_constant() && scale != std::floor(scale))) {
    throw error("cannot scale an extent of {} by {}", from, scale);
  }
  const Expr whole = static_cast<int64_t>(scaled);
  return {from.is_constant() ? whole : whole * from,
          {builder, builder.scalar(DataType::f32, scale)},
          real_extent(builder, 1)};
}

Formula source_coordinates(Builder& builder, const std::string& mode, const Expr& from,
                           const Target& to) {
  const Formula positions = real_positions(builder, to.extent);
  if (mode == "asymmetric") {
    return positions * to.denominator / to.numerator;
  }
  if (mode == "align_corners") {
    return positions * real_extent(builder, from - 1) / real_extent(builder, max(to.extent - 1, 1));
  }
  const Formula centres = (positions + 0.5) * to.denominator / to.numerator - 0.5;
  if (mode == "pytorch_half_pixel") {
    return centres * real_extent(builder, min(to.extent - 1, 1));
  }
  if (mode == "tf_half_pixel_for_nn") {
    return centres + 0.5;
  }
  if (mode == "half_pixel_symmetric") {
    const Formula covered = real_extent(builder, to.extent) * to.denominator / to.numerator;
    return centres + (real_extent(builder, from) - covered) * 0.5;
  }
  if (mode != "half_pixel") {
    throw error("the coordinate transformation '{}' is not supported", mode);
  }
  return centres;
}

Formula rounded(Formula place, const std::string& mode) {
  const Formula below = place.call(F::floor);
  const Formula above = place.call(F::ceil);
  if (mode == "round_prefer_floor") {
    return where(below + 0.5 < place, above, below);
  }
  if (mode == "round_prefer_ceil") {
    return where(place < below + 0.5, below, above);
  }
  if (mode != "floor" && mode != "ceil") {
    throw error("nearest_mode '{}' is not supported", mode);
  }
  return mode == "floor" ? below : above;
}

/// Antialiasing widens the kernel by as much as the image shrinks.
Formula interpolate(const NodeReader& node, bool is_cubic, Value image, int axis, Formula place,
                    const Target& to) {
  constexpr double least_scale = 1.0 / 1024;
  double scale = 1;
  if (node.flag("antialias")) {
    scale = std::min(uniform_value(to.numerator / to.denominator).value_or(0), 1.0);
    if (scale < least_scale) {
      throw error(
          "antialiasing needs a scale that is known when the engine is built, and at least {}",
          least_scale);
    }
  }
  if (!is_cubic && scale == 1) {
    return sample_linearly(image, axis, place);
  }
  const auto weight = [&](Formula distance) {
    return is_cubic ? cubic_weight(distance * scale, node.attribute_or("cubic_coeff_a", -0.75))
                    : relu(distance * -scale + 1.0);
  };
  const int reach = static_cast<int>(std::ceil((is_cubic ? 2 : 1) / scale));
  const Formula below = place.call(F::floor);
  return sample_with_taps(image, axis, below, place - below,
                          {reach, weight, node.flag("exclude_outside")});
}

}  // namespace

Value import_resize(Builder& builder, const NodeReader& node) {
  Value image = node.input(0);
  const auto mode = node.attribute_or<std::string>("mode", "nearest");
  const bool is_nearest = mode == "nearest";
  if (!is_nearest && ((mode != "linear" && mode != "cubic") || !is_real(image.element()))) {
    throw error("the mode '{}' is not supported for {}", mode, image);
  }
  const auto transformation = node.attribute_or<std::string>(
      "coordinate_transformation_mode", is_old(node) ? "asymmetric" : "half_pixel");
  const std::vector<int> all = first_integers(image.rank());
  std::vector<int> axes;
  for (const int64_t axis : node.attribute_or("axes", Extents(all.begin(), all.end()))) {
    axes.push_back(normalize_axis(axis, image.rank()));
  }
  const Shape extents = permuted(image.shape(), axes);
  for (int number = count_of(axes) - 1; number >= 0; --number) {
    const int axis = axes[number];
    const Expr& from = extents[number];
    const Target to = read_target(builder, node, extents, number);
    const Formula place = source_coordinates(builder, transformation, from, to);
    // A scale such as 2.1 may double the extent, and yet move the samples.
    const double scale = uniform_value(to.numerator).value_or(1);
    const std::string old_rounding = scale < 1 ? "ceil" : "floor";
    const auto rounding =
        node.attribute_or("nearest_mode", is_old(node) ? old_rounding : "round_prefer_floor");
    const bool floors = is_nearest && transformation == "asymmetric" && rounding == "floor";
    const bool stays = to.extent == from && transformation != "tf_half_pixel_for_nn";
    const bool repeats = scale == std::floor(scale) && (floors || stays);
    if (const auto repeated =
            repeats ? repeat_slices(builder, image, axis, to.extent) : std::nullopt) {
      image = *repeated;
    } else {
      image = is_nearest ? sample_at(image, axis, rounded(place, rounding))
                         : interpolate(node, mode == "cubic", image, axis, place, to);
    }
  }
  return image;
}

}  // namespace tenon
