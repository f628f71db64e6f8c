#include "passes/quantize.h"

#include <algorithm>

#include "base/thread_pool.h"
#include "compose/views.h"
#include "ir/levels.h"
#include "ir/rearrange.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// Fewer channels leave a step of the product mostly empty. That also spares a network's first
/// layer, which rounding harms most.
constexpr int64_t min_channels = 16;
/// Longer sums could overflow 32 bits.
constexpr int64_t max_depth = 1 << 16;

/// The axes of a layer's weights, with the taps last.
AxisOrder features_then_channels(const Node& layer) {
  const auto* const conv = layer.as<Conv>();
  if (conv == nullptr) {
    return {1, 0};
  }
  AxisOrder order = conv->filter_axes.spatial_axes();
  order.insert(order.begin(), {conv->filter_axes.axis_of('O'), conv->filter_axes.axis_of('I')});
  return order;
}

/// The step of one feature's weights. A model that was quantised has them on steps already, though
/// perhaps on fewer than a byte holds.
float step_of(std::span<const float> weights) {
  const auto [lowest, highest] = std::ranges::minmax(weights);
  const float largest = std::max(-lowest, highest);
  if (largest / INT8_MAX < std::numeric_limits<float>::min()) {
    return 1;
  }
  for (int steps = highest < largest ? -INT8_MIN : INT8_MAX; steps > 0; --steps) {
    const float step = largest / static_cast<float>(steps);
    const auto is_whole = [&](float weight) {
      return std::abs(weight / step - std::rint(weight / step)) < 1e-3F &&
             weight / step < INT8_MAX + 0.5F;
    };
    if (std::ranges::all_of(weights, is_whole)) {
      return step;
    }
  }
  return largest / INT8_MAX;
}

/// Rounds the other way those that it harms least, until the errors sum to less than a half.
/// A layer's inputs have a mean and their neighbours are alike, so errors of one sign would add up.
void balance(std::span<const float> exact, std::span<float> whole) {
  const auto error = [&](int at) { return exact[at] - whole[at]; };
  std::vector<int> places = first_integers(count_of(exact));
  const double total = std::transform_reduce(places.begin(), places.end(), 0.0, std::plus{}, error);
  const float sign = total > 0 ? 1 : -1;
  const auto end = places.begin() + std::lround(std::abs(total));
  std::ranges::partial_sort(places.begin(), end, places.end(), {},
                            [&](int at) { return std::pair(-sign * error(at), at); });
  for (const int at : std::span(places.begin(), end)) {
    whole[at] = std::clamp<float>(whole[at] + sign, INT8_MIN, INT8_MAX);
  }
}

struct WholeWeights {
  Tensor whole;
  /// For each feature: what turns its sum into a real, and then what takes the input's zero off.
  Tensor factors;
  Tensor shifts;
};

WholeWeights round_weights(const Node& layer, const Grid& input) {
  const Tensor& given = layer.operands[1].produced_by<Constant>()->value;
  const AxisOrder order = features_then_channels(layer);
  const IndexMap map = IndexMap::transpose(to_shape(given.shape()), order);
  const Tensor weights = rearrange(given, map, 0, DataType::f32);
  const int64_t features = weights.shape()[0];
  const int64_t depth = weights.size() / features;
  const int64_t taps = depth / weights.shape()[1];
  WholeWeights result{
      {DataType::f32, weights.shape()}, {DataType::f32, {features}}, {DataType::f32, {features}}};
  parallel_for(features, [&](int64_t feature) {
    const std::span<const float> own = weights.values<float>().subspan(feature * depth, depth);
    const std::span<float> whole = result.whole.values<float>().subspan(feature * depth, depth);
    const float step = step_of(own);
    std::vector<float> exact(depth);
    std::ranges::transform(own, exact.begin(), [&](float weight) { return weight / step; });
    std::ranges::transform(exact, whole.begin(), scalar::round<float>);
    for (int64_t first = 0; taps > 1 && first < depth; first += taps) {
      balance(std::span(exact).subspan(first, taps), whole.subspan(first, taps));
    }
    balance(exact, whole);
    const double factor = input.step * step;
    result.factors.values<float>()[feature] = static_cast<float>(factor);
    result.shifts.values<float>()[feature] =
        static_cast<float>(-input.zero * std::reduce(whole.begin(), whole.end(), 0.0) * factor);
  });
  AxisOrder back = first_integers(count_of(order));
  std::ranges::sort(back, {}, [&](int axis) { return order[axis]; });
  result.whole = rearrange(result.whole, IndexMap::transpose(map.shape, back), 0, DataType::f32);
  return result;
}

Formula to_levels(Formula value, const Grid& grid) {
  const Formula steps = value * (1 / grid.step);
  return (grid.zero == 0 ? steps : steps + grid.zero).call(F::level);
}

Formula from_levels(Formula levels, const Grid& grid) {
  return (grid.zero == 0 ? levels : levels - grid.zero) * grid.step;
}

/// A window pads with the number 0, which is the real 0 only if that is the first level.
Value pad_with_zero_level(Builder& builder, Value levels, Conv& conv, const Grid& grid) {
  Shape before(levels.rank());
  Shape after(levels.rank());
  const std::vector<int> axes = conv.image_axes.spatial_axes();
  for (std::size_t number = 0; number < axes.size(); ++number) {
    before[axes[number]] = std::exchange(conv.window.before[number], 0);
    after[axes[number]] = std::exchange(conv.window.after[number], 0);
  }
  return pad(builder, levels, before, after, PadMode::constant, grid.zero);
}

class Quantizer {
 public:
  Quantizer(const Graph& graph, const LayerGrids& layers)
      : layers_(layers), shared_(find_shared_inputs(graph, layers)) {}

  Values copy(Builder& builder, const Node& node, Values operands) {
    if (const auto layer = layers_.find(&node); layer != layers_.end()) {
      return {
          multiply(builder, node, levels_of(builder, operands[0], layer->second), layer->second)};
    }
    for (std::size_t number = 0; number < operands.size(); ++number) {
      if (const auto shared = shared_.find(node.operands[number]); shared != shared_.end()) {
        const Grid& grid = layers_.at(shared->second);
        operands[number] = from_levels({builder, levels_of(builder, operands[number], grid)}, grid);
      }
    }
    return add_all(builder, node.op, operands);
  }

 private:
  static Value multiply(Builder& builder, const Node& layer, Value levels, const Grid& grid) {
    const auto [whole, factors, shifts] = round_weights(layer, grid);
    Op op = layer.op;
    auto* const conv = std::get_if<Conv>(&op);
    if (conv != nullptr && grid.zero != 0) {
      levels = pad_with_zero_level(builder, levels, *conv, grid);
    }
    const int axis = conv != nullptr ? conv->image_axes.axis_of('C') : levels.rank() - 1;
    const Formula sums(builder, builder.add(op, {levels, builder.constant(whole)}));
    const Formula scaled = sums * along_axis(builder, builder.constant(factors), sums, axis);
    return grid.zero == 0 ? scaled
                          : scaled + along_axis(builder, builder.constant(shifts), sums, axis);
  }

  /// Levels are made where the values are, before they are moved, so that their kernel stores them.
  Value levels_of(Builder& builder, Value value, const Grid& grid, int depth = 0) {
    constexpr int max_moves = 3;
    const std::tuple key(value.node, value.port, grid);
    if (const auto known = levels_.find(key); known != levels_.end()) {
      return known->second;
    }
    const Sources reader = builder.sources();
    const auto* const view = value.produced_by<View>();
    const bool is_moved =
        depth < max_moves &&
        (view != nullptr ? view->map.guards.empty() : value.produced_by<Concat>() != nullptr);
    Values operands = is_moved ? value.node->operands : Values{};
    for (Value& operand : operands) {
      operand = levels_of(builder, operand, grid, depth + 1);
    }
    builder.set_sources(value.produced_by<Input>() != nullptr ? reader : value.node->sources);
    const Value levels =
        is_moved ? builder.add(value.node->op, operands) : Value(to_levels({builder, value}, grid));
    builder.set_sources(reader);
    return levels_[key] = levels;
  }

  const LayerGrids& layers_;
  std::map<Value, const Node*, ByIdentity> shared_;
  std::map<std::tuple<const Node*, int, Grid>, Value> levels_;
};

/// Whether a positive factor can go into the constants that a value is made with.
bool absorbs_factor(Value value, int depth = 0) {
  constexpr int max_steps = 6;
  if (is_constant(value)) {
    const auto* const view = value.produced_by<View>();
    return view == nullptr || view->fill == 0;
  }
  if (!value.has_one_use() || depth > max_steps) {
    return false;
  }
  if (is_function(value, F::mul)) {
    return is_constant(value.operand(1));
  }
  const bool distributes =
      is_function(value, F::add) || is_function(value, F::max) || is_function(value, F::min);
  return distributes && absorbs_factor(value.operand(0), depth + 1) &&
         absorbs_factor(value.operand(1), depth + 1);
}

Value with_factor(Builder& builder, Value value, double factor) {
  if (const auto* const constant = value.produced_by<Constant>()) {
    return Formula(builder, builder.constant(constant->value)) * factor;
  }
  Values operands = value.node->operands;
  for (Value& operand : std::span(operands).subspan(is_function(value, F::mul) ? 1 : 0)) {
    operand = with_factor(builder, operand, factor);
  }
  builder.set_sources(value.node->sources);
  return builder.add(value.node->op, operands);
}

/// Leaves a layer's epilogue one multiply-add and a ReLU, which `simplify` leaves to the store.
std::optional<Value> shorten_epilogue(Builder& builder, const Node& node) {
  if (!makes_levels(node)) {
    return std::nullopt;
  }
  const Value steps = node.operands[0];
  const std::optional<double> factor = is_function(steps, F::mul) && steps.has_one_use()
                                           ? uniform_value(steps.operand(1))
                                           : std::nullopt;
  if (!factor || *factor <= 0 || !absorbs_factor(steps.operand(0))) {
    return std::nullopt;
  }
  const Value scaled = with_factor(builder, steps.operand(0), *factor);
  builder.set_sources(node.sources);
  return builder.add(node.op, {scaled});
}

}  // namespace

bool can_be_quantized(const Node& node) {
  const auto* const conv = node.as<Conv>();
  if ((conv != nullptr ? conv->groups != 1 : !has_constant_weights(node)) ||
      node.type().element != DataType::f32 || node.operands[1].produced_by<Constant>() == nullptr) {
    return false;
  }
  const Tensor& weights = node.operands[1].produced_by<Constant>()->value;
  const Extents shape = permuted(weights.shape(), features_then_channels(node));
  return weights.size() > 0 && shape[1] >= min_channels && weights.size() / shape[0] <= max_depth &&
         std::ranges::all_of(weights.values<float>(),
                             [](float weight) { return std::isfinite(weight); });
}

std::map<Value, const Node*, ByIdentity> find_shared_inputs(const Graph& graph,
                                                            const LayerGrids& layers) {
  std::map<Value, const Node*, ByIdentity> shared;
  std::unordered_map<const Node*, int> served;
  for (const auto& node : graph.nodes()) {
    if (node->as<Conv>() != nullptr && layers.contains(node.get())) {
      shared.try_emplace(node->operands[0], node.get());
      ++served[node->operands[0].node];
    } else if (is_function(node->value(), F::add)) {
      ++served[node->operands[0].node];
      ++served[node->operands[1].node];
    }
  }
  std::erase_if(shared, [&](const auto& entry) {
    const Node* const input = entry.first.node;
    return input->as<Input>() != nullptr || served.at(input) != input->uses;
  });
  return shared;
}

Formula rounded_to(Formula value, const Grid& grid) {
  return from_levels(to_levels(value, grid), grid);
}

Graph quantized(const Graph& graph, const LayerGrids& layers) {
  Quantizer quantizer(graph, layers);
  Graph result = copy_graph(graph, std::bind_front(&Quantizer::copy, &quantizer));
  rewrite(result, {shorten_epilogue});
  verify(result);
  return result;
}

Graph without_levels(const Graph& graph) {
  return copy_graph(graph, [](Builder& builder, const Node& node, const Values& operands) {
    return makes_levels(node) ? operands : add_all(builder, node.op, operands);
  });
}

}  // namespace tenon
