#include "compose/sizes.h"

#include <algorithm>

#include "compose/math.h"
#include "compose/views.h"
#include "reference/evaluate.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

constexpr int64_t max_listed_sizes = 1 << 16;

/// One element of a tensor, by its row-major offset.
struct Element {
  Value tensor;
  int64_t offset;

  std::optional<Expr> known() const {
    const std::optional<Shape> values = symbolic_value(tensor);
    return values ? std::optional((*values)[offset]) : std::nullopt;
  }

  Formula value(Builder& builder) const {
    const Value picked = builder.view(tensor, {{}, delinearize(offset, tensor.shape())});
    return {builder, cast(builder, picked, DataType::i64)};
  }
};

/// The element that this one is a copy of, if any.
std::optional<Element> source_of(const Element& element) {
  const Node& node = *element.tensor.node;
  const auto is_listed = [&](Value operand) {
    return is_static(operand.shape()) &&
           is_integer(operand.element()) == is_integer(element.tensor.element());
  };
  if (node.operands.empty() || !std::ranges::all_of(node.operands, is_listed)) {
    return std::nullopt;
  }
  const Value first = node.operands.front();
  Shape position = delinearize(element.offset, element.tensor.shape());
  if (const auto* const view = node.as<View>();
      view != nullptr && view->map.guards.empty() && is_bound(view->map)) {
    return Element{first,
                   at_position(linearize(view->map.source, first.shape()), position).constant()};
  }
  if (const auto* const concat = node.as<Concat>()) {
    Expr& along = position[concat->axis];
    for (const Value part : node.operands) {
      if (along.constant() < part.shape()[concat->axis].constant()) {
        return Element{part, linearize(position, part.shape()).constant()};
      }
      along = along - part.shape()[concat->axis];
    }
  }
  const bool widens = node.as<Cast>() != nullptr && node.type().element == DataType::i64;
  return widens ? std::optional(Element{first, element.offset}) : std::nullopt;
}

/// Each element where it was first computed. Models pack known sizes together with unknown ones.
std::vector<Element> elements_of(Value integers) {
  const Expr count = element_count(integers.shape());
  if (!is_integer(integers.element()) || !is_static(integers.shape()) ||
      count.constant() > max_listed_sizes) {
    throw error("expected a short list of integers whose length is known, found {}", integers);
  }
  std::vector<Element> elements;
  for (int64_t offset = 0; offset < count.constant(); ++offset) {
    Element& element = elements.emplace_back(integers, offset);
    while (const std::optional<Element> source =
               element.known() ? std::nullopt : source_of(element)) {
      element = *source;
    }
  }
  return elements;
}

void require_no_shortfall(Builder& builder, const Expr& shortfall) {
  builder.require_equal(shortfall, 0, [] { return error("a size is negative"); });
}

Expr as_size(Builder& builder, const Element& element) {
  if (const std::optional<Expr> known = element.known()) {
    return *known;
  }
  require_no_shortfall(builder, builder.element_extent(element.tensor, element.offset, true));
  return builder.element_extent(element.tensor, element.offset, false);
}

/// The size of an element that is not known, in which -1 stands for `rest`.
Expr as_size_or(Builder& builder, const Element& element, Value rest) {
  const Formula given = element.value(builder);
  return as_size(builder, {where(given.call(F::equal, -1.0), rest, given), 0});
}

/// Sizes of which one may be -1. If that is not known to be there, `rest` computes what it would
/// stand for, from all the elements as a vector.
Shape sizes_with_one_open(Builder& builder, Value integers,
                          const std::function<Value(Formula)>& rest) {
  const std::vector<Element> elements = elements_of(integers);
  const auto is_open = [](const Element& element) { return element.known() == Expr(-1); };
  const auto is_known = [](const Element& element) { return element.known().has_value(); };
  if (std::ranges::any_of(elements, is_open) || std::ranges::all_of(elements, is_known)) {
    return sizes_of(builder, integers);
  }
  const Value open = rest(
      {builder, cast(builder, reshape(builder, integers, {count_of(elements)}), DataType::i64)});
  Shape sizes;
  for (const Element& element : elements) {
    sizes.push_back(is_known(element) ? *element.known() : as_size_or(builder, element, open));
  }
  return sizes;
}

/// A value that follows from `known` by a few steps on small tensors.
std::optional<Tensor> sampled(Value value, std::map<const Node*, Tensor>& known, int depth) {
  constexpr int max_depth = 64;
  const Node& node = *value.node;
  if (known.contains(&node)) {
    return known.at(&node).cast(value.element());
  }
  if (depth > max_depth || node.as<Input>() != nullptr || node.results.size() > 1 ||
      !is_bound(node.op) || element_count(node.shape()).bounds().high > max_listed_sizes) {
    return std::nullopt;
  }
  std::vector<Tensor> operands;
  for (const Value operand : node.operands) {
    const std::optional<Tensor> tensor = sampled(operand, known, depth + 1);
    if (!tensor || to_shape(tensor->shape()) != operand.shape()) {
      return std::nullopt;
    }
    operands.push_back(*tensor);
  }
  return known[&node] = evaluate(node, operands).front();
}

}  // namespace

Shape dimensions_of(Builder& builder, Value integers) {
  Shape values;
  for (const Element& element : elements_of(integers)) {
    if (const std::optional<Expr> known = element.known()) {
      values.push_back(*known);
      continue;
    }
    // A symbol is never negative, so a signed number takes two.
    const Expr above_zero = builder.element_extent(element.tensor, element.offset, false);
    values.push_back(above_zero - builder.element_extent(element.tensor, element.offset, true));
  }
  return values;
}

Shape sizes_of(Builder& builder, Value integers) {
  Shape sizes;
  for (const Element& element : elements_of(integers)) {
    sizes.push_back(as_size(builder, element));
  }
  return sizes;
}

Expr size_within(Builder& builder, Value integers, int64_t element, const Expr& rest) {
  const Element given = elements_of(integers).at(element);
  if (const std::optional<Expr> known = given.known()) {
    return *known == -1 ? rest : *known;
  }
  const Expr size = as_size_or(builder, given, dimension_value(builder, rest));
  builder.require_equal(max(size - rest, 0), 0,
                        [&] { return error("a size is more than the {} elements left", rest); });
  return min(size, rest);
}

Shape part_sizes(Builder& builder, Value integers, const Expr& extent) {
  Shape sizes = sizes_with_one_open(builder, integers, [&](Formula all) {
    return Formula(builder, dimension_value(builder, extent - 1)) -
           reduce(builder, F::add, all, {0}, false);
  });
  if (const auto open = std::ranges::find(sizes, Expr(-1)); open != sizes.end()) {
    *open = extent - std::accumulate(sizes.begin(), sizes.end(), Expr(1));
  }
  return sizes;
}

std::optional<Extents> pinned_integers(Builder& builder, Value integers) {
  std::map<const Node*, Tensor> known = builder.samples();
  const std::optional<Tensor> sample = sampled(integers, known, 0);
  if (!sample || to_shape(sample->shape()) != integers.shape()) {
    return std::nullopt;
  }
  Extents values = sample->to_vector<int64_t>();
  const Shape fed = dimensions_of(builder, integers);
  for (std::size_t number = 0; number < values.size(); ++number) {
    builder.require_equal(fed[number], values[number], [&] {
      return error("the inputs decide its axes, and the engine was built for {}", values)
          .hint("build it again with these inputs");
    });
  }
  return values;
}

void refuse_if(Builder& builder, Value condition, const std::function<Error()>& failure) {
  const Value count = cast(builder, reshape(builder, condition, {}), DataType::i32);
  builder.require_equal(builder.extent(count, 1), 0, failure);
}

bool depends_on_data(const Expr& extent) {
  Symbols symbols;
  collect_symbols(extent, symbols);
  return std::ranges::any_of(symbols, [](const std::string& name) { return name.contains('#'); });
}

Value list_element(Builder& builder, Value list, int64_t offset) {
  Element element{list, offset};
  while (const std::optional<Element> source = source_of(element)) {
    element = *source;
  }
  const Value picked =
      builder.view(element.tensor, {{}, delinearize(element.offset, element.tensor.shape())});
  return cast(builder, picked, list.element());
}

Value reshape_as_told(Builder& builder, Value input, Value shape) {
  const auto rest = [&](Formula all) {
    // The -1 among the factors changes only the product's sign.
    const Formula others = Formula(builder, reduce(builder, F::mul, all, {0}, false)).call(F::abs);
    return Formula(builder, dimension_value(builder, element_count(input.shape()))) / others;
  };
  return reshape(builder, input, sizes_with_one_open(builder, shape, rest));
}

Value transpose_as_told(Builder& builder, Value input, Value permutation) {
  const int rank = input.rank();
  const auto failure = [&] {
    return error("{} is no permutation of the axes of {}", permutation, input);
  };
  if (permutation.shape() != Shape{rank} || rank == 0) {
    throw failure();
  }
  const Formula given(builder, cast(builder, permutation, DataType::i64));
  const Formula order = where(given < 0.0, given + static_cast<double>(rank), given);
  const Formula matches = Formula(builder, unsqueeze(builder, order, {1}))
                              .call(F::equal, positions_along(builder, {rank}, 0));
  const Value named =
      cast(builder, reduce(builder, F::logical_or, matches, {0}, false), DataType::i32);
  builder.require_equal(builder.extent(reduce(builder, F::add, named, {0}, false)), rank, failure);

  Shape strides;
  for (int axis = 0; axis < rank; ++axis) {
    strides.push_back(element_count(std::span(input.shape()).subspan(axis + 1)));
  }
  const auto reordered = [&](const Shape& values) {
    return builder.add(Gather{0}, {builder.dims(DataType::i64, {rank}, values), order});
  };
  const Shape shape = sizes_of(builder, reordered(input.shape()));
  const Shape steps = sizes_of(builder, reordered(strides));
  Expr offset = 0;
  for (int axis = 0; axis < rank; ++axis) {
    offset += Expr::index(axis, shape[axis]) * steps[axis];
  }
  return builder.view(reshape(builder, input, {element_count(input.shape())}), {shape, {offset}});
}

Value prefix_of(Builder& builder, Value input, int axis, const Expr& count) {
  return slice(builder, input, axis, {0, count});
}

Value dimension_value(Builder& builder, const Expr& value, DataType type) {
  return builder.dims(type, {}, {value});
}

Value positions_along(Builder& builder, const Shape& shape, int axis) {
  return builder.add(Iota{{shape, {Expr::index(axis, shape[axis])}}});
}

}  // namespace tenon
