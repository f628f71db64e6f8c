#include "ir/builder.h"

namespace tenon {

Value Builder::add(Op op, std::vector<Value> operands) {
  Node& node = graph_.append(std::move(op), std::move(operands), sources_);
  if (fold_ != nullptr) {
    if (const std::optional<Value> folded = fold_(*this, node)) {
      return *folded;
    }
  }
  return node.value();
}

Value Builder::dims(DataType type, const Extents& shape, std::vector<Expr> values) {
  if (is_static(values)) {
    return constant(Tensor::from(shape, to_extents(values)).cast(type));
  }
  return add(Dims{{type, to_shape(shape)}, std::move(values)});
}

Value Builder::view(Value source, IndexMap map, double fill) {
  if (map.is_identity(source.shape())) {
    return source;
  }
  const double used_fill = map.guards.empty() ? 0 : fill;
  return add(View{std::move(map), used_fill}, {source});
}

// A pass names a role, since its builder counts from zero again.
Expr Builder::extent(Value count, const Expr& bound, std::string_view role) {
  const std::string origin = sources_.empty() ? "size" : sources_.front();
  const Extent op{fmt::format("{}#{}{}", origin, role, (*extent_count_)++), bound};
  if (const auto* const known = count.produced_by<Constant>()) {
    return op.clamped(known->value.to_vector<int64_t>().front());
  }
  graph_.append(op, {count}, sources_);
  return Expr::symbol(op.symbol);
}

Expr Builder::element_extent(Value integers, int64_t element, bool negated) {
  const auto [known, is_new] =
      element_extents_.try_emplace({integers.node, integers.port, element, negated});
  if (is_new) {
    const Value picked = view(integers, {{}, delinearize(element, integers.shape())});
    Value wide = add(Cast{DataType::i64}, {picked});
    if (size_of(integers.element()) == sizeof(int64_t)) {
      // Exporters write "to the end" as the largest integer, on which arithmetic would overflow.
      constexpr double beyond_any_axis = 0x1p40;
      wide = add(Elementwise{ScalarFunction::min}, {wide, scalar(DataType::i64, beyond_any_axis)});
      wide = add(Elementwise{ScalarFunction::max}, {wide, scalar(DataType::i64, -beyond_any_axis)});
    }
    known->second = extent(negated ? add(Elementwise{ScalarFunction::neg}, {wide}) : wide);
  }
  return known->second;
}

void Builder::require_equal(const Expr& left, const Expr& right,
                            const std::function<Error()>& failure) {
  if (provably_different(left, right)) {
    throw failure();
  }
  if (left != right) {
    Error later = failure();
    if (!sources_.empty()) {
      later.in(describe(sources_));
    }
    graph_.add_requirement({left - right, later.what()});
  }
}

}  // namespace tenon
