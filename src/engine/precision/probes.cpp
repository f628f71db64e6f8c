#include "engine/precision/probes.h"

#include <algorithm>

#include "compose/views.h"
#include "ir/levels.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

constexpr const char* switches_label = "tenon:rounds";
/// Switches this far apart differ only in their addresses, so like layers still share their code.
constexpr int64_t switch_stride = 16;

bool is_activation(Value value) { return value.element() == DataType::f32 && !is_constant(value); }

std::string label_of(F extreme, int operand) {
  return fmt::format("tenon:{}:{}", name_of(extreme), operand);
}

/// Some axes stay, or one block of a GPU would do all the work.
Extents inner_axes(Value value) {
  return value.rank() > 2 ? axes_between(1, value.rank() - 1)
                          : axes_between(std::max(value.rank() - 1, 0), value.rank());
}

Formula rounded_to(Formula value, DataType type) { return value.as(type).as(DataType::f32); }

}  // namespace

Layers find_layers(const Graph& graph) {
  Layers layers;
  for (const auto& node : graph.nodes()) {
    // The scores of a softmax are wide by rule.
    const auto* const norm = node->as<Normalize>();
    const bool rounds = node->as<Conv>() != nullptr || node->as<MatMul>() != nullptr ||
                        node->as<Pool>() != nullptr || node->as<Reduce>() != nullptr ||
                        (norm != nullptr && norm->kind == NormalizeKind::standardize);
    if (!node->sources.empty() &&
        (is_control(*node) || (rounds && std::ranges::any_of(node->operands, is_activation)))) {
      layers.push_back(node.get());
    }
  }
  return layers;
}

std::set<std::string> nodes_behind(const Node& layer) {
  std::set<std::string> names(layer.sources.begin(), layer.sources.end());
  Op op = layer.op;
  for (const Subgraph* const nested : subgraphs_of(op)) {
    for (const auto& node : (*nested)->nodes()) {
      names.merge(nodes_behind(*node));
    }
  }
  return names;
}

RangeProbe::RangeProbe(const Graph& graph, const Layers& layers, bool with_signs)
    : with_signs_(with_signs) {
  const std::set<const Node*> wanted(layers.begin(), layers.end());
  std::map<Value, int, ByIdentity> numbers;
  Values watched;
  graph_ = copy_graph(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    for (const Value operand : operands) {
      if (wanted.contains(&node) && is_activation(operand)) {
        const auto [entry, is_new] = numbers.try_emplace(operand, count_of(watched));
        operands_.emplace(&node, entry->second);
        watched.insert(watched.end(), is_new ? 1 : 0, operand);
      }
    }
    return add_all(builder, node.op, operands);
  });
  Builder builder(graph_);
  for (int number = 0; number < count_of(watched); ++number) {
    const Formula value(builder, watched[number]);
    const auto add_extreme = [&](F extreme, Value of) {
      graph_.add_output(label_of(extreme, number),
                        reduce(builder, extreme, of, inner_axes(of), true));
    };
    add_extreme(F::max, with_signs ? value : value.call(F::abs));
    if (with_signs) {
      add_extreme(F::min, value);
    }
  }
  spans_.resize(watched.size(), {0, 0});
}

void RangeProbe::take(NamedTensors& outputs) {
  const auto take_one = [&](F extreme, int number) {
    return outputs.extract(label_of(extreme, number)).mapped().to_vector<double>();
  };
  for (int number = 0; number < count_of(spans_); ++number) {
    Span& span = spans_[number];
    for (const double value : take_one(F::max, number)) {
      span.high = std::isnan(value) ? HUGE_VAL : std::max(span.high, value);
    }
    for (const double value : with_signs_ ? take_one(F::min, number) : std::vector{-span.high}) {
      span.low = std::min(span.low, value);
    }
  }
}

Span RangeProbe::span_of(const Node* layer) const {
  Span all{0, 0};
  for (auto [entry, end] = operands_.equal_range(layer); entry != end; ++entry) {
    all = {std::min(all.low, spans_[entry->second].low),
           std::max(all.high, spans_[entry->second].high)};
  }
  return all;
}

RoundingProbe::RoundingProbe(const Graph& graph, const Layers& layers, const LayerGrids& grids,
                             DataType type)
    : count_(count_of(layers)) {
  std::map<const Node*, int> numbers;
  for (const Node* const layer : layers) {
    numbers.emplace(layer, count_of(numbers));
  }
  const auto shared = find_shared_inputs(graph, grids);
  std::optional<Value> switches;
  const auto switched = [&](Formula value, const Node* layer) {
    Builder& builder = value.builder();
    if (!switches) {
      switches = builder.add(Input{switches_label, {DataType::boolean, {count_ * switch_stride}}});
    }
    const Value own = slice(builder, *switches, 0, {numbers.at(layer) * switch_stride, 1});
    const auto grid = grids.find(layer);
    return where({builder, reshape(builder, own, {})},
                 grid != grids.end() ? rounded_to(value, grid->second) : rounded_to(value, type),
                 value);
  };
  graph_ = copy_graph(graph, [&](Builder& builder, const Node& node, Values operands) {
    for (std::size_t number = 0; number < operands.size(); ++number) {
      const auto input = shared.find(node.operands[number]);
      const Node* const layer =
          numbers.contains(&node) || input == shared.end() ? &node : input->second;
      if (numbers.contains(layer) && is_activation(operands[number])) {
        operands[number] = switched({builder, operands[number]}, layer);
      }
    }
    return add_all(builder, node.op, operands);
  });
  graph_.order_inputs(graph_.inputs());
  count_ = switches ? count_ : 0;
}

NamedTensors RoundingProbe::rounding(NamedTensors inputs, int first, int end) const {
  if (count_ > 0) {
    std::vector<std::uint8_t> switches(count_ * switch_stride, 0);
    std::fill(switches.begin() + first * switch_stride, switches.begin() + end * switch_stride, 1);
    inputs[switches_label] = Tensor::from({std::ssize(switches)}, switches).cast(DataType::boolean);
  }
  return inputs;
}

Graph simulating(const Graph& graph, const Narrowing& narrowing) {
  const Layers layers = find_layers(graph);
  std::set<const Node*> narrow(layers.begin(), layers.end());
  std::erase_if(narrow, [&](const Node* layer) {
    return narrowing.wide_nodes.contains(layer->sources.front());
  });
  const auto copy = [&](Builder& builder, const Node& node, Values operands) {
    for (Value& operand : operands) {
      if (narrow.contains(&node) && operand.element() == DataType::f32 &&
          !multiplies_levels(node)) {
        operand = rounded_to({builder, operand}, narrowing.factors);
      }
    }
    return add_all(builder, node.op, operands);
  };
  return copy_graph(graph, copy, fold_constants);
}

}  // namespace tenon
