// The stock plugins that make anchors, decode boxes and choose among them.
#include <array>
#include <cmath>
#include <limits>

#include "compose/indexing.h"
#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/suppression.h"
#include "compose/views.h"
#include "import/stock/stock.h"
#include "ir/nested.h"

namespace tenon {
namespace {

using F = ScalarFunction;

constexpr double never = -HUGE_VAL;

/// The greatest FP32 number below a threshold, which turns "above" into "at or above".
double just_below(double threshold) {
  return std::nextafter(static_cast<float>(threshold), -HUGE_VALF);
}

Formula constant(Builder& builder, const Extents& shape, const std::vector<double>& values) {
  return {builder, builder.constant(Tensor::from(shape, values).cast(DataType::f32))};
}

/// An operand in FP32, whatever its own shape.
Formula read_as(Builder& builder, Value operand, const Shape& shape) {
  return {builder, reshape(builder, cast(builder, operand, DataType::f32), shape)};
}

/// An operand as [N, P, rest...], with the P that fits.
Formula read_list(Builder& builder, Value operand, Shape rest) {
  const Shape rows = flattened(builder, operand).shape();
  rest.insert(rest.begin(), {rows[0], rows[1] / element_count(rest)});
  return read_as(builder, operand, rest);
}

Formula columns(Formula table, int first, int count) {
  Builder& builder = table.builder();
  return {builder, slice(builder, table, Value(table).rank() - 1, {first, count})};
}

Formula joined(const std::vector<Formula>& parts) {
  Builder& builder = parts.front().builder();
  return {builder, concatenate(builder, Values(parts.begin(), parts.end()), -1)};
}

Formula with_last_axis(Formula values) {
  return {values.builder(), unsqueeze(values.builder(), values, {-1})};
}

Formula as_real(Builder& builder, Value numbers) {
  return {builder, cast(builder, numbers, DataType::f32)};
}

/// Boxes as a pair of coordinates for the centre, and one for the sides.
struct Centred {
  Formula centre;
  Formula sides;

  static Centred from_corners(Formula boxes) {
    return {(columns(boxes, 0, 2) + columns(boxes, 2, 2)) * 0.5,
            columns(boxes, 2, 2) - columns(boxes, 0, 2)};
  }

  /// By four offsets: two for the centre, in units of the sides, and the logarithms of two factors.
  Centred moved(Formula offsets) const {
    return {centre + columns(offsets, 0, 2) * sides, sides * columns(offsets, 2, 2).call(F::exp)};
  }

  Formula corners() const { return joined({centre - sides * 0.5, centre + sides * 0.5}); }
};

/// From x first to y first, or back.
Formula with_axes_swapped(Formula boxes) {
  Builder& builder = boxes.builder();
  IndexMap map = IndexMap::identity(Value(boxes).shape());
  map.source.back() += 1 - map.source.back() % 2 * 2;
  return {builder, builder.view(boxes, map)};
}

struct Selection {
  /// A box must score more, and is dropped if it overlaps a better one of its class by more.
  double min_score;
  double max_overlap;
  /// How many of each class's best take part, if not all, and how many rows an image gets.
  std::optional<int64_t> candidates;
  int64_t rows;
  /// Whether coordinates are those of pixels, so that a box includes both its edges.
  bool counts_pixels = false;
};

/// Each is [N, rows], best first, and the boxes have one more axis. Unused rows are zero.
struct Detections {
  Formula found;
  Formula boxes;
  Formula scores;
  Formula classes;
  /// Among the given boxes.
  Formula positions;

  /// In FP32, with -1 in unused rows.
  Formula labels() const {
    return where(found, as_real(found.builder(), classes), scores.number(-1));
  }

  Value count(const Shape& item_shape) const {
    Builder& builder = found.builder();
    Shape shape = item_shape;
    shape.insert(shape.begin(), Value(found).shape()[0]);
    return reshape(builder,
                   reduce(builder, F::add, cast(builder, found, DataType::i32), {1}, false), shape);
  }
};

/// Suppresses within each class, and merges the classes. `boxes` is [N, P, 1 or C, 4] and `scores`
/// is [N, P, C]. Ties go to the lower class, and then to the earlier box.
Detections select_boxes(Formula boxes, Formula scores, const Selection& rule) {
  Builder& builder = boxes.builder();
  const Shape shape = Value(scores).shape();
  const Expr& images = shape[0];
  const Expr& classes = shape[2];
  const Expr sets = Value(boxes).shape()[2];
  const auto failure = [&] {
    return error("the boxes {} do not fit the scores {}", Value(boxes), Value(scores));
  };
  builder.require_equal(Value(boxes).shape()[0], images, failure);
  builder.require_equal(Value(boxes).shape()[1], shape[1], failure);
  builder.require_equal(sets, sets == 1 ? 1 : classes, failure);

  // The box of each image's picks, given as positions and classes of one shape.
  const auto boxes_at = [&](Formula from, Formula positions, Formula labels) {
    const Formula set = sets == 1 ? positions * 0.0 : labels + positions * 0.0;
    return gather_nd(builder, from, joined({with_last_axis(positions), with_last_axis(set)}), 1,
                     false);
  };
  const Formula low = columns(boxes, 0, 2);
  const Formula high = columns(boxes, 2, 2);
  const Formula outlines =
      rule.counts_pixels ? joined({low.call(F::min, high), low.call(F::max, high) + 1.0}) : boxes;

  Value by_class = swap_last_axes(builder, where(is_nan(scores), scores.number(never), scores));
  Value rivals = transpose(builder, outlines, {0, 2, 1, 3});
  std::optional<Value> shortlist;
  if (const Expr length = rule.candidates ? min(shape[1], *rule.candidates) : shape[1];
      length != shape[1]) {
    const TopElements best = top_elements(builder, by_class, 2, length, true);
    const Value labels = positions_along(builder, best.positions.shape(), 1);
    by_class = best.values;
    shortlist = best.positions;
    rivals = boxes_at(outlines, {builder, best.positions},
                      {builder, cast(builder, labels, DataType::i32)});
  }
  const Expr length = by_class.shape()[2];
  const Survivors survivors =
      suppress(builder, reshape(builder, by_class, {images * classes, length}),
               reshape(builder, rivals, {images * rivals.shape()[1], length, 4}), rule.rows,
               {scores.number(rule.max_overlap), scores.number(rule.min_score), scores.number(0)});

  const Expr limit = survivors.positions.shape()[1];
  const auto by_image = [&](Value values) {
    return reshape(builder, values, {images, classes * limit});
  };
  const Formula survives(builder, is_survivor(builder, survivors.positions));
  const Expr kept = min(rule.rows, classes * limit);
  const TopElements best = top_elements(
      builder, by_image(where(survives, survivors.scores, scores.number(never))), 1, kept, true);
  const Formula labels =
      Formula(builder, best.positions) / dimension_value(builder, limit, DataType::i32);
  Formula positions(builder,
                    gather_elements(builder, by_image(survivors.positions), best.positions, 1));
  const Formula found(builder, is_survivor(builder, positions));
  if (shortlist) {
    const Value places = labels * dimension_value(builder, length, DataType::i32) + relu(positions);
    positions = {builder, gather_elements(builder, flattened(builder, *shortlist), places, 1)};
  }
  const auto padded = [&](Value values) {
    Shape after(values.rank());
    after[1] = rule.rows - kept;
    return Formula(builder, pad(builder, values, Shape(values.rank()), after));
  };
  const Value zero = scores.number(0);
  return {padded(found),
          padded(where(with_last_axis(found), boxes_at(boxes, positions, labels), zero)),
          padded(where(found, best.values, zero)), padded(where(found, labels, labels.number(0))),
          padded(where(found, positions, positions.number(0)))};
}

/// The same for boxes [N, P, 4] with one score each, [N, P].
Detections select_proposals(Formula boxes, Formula scores, const Selection& rule) {
  Builder& builder = boxes.builder();
  return select_boxes({builder, unsqueeze(builder, boxes, {2})}, with_last_axis(scores), rule);
}

Formula class_numbers(Formula scores) {
  Builder& builder = scores.builder();
  return {builder, positions_along(builder, {Value(scores).shape().back()}, 0)};
}

Formula without_class(Formula scores, int64_t background) {
  return where(class_numbers(scores).call(F::equal, static_cast<double>(background)),
               scores.number(never), scores);
}

Values import_grid_anchors(Builder& builder, const NodeReader& node) {
  const StockFields fields(node);
  const int64_t layers = fields.count("numLayers", 6);
  const std::vector<double> ratios = fields.reals("aspectRatios");
  const std::vector<double> variances = fields.reals("variance");
  const Extents sides = fields.integers("featureMapShapes");
  const int per_map = node.source().op.ends_with("Rect_TRT") ? 2 : 1;
  if (ratios.size() < 3 || variances.size() != 4 || std::ssize(sides) != layers * per_map) {
    throw error("expected 3 or more aspect ratios, 4 variances and {} map sizes, not {}, {} and {}",
                layers * per_map, ratios.size(), variances.size(), sides.size());
  }
  const double smallest = fields.real("minSize", 0.2);
  const double step =
      (fields.real("maxSize", 0.95) - smallest) / std::max(count_of(sides) / per_map - 1, 1);
  const auto scale_of = [&](int layer) { return layer < layers ? smallest + step * layer : 1; };
  Values results;
  for (int layer = 0; layer < layers; ++layer) {
    const double scale = scale_of(layer);
    std::vector<std::pair<double, double>> kinds{
        {0.1, ratios[0]}, {scale, ratios[1]}, {scale, ratios[2]}};
    if (layer > 0) {
      kinds.clear();
      for (const double ratio : ratios) {
        kinds.emplace_back(scale, ratio);
      }
      kinds.emplace_back(std::sqrt(scale * scale_of(layer + 1)), 1);
    }
    const Extents grid{sides[layer * per_map], sides[(layer + 1) * per_map - 1], count_of(kinds)};
    Tensor planes(DataType::f32, {1, 2, 4 * checked_element_count(grid), 1});
    float* corner = planes.values<float>().data();
    float* variance = corner + planes.size() / 2;
    for_each_position(grid, [&](const Extents& at) {
      const auto [size, ratio] = kinds[at[2]];
      const double x = (static_cast<double>(at[1]) + 0.5) / static_cast<double>(grid[1]);
      const double y = (static_cast<double>(at[0]) + 0.5) / static_cast<double>(grid[0]);
      const double half_width = size * std::sqrt(ratio) / 2;
      const double half_height = size / std::sqrt(ratio) / 2;
      const std::array corners{x - half_width, y - half_height, x + half_width, y + half_height};
      corner = std::ranges::copy(corners, corner).out;
      variance = std::ranges::copy(variances, variance).out;
    });
    results.push_back(builder.constant(planes));
  }
  return results;
}

/// `anchors` is [N or 1, 2, P, 4], and the offsets are [N, P, 1 or C, 4].
Formula decode_ssd(const StockFields& fields, Formula offsets, Formula anchors) {
  Builder& builder = offsets.builder();
  const auto plane = [&](int number) {
    return Formula(builder,
                   transpose(builder, slice(builder, anchors, 1, {number, 1}), {0, 2, 1, 3}));
  };
  const int64_t code = fields.integer("codeType", 3);
  const Centred anchor = Centred::from_corners(plane(0));
  if (code == 3) {
    return anchor.moved(with_axes_swapped(offsets) * plane(1)).corners();
  }
  const Formula scaled = fields.flag("varianceEncodedInTarget") ? offsets : offsets * plane(1);
  switch (code) {
    case 0:
      return plane(0) + scaled;
    case 1:
      return anchor.moved(scaled).corners();
    case 2:
      return plane(0) + scaled * joined({anchor.sides, anchor.sides});
    default:
      throw error("the code type {} is not known", code);
  }
}

Selection read_ssd_selection(const StockFields& fields, std::string_view min_score,
                             std::string_view max_overlap) {
  return {fields.real(min_score), fields.real(max_overlap), fields.count("topK"),
          fields.count("keepTopK"), !fields.flag("isNormalized")};
}

Values import_ssd_suppression(Builder& builder, const NodeReader& node) {
  const StockFields fields(node);
  const Extents order = fields.integers("inputOrder", Extents{0, 2, 1});
  if (order.size() != 3 || std::ranges::min(order) < 0 ||
      std::ranges::max(order) >= node.input_count()) {
    throw error("the input order {} does not fit its {} inputs", order, node.input_count());
  }
  const auto operand = [&](int role) { return node.input(static_cast<int>(order[role])); };
  const int64_t classes = fields.count("numClasses");
  const Formula offsets =
      read_list(builder, operand(0), {fields.flag("shareLocation") ? 1 : classes, 4});
  const Shape shape = Value(offsets).shape();
  const Formula scores = read_as(builder, operand(1), {shape[0], shape[1], classes});
  Formula anchors = read_as(builder, operand(2), {-1, 2, shape[1], 4});
  if (fields.flag("isBatchAgnostic", 1)) {
    anchors = {builder, slice(builder, anchors, 0, {0, 1})};
  }
  const Detections chosen =
      select_boxes(decode_ssd(fields, offsets, anchors),
                   without_class(fields.flag("confSigmoid") ? scores.call(F::sigmoid) : scores,
                                 fields.integer("backgroundLabelId")),
                   read_ssd_selection(fields, "confidenceThreshold", "nmsThreshold"));
  const Formula images = as_real(builder, positions_along(builder, Value(chosen.found).shape(), 0));
  const Formula rows = joined({with_last_axis(images), with_last_axis(chosen.labels()),
                               with_last_axis(chosen.scores), clamp(chosen.boxes, 0, 1)});
  return {unsqueeze(builder, rows, {1}), chosen.count({1, 1, 1})};
}

Values import_batched_suppression(Builder& builder, const NodeReader& node) {
  const StockFields fields(node);
  const int64_t classes = fields.count("numClasses");
  const Detections chosen = select_boxes(
      read_list(builder, node.input(0), {fields.flag("shareLocation") ? 1 : classes, 4}),
      without_class(read_list(builder, node.input(1), {classes}),
                    fields.integer("backgroundLabelId")),
      read_ssd_selection(fields, "scoreThreshold", "iouThreshold"));
  const bool is_dynamic = node.source().op.ends_with("Dynamic_TRT");
  return {chosen.count(is_dynamic ? Shape{1} : Shape{}),
          fields.flag("clipBoxes", 1) ? clamp(chosen.boxes, 0, 1) : chosen.boxes, chosen.scores,
          chosen.labels()};
}

Formula decode_efficient(Builder& builder, const NodeReader& node, const Shape& scores) {
  const Formula boxes = read_as(builder, node.input(0), {scores[0], scores[1], -1, 4});
  const bool is_centred = StockFields(node).flag("box_coding", 0);
  const auto centred = [](Formula all) { return Centred{columns(all, 0, 2), columns(all, 2, 2)}; };
  if (!node.has_input(2)) {
    return is_centred ? centred(boxes).corners() : boxes;
  }
  const Formula anchors = read_as(builder, node.input(2), {-1, scores[1], 1, 4});
  return is_centred ? centred(anchors).moved(boxes).corners() : anchors + boxes;
}

/// Leaves each image its best `count` scores.
Formula only_best(Formula scores, int64_t count) {
  Builder& builder = scores.builder();
  const Formula flat(builder, flattened(builder, scores));
  const Shape shape = Value(flat).shape();
  const Expr kept = min(shape[1], count);
  if (kept == shape[1]) {
    return scores;
  }
  const TopElements best = top_elements(builder, flat, 1, kept, true);
  const Formula last_score(builder, slice(builder, best.values, 1, {kept - 1, 1}));
  const Value last_place =
      cast(builder, slice(builder, best.positions, 1, {kept - 1, 1}), DataType::i64);
  const Formula is_early =
      Formula(builder, positions_along(builder, shape, 1)).call(F::less_equal, last_place);
  const Formula stays = where(is_early, last_score.call(F::less_equal, flat), last_score < flat);
  return {builder, reshape(builder, where(stays, flat, flat.number(never)), Value(scores).shape())};
}

Values import_efficient_suppression(Builder& builder, const NodeReader& node) {
  constexpr int64_t max_pairs = 5000;
  const StockFields fields(node);
  if (node.input(1).rank() < 3) {
    throw error("expected scores for each box and class, found {}", node.input(1));
  }
  const Formula given = read_list(builder, node.input(1), {node.input(1).shape()[2]});
  const Shape shape = Value(given).shape();
  const Formula boxes = decode_efficient(builder, node, shape);
  // Logits are ranked as they are, since their logistic function has ties near 1.
  const auto activated = [&](Formula raw) {
    return fields.flag("score_activation", 0) ? raw.call(F::sigmoid) : raw;
  };
  const Formula passes =
      given.number(fields.real("score_threshold")).call(F::less_equal, activated(given));
  const Formula scores = without_class(where(passes, given, given.number(never)),
                                       fields.integer("background_class", -1));
  const Selection rule{never, just_below(fields.real("iou_threshold")), max_pairs,
                       fields.count("max_output_boxes")};
  const auto results = [&](const Detections& chosen, Value classes) {
    return Values{chosen.count({1}), chosen.boxes,
                  where(chosen.found, activated(chosen.scores), given.number(0)), classes};
  };
  if (!fields.flag("class_agnostic", 0)) {
    // No class has more candidates than all of them together.
    Selection by_class = rule;
    by_class.candidates.reset();
    const Detections chosen = select_boxes(boxes, only_best(scores, max_pairs), by_class);
    return results(chosen, chosen.classes);
  }
  // All pairs are one class, and a pair's position tells its own.
  const Shape pairs{shape[0], shape[1], shape[2], 4};
  const Formula all_boxes =
      read_as(builder, broadcast_to(builder, boxes, pairs), {shape[0], shape[1] * shape[2], 4});
  const Detections chosen =
      select_proposals(all_boxes, {builder, flattened(builder, scores)}, rule);
  return results(chosen, chosen.positions.call(F::floor_mod,
                                               dimension_value(builder, shape[2], DataType::i32)));
}

Value import_proposal(Builder& builder, const NodeReader& node) {
  const StockFields fields(node);
  const Value objectness = channels_first(builder, node, 0);
  std::vector<double> sides;
  for (const double size : fields.reals("anchor_sizes")) {
    for (const double ratio : fields.reals("anchor_ratios")) {
      sides.insert(sides.end(), {size * std::sqrt(ratio), size / std::sqrt(ratio)});
    }
  }
  const int64_t kinds = count_of(sides) / 2;
  const Shape& map = objectness.shape();
  if (map.size() != 4 || provably_different(map[1], kinds)) {
    throw error("expected scores for {} anchors at each pixel, found {}", kinds, node.input(0));
  }
  const Formula offsets(builder, transpose(builder,
                                           read_as(builder, channels_first(builder, node, 1),
                                                   {map[0], kinds, 4, map[2], map[3]}),
                                           {0, 1, 3, 4, 2}));
  const auto centres = [&](int axis) {
    const Formula cells = as_real(builder, positions_along(builder, {map[2], map[3], 1}, axis));
    return (cells + 0.5) * fields.real("rpn_stride");
  };
  const Centred anchors{joined({centres(1), centres(0)}),
                        constant(builder, {kinds, 1, 1, 2}, sides)};
  const double right = fields.real("input_width") - 1;
  const double bottom = fields.real("input_height") - 1;
  const Formula edges = constant(builder, {4}, {right, bottom, right, bottom});
  const Formula boxes =
      read_list(builder, relu(anchors.moved(offsets).corners()).call(F::min, edges), {4});

  const Formula extents = Centred::from_corners(boxes).sides;
  const Formula shortest(builder, reduce(builder, F::min, extents, {-1}, false));
  const Formula scores = read_list(builder, objectness, {});
  // A small box comes last, but may still fill a row.
  const Formula ranks = where(shortest.number(fields.real("roi_min_size")) < shortest, scores,
                              scores.number(std::numeric_limits<float>::lowest()));
  const Detections chosen =
      select_proposals(boxes, ranks,
                       {never, fields.real("nms_iou_threshold"), fields.count("pre_nms_top_n"),
                        fields.count("post_nms_top_n"), true});
  return with_last_axis(with_axes_swapped(chosen.boxes / edges));
}

/// Mask R-CNN's way to move boxes.
Formula refined(Formula boxes, Formula offsets) {
  const Formula deviations = constant(boxes.builder(), {4}, {0.1, 0.1, 0.2, 0.2});
  return clamp(Centred::from_corners(boxes).moved(offsets * deviations).corners(), 0, 1);
}

/// `count` is how many the operands have.
Formula pyramid_anchors(Builder& builder, const Extents& image, const Expr& count) {
  if (image.size() != 3 || std::ranges::min(image) < 2 || std::ranges::max(image) > 1 << 15) {
    throw error("the image size must be (3, height, width), not {}", image);
  }
  constexpr std::array ratios{0.5, 1.0, 2.0};
  const auto bottom = static_cast<double>(image[1] - 1);
  const auto right = static_cast<double>(image[2] - 1);
  std::vector<Extents> grids;
  int64_t total = 0;
  for (int64_t stride = 4; stride <= 64; stride *= 2) {
    total += product(
        grids.emplace_back(Extents{ceil_div(image[1], stride), ceil_div(image[2], stride), 3}));
  }
  builder.require_equal(count, total, [&] {
    return error("an image of {} has {} anchors, not {}", image, total, count);
  });
  std::vector<double> corners;
  double stride = 4;
  for (const Extents& grid : grids) {
    for_each_position(grid, [&](const Extents& at) {
      const double y = static_cast<double>(at[0]) * stride;
      const double x = static_cast<double>(at[1]) * stride;
      const double half_height = 4 * stride / std::sqrt(ratios[at[2]]);
      const double half_width = 4 * stride * std::sqrt(ratios[at[2]]);
      corners.insert(corners.end(), {(y - half_height) / bottom, (x - half_width) / right,
                                     (y + half_height - 1) / bottom, (x + half_width - 1) / right});
    });
    stride *= 2;
  }
  return constant(builder, {total, 4}, corners);
}

Value import_proposal_layer(Builder& builder, const NodeReader& node) {
  const StockFields fields(node);
  const Formula scores(builder,
                       flattened(builder, columns(read_list(builder, node.input(0), {2}), 1, 1)));
  const Formula anchors = pyramid_anchors(
      builder, fields.integers("image_size", Extents{3, 1024, 1024}), Value(scores).shape()[1]);
  const Selection rule{never, fields.real("iou_threshold"), fields.count("prenms_topk"),
                       fields.count("keep_topk")};
  return select_proposals(refined(anchors, read_list(builder, node.input(1), {4})), scores, rule)
      .boxes;
}

Value import_detection_layer(Builder& builder, const NodeReader& node) {
  const StockFields fields(node);
  const int64_t classes = fields.count("num_classes");
  const Formula proposals = read_list(builder, node.input(2), {1, 4});
  const Shape shape = Value(proposals).shape();
  const Formula scores = read_as(builder, node.input(1), {shape[0], shape[1], classes});
  const Formula offsets = read_as(builder, node.input(0), {shape[0], shape[1], classes, 4});
  const Value likeliest = top_elements(builder, scores, 2, 1, true).positions;
  const Value places = broadcast_to(builder, unsqueeze(builder, likeliest, {3}), shape);
  const Formula is_likeliest =
      class_numbers(scores).call(F::equal, cast(builder, likeliest, DataType::i64));
  const Detections chosen =
      select_boxes(refined(proposals, {builder, gather_elements(builder, offsets, places, 2)}),
                   without_class(where(is_likeliest, scores, scores.number(never)), 0),
                   {just_below(fields.real("score_threshold")), fields.real("iou_threshold"),
                    std::nullopt, fields.count("keep_topk")});
  return joined({chosen.boxes, with_last_axis(chosen.labels()), with_last_axis(chosen.scores)});
}

}  // namespace

ImporterTable stock_detector_importers() {
  return {
      {"BatchedNMSDynamic_TRT", import_batched_suppression},
      {"BatchedNMS_TRT", import_batched_suppression},
      {"DetectionLayer_TRT", import_detection_layer},
      {"EfficientNMS_TRT", import_efficient_suppression},
      {"GridAnchorRect_TRT", import_grid_anchors},
      {"GridAnchor_TRT", import_grid_anchors},
      {"NMSDynamic_TRT", import_ssd_suppression},
      {"NMS_TRT", import_ssd_suppression},
      {"Proposal", import_proposal},
      {"ProposalDynamic", import_proposal},
      {"ProposalLayer_TRT", import_proposal_layer},
  };
}

}  // namespace tenon
