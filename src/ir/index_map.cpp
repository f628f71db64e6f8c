#include "ir/index_map.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {
namespace {

/// One digit of a result's coordinate, `(i[axis] / unit) % base`, and its weight in the source.
struct Digit {
  int axis;
  int64_t unit;
  int64_t base;
  int64_t weight;
};

std::optional<Digit> as_digit(const Term& term) {
  if (term.factors.size() != 1) {
    return std::nullopt;
  }
  const Atom* atom = term.factors.front().get();
  const int64_t base = atom->bounds.high + 1;
  int64_t unit = 1;
  if (atom->kind == Atom::Kind::mod) {
    atom = atom->left.as_atom();
  }
  if (atom != nullptr && atom->kind == Atom::Kind::floor_div) {
    unit = atom->right.constant();
    atom = atom->left.as_atom();
  }
  if (atom == nullptr || atom->kind != Atom::Kind::index) {
    return std::nullopt;
  }
  return Digit{atom->axis, unit, base, term.coefficient};
}

/// Whether the digits, each worth `value`, count through 0 to `total` - 1 exactly once.
bool is_mixed_radix(std::vector<Digit> digits, int64_t Digit::* value, int64_t total) {
  std::ranges::sort(digits, {}, value);
  int64_t expected = 1;
  for (const Digit& digit : digits) {
    if (digit.*value != expected) {
      return false;
    }
    expected *= digit.base;
  }
  return expected == total;
}

}  // namespace

Expr element_count(std::span<const Expr> shape) {
  Expr count = 1;
  for (const Expr& extent : shape) {
    count *= extent;
  }
  return count;
}

Shape to_shape(const Extents& extents) { return {extents.begin(), extents.end()}; }

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Expr::is_constant); }

Extents to_extents(const Shape& shape) {
  ensure(is_static(shape), "the shape is bound");
  Extents extents(shape.size());
  std::ranges::transform(shape, extents.begin(), &Expr::constant);
  return extents;
}

Shape with_bindings(const Shape& shape, const Bindings& bindings) {
  Shape bound;
  for (const Expr& extent : shape) {
    bound.push_back(with_bindings(extent, bindings));
  }
  return bound;
}

std::vector<Expr> index_variables(const Shape& shape) {
  std::vector<Expr> variables;
  variables.reserve(shape.size());
  for (int axis = 0; axis < count_of(shape); ++axis) {
    variables.push_back(Expr::index(axis, shape[axis]));
  }
  return variables;
}

Expr linearize(std::span<const Expr> position, std::span<const Expr> shape) {
  Expr offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    offset = offset * shape[axis] + position[axis];
  }
  return offset;
}

std::vector<Expr> delinearize(const Expr& offset, std::span<const Expr> shape) {
  std::vector<Expr> position(shape.size());
  Expr rest = offset;
  for (int axis = count_of(shape) - 1; axis > 0; --axis) {
    position[axis] = rest % shape[axis];
    rest = rest / shape[axis];
  }
  if (!shape.empty() && shape.front() != 1) {
    position.front() = rest;
  }
  return position;
}

Expr dense_offset(const Shape& shape, const AxisOrder& order) {
  return linearize(permuted(index_variables(shape), order), permuted(shape, order));
}

Expr row_major_offset(const Shape& shape) { return linearize(index_variables(shape), shape); }

IndexMap IndexMap::identity(const Shape& shape) { return {shape, index_variables(shape)}; }

IndexMap IndexMap::reshape(const Shape& from, const Shape& to) {
  // Axes that match at either end pass straight through, which needs no proof about symbols.
  std::size_t front = 0;
  std::size_t back = 0;
  const std::size_t shared = std::min(from.size(), to.size());
  while (front < shared && from[front] == to[front]) {
    ++front;
  }
  while (front + back < shared && from[from.size() - 1 - back] == to[to.size() - 1 - back]) {
    ++back;
  }
  const auto middle = [&](const std::vector<Expr>& items) {
    return std::span(items).subspan(front, items.size() - front - back);
  };
  IndexMap map = identity(to);
  const auto regrouped = delinearize(linearize(middle(map.source), middle(to)), middle(from));
  const auto first = map.source.begin() + static_cast<std::ptrdiff_t>(front);
  const auto place = map.source.erase(first, map.source.end() - static_cast<std::ptrdiff_t>(back));
  map.source.insert(place, regrouped.begin(), regrouped.end());
  return map;
}

IndexMap IndexMap::transpose(const Shape& from, const AxisOrder& order) {
  IndexMap map{permuted(from, order), std::vector<Expr>(from.size())};
  for (int axis = 0; axis < count_of(order); ++axis) {
    map.source[order[axis]] = Expr::index(axis, map.shape[axis]);
  }
  return map;
}

IndexMap IndexMap::then(const IndexMap& inner) const {
  ensure(source.size() == inner.shape.size(), "composed maps agree in rank");
  IndexMap composed{.shape = shape, .guards = guards};
  for (const Expr& coordinate : inner.source) {
    composed.source.push_back(apply(coordinate));
  }
  for (const Expr& guard : inner.guards) {
    composed.require(apply(guard));
  }
  return composed;
}

void IndexMap::require(const Expr& guard) {
  if (!provably_nonnegative(guard) && !std::ranges::contains(guards, guard)) {
    guards.push_back(guard);
  }
}

void IndexMap::require_within(const Shape& source_shape) {
  for (std::size_t axis = 0; axis < source.size(); ++axis) {
    require(source[axis]);
    require(source_shape[axis] - 1 - source[axis]);
  }
}

std::optional<IndexMap> IndexMap::inverse(const Shape& source_shape) const {
  if (!guards.empty() || !is_bound(*this) || !is_static(source_shape)) {
    return std::nullopt;
  }
  const Expr offset = linearize(source, source_shape);
  std::vector<Digit> digits;
  for (const Term& term : offset.terms()) {
    const auto digit = as_digit(term);
    if (!digit) {
      return std::nullopt;
    }
    digits.push_back(*digit);
  }
  if (offset.constant() != 0 ||
      !is_mixed_radix(digits, &Digit::weight, element_count(source_shape).constant())) {
    return std::nullopt;
  }
  const Expr source_offset = row_major_offset(source_shape);
  IndexMap back{source_shape, std::vector<Expr>(shape.size())};
  for (int axis = 0; axis < count_of(shape); ++axis) {
    std::vector<Digit> own = digits;
    std::erase_if(own, [&](const Digit& digit) { return digit.axis != axis; });
    if (!is_mixed_radix(own, &Digit::unit, shape[axis].constant())) {
      return std::nullopt;
    }
    for (const Digit& digit : own) {
      back.source[axis] += source_offset / digit.weight % digit.base * digit.unit;
    }
  }
  return back;
}

int IndexMap::complexity() const {
  int total = 0;
  for (const Expr& coordinate : source) {
    total += coordinate.complexity();
  }
  for (const Expr& guard : guards) {
    total += guard.complexity();
  }
  return total;
}

IndexMap with_bindings(const IndexMap& map, const Bindings& bindings) {
  IndexMap bound{with_bindings(map.shape, bindings), with_bindings(map.source, bindings)};
  for (const Expr& guard : map.guards) {
    bound.require(with_bindings(guard, bindings));
  }
  return bound;
}

bool is_bound(const IndexMap& map) {
  return is_static(map.shape) && std::ranges::none_of(map.source, &Expr::has_symbols) &&
         std::ranges::none_of(map.guards, &Expr::has_symbols);
}

std::string to_string(const IndexMap& map) {
  std::vector<std::string> variables;
  variables.reserve(map.shape.size());
  for (int axis = 0; axis < count_of(map.shape); ++axis) {
    variables.push_back(fmt::format("i{} < {}", axis, map.shape[axis]));
  }
  std::string text =
      fmt::format("({}) -> ({})", fmt::join(variables, ", "), fmt::join(map.source, ", "));
  if (!map.guards.empty()) {
    text += fmt::format(" if ({})", fmt::join(map.guards, ", "));
  }
  return text;
}

}  // namespace tenon
