// The stock plugins that are layers of a network.
#include <cmath>

#include "compose/crop.h"
#include "compose/layers.h"
#include "compose/resize.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/stock/stock.h"

namespace tenon {
namespace {

using F = ScalarFunction;

bool is_channels_last(const NodeReader& node) {
  return node.attribute_or<std::string>("data_format", "NCHW").ends_with('C');
}

Value read_image(Builder& builder, const NodeReader& node, int input) {
  if (node.input(input).rank() != 4) {
    throw error("expected an image with 4 axes, found {}", node.input(input));
  }
  return channels_first(builder, node, input);
}

Formula import_leaky_relu(Builder& /*builder*/, const NodeReader& node) {
  return leaky_relu(node[0], StockFields(node).real("negSlope"));
}

Formula import_clip(Builder& /*builder*/, const NodeReader& node) {
  const StockFields fields(node);
  return node[0].call(F::max, fields.real("clipMin", 0)).call(F::min, fields.real("clipMax", 6));
}

Value import_resize_nearest(Builder& builder, const NodeReader& node) {
  const auto scale = static_cast<float>(StockFields(node).real("scale"));
  if (!(scale > 0 && scale < 1 << 16)) {
    throw error("cannot scale an image by {}", scale);
  }
  Value image = read_image(builder, node, 0);
  for (const int axis : {2, 3}) {
    const Expr from = image.shape()[axis];
    if (scale == std::floor(scale)) {
      IndexMap map = IndexMap::identity(image.shape());
      map.shape[axis] = from * static_cast<int64_t>(scale);
      map.source[axis] = Expr::index(axis, map.shape[axis]) / static_cast<int64_t>(scale);
      image = builder.view(image, map);
    } else if (from.is_constant()) {
      const auto to = static_cast<int64_t>(static_cast<float>(from.constant()) * scale);
      image = sample_at(image, axis, (real_positions(builder, to) / scale).call(F::floor));
    } else {
      throw error("a scale of {} needs the image's size when the engine is built", scale);
    }
  }
  return in_author_order(builder, node, image);
}

Value import_batch_tile(Builder& builder, const NodeReader& node) {
  Shape shape = node.input(1).shape();
  if (shape.empty() || node.input(0).rank() == 0) {
    throw error("cannot repeat {} for the batch of {}", node.input(1), node.input(0));
  }
  shape[0] = node.input(0).shape()[0];
  return broadcast_to(builder, node.input(1), shape);
}

Value import_instance_norm(Builder& builder, const NodeReader& node) {
  const StockFields fields(node);
  const Value image = channels_first(builder, node, 0);
  const auto per_channel = [&](std::string_view name) {
    const std::vector<double> values = fields.reals(name);
    const Tensor vector = Tensor::from({count_of(values)}, values).cast(image.element());
    return along_axis(builder, builder.constant(vector), image, 1);
  };
  const Normalize standardize{NormalizeKind::standardize, 2, fields.real("epsilon")};
  const Formula result =
      Formula(builder, normalize_trailing(builder, standardize, image)) * per_channel("scales") +
      per_channel("bias");
  return in_author_order(
      builder, node,
      fields.integer("relu", 0) > 0 ? leaky_relu(result, fields.real("alpha", 0)) : result);
}

Value import_special_slice(Builder& builder, const NodeReader& node) {
  const Value rows = flattened(builder, node.input(0));
  const Value table = reshape(builder, rows, {rows.shape()[0], rows.shape()[1] / 6, 6});
  return slice(builder, table, 2, {0, 4});
}

Value import_flatten_concat(Builder& builder, const NodeReader& node) {
  const StockFields fields(node);
  const int64_t axis = fields.integer("axis", 1);
  if (axis < 1 || axis > 3) {
    throw error("its axis must be from 1 to 3, not {}", axis);
  }
  std::vector<Value> parts = node.inputs();
  const Expr batch = flattened(builder, parts.front()).shape()[0];
  for (Value& part : parts) {
    part = flattened(builder, part);
    if (fields.flag("ignoreBatch", 0)) {
      part = broadcast_to(builder, slice(builder, part, 0, {0, 1}), {batch, part.shape()[1]});
    }
  }
  const Value joined = concatenate(builder, parts, 1);
  Shape shape{batch, 1, 1, 1};
  shape[axis] = joined.shape()[1];
  return reshape(builder, joined, shape);
}

/// The boxes of all images as one list, and the image of each.
struct Regions {
  Expr images;
  Expr count;
  Value boxes;
  Value owners;

  Regions(Builder& builder, Value given) {
    const Value rows = flattened(builder, cast(builder, given, DataType::f32));
    images = rows.shape()[0];
    count = rows.shape()[1] / 4;
    boxes = reshape(builder, rows, {images * count, 4});
    owners = reshape(builder, positions_along(builder, {images, count}, 0), {images * count});
  }

  CropSource source(Builder& builder, Value image) const {
    builder.require_equal(image.shape()[0], images, [&] {
      return error("the features {} are not those of {} images", image, images);
    });
    return crop_source(builder, transpose(builder, image, {0, 2, 3, 1}), owners);
  }

  /// From [N R, H, W, C] to [N, R, C, H, W].
  Value arranged(Builder& builder, Value crops) const {
    const Shape& shape = crops.shape();
    return reshape(builder, transpose(builder, crops, {0, 3, 1, 2}),
                   {images, count, shape[3], shape[1], shape[2]});
  }
};

Value import_crop_and_resize(Builder& builder, const NodeReader& node) {
  const StockFields fields(node);
  const Regions regions(builder, node.input(1));
  const Shape size{fields.count("crop_height"), fields.count("crop_width")};
  const CropSource source = regions.source(builder, read_image(builder, node, 0));
  return regions.arranged(builder, crop_and_resize(builder, source, regions.boxes, size));
}

/// All levels lie in one table, so that each box samples only its own.
Value import_pyramid_align(Builder& builder, const NodeReader& node) {
  for (const char* const name : {"image_size", "fpn_scale", "sampling_ratio", "roi_coords_absolute",
                                 "roi_coords_swap", "roi_coords_plusone", "roi_coords_transform"}) {
    if (node.has_attribute(name) && !StockFields(node).flag("legacy", 0)) {
      throw error("the field '{}' of TensorRT 8.6 is not supported", name);
    }
  }
  const int64_t size = StockFields(node).count("pooled_size");
  const Regions regions(builder, node.input(0));
  const auto corner = [&](int number) {
    return Formula(builder, squeeze(builder, slice(builder, regions.boxes, 1, {number, 1}), {1}));
  };
  const Formula area = (corner(2) - corner(0)) * (corner(3) - corner(1));

  CropSource all = regions.source(builder, read_image(builder, node, 1));
  std::vector<Value> tables{all.pixels};
  Expr earlier_pixels = all.pixels.shape()[0];
  double largest_area = std::pow(224.0 / 1024, 2) / 8;
  for (int level = 2; level <= 4; ++level, largest_area *= 4) {
    const CropSource own = regions.source(builder, read_image(builder, node, level));
    const Formula is_larger = area.number(largest_area) < area;
    const Value first =
        Formula(builder, own.first_pixel) + dimension_value(builder, earlier_pixels);
    all.first_pixel = where(is_larger, first, all.first_pixel);
    all.height = where(is_larger, own.height, all.height);
    all.width = where(is_larger, own.width, all.width);
    tables.push_back(own.pixels);
    earlier_pixels += own.pixels.shape()[0];
  }
  all.pixels = concatenate(builder, tables, 0);

  const auto spans = [&](int axis) {
    return area.number(0)
        .call(F::less_equal, corner(axis))
        .call(F::logical_and, corner(axis) < corner(axis + 2))
        .call(F::logical_and, corner(axis + 2).call(F::less_equal, 1.0));
  };
  const Formula is_valid(builder,
                         unsqueeze(builder, spans(0).call(F::logical_and, spans(1)), {1, 2, 3}));
  return regions.arranged(
      builder,
      where(is_valid, crop_and_resize(builder, all, regions.boxes, {size, size}), area.number(0)));
}

/// Boxes are reckoned in FP32. TensorRT gave results of its operands' type.
Importer in_operand_type(const Importer& importer) {
  return [importer](Builder& builder, const NodeReader& node) {
    Imported results = importer(builder, node);
    for (Value& result : results.values) {
      if (result.element() == DataType::f32 && node.has_input(0) &&
          is_real(node.input(0).element())) {
        result = cast(builder, result, node.input(0).element());
      }
    }
    return results;
  };
}

Value refuse(Builder& /*builder*/, const NodeReader& /*node*/) {
  throw error("this stock plugin of TensorRT, for Caffe or TAO models, is not built in")
      .hint("supply it as a plugin (command line: --plugin), or import the unedited model");
}

}  // namespace

template <typename T, typename Read>
T StockFields::read(std::string_view name, const std::optional<T>& otherwise,
                    const Read& get) const {
  const plugin::Attributes attributes(raw_.all());
  try {
    return otherwise && !attributes.has(name) ? *otherwise : get(attributes);
  } catch (const std::invalid_argument& failure) {
    throw Error(failure.what());
  }
}

int64_t StockFields::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  return read(name, otherwise,
              [&](const plugin::Attributes& all) { return all.get<int64_t>(name); });
}

int64_t StockFields::count(std::string_view name, std::optional<int64_t> otherwise) const {
  const int64_t value = integer(name, otherwise);
  if (value < 1 || value > int64_t{1} << 31) {
    throw error("its attribute '{}' cannot be {}", name, value);
  }
  return value;
}

double StockFields::real(std::string_view name, std::optional<double> otherwise) const {
  return read(name, otherwise,
              [&](const plugin::Attributes& all) { return all.get<double>(name); });
}

Extents StockFields::integers(std::string_view name,
                              const std::optional<Extents>& otherwise) const {
  return read(name, otherwise,
              [&](const plugin::Attributes& all) { return all.list<int64_t>(name); });
}

std::vector<double> StockFields::reals(std::string_view name) const {
  const auto field = std::ranges::find(fields_, name, &PluginField::name);
  if (field != fields_.end() && field->kind == TENON_ATTRIBUTE_TENSOR && !field->is_list) {
    return field->tensors.front().to_vector<double>();
  }
  return read<std::vector<double>>(
      name, {}, [&](const plugin::Attributes& all) { return all.list<double>(name); });
}

Value channels_first(Builder& builder, const NodeReader& node, int input) {
  const Value image = node.input(input);
  if (image.rank() < 3) {
    throw error("expected an image, found {}", image);
  }
  Extents order(image.rank());
  std::ranges::iota(order, 0);
  std::rotate(order.begin() + 1, is_channels_last(node) ? order.end() - 1 : order.end(),
              order.end());
  return transpose(builder, image, order);
}

Value in_author_order(Builder& builder, const NodeReader& node, Value image) {
  Extents order(image.rank());
  std::ranges::iota(order, 0);
  std::rotate(order.begin() + 1, order.begin() + (is_channels_last(node) ? 2 : 1), order.end());
  return transpose(builder, image, order);
}

Value flattened(Builder& builder, Value input) {
  if (input.rank() == 0) {
    throw error("expected a batch, found {}", input);
  }
  const Shape& shape = input.shape();
  return reshape(builder, input, {shape[0], element_count(std::span(shape).subspan(1))});
}

bool is_stock(const ModelNode& node) {
  // TensorFlow has a CropAndResize too.
  return stock_importers().contains(plain_op(node)) &&
         (plain_op(node) != "CropAndResize" || node.attributes.contains("crop_height"));
}

bool keeps_image_axes(const ModelNode& node) {
  return node.op == "ResizeNearest_TRT" || node.op == "InstanceNormalization_TRT";
}

bool gives_regions(const ModelNode& node) {
  return node.op.starts_with("CropAndResize") || node.op == "PyramidROIAlign_TRT";
}

int image_operand(const ModelNode& node) {
  if (node.op == "PyramidROIAlign_TRT") {
    return 1;
  }
  const bool proposes = node.op == "Proposal" || node.op == "ProposalDynamic";
  return keeps_image_axes(node) || gives_regions(node) || proposes ? 0 : -1;
}

const ImporterTable& stock_importers() {
  static const ImporterTable all = [] {
    ImporterTable table{
        {"BatchTilePlugin_TRT", import_batch_tile},
        {"Clip_TRT", import_clip},
        {"CropAndResize", import_crop_and_resize},
        {"CropAndResizeDynamic", import_crop_and_resize},
        {"CustomClipPlugin", import_clip},
        {"FlattenConcat_TRT", import_flatten_concat},
        {"InstanceNormalization_TRT", import_instance_norm},
        {"LReLU_TRT", import_leaky_relu},
        {"PyramidROIAlign_TRT", import_pyramid_align},
        {"ResizeNearest_TRT", import_resize_nearest},
        {"SpecialSlice_TRT", import_special_slice},
    };
    for (const char* const name :
         {"GenerateDetection_TRT", "MultilevelCropAndResize_TRT", "MultilevelProposeROI_TRT",
          "Normalize_TRT", "PriorBox_TRT", "RPROI_TRT", "Region_TRT", "Reorg_TRT"}) {
      table[name] = refuse;
    }
    table.merge(stock_detector_importers());
    for (auto& entry : table) {
      entry.second = in_operand_type(entry.second);
    }
    return table;
  }();
  return all;
}

}  // namespace tenon
