// ONNX's ops that sample an image at places which the data decides.
#include <algorithm>

#include "compose/indexing.h"
#include "compose/resize.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"
#include "import/onnx/common.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// A whole coordinate along one axis, and its weight.
struct Tap {
  Formula position;
  Formula weight;
};

using AxisTaps = std::vector<Tap>;

AxisTaps linear_taps(Formula place) {
  const Formula below = place.call(F::floor);
  const Formula fraction = place - below;
  return {{below, fraction.number(1) - fraction}, {below + 1.0, fraction}};
}

/// The weighted pixels at each combination of taps, with their channels on a last axis. `owners`
/// tells which of the images each sample belongs to. Pixels outside the image are zero.
Value combine_taps(F combine, Value images, Formula owners, const std::vector<AxisTaps>& taps) {
  Builder& builder = owners.builder();
  const Shape& shape = images.shape();
  const Value pixels = reshape(builder, move_axis(builder, images, 1, -1),
                               {shape[0] * element_count(std::span(shape).subspan(2)), shape[1]});
  Extents counts;
  for (const AxisTaps& along : taps) {
    counts.push_back(count_of(along));
  }
  std::optional<Formula> total;
  for_each_position(counts, [&](const Extents& choice) {
    Formula row = owners;
    Formula weight = taps.front().front().weight.number(1);
    for (std::size_t axis = 0; axis < taps.size(); ++axis) {
      const Tap& tap = taps[axis][choice[axis]];
      row = next_offset(row, tap.position.as(DataType::i64),
                        dimension_value(builder, shape[2 + axis]));
      weight = weight * tap.weight;
    }
    const Formula pixel(builder, builder.add(Gather{0}, {pixels, row}));
    const Formula term = pixel.as(weight.element()) * unsqueeze(builder, weight, {-1});
    total = total ? total->call(combine, term) : term;
  });
  return *total;
}

/// The type in which an image is interpolated.
DataType real_type_for(Value image) {
  return image.element() == DataType::f64 ? DataType::f64 : DataType::f32;
}

/// One axis of a GridSample.
class GridAxis {
 public:
  GridAxis(const NodeReader& node, Formula extent)
      : extent_(extent),
        aligns_(node.flag("align_corners")),
        padding_(read_choice(node, "padding_mode", {"zeros", "border", "reflection"})),
        mode_(read_choice(node, "mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"})) {}

  /// `place` runs from -1 to 1.
  AxisTaps taps(Formula place) const {
    const Formula pixel =
        aligns_ ? (place + 1.0) * 0.5 * (extent_ - 1.0) : ((place + 1.0) * extent_ - 1.0) * 0.5;
    AxisTaps taps;
    if (mode_ == "nearest") {
      taps.push_back({pixel.call(F::round), pixel.number(1)});
    } else if (mode_.ends_with("linear")) {
      taps = linear_taps(pixel);
    } else {
      for (int offset = -1; offset <= 2; ++offset) {
        const Formula position = pixel.call(F::floor) + offset;
        taps.push_back({position, cubic_weight((pixel - position).call(F::abs), -0.75)});
      }
    }
    for (Tap& tap : taps) {
      tap.position = padded(tap.position);
    }
    return taps;
  }

 private:
  Formula padded(Formula position) const {
    if (padding_ == "zeros") {
      return position;
    }
    if (padding_ == "border") {
      return relu(position).call(F::min, extent_ - 1.0);
    }
    // The mirrors lie on the outer pixels' centres if corners are aligned, and else on their edges.
    const Formula period = ((aligns_ ? extent_ - 1.0 : extent_) * 2.0).call(F::max, 1.0);
    const Formula phase = position.call(F::floor_mod, period);
    return phase.call(F::min, period - phase - (aligns_ ? 0.0 : 1.0));
  }

  Formula extent_;
  bool aligns_;
  std::string padding_;
  std::string mode_;
};

/// The slice at one position of an axis, without that axis.
Formula component(Builder& builder, Value input, int axis, int position) {
  return {builder, squeeze(builder, slice(builder, input, axis, {position, 1}), {axis})};
}

Value import_grid_sample(Builder& builder, const NodeReader& node) {
  const Value image = node.input(0);
  const Value grid = node.input(1);
  const auto failure = [&] { return error("the grid {} does not fit {}", grid, image); };
  const int axes = count_of(image_axes_of(image).spatial_axes());
  if (grid.rank() != image.rank()) {
    throw failure();
  }
  builder.require_equal(grid.shape().back(), axes, failure);
  builder.require_equal(grid.shape()[0], image.shape()[0], failure);
  const DataType type = real_type_for(image);
  std::vector<AxisTaps> taps;
  for (int axis = 0; axis < axes; ++axis) {
    // The grid lists the innermost coordinate first.
    const Formula place = component(builder, grid, axes + 1, axes - 1 - axis).as(type);
    taps.push_back(
        GridAxis(node, real_extent(builder, image.shape()[2 + axis]).as(type)).taps(place));
  }
  Shape owners(axes + 1, 1);
  owners[0] = image.shape()[0];
  const Value samples =
      combine_taps(F::add, image, {builder, positions_along(builder, owners, 0)}, taps);
  return move_axis(builder, cast(builder, samples, image.element()), -1, 1);
}

Value import_affine_grid(Builder& builder, const NodeReader& node) {
  const Value theta = node.input(0);
  const Shape size = node.sizes(1);
  const int axes = count_of(size) - 2;
  if (theta.rank() != 3 || theta.shape()[1] != axes || theta.shape()[2] != axes + 1) {
    throw error("{} are no affine maps for images of {}", theta, size);
  }
  const DataType type = real_type_for(theta);
  const auto column = [&](int number) {
    const Value part = component(builder, theta, 2, number).as(type);
    return Formula(builder, unsqueeze(builder, part, axes_between(1, axes + 1)));
  };
  Formula grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Expr& extent = size[2 + axis];
    const Formula positions = real_positions(builder, extent).as(type);
    const Formula places =
        node.flag("align_corners")
            ? positions * 2.0 / real_extent(builder, max(extent - 1, 1)).as(type) - 1.0
            : (positions * 2.0 + 1.0) / real_extent(builder, extent).as(type) - 1.0;
    grid = grid +
           column(axes - 1 - axis) * unsqueeze(builder, places, axes_between(1, axes - axis + 1));
  }
  return grid.as(theta.element());
}

// What is known of regions broadcasts to [regions, rows, their samples, columns, their samples].

Formula region_column(Builder& builder, const NodeReader& node, int column, DataType type) {
  const Formula given = component(builder, node.input(1), 1, column).as(type);
  return {builder, unsqueeze(builder, given, {1, 2, 3, 4})};
}

Formula region_corner(Builder& builder, const NodeReader& node, int column) {
  return region_column(builder, node, column, real_type_for(node.input(0))) *
         node.attribute_or("spatial_scale", 1.0);
}

Formula region_positions(Formula like, const Expr& count, int axis) {
  Shape shape(5, 1);
  shape[axis] = count;
  return Formula(like.builder(), positions_along(like.builder(), shape, axis)).as(like.element());
}

/// Room for the samples of the bin that has the most.
Expr room_for(Formula counts) {
  Builder& builder = counts.builder();
  return tap_count({builder, reduce(builder, F::max, counts, {0, 1, 2, 3, 4}, false)});
}

Formula for_channels(Formula bins) {
  return {bins.builder(), unsqueeze(bins.builder(), bins, {-1})};
}

/// Bins whose samples are combined, as [regions, channels, rows, columns].
Value pooled_images(Formula bins, DataType type) {
  return move_axis(bins.builder(), squeeze(bins.builder(), bins.as(type), {2, 4}), 3, 1);
}

/// One axis of a RoiAlign.
struct RegionAxis {
  AxisTaps taps;
  /// How many samples a bin of each region has, and whether each is one of those.
  Formula count;
  Formula is_used;
};

RegionAxis read_region_axis(Builder& builder, const NodeReader& node, int axis) {
  const bool shifts =
      node.opset() >= 16 && read_choice(node, "coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const DataType type = real_type_for(node.input(0));
  const auto corner = [&](int column) {
    return region_corner(builder, node, column) - (shifts ? 0.5 : 0.0);
  };
  const Formula start = corner(1 - axis);
  const Formula length = corner(3 - axis) - start;
  const auto bins = node.attribute_or<int64_t>(axis == 0 ? "output_height" : "output_width", 1);
  const Formula bin = (shifts ? length : length.call(F::max, 1.0)) / static_cast<double>(bins);
  const auto ratio = node.attribute_or<int64_t>("sampling_ratio", 0);
  const Formula count =
      ratio > 0 ? bin.number(static_cast<double>(ratio)) : relu(bin.call(F::ceil));
  const Formula samples = region_positions(bin, ratio > 0 ? ratio : room_for(count), 2 * axis + 2);
  const Formula place = start + region_positions(bin, bins, 2 * axis + 1) * bin +
                        (samples + 0.5) * bin / count.call(F::max, 1.0);
  // Up to one pixel beyond an edge, a sample takes the edge's value.
  const Formula extent = real_extent(builder, node.input(0).shape()[2 + axis]).as(type);
  const Formula is_outside = (place < -1.0).call(F::logical_or, extent < place);
  AxisTaps taps = linear_taps(relu(place).call(F::min, extent - 1.0));
  for (Tap& tap : taps) {
    tap.weight = where(is_outside, tap.weight.number(0), tap.weight);
  }
  return {taps, count, samples < count};
}

Value import_roi_align(Builder& builder, const NodeReader& node) {
  const Value image = node.input(0);
  const Value regions = node.input(1);
  const auto failure = [&] {
    return error("cannot pool the regions {} with the owners {} from {}", regions, node.input(2),
                 image);
  };
  if (image.rank() != 4 || regions.rank() != 2 || node.input(2).rank() != 1) {
    throw failure();
  }
  builder.require_equal(regions.shape()[1], 4, failure);
  builder.require_equal(regions.shape()[0], node.input(2).shape()[0], failure);
  const F combine = read_choice(node, "mode", {"avg", "max"}) == "avg" ? F::add : F::max;
  const RegionAxis rows = read_region_axis(builder, node, 0);
  const RegionAxis columns = read_region_axis(builder, node, 1);
  const Formula owners(builder, unsqueeze(builder, node[2].as(DataType::i64), {1, 2, 3, 4}));
  // ONNX defines the maximum over the weighted pixels, not over the samples that they add up to.
  const Formula samples(builder, combine_taps(combine, image, owners, {rows.taps, columns.taps}));
  const Value used = where(for_channels(rows.is_used.call(F::logical_and, columns.is_used)),
                           samples, samples.number(identity_of(combine, samples.element())));
  const Formula totals(builder, reduce(builder, combine, used, {2, 4}, true));
  const Formula count = for_channels(rows.count * columns.count);
  const Formula pooled = where(count < 1.0, count, combine == F::add ? totals / count : totals);
  return pooled_images(pooled, image.element());
}

/// A region is its image's number and two corners, which are rounded to whole pixels.
Value import_max_roi_pool(Builder& builder, const NodeReader& node) {
  const Value image = node.input(0);
  const Value regions = node.input(1);
  const auto& bins = node.attribute<Extents>("pooled_shape");
  const auto failure = [&] {
    return error("cannot pool the regions {} from {} into {} bins", regions, image, bins);
  };
  if (image.rank() != 4 || regions.rank() != 2 || bins.size() != 2 || std::ranges::min(bins) < 1) {
    throw failure();
  }
  builder.require_equal(regions.shape()[1], 5, failure);
  const auto corner = [&](int column) {
    return round_half_away(region_corner(builder, node, column));
  };
  std::vector<AxisTaps> taps;
  Formula area(builder, builder.scalar(real_type_for(image), 1));
  for (const int axis : {0, 1}) {
    const Formula start = corner(2 - axis);
    const Formula length = (corner(4 - axis) - start + 1.0).call(F::max, 1.0);
    const Formula bin = length / static_cast<double>(bins[axis]);
    const Formula numbers = region_positions(bin, bins[axis], 2 * axis + 1);
    const Formula extent = real_extent(builder, image.shape()[2 + axis]).as(bin.element());
    const Formula first = relu((numbers * bin).call(F::floor) + start);
    const Formula end = (((numbers + 1.0) * bin).call(F::ceil) + start).call(F::min, extent);
    // A bin with fewer pixels than there is room for repeats its last.
    const Formula pixels = first + region_positions(bin, room_for(end - first), 2 * axis + 2);
    taps.push_back({{pixels.call(F::min, end - 1.0), bin.number(1)}});
    area = area * relu(end - first);
  }
  const Formula owners = region_column(builder, node, 0, DataType::i64);
  const Value pixels = combine_taps(F::max, image, owners, taps);
  const Value maxima = reduce(builder, F::max, pixels, {2, 4}, true);
  return pooled_images(where(for_channels(area) < 1.0, area.number(0), maxima), image.element());
}

/// Samples the columns of an unfolded convolution, and multiplies them by the filter.
Value import_deform_conv(Builder& builder, const NodeReader& node) {
  const Value image = node.input(0);
  const Value filter = node.input(1);
  const Conv conv = read_conv(node, image, filter);
  const Shape result = conv.infer({image.type(), filter.type()}).shape;
  const Shape sizes(filter.shape().begin() + 2, filter.shape().end());
  const Shape extents(result.begin() + 2, result.end());
  const auto sets = node.attribute_or<int64_t>("offset_group", 1);
  if (sets < 1) {
    throw error("there cannot be {} groups of offsets", sets);
  }
  const int axes = count_of(sizes);
  const Shape places{result[0], sets, element_count(sizes), element_count(extents)};
  const std::vector<Expr> at = index_variables(places);
  const Value offsets =
      reshape(builder, node.input(2), {places[0], sets, places[2], axes, places[3]});
  const DataType type = real_type_for(image);
  std::vector<AxisTaps> taps;
  for (int axis = 0; axis < axes; ++axis) {
    const Expr regular = delinearize(at[3], extents)[axis] * conv.window.strides[axis] +
                         delinearize(at[2], sizes)[axis] * conv.window.dilations[axis] -
                         conv.window.before[axis];
    const Formula grid(builder, builder.add(Iota{{places, {regular}}}));
    taps.push_back(linear_taps(grid.as(type) + component(builder, offsets, 3, axis).as(type)));
  }
  Shape separate = image.shape();
  separate[0] *= sets;
  separate[1] = separate[1] / sets;
  const Formula owners(builder, builder.add(Iota{{places, {at[0] * sets + at[1]}}}));
  const Value samples = combine_taps(F::add, reshape(builder, image, separate), owners, taps);
  Formula masked = Formula(builder, samples).as(image.element());
  if (node.has_input(4)) {
    masked = masked * unsqueeze(builder, reshape(builder, node.input(4), places), {-1});
  }
  const Expr depth = filter.shape()[1] * places[2];
  const Value unfolded = reshape(builder, move_axis(builder, masked, 4, 2),
                                 {result[0], conv.groups, depth, places[3]});
  const Value rows = reshape(builder, filter, {conv.groups, result[1] / conv.groups, depth});
  return with_bias(node, 3, {builder, reshape(builder, matmul(builder, rows, unfolded), result)});
}

}  // namespace

ImporterTable onnx_sampling_importers() {
  return {
      {"AffineGrid", import_affine_grid}, {"DeformConv", import_deform_conv},
      {"GridSample", import_grid_sample}, {"MaxRoiPool", import_max_roi_pool},
      {"Resize", import_resize},          {"RoiAlign", import_roi_align},
      {"Upsample", import_resize},
  };
}

}  // namespace tenon
