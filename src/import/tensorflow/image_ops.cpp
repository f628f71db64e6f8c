// TensorFlow's resizes, and its moves between space, batch and depth.
#include <algorithm>
#include <cctype>
#include <numbers>

#include "compose/layers.h"
#include "compose/resize.h"
#include "compose/views.h"
#include "import/importers.h"

namespace tenon {
namespace {

using F = ScalarFunction;

Value read_image(const NodeReader& node) {
  if (node.input(0).rank() != 4) {
    throw error("expected an image with 4 axes, found {}", node.input(0));
  }
  return node.input(0);
}

Shape read_new_size(const NodeReader& node) {
  const Value image = read_image(node);
  Shape size = node.sizes(1);
  if (size.size() != 2 || min(size[0], size[1]).bounds().high < 1 ||
      image.shape()[1] * image.shape()[2] == 0) {
    throw error("cannot resize {} to {}", image, size);
  }
  return size;
}

/// Where each element of a resized axis lies in the source, in TensorFlow's FP32 arithmetic.
Formula source_coordinates(Builder& builder, const NodeReader& node, const Expr& from,
                           const Expr& to) {
  const Expr shrink = node.flag("align_corners") ? min(to - 1, 1) : 0;
  const Formula scale = real_extent(builder, from - shrink) / real_extent(builder, to - shrink);
  const Formula positions = real_positions(builder, to);
  return (node.flag("half_pixel_centers") ? positions + 0.5 : positions) * scale;
}

/// The same, with a source element's centre at a whole number.
Formula centred_coordinates(Builder& builder, const NodeReader& node, const Expr& from,
                            const Expr& to) {
  const Formula place = source_coordinates(builder, node, from, to);
  return node.flag("half_pixel_centers") ? place - 0.5 : place;
}

Value resize_nearest(Builder& builder, const NodeReader& node, Value image, int axis,
                     const Expr& to) {
  const bool aligns = node.flag("align_corners");
  if (const auto repeated = aligns ? std::nullopt : repeat_slices(builder, image, axis, to)) {
    return *repeated;
  }
  const Formula place = source_coordinates(builder, node, image.shape()[axis], to);
  const Formula below = place.call(F::floor);
  return sample_at(image, axis, aligns ? where(place - below < 0.5, below, below + 1.0) : below);
}

Value resize_linear(Builder& builder, const NodeReader& node, Value image, int axis,
                    const Expr& to) {
  const Formula place = centred_coordinates(builder, node, image.shape()[axis], to);
  return sample_linearly(cast(builder, image, DataType::f32), axis, place);
}

Value resize_cubic(Builder& builder, const NodeReader& node, Value image, int axis,
                   const Expr& to) {
  // TensorFlow looks the weights up in a table of this many steps.
  constexpr double steps = 1024;
  const bool centres = node.flag("half_pixel_centers");
  const Value reals = cast(builder, image, DataType::f32);
  const Formula place = centred_coordinates(builder, node, image.shape()[axis], to);
  const Formula below = place.call(F::floor);
  const Formula fraction = ((place - below) * steps).call(F::round) / steps;
  const auto weight = [&](Formula distance) {
    return cubic_weight(distance, centres ? -0.5 : -0.75);
  };
  return sample_with_taps(reals, axis, below, fraction, {2, weight, centres});
}

Importer resizing(Value (*resize_axis)(Builder&, const NodeReader&, Value, int, const Expr&)) {
  return [resize_axis](Builder& builder, const NodeReader& node) {
    Value image = read_image(node);
    const Shape size = read_new_size(node);
    for (const int axis : {2, 1}) {
      image = resize_axis(builder, node, image, axis, size[axis - 1]);
    }
    return image;
  };
}

/// The weight of a source element by its distance from a sample, which is zero beyond the radius.
struct SamplingKernel {
  double radius;
  Formula (*weight)(Formula distance);
};

template <int radius>
Formula lanczos_weight(Formula distance) {
  const Formula angle = distance * std::numbers::pi;
  const Formula wave =
      angle.call(F::sin) * (angle / radius).call(F::sin) * radius / (angle * angle);
  // The quotient tends to 1, but is 0 / 0 at the centre.
  return where(distance.call(F::less_equal, 1e-3), distance.number(1),
               where(distance.call(F::less_equal, radius), wave, distance.number(0)));
}

/// A deviation of 0.5, cut off at three times that.
Formula gaussian_weight(Formula distance) {
  return where(distance < 1.5, (distance * distance * -2.0).call(F::exp), distance.number(0));
}

Formula box_weight(Formula distance) {
  return where(distance < 0.5, distance.number(1),
               where(distance.call(F::equal, 0.5), distance.number(0.5), distance.number(0)));
}

Formula triangle_weight(Formula distance) { return relu(distance.number(1) - distance); }

Formula keys_weight(Formula distance) { return cubic_weight(distance, -0.5); }

/// Mitchell and Netravali's cubic, with B = C = 1/3.
Formula mitchell_weight(Formula distance) {
  const Formula near = (distance * (7.0 / 6) - 2.0) * distance * distance + 8.0 / 9;
  const Formula far = ((distance * (-7.0 / 18) + 2.0) * distance - 10.0 / 3) * distance + 16.0 / 9;
  return where(distance < 1.0, near, where(distance < 2.0, far, distance.number(0)));
}

SamplingKernel read_sampling_kernel(const NodeReader& node) {
  static const std::map<std::string, SamplingKernel> kernels{
      {"box", {1, box_weight}},
      {"gaussian", {1.5, gaussian_weight}},
      {"keyscubic", {2, keys_weight}},
      {"lanczos1", {1, lanczos_weight<1>}},
      {"lanczos3", {3, lanczos_weight<3>}},
      {"lanczos5", {5, lanczos_weight<5>}},
      {"mitchellcubic", {2, mitchell_weight}},
      {"triangle", {1, triangle_weight}},
  };
  auto name = node.attribute_or<std::string>("kernel_type", "lanczos3");
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  if (!kernels.contains(name)) {
    throw error("the kernel '{}' is not supported", name);
  }
  return kernels.at(name);
}

/// The taps form an axis, since their number follows a scale that may be unknown until the run.
Value scale_and_translate(Builder& builder, const NodeReader& node, Value image, int axis,
                          const Expr& to) {
  const auto for_axis = [&](int number) {
    const Value pair = reshape(builder, node.input(number), {2});
    return Formula(builder, reshape(builder, slice(builder, pair, 0, {axis - 1, 1}), {}));
  };
  const SamplingKernel kernel = read_sampling_kernel(node);
  const Formula extent = real_extent(builder, image.shape()[axis]);
  const Formula zero = extent.number(0);
  const Formula one = extent.number(1);
  const Formula step = one / for_axis(2);
  // Antialiasing widens the kernel by as much as the image shrinks.
  const Formula widening = node.flag("antialias", true) ? step.call(F::max, one) : one;
  const Formula reach = widening * kernel.radius;

  // A row for each sample, and a column for each of its taps.
  const Formula positions(builder, unsqueeze(builder, real_positions(builder, to), {1}));
  const Formula centres = (positions + 0.5) * step - step * for_axis(3);
  const Formula is_inside =
      zero.call(F::less_equal, centres).call(F::logical_and, centres.call(F::less_equal, extent));
  const Formula first = relu((centres - reach - 0.5).call(F::ceil)).call(F::min, extent - 1.0);
  const Expr length = tap_count(reach.call(F::ceil) * 2.0 + 1.0, image.shape()[axis]);
  const Formula taps = where(is_inside, first, zero) + real_positions(builder, length);
  const Formula distances = ((taps + 0.5 - centres) * (one / widening)).call(F::abs);
  const Formula weights =
      where(is_inside.call(F::logical_and, taps < extent), kernel.weight(distances), zero);

  // A sample whose weights add up to next to nothing is zero.
  constexpr double least_total = 1000.0 * std::numeric_limits<float>::min();
  const Formula totals(builder, reduce(builder, F::add, weights, {1}, true));
  const Formula shares = where(totals.call(F::abs) < least_total, zero, weights / totals);
  return sum_of_taps(image, axis, taps, shares);
}

Value import_scale_and_translate(Builder& builder, const NodeReader& node) {
  Value image = cast(builder, read_image(node), DataType::f32);
  const Shape size = read_new_size(node);
  for (const int axis : {1, 2}) {
    image = scale_and_translate(builder, node, image, axis, size[axis - 1]);
  }
  return image;
}

Importer depth_move(bool to_space) {
  return [to_space](Builder& builder, const NodeReader& node) {
    const Value image = read_image(node);
    const auto block = node.attribute<int64_t>("block_size");
    const AxisRoles roles{node.attribute_or<std::string>("data_format", "NHWC")};
    if (block < 1 || (roles.letters != "NHWC" && roles.letters != "NCHW")) {
      throw error("cannot move blocks of {} in the format '{}'", block, roles.letters);
    }
    const auto move = to_space ? depth_to_space : space_to_depth;
    return move(builder, image, roles, block, BlockOrder::channels_inner);
  };
}

/// The block's extents, and the padding or cropping of each axis of the image.
struct Blocks {
  Shape sizes;
  Shape before;
  Shape after;
};

Blocks read_blocks(const NodeReader& node) {
  const Value image = node.input(0);
  const Extents sizes = node.has_attribute("block_size")
                            ? Extents(2, node.attribute<int64_t>("block_size"))
                            : node.integers(1);
  const Shape amounts = node.dimensions(node.input_count() - 1);
  if (count_of(sizes) >= image.rank() || amounts.size() != 2 * sizes.size() ||
      std::ranges::any_of(sizes, [](int64_t size) { return size < 1; })) {
    throw error("the block {} and the margins {} do not fit {}", sizes, amounts, image);
  }
  Blocks blocks{to_shape(sizes), Shape(image.rank()), Shape(image.rank())};
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    blocks.before[number + 1] = amounts[2 * number];
    blocks.after[number + 1] = amounts[2 * number + 1];
  }
  return blocks;
}

Value import_space_to_batch(Builder& builder, const NodeReader& node) {
  const Blocks blocks = read_blocks(node);
  const Value padded = pad(builder, node.input(0), blocks.before, blocks.after);
  const Shape& from = padded.shape();
  IndexMap map = IndexMap::identity(from);
  map.shape[0] *= element_count(blocks.sizes);
  const Expr batch = Expr::index(0, map.shape[0]);
  map.source[0] = batch % from[0];
  const std::vector<Expr> offsets = delinearize(batch / from[0], blocks.sizes);
  for (int axis = 1; axis <= count_of(blocks.sizes); ++axis) {
    const Expr& size = blocks.sizes[axis - 1];
    builder.require_equal(from[axis] % size, 0, [&] {
      return error("{} does not divide into blocks of {}", padded, blocks.sizes);
    });
    map.shape[axis] = from[axis] / size;
    map.source[axis] = Expr::index(axis, map.shape[axis]) * size + offsets[axis - 1];
  }
  return builder.view(padded, map);
}

Value import_batch_to_space(Builder& builder, const NodeReader& node) {
  const Blocks blocks = read_blocks(node);
  const Value image = node.input(0);
  const Expr count = element_count(blocks.sizes);
  const auto failure = [&] {
    return error("the blocks {} or their cropping do not fit {}", blocks.sizes, image);
  };
  builder.require_equal(image.shape()[0] % count, 0, failure);
  IndexMap map = IndexMap::identity(image.shape());
  map.shape[0] = image.shape()[0] / count;
  std::vector<Expr> offsets;
  for (int axis = 1; axis <= count_of(blocks.sizes); ++axis) {
    const Expr& size = blocks.sizes[axis - 1];
    map.shape[axis] = image.shape()[axis] * size - blocks.before[axis] - blocks.after[axis];
    builder.require_equal(
        min(min(blocks.before[axis], blocks.after[axis]), min(map.shape[axis], 0)), 0, failure);
    const Expr position = Expr::index(axis, map.shape[axis]) + blocks.before[axis];
    map.source[axis] = position / size;
    offsets.push_back(position % size);
  }
  map.source[0] = linearize(offsets, blocks.sizes) * map.shape[0] + Expr::index(0, map.shape[0]);
  return builder.view(image, map);
}

}  // namespace

ImporterTable tensorflow_image_importers() {
  return {
      {"BatchToSpace", import_batch_to_space},
      {"BatchToSpaceND", import_batch_to_space},
      {"DepthToSpace", depth_move(true)},
      {"ResizeBicubic", resizing(resize_cubic)},
      {"ResizeBilinear", resizing(resize_linear)},
      {"ResizeNearestNeighbor", resizing(resize_nearest)},
      {"ScaleAndTranslate", import_scale_and_translate},
      {"SpaceToBatch", import_space_to_batch},
      {"SpaceToBatchND", import_space_to_batch},
      {"SpaceToDepth", depth_move(false)},
  };
}

}  // namespace tenon
