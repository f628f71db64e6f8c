// TensorFlow's resizes, and its moves between space, batch and depth.
#include <algorithm>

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
    const Shape size = node.sizes(1);
    if (size.size() != 2 || min(size[0], size[1]).bounds().high < 1 ||
        image.shape()[1] * image.shape()[2] == 0) {
      throw error("cannot resize {} to {}", image, size);
    }
    for (const int axis : {2, 1}) {
      image = resize_axis(builder, node, image, axis, size[axis - 1]);
    }
    return image;
  };
}

Importer depth_move(bool to_space) {
  return [to_space](Builder& builder, const NodeReader& node) {
    const Value image = read_image(node);
    const auto block = node.attribute<int64_t>("block_size");
    const AxisRoles roles{node.attribute_or<std::string>("data_format", "NHWC")};
    if (block < 1 || (roles.letters != "NHWC" && roles.letters != "NCHW")) {
      throw error("cannot move blocks of {} in the format '{}'", block, roles.letters);
    }
    const Extents order = roles.letters == "NHWC" ? Extents{0, 1, 2, 3} : Extents{0, 2, 3, 1};
    const Value last = transpose(builder, image, order);
    const Shape& from = last.shape();
    const Expr area = Expr(block) * block;
    const Shape parts =
        to_space ? Shape{from[0], from[1], from[2], block, block, from[3] / area}
                 : Shape{from[0], from[1] / block, block, from[2] / block, block, from[3]};
    const Shape to = to_space ? Shape{from[0], from[1] * block, from[2] * block, parts[5]}
                              : Shape{from[0], parts[1], parts[3], from[3] * area};
    const Value swapped = transpose(builder, reshape(builder, last, parts), {0, 1, 3, 2, 4, 5});
    const Value moved = reshape(builder, swapped, to);
    return roles.letters == "NHWC" ? moved : transpose(builder, moved, {0, 3, 1, 2});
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
      {"SpaceToBatch", import_space_to_batch},
      {"SpaceToBatchND", import_space_to_batch},
      {"SpaceToDepth", depth_move(false)},
  };
}

}  // namespace tenon
