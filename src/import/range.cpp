// Range, which is the same op in both dialects.
#include <algorithm>
#include <cmath>

#include "compose/sizes.h"
#include "compose/views.h"
#include "import/node_reader.h"
#include "reference/fold.h"

namespace tenon {
namespace {

Expr read_dimension(const NodeReader& node, int number) {
  const Shape values = node.dimensions(number);
  return values.size() == 1 ? values.front() : node.integer(number);
}

bool is_known(Value value) {
  return is_real(value.element()) ? uniform_value(value).has_value()
                                  : symbolic_value(value).has_value();
}

/// The length of a range that only the data decides.
Expr computed_length(Builder& builder, const NodeReader& node) {
  using F = ScalarFunction;
  const auto operand = [&](int number) {
    const Value given = reshape(builder, node.input(number), {});
    return Formula(builder, is_real(given.element()) ? given : cast(builder, given, DataType::i64));
  };
  const Formula rounded_up = (operand(0) - operand(1)).call(F::floor_div, operand(2)).call(F::neg);
  return builder.extent(cast(builder, rounded_up, DataType::i64));
}

/// How many elements a range has, reckoned in its own type.
Expr range_length(Builder& builder, const NodeReader& node) {
  if (!is_known(node.input(0)) || !is_known(node.input(1)) || !uniform_value(node.input(2))) {
    return computed_length(builder, node);
  }
  const DataType type = node.input(0).element();
  const double step = node.real(2);
  if (step == 0) {
    throw error("a range's step cannot be 0");
  }
  if (!is_real(type)) {
    const Expr distance = read_dimension(node, 1) - read_dimension(node, 0);
    const int64_t stride = std::abs(std::clamp(node.integer(2), -max_extent, max_extent));
    return ceil_div(max(step > 0 ? distance : -distance, 0), stride);
  }
  const auto rounded = [&](double value) {
    return filled(type, {}, value).to_vector<double>().front();
  };
  const double length = std::ceil(rounded(rounded(node.real(1) - node.real(0)) / step));
  if (!(length >= 0 && length <= max_extent)) {
    throw error("a range cannot have {} elements", length);
  }
  return static_cast<int64_t>(length);
}

}  // namespace

Formula import_range(Builder& builder, const NodeReader& node) {
  const Expr length = range_length(builder, node);
  const Value positions = builder.add(Iota{{{length}, {Expr::index(0, length)}}});
  const DataType type = node.input(0).element();
  const DataType wide = compute_type(type);
  return (node[0].as(wide) + node[2].as(wide) * cast(builder, positions, wide)).as(type);
}

}  // namespace tenon
