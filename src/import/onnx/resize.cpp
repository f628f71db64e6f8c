// ONNX's Resize, one axis after another.
#include "compose/resize.h"

#include <algorithm>
#include <cmath>

#include "compose/sizes.h"
#include "compose/views.h"
#include "import/onnx/common.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// An axis's old and new extent, and its scale as a fraction: dividing last keeps ties exact.
struct Target {
  Expr from;
  Expr extent;
  Formula numerator;
  Formula denominator;
  /// The part of the axis that is resized, as fractions of its length.
  Formula start;
  Formula end;
  /// Zero if the image is to be copied, although it has a scale.
  Expr growth = 1;
};

class Resizer {
 public:
  Resizer(Builder& builder, const NodeReader& node)
      : builder_(builder),
        node_(node),
        is_old_(node.opset() < 11),
        mode_(read_choice(node, "mode", {"nearest", "linear", "cubic", "bilinear"})),
        transformation_(is_old_ ? "asymmetric"
                                : read_choice(node, "coordinate_transformation_mode",
                                              {"half_pixel", "half_pixel_symmetric",
                                               "pytorch_half_pixel", "align_corners", "asymmetric",
                                               "tf_crop_and_resize", "tf_half_pixel_for_nn"})),
        crops_(transformation_ == "tf_crop_and_resize") {
    const Value image = node.input(0);
    for (const int64_t axis : node.attribute_or("axes", axes_between(0, image.rank()))) {
      axes_.push_back(normalize_axis(axis, image.rank()));
    }
    extents_ = permuted(image.shape(), axes_);
  }

  Value run() {
    const DataType type = node_.input(0).element();
    const bool rounds = mode_ != "nearest" && !is_real(type);
    const DataType real = size_of(type) <= 2 ? DataType::f32 : DataType::f64;
    Formula image = node_[0].as(rounds ? real : type);
    const std::vector<Target> targets = read_targets();
    for (int number = count_of(axes_) - 1; number >= 0; --number) {
      image = resized(image, axes_[number], targets[number]);
    }
    return rounds
               ? clamp(image.call(F::round), identity_of(F::max, type), identity_of(F::min, type))
                     .as(type)
               : image;
  }

 private:
  Formula real(const Expr& extent) { return real_extent(builder_, extent); }

  /// One number of a list that has `per_axis` of them for each axis.
  Formula listed(Value list, int per_axis, int number) {
    if (list.shape() != Shape{per_axis * count_of(axes_)}) {
      throw error("expected a list of {} numbers, found {}", per_axis * count_of(axes_), list);
    }
    return Formula(builder_, list_element(builder_, list, number)).as(DataType::f32);
  }

  /// Before opset 11 the op had no region of interest, and at first its scales were an attribute.
  Value read_scales() {
    if (!node_.has_attribute("scales")) {
      return node_.input(is_old_ ? 1 : 2);
    }
    const auto& scales = node_.attribute<std::vector<double>>("scales");
    return builder_.constant(Tensor::from({count_of(scales)}, scales));
  }

  /// A length rounded down, as a dimension.
  Expr whole(Formula length) {
    const Value count = length.call(F::min, max_extent).as(DataType::i64);
    return sizes_of(builder_, count).front();
  }

  bool has_sizes() const {
    return node_.has_input(3) && element_count(node_.input(3).shape()) != 0;
  }

  /// PyTorch and ONNX Runtime copy an image whose scales are too close to 1 to change its shape.
  std::vector<Target> read_targets() {
    std::vector<Target> targets;
    Expr growth = 0;
    bool may_stay = !has_sizes() && !crops_;
    for (int number = 0; number < count_of(axes_); ++number) {
      const Target& to = targets.emplace_back(read_target(number));
      growth += max(to.extent - to.from, to.from - to.extent);
      may_stay &= std::floor(uniform_value(to.numerator).value_or(1)) == 1;
    }
    for (Target& to : targets) {
      to.growth = may_stay ? growth : 1;
    }
    return targets;
  }

  Target read_target(int number) {
    const Expr& from = extents_[number];
    Target to{from, from, real(1), real(1), real(0), real(1)};
    if (crops_) {
      to.start = listed(node_.input(1), 2, number);
      to.end = listed(node_.input(1), 2, count_of(axes_) + number);
    }
    if (has_sizes()) {
      read_size(to, number);
    } else {
      read_scale(to, number);
    }
    if (to.extent.bounds().high < 0) {
      throw error("cannot resize an extent of {} to {}", from, to.extent);
    }
    return to;
  }

  void read_size(Target& to, int number) {
    const Shape sizes = node_.sizes(3);
    if (sizes.size() != axes_.size()) {
      throw error("expected {} sizes, found {}", axes_.size(), sizes);
    }
    const std::string policy =
        read_choice(node_, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == "stretch") {
      to.extent = sizes[number];
      to.numerator = real(to.extent);
      to.denominator = real(to.from);
      return;
    }
    // One scale takes all extents just within their sizes, or just around them.
    to.numerator = real(sizes[0]) / real(extents_[0]);
    for (std::size_t other = 1; other < sizes.size(); ++other) {
      to.numerator = to.numerator.call(policy == "not_larger" ? F::min : F::max,
                                       real(sizes[other]) / real(extents_[other]));
    }
    to.extent = whole(to.numerator * real(to.from) + 0.5);
  }

  void read_scale(Target& to, int number) {
    to.numerator = listed(read_scales(), 1, number);
    const std::optional<double> known = uniform_value(to.numerator);
    if (known && !(*known > 0 && *known < max_extent)) {
      throw error("cannot scale an extent of {} by {}", to.from, *known);
    }
    const Formula length = to.numerator * real(to.from);
    const bool multiplies = known && *known == std::floor(*known);
    to.extent = multiplies ? to.from * static_cast<int64_t>(*known) : whole(length);
    // Exporters write constant scales, and mean the whole length, as ONNX's text has it.
    if (!known && transformation_ == "align_corners") {
      const Formula fraction = (length - length.call(F::round)).call(F::abs);
      refuse_if(builder_, fraction.number(0.01) < fraction, [] {
        return error(
                   "the scales give a fractional length, whose corners ONNX's text and its "
                   "examples align differently")
            .hint("give sizes instead");
      });
    }
  }

  Formula source_coordinates(const Target& to) {
    const Formula positions = real_positions(builder_, to.extent);
    if (transformation_ == "asymmetric") {
      return positions * to.denominator / to.numerator;
    }
    const Formula last = real(to.from - 1);
    const Formula steps = real(max(to.extent - 1, 1));
    if (transformation_ == "align_corners") {
      return positions * last / steps;
    }
    if (crops_) {
      return where(real(to.extent) < 2.0, (to.start + to.end) * 0.5 * last,
                   to.start * last + positions * (to.end - to.start) * last / steps);
    }
    const Formula centres = (positions + 0.5) * to.denominator / to.numerator - 0.5;
    if (transformation_ == "pytorch_half_pixel") {
      return centres * real(min(to.extent - 1, 1));
    }
    if (transformation_ == "half_pixel_symmetric") {
      const Formula from_middle = positions - real(to.extent - 1) * 0.5;
      return from_middle * to.denominator / to.numerator + last * 0.5;
    }
    return transformation_ == "tf_half_pixel_for_nn" ? centres + 0.5 : centres;
  }

  Formula rounded(Formula place, const Target& to) {
    const Formula below = place.call(F::floor);
    const Formula above = place.call(F::ceil);
    if (is_old_) {
      return where(to.numerator < 1.0, above, below);
    }
    const std::string rounding = read_choice(
        node_, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    if (rounding == "round_prefer_floor") {
      return where(below + 0.5 < place, above, below);
    }
    if (rounding == "round_prefer_ceil") {
      return where(place < below + 0.5, below, above);
    }
    return rounding == "floor" ? below : above;
  }

  Formula weight_at(Formula distance) const {
    return mode_ == "cubic" ? cubic_weight(distance, node_.attribute_or("cubic_coeff_a", -0.75))
                            : relu(distance.number(1) - distance);
  }

  /// Widens the kernel by as much as the image shrinks.
  Value antialiased(Value image, int axis, Formula place, Formula scale, const Expr& from) {
    const Formula reach = (scale.number(mode_ == "cubic" ? 2 : 1) / scale).call(F::ceil);
    const Formula centres(builder_, unsqueeze(builder_, place, {1}));
    const Formula taps =
        centres.call(F::floor) - reach + 1.0 + real_positions(builder_, tap_count(reach * 2.0));
    const Formula inside = relu(taps).call(F::min, real(from - 1));
    Formula weights = weight_at((taps - centres).call(F::abs) * scale);
    if (node_.flag("exclude_outside")) {
      weights = where(taps.call(F::equal, inside), weights, weights.number(0));
    }
    return sum_of_taps(image, axis, inside, weights / reduce(builder_, F::add, weights, {1}, true));
  }

  Value sampled(Value image, int axis, Formula place, const Target& to) {
    if (mode_ == "nearest") {
      return sample_at(image, axis, rounded(place, to));
    }
    const Formula scale = (to.numerator / to.denominator).call(F::min, 1.0);
    if (node_.flag("antialias") && uniform_value(scale) != 1) {
      return antialiased(image, axis, place, scale, to.from);
    }
    if (mode_ != "cubic") {
      return sample_linearly(image, axis, place);
    }
    const Formula below = place.call(F::floor);
    const auto weight = [&](Formula distance) { return weight_at(distance); };
    return sample_with_taps(image, axis, below, place - below,
                            {2, weight, node_.flag("exclude_outside")});
  }

  Formula resized(Formula image, int axis, const Target& to) {
    // A scale such as 2.1 may double the extent, and yet move the samples.
    const double scale = uniform_value(to.numerator).value_or(1);
    const bool floors = mode_ == "nearest" && transformation_ == "asymmetric" &&
                        (is_old_ || node_.attribute_or<std::string>("nearest_mode", "") == "floor");
    const bool stays = to.extent == to.from && transformation_ != "tf_half_pixel_for_nn" &&
                       uniform_value(to.start) == 0 && uniform_value(to.end) == 1;
    if (scale == std::floor(scale) && (floors || stays)) {
      if (const std::optional<Value> repeated = repeat_slices(builder_, image, axis, to.extent)) {
        return {builder_, *repeated};
      }
    }
    Formula place = source_coordinates(to);
    if (!provably_different(to.growth, 0)) {
      place = where(real(to.growth) < 1.0, real_positions(builder_, to.extent), place);
    }
    const Formula result(builder_, sampled(image, axis, place, to));
    if (!crops_) {
      return result;
    }
    const Value is_outside = (place < 0.0).call(F::logical_or, real(to.from - 1) < place);
    return where({builder_, along_axis(builder_, is_outside, result, axis)},
                 result.number(node_.attribute_or("extrapolation_value", 0.0)), result);
  }

  Builder& builder_;
  const NodeReader& node_;
  bool is_old_;
  std::string mode_;
  std::string transformation_;
  bool crops_;
  std::vector<int> axes_;
  Shape extents_;
};

}  // namespace

Value import_resize(Builder& builder, const NodeReader& node) {
  return Resizer(builder, node).run();
}

}  // namespace tenon
