// Detectors drop weak and empty boxes before they suppress, which copies every field of every
// class. A box with a score of minus infinity is as good as dropped. So the suppression can read
// all boxes, and the work on them is no longer particular to one class.
#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "compose/math.h"
#include "compose/selection.h"
#include "compose/views.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// Rebuilds tensors that have a row for each element that passed a filter, with a row for every
/// element.
class Filter {
 public:
  /// `symbol` is the number of elements that passed.
  Filter(Builder& builder, std::string symbol, Value mask)
      : builder_(builder), symbol_(std::move(symbol)), mask_(mask) {}

  Value mask() const { return mask_; }
  Expr length() const { return Expr::symbol(symbol_); }

  /// Nothing, unless each row is computed from its own element alone.
  std::optional<Value> undone(Value value, int depth = 0) {
    constexpr int max_depth = 200;
    if (std::ranges::none_of(value.shape(), [&](const Expr& extent) { return mentions(extent); })) {
      return value;
    }
    if (const auto known = rebuilt_.find(value.node); known != rebuilt_.end()) {
      return known->second;
    }
    return rebuilt_[value.node] = depth < max_depth && row_axis(value.shape())
                                      ? rebuild(*value.node, depth + 1)
                                      : std::nullopt;
  }

 private:
  bool mentions(const Expr& value) const {
    Symbols symbols;
    collect_symbols(value, symbols);
    return symbols.contains(symbol_);
  }

  /// The place of the one item that mentions the symbol, if it equals `expected`.
  std::optional<int> sole_mention(const std::vector<Expr>& items, const Expr& expected) const {
    const auto found = std::ranges::find(items, expected);
    const bool is_sole =
        found != items.end() &&
        std::ranges::count_if(items, [&](const Expr& item) { return mentions(item); }) == 1;
    return is_sole ? std::optional(static_cast<int>(found - items.begin())) : std::nullopt;
  }

  std::optional<int> row_axis(const Shape& shape) const { return sole_mention(shape, length()); }

  bool keeps_rows(const Node& node) const {
    const int axis = *row_axis(node.shape());
    if (const auto* const view = node.as<View>()) {
      const auto is_free = [&](const Expr& value) { return !mentions(value); };
      const std::optional<int> source_axis = row_axis(node.operands[0].shape());
      return std::ranges::all_of(view->map.guards, is_free) &&
             (source_axis
                  ? sole_mention(view->map.source, Expr::index(axis, length())) == source_axis
                  : std::ranges::all_of(view->map.source, is_free));
    }
    const auto* const concat = node.as<Concat>();
    return (node.as<Elementwise>() != nullptr || node.as<Cast>() != nullptr ||
            (concat != nullptr && concat->axis != axis)) &&
           std::ranges::all_of(node.operands,
                               [&](Value operand) { return row_axis(operand.shape()) == axis; });
  }

  std::optional<Value> rebuild(const Node& node, int depth) {
    if (const auto* const gather = node.as<Gather>()) {
      const bool filters = node.operands[1].shape() == Shape{length()} &&
                           lists_true_positions(node.operands[1], mask_) &&
                           node.operands[0].shape()[gather->axis] == mask_.shape()[0];
      return filters ? std::optional(node.operands[0]) : std::nullopt;
    }
    if (!keeps_rows(node)) {
      return std::nullopt;
    }
    std::vector<Value> operands;
    for (const Value operand : node.operands) {
      const std::optional<Value> whole = undone(operand, depth);
      if (!whole) {
        return std::nullopt;
      }
      operands.push_back(*whole);
    }
    builder_.set_sources(node.sources);
    return builder_.add(with_bindings(node.op, {{symbol_, mask_.shape()[0]}}), operands);
  }

  Builder& builder_;
  std::string symbol_;
  Value mask_;
  std::unordered_map<const Node*, std::optional<Value>> rebuilt_;
};

bool tests_sign(const Node& node) {
  const auto* const op = node.as<Elementwise>();
  if (op == nullptr || op->function != ScalarFunction::less) {
    return false;
  }
  const std::optional<Tensor> limit = constant_value(node.operands[1]);
  return limit && *limit == Tensor(limit->type(), limit->shape());
}

class Unfilterer {
 public:
  explicit Unfilterer(Graph& graph) : builder_(graph, fold_constants) {
    for (const auto& node : graph.nodes()) {
      if (const auto* const extent = node->as<Extent>()) {
        extents_[Expr::symbol(extent->symbol)] = node.get();
      }
    }
  }

  /// Is offered every node in order.
  std::optional<Value> replace(const Node& node) {
    builder_.set_sources(node.sources);
    if (node.as<Suppress>() != nullptr) {
      return replace_suppression(node);
    }
    const bool gathers = node.as<Gather>() != nullptr;
    const auto found =
        node.operands.empty() ? choices_.end() : choices_.find(node.operands[gathers ? 1 : 0].node);
    if (found == choices_.end()) {
      return std::nullopt;
    }
    const Choice choice = found->second;
    if (gathers) {
      return replace_gather(node, choice);
    }
    const auto* const view = node.as<View>();
    if ((view != nullptr && view->map.guards.empty()) ||
        (node.as<Cast>() != nullptr && node.type().element == DataType::i64)) {
      choices_[&node] = {builder_.add(node.op, {choice.positions}), choice.filters};
    }
    return tests_sign(node)
               ? std::optional(builder_.add(node.op, {choice.positions, node.operands[1]}))
               : std::nullopt;
  }

 private:
  /// Chosen boxes by their positions before these filters, the last of which comes first.
  struct Choice {
    Value positions;
    std::vector<Filter*> filters;
  };

  /// The filter that `length` elements passed, if there is one.
  Filter* filter_of(const Expr& length) {
    const auto found = extents_.find(length);
    const std::optional<Value> mask =
        found != extents_.end() ? counted_mask(found->second->operands[0]) : std::nullopt;
    if (!mask || found->second->as<Extent>()->bound != mask->shape()[0]) {
      return nullptr;
    }
    return &filters_.try_emplace(length, builder_, length.as_atom()->name, *mask).first->second;
  }

  std::optional<Value> replace_suppression(const Node& node) {
    std::vector<Value> operands = node.operands;
    std::vector<Filter*> undone;
    while (true) {
      Filter* const filter = filter_of(operands[0].shape()[1]);
      const std::optional<Value> scores =
          filter != nullptr ? filter->undone(operands[0]) : std::nullopt;
      const std::optional<Value> boxes = scores ? filter->undone(operands[1]) : std::nullopt;
      if (!boxes || operands[1].shape()[1] != filter->length()) {
        break;
      }
      builder_.set_sources(node.sources);
      operands[0] =
          where({builder_, filter->mask()}, *scores, builder_.scalar(DataType::f32, -HUGE_VAL));
      operands[1] = *boxes;
      undone.push_back(filter);
    }
    if (undone.empty()) {
      return std::nullopt;
    }
    const Value chosen = builder_.add(node.op, operands);
    if (node.as<Suppress>()->gives_scores) {
      return chosen;
    }
    // For the readers that need the positions among the filtered boxes. Usually none is left.
    Value positions = chosen;
    for (const Filter* const filter : undone | std::views::reverse) {
      const Value passed =
          scan(builder_, ScalarFunction::add, cast(builder_, filter->mask(), DataType::i32), 0);
      positions = Formula(builder_, builder_.add(Gather{0}, {passed, positions})) - 1.0;
    }
    choices_[positions.node] = {chosen, undone};
    return positions;
  }

  std::optional<Value> replace_gather(const Node& node, const Choice& choice) {
    const int axis = node.as<Gather>()->axis;
    std::optional<Value> source = node.operands[0];
    for (Filter* const filter : choice.filters) {
      source = source && source->shape()[axis] == filter->length() ? filter->undone(*source)
                                                                   : std::nullopt;
    }
    builder_.set_sources(node.sources);
    return source ? std::optional(builder_.add(node.op, {*source, choice.positions}))
                  : std::nullopt;
  }

  Builder builder_;
  std::map<Expr, const Node*> extents_;
  std::map<Expr, Filter> filters_;
  std::unordered_map<const Node*, Choice> choices_;
};

}  // namespace

void unfilter_suppressions(Graph& graph) {
  if (has_op<Suppress>(graph)) {
    Unfilterer unfilterer(graph);
    graph.replace_nodes([&](Node& node) { return unfilterer.replace(node); });
  }
}

}  // namespace tenon
