// TensorFlow's ops on the boxes of a detector.
#include <cmath>

#include "compose/crop.h"
#include "compose/indexing.h"
#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/suppression.h"
#include "compose/views.h"
#include "import/importers.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// Each version has one setting more than the last.
SuppressionSettings read_settings(Builder& builder, const NodeReader& node, int first) {
  const auto input_or = [&](int number, double otherwise) {
    return node.has_input(number) ? node.input(number) : builder.scalar(DataType::f32, otherwise);
  };
  const Value max_overlap = input_or(first, node.attribute_or("iou_threshold", 0.5));
  if (const std::optional<double> known = uniform_value(max_overlap);
      known && !(*known >= 0 && *known <= 1)) {
    throw error("the threshold of overlap must be from 0 to 1, not {}", *known);
  }
  return {max_overlap, input_or(first + 1, std::numeric_limits<float>::lowest()),
          input_or(first + 2, 0)};
}

std::vector<Value> import_suppression(Builder& builder, const NodeReader& node) {
  const Expr most = node.size(2);
  const Survivors survivors =
      suppress(builder, unsqueeze(builder, node.input(1), {0}),
               unsqueeze(builder, node.input(0), {0}), most, read_settings(builder, node, 3));
  const Formula positions(builder, squeeze(builder, survivors.positions, {0}));
  const Expr limit = survivors.positions.shape()[1];
  const Value count = count_true(builder, is_survivor(builder, positions));
  const bool pads = node.flag("pad_to_max_output_size");
  const Expr length = pads ? most : builder.extent(count, limit);
  const auto fitted = [&](Value line) {
    return pads ? pad(builder, line, {0}, {most - limit}) : prefix_of(builder, line, 0, length);
  };
  const Value chosen = fitted(pads ? relu(positions) : positions);
  if (!node.has_input(5)) {
    return {chosen, count};
  }
  const bool decays = uniform_value(node.input(5)) != 0;
  const Value scores = decays ? squeeze(builder, survivors.scores, {0})
                              : builder.add(Gather{0}, {node.input(1), positions});
  return {chosen, fitted(scores), count};
}

std::vector<Value> import_combined_suppression(Builder& builder, const NodeReader& node) {
  const Value boxes = node.input(0);
  const Value scores = node.input(1);
  if (boxes.rank() != 4 || scores.rank() != 3) {
    throw error("the boxes {} do not fit the scores {}", boxes, scores);
  }
  const Expr images = scores.shape()[0];
  const Expr count = scores.shape()[1];
  const Expr classes = scores.shape()[2];
  const Expr per_class = node.size(2);
  const Expr wanted =
      node.flag("pad_per_class") ? min(node.size(3), per_class * classes) : node.size(3);

  const Expr sets = boxes.shape()[2] == 1 ? 1 : classes;
  const Value class_boxes =
      broadcast_to(builder, transpose(builder, boxes, {0, 2, 1, 3}), {images, sets, count, 4});
  const Survivors survivors = suppress(
      builder, reshape(builder, swap_last_axes(builder, scores), {images * classes, count}),
      reshape(builder, class_boxes, {images * sets, count, 4}), per_class,
      read_settings(builder, node, 4));
  const Expr limit = survivors.positions.shape()[1];
  const auto by_image = [&](Value by_class) {
    return reshape(builder, by_class, {images, classes * limit});
  };
  const Value contenders = where({builder, is_survivor(builder, survivors.positions)},
                                 survivors.scores, node[1].number(-HUGE_VAL));
  const Expr kept = min(wanted, classes * limit);
  const TopElements best = top_elements(builder, by_image(contenders), 1, kept, true);

  const Formula positions(
      builder, gather_elements(builder, by_image(survivors.positions), best.positions, 1));
  const Formula found(builder, is_survivor(builder, positions));
  const Formula labels =
      Formula(builder, best.positions) / dimension_value(builder, limit, DataType::i32);
  const Value box_sets =
      labels.call(F::min, dimension_value(builder, boxes.shape()[2] - 1, DataType::i32));
  const Value places = concatenate(
      builder, {unsqueeze(builder, positions, {2}), unsqueeze(builder, box_sets, {2})}, 2);
  const Formula corners(builder, gather_nd(builder, boxes, places, 1, false));
  const auto padded = [&](Value results) {
    Shape after(results.rank());
    after[1] = wanted - kept;
    return pad(builder, results, Shape(results.rank()), after);
  };
  const Value zero = node[1].number(0);
  return {padded(node.flag("clip_boxes", true) ? clamp(corners, 0, 1) : corners),
          padded(where(found, best.values, zero)),
          padded(where(found, cast(builder, labels, scores.element()), zero)),
          reduce(builder, F::add, cast(builder, found, DataType::i32), {1}, false)};
}

Value import_crop_and_resize(Builder& builder, const NodeReader& node) {
  const Value image = cast(builder, node.input(0), DataType::f32);
  const Value boxes = node.input(1);
  const Shape size = node.sizes(3);
  const auto method = node.attribute_or<std::string>("method", "bilinear");
  const auto failure = [&] {
    return error("cannot crop the boxes {} from {} to {} by '{}'", boxes, image, size, method);
  };
  if (image.rank() != 4 || boxes.rank() != 2 || node.input(2).rank() != 1 || size.size() != 2 ||
      (method != "bilinear" && method != "nearest")) {
    throw failure();
  }
  builder.require_equal(boxes.shape()[1], 4, failure);
  builder.require_equal(boxes.shape()[0], node.input(2).shape()[0], failure);
  return crop_and_resize(builder, crop_source(builder, image, node.input(2)), boxes, size,
                         {method == "nearest", node.attribute_or("extrapolation_value", 0.0)});
}

}  // namespace

ImporterTable tensorflow_box_importers() {
  return {
      {"CombinedNonMaxSuppression", import_combined_suppression},
      {"CropAndResize", import_crop_and_resize},
      {"NonMaxSuppression", import_suppression},
      {"NonMaxSuppressionV2", import_suppression},
      {"NonMaxSuppressionV3", import_suppression},
      {"NonMaxSuppressionV4", import_suppression},
      {"NonMaxSuppressionV5", import_suppression},
  };
}

}  // namespace tenon
