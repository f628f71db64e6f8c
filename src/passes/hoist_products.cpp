#include <algorithm>

#include "compose/math.h"
#include "compose/views.h"
#include "ir/nested.h"
#include "passes/passes.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// Writes a loop's body again, with reads of products that the graph around it computes.
class Hoister {
 public:
  Hoister(Builder& outer, const Loop& loop, const Values& operands) : outer_(outer), loop_(loop) {
    const std::vector<bool> invariant = invariants_of(loop);
    for (const Value operand : operands) {
      const Value parameter = body_.parameter(operand);
      if (invariant[parameters_.size()]) {
        invariants_[parameter] = operand;
      }
      parameters_.push_back(parameter);
    }
  }

  Values run() {
    Values next = inline_graph(
        body_.builder(), *loop_.body, parameters_,
        [&](Builder& builder, const Node& node, const Values& operands) {
          const auto product = node.as<MatMul>() != nullptr ? multiply(operands) : std::nullopt;
          return product ? Values{*product} : add_all(builder, node.op, operands);
        });
    const Values inputs = body_.graph().inputs();
    next.insert(next.end(), inputs.begin() + count_of(next), inputs.end());
    const Subgraph condition =
        make_subgraph(body_.arguments(), [&](Builder& builder, const Values& parameters) {
          return inline_graph(builder, *loop_.condition, parameters);
        });
    return add_all(outer_, Loop{condition, body_.returning(next)}, body_.arguments());
  }

 private:
  bool is_invariant(Value value) const {
    const bool is_view = value.produced_by<View>() != nullptr;
    return is_literal(value) || invariants_.contains(is_view ? value.operand(0) : value);
  }

  /// What an invariant is before the loop.
  Value outside(Value value) {
    if (is_literal(value)) {
      return copy_literal(outer_, value);
    }
    return invariants_.contains(value) ? invariants_.at(value)
                                       : outer_.add(value.node->op, {outside(value.operand(0))});
  }

  /// Whether a value is one slice of an invariant, along an axis other than its last.
  bool is_slice(Value value) const {
    const auto* const gather = value.produced_by<Gather>();
    return gather != nullptr && gather->axis < value.rank() && value.operand(1).rank() == 0 &&
           is_invariant(value.operand(0));
  }

  Value multiply_ahead(Value slice, Value weights) {
    outer_.set_sources(body_.builder().sources());
    const Value products = outer_.add(MatMul{}, {outside(slice.operand(0)), weights});
    return body_.builder().add(slice.node->op, {body_.parameter(products), slice.operand(1)});
  }

  std::optional<Value> multiply(const Values& operands) {
    const Value left = operands[0];
    const Value weights = operands[1];
    if (weights.rank() != 2 || !is_invariant(weights)) {
      return std::nullopt;
    }
    if (is_slice(left)) {
      return multiply_ahead(left, outside(weights));
    }
    // A cell that joins its input to its state: each part meets its own rows of the weights.
    const auto* const concat = left.produced_by<Concat>();
    if (concat == nullptr || concat->axis != left.rank() - 1 ||
        std::ranges::none_of(left.node->operands, [&](Value part) { return is_slice(part); })) {
      return std::nullopt;
    }
    Builder& builder = body_.builder();
    std::optional<Formula> total;
    Expr first_row = 0;
    for (const Value part : left.node->operands) {
      const Range rows{first_row, part.shape().back()};
      const Value term = is_slice(part)
                             ? multiply_ahead(part, slice(outer_, outside(weights), 0, rows))
                             : builder.add(MatMul{}, {part, slice(builder, weights, 0, rows)});
      total = total ? *total + term : Formula(builder, term);
      first_row += rows.count;
    }
    return total;
  }

  Builder& outer_;
  const Loop& loop_;
  Closure body_;
  Values parameters_;
  std::map<Value, Value, ByIdentity> invariants_;
};

}  // namespace

void hoist_products(Graph& graph) {
  if (!has_control(graph)) {
    return;
  }
  graph = copy_graph(graph, [](Builder& builder, const Node& node, const Values& operands) {
    const auto* const loop = node.as<Loop>();
    return loop != nullptr ? Hoister(builder, *loop, operands).run()
                           : add_all(builder, node.op, operands);
  });
}

}  // namespace tenon
