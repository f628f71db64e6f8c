#include "ir/ops.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "ir/graph.h"

namespace tenon {
namespace {

constexpr std::string_view spatial_letters = "DHW";

void require_count(const Types& operands, int count) {
  if (count_of(operands) != count) {
    throw error("expected {} operands, found {}", count, operands.size());
  }
}

void require_axis(int axis, const TensorType& type) {
  if (axis < 0 || axis >= type.rank()) {
    throw error("axis {} is out of range for {}", axis, type);
  }
}

void require_same_element(const TensorType& first, const TensorType& second) {
  if (first.element != second.element) {
    throw error("the element types of {} and {} differ", first, second);
  }
}

void require_domain(ScalarFunction function, const TensorType& type) {
  if (!contains(signature_of(function).domain, type.element)) {
    throw error("{} is not defined for {}", name_of(function), type.element);
  }
}

void require_narrow_positions(const Expr& length) {
  if (length.bounds().low > std::numeric_limits<std::int32_t>::max()) {
    throw error("cannot rank {} elements, since positions have 32 bits", length);
  }
}

bool may_be_equal(std::span<const Expr> first, std::span<const Expr> second) {
  return std::ranges::equal(first, second, std::not_fn(provably_different));
}

/// The shape that two shapes must both turn out to be, with every extent that either knows.
Shape unify(const TensorType& first, const TensorType& second) {
  if (!may_be_equal(first.shape, second.shape)) {
    throw error("the shapes of {} and {} do not match", first, second);
  }
  Shape shape = first.shape;
  for (int axis = 0; axis < first.rank(); ++axis) {
    if (second.shape[axis].is_constant()) {
      shape[axis] = second.shape[axis];
    }
  }
  return shape;
}

void require_roles(const AxisRoles& roles, std::string_view others, const TensorType& type) {
  if (count_of(roles.letters) != type.rank()) {
    throw error("expected the {} axes {}, found {}", roles.letters.size(), roles.letters, type);
  }
  const AxisRoles expected = AxisRoles::around_spatial(others, type.rank() - 2, "");
  if (!std::ranges::is_permutation(roles.letters, expected.letters)) {
    throw error("'{}' is no order of the axes {}", roles.letters, expected.letters);
  }
}

Shape slide(const TensorType& image, const AxisRoles& roles, const Shape& sizes,
            const Window& window) {
  const std::vector<int> axes = roles.spatial_axes();
  for (const std::size_t count : {sizes.size(), window.strides.size(), window.dilations.size(),
                                  window.before.size(), window.after.size()}) {
    if (count != axes.size()) {
      throw error("the window has {} axes, but {} has {} spatial ones", count, image, axes.size());
    }
  }
  Shape shape = image.shape;
  for (int axis = 0; axis < count_of(axes); ++axis) {
    if (window.strides[axis] < 1 || window.dilations[axis] < 1 || sizes[axis].bounds().high < 1) {
      throw error("window sizes {}, strides {} and dilations {} must be positive", sizes,
                  window.strides, window.dilations);
    }
    Expr& extent = shape[axes[axis]];
    const Expr padded = extent + window.before[axis] + window.after[axis];
    extent = (padded - window.span(axis, sizes[axis])) / window.strides[axis] + 1;
    if (extent.bounds().high < 0) {
      throw error("a window of {} does not fit in {}", sizes, image);
    }
  }
  return shape;
}

Types types_of(const std::vector<Value>& values) {
  Types types;
  for (const Value value : values) {
    types.push_back(value.type());
  }
  return types;
}

void require_matching(const Types& first, const Types& second) {
  require_count(second, count_of(first));
  for (std::size_t number = 0; number < first.size(); ++number) {
    require_same_element(first[number], second[number]);
    unify(first[number], second[number]);
  }
}

/// The result types of a nested graph, given these arguments.
Types call(const Subgraph& graph, const Types& arguments) {
  if (graph == nullptr) {
    throw error("a nested graph is missing");
  }
  require_matching(types_of(graph->inputs()), arguments);
  return types_of(graph->output_values());
}

void require_predicate(const Types& types) {
  if (types.empty() || types.front() != TensorType{DataType::boolean, {}}) {
    throw error("the condition must be a single truth value");
  }
}

}  // namespace

int AxisRoles::axis_of(char role) const {
  const std::size_t axis = letters.find(role);
  if (axis == std::string::npos) {
    throw error("the axes '{}' lack {}", letters, role);
  }
  return static_cast<int>(axis);
}

std::vector<int> AxisRoles::spatial_axes() const {
  std::vector<int> axes;
  for (const char role : spatial_letters) {
    if (letters.contains(role)) {
      axes.push_back(axis_of(role));
    }
  }
  return axes;
}

AxisOrder AxisRoles::channels_last() const {
  AxisOrder order = spatial_axes();
  order.insert(order.begin(), axis_of('N'));
  order.push_back(axis_of('C'));
  return order;
}

AxisRoles AxisRoles::around_spatial(std::string_view before, int spatial_rank,
                                    std::string_view after) {
  if (spatial_rank < 1 || spatial_rank > count_of(spatial_letters)) {
    throw error("expected an image of rank 3 to 5, found rank {}", spatial_rank + 2);
  }
  const std::string_view spatial = spatial_letters.substr(spatial_letters.size() - spatial_rank);
  return {fmt::format("{}{}{}", before, spatial, after)};
}

Window Window::dense(int spatial_rank) {
  return {Extents(spatial_rank, 1), Extents(spatial_rank, 1), Shape(spatial_rank),
          Shape(spatial_rank)};
}

TensorType Input::infer(const Types& operands) const {
  require_count(operands, 0);
  return type;
}

TensorType Constant::infer(const Types& operands) const {
  require_count(operands, 0);
  return {value.type(), to_shape(value.shape())};
}

TensorType Dims::infer(const Types& operands) const {
  require_count(operands, 0);
  if (!is_integer(type.element) || element_count(type.shape) != count_of(values)) {
    throw error("{} dimensions do not make up {}", values.size(), type);
  }
  return type;
}

TensorType Iota::infer(const Types& operands) const {
  require_count(operands, 0);
  if (map.source.size() != 1 || !map.guards.empty()) {
    throw error("expected a map to one coordinate, found {}", to_string(map));
  }
  return {DataType::i64, map.shape};
}

TensorType View::infer(const Types& operands) const {
  require_count(operands, 1);
  if (count_of(map.source) != operands[0].rank()) {
    throw error("the map {} does not fit {}", to_string(map), operands[0]);
  }
  return {operands[0].element, map.shape};
}

TensorType Elementwise::infer(const Types& operands) const {
  const ScalarSignature& signature = signature_of(function);
  require_count(operands, signature.arity);
  TensorType result = operands.back();
  require_domain(function, result);
  for (const TensorType& operand : operands) {
    const bool is_condition = function == ScalarFunction::select && &operand == operands.data();
    require_same_element(operand, is_condition ? TensorType{DataType::boolean} : result);
    result.shape = unify(operand, result);
  }
  if (signature.is_predicate) {
    result.element = DataType::boolean;
  }
  return result;
}

TensorType Cast::infer(const Types& operands) const {
  require_count(operands, 1);
  return {to, operands[0].shape};
}

TensorType Concat::infer(const Types& operands) const {
  if (operands.empty()) {
    throw error("there is nothing to concatenate");
  }
  TensorType result = operands.front();
  require_axis(axis, result);
  Expr total = 0;
  for (TensorType operand : operands) {
    require_same_element(operands.front(), operand);
    require_axis(axis, operand);
    total += operand.shape[axis];
    result.shape[axis] = operand.shape[axis];
    if (!may_be_equal(result.shape, operand.shape)) {
      throw error("cannot join {} and {} along axis {}", operands.front(), operand, axis);
    }
    result.shape = unify(result, operand);
  }
  result.shape[axis] = total;
  return result;
}

TensorType Gather::infer(const Types& operands) const {
  require_count(operands, 2);
  TensorType result = operands[0];
  const TensorType& positions = operands[1];
  require_axis(axis, result);
  if (!is_integer(positions.element)) {
    throw error("positions must be integers, not {}", positions.element);
  }
  const auto place = result.shape.erase(result.shape.begin() + axis);
  result.shape.insert(place, positions.shape.begin(), positions.shape.end());
  return result;
}

TensorType Conv::infer(const Types& operands) const {
  require_count(operands, 2);
  const TensorType& image = operands[0];
  const TensorType& filter = operands[1];
  require_same_element(image, filter);
  require_domain(ScalarFunction::mul, image);
  require_roles(image_axes, "NC", image);
  require_roles(filter_axes, "IO", filter);
  const Expr& channels = image.shape[image_axes.axis_of('C')];
  const Expr& features = filter.shape[filter_axes.axis_of('O')];
  if (groups < 1 || provably_different(features % groups, 0)) {
    throw error("{} output channels do not divide into {} groups", features, groups);
  }
  const Expr expected = filter.shape[filter_axes.axis_of('I')] * groups;
  if (provably_different(channels, expected)) {
    throw error("the filter expects {} channels, but the image has {}", expected, channels)
        .note(fmt::format("the image is {} ({}), the filter {} ({})", image, image_axes.letters,
                          filter, filter_axes.letters));
  }
  Shape shape =
      slide(image, image_axes, permuted(filter.shape, filter_axes.spatial_axes()), window);
  shape[image_axes.axis_of('C')] = features;
  return {image.element, shape};
}

TensorType MatMul::infer(const Types& operands) {
  require_count(operands, 2);
  const TensorType& left = operands[0];
  const TensorType& right = operands[1];
  require_same_element(left, right);
  require_domain(ScalarFunction::mul, left);
  const int batch_rank = right.rank() - 2;
  const bool ranks_fit = left.rank() >= 2 && (batch_rank == 0 || right.rank() == left.rank());
  if (!ranks_fit || provably_different(left.shape.back(), right.shape[batch_rank]) ||
      !may_be_equal(std::span(left.shape).first(batch_rank),
                    std::span(right.shape).first(batch_rank))) {
    throw error("cannot multiply {} by {}", left, right);
  }
  TensorType result = left;
  result.shape.back() = right.shape.back();
  return result;
}

TensorType Pool::infer(const Types& operands) const {
  require_count(operands, 1);
  const TensorType& image = operands[0];
  require_domain(combine, image);
  identity_of(combine, image.element);
  require_roles(image_axes, "NC", image);
  return {image.element, slide(image, image_axes, to_shape(sizes), window)};
}

TensorType Reduce::infer(const Types& operands) const {
  require_count(operands, 1);
  TensorType result = operands[0];
  require_domain(combine, result);
  identity_of(combine, result.element);
  if (std::set(axes.begin(), axes.end()).size() != axes.size()) {
    throw error("the axes {} repeat", axes);
  }
  for (const int axis : axes) {
    require_axis(axis, result);
    result.shape[axis] = 1;
  }
  return result;
}

TensorType Normalize::infer(const Types& operands) const {
  require_count(operands, 1);
  require_axis(axis, operands[0]);
  if (!is_real(operands[0].element)) {
    throw error("{} is not defined for {}", name_of(kind), operands[0].element);
  }
  return operands[0];
}

TensorType Scan::infer(const Types& operands) const {
  require_count(operands, 1);
  require_axis(axis, operands[0]);
  require_domain(combine, operands[0]);
  identity_of(combine, operands[0].element);
  return operands[0];
}

TensorType Sort::infer(const Types& operands) const {
  require_count(operands, 1);
  require_axis(axis, operands[0]);
  Shape shape = operands[0].shape;
  require_narrow_positions(shape[axis]);
  if ((shape[axis] - count).bounds().high < 0 || run < 1 ||
      provably_different(shape[axis] % run, 0)) {
    throw error("cannot take {} elements along axis {} of {}", count, axis, operands[0]);
  }
  shape[axis] = count;
  return {DataType::i32, shape};
}

TensorType Scatter::infer(const Types& operands) const {
  require_count(operands, 3);
  const TensorType& data = operands[0];
  const TensorType& rows = operands[1];
  const TensorType& updates = operands[2];
  require_same_element(data, updates);
  require_domain(combine, data);
  if (combine != replace) {
    identity_of(combine, data.element);
  }
  if (data.rank() != 3 || rows.rank() != 2 || rows.element != DataType::i64 ||
      provably_different(rows.shape[0], data.shape[0]) ||
      !may_be_equal(updates.shape, Shape{data.shape[0], rows.shape[1], data.shape[2]})) {
    throw error("cannot scatter {} to the rows {} of {}", updates, rows, data);
  }
  return data;
}

TensorType Suppress::infer(const Types& operands) const {
  require_count(operands, 3);
  const Shape& scores = operands[0].shape;
  const Shape& boxes = operands[1].shape;
  if (scores.size() != 2 || boxes.empty() ||
      provably_different(scores[0] / boxes[0] * boxes[0], scores[0])) {
    throw error("the boxes {} do not fit the scores {}", operands[1], operands[0]);
  }
  require_narrow_positions(scores[1]);
  require_matching({{DataType::f32, scores},
                    {DataType::f32, {boxes[0], scores[1], 4}},
                    {DataType::f32, {scores[0], 3}}},
                   operands);
  return {gives_scores ? DataType::f32 : DataType::i32, {scores[0], limit}};
}

TensorType Extent::infer(const Types& operands) const {
  require_count(operands, 1);
  if (!is_integer(operands[0].element) || operands[0].rank() != 0) {
    throw error("${} must be one integer, not {}", symbol, operands[0]);
  }
  return {DataType::i64, {}};
}

Expr Extent::clamped(const Expr& value) const {
  return max(bound == unbounded ? value : min(value, bound), 0);
}

Types If::infer(const Types& operands) const {
  require_predicate(operands);
  const Types arguments(operands.begin() + 1, operands.end());
  Types results = call(then_branch, arguments);
  require_matching(results, call(else_branch, arguments));
  return results;
}

Types Loop::infer(const Types& operands) const {
  require_predicate(call(condition, operands));
  require_matching(operands, call(body, operands));
  return operands;
}

TensorType Update::infer(const Types& operands) {
  require_count(operands, 3);
  const TensorType& array = operands[0];
  require_axis(0, array);
  require_same_element(array, operands[2]);
  if (operands[1].rank() != 0 || !is_integer(operands[1].element)) {
    throw error("the position must be one integer, not {}", operands[1]);
  }
  if (!may_be_equal(std::span(array.shape).subspan(1), operands[2].shape)) {
    throw error("{} does not fit among the slices of {}", operands[2], array);
  }
  return array;
}

std::string_view name_of(NormalizeKind kind) {
  constexpr std::array<std::string_view, 3> names{"softmax", "log_softmax", "standardize"};
  return names.at(std::to_underlying(kind));
}

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& alternative) { return alternative.name; }, op);
}

Types infer(const Op& op, const Types& operands) {
  Types results = std::visit([&](const auto& known) { return Types{known.infer(operands)}; }, op);
  for (const TensorType& result : results) {
    if (result.rank() > max_rank) {
      throw error("a tensor has {} axes; the limit is {}", result.rank(), max_rank);
    }
    if (is_static(result.shape)) {
      checked_element_count(to_extents(result.shape));
    }
  }
  return results;
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw error("axis {} is out of range for a tensor of rank {}", axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}[{}]", type.element, fmt::join(type.shape, ", "));
}

}  // namespace tenon
