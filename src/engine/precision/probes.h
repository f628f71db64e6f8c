// Copies of a graph that tell, in FP32 and on any device, what a narrower type would do to it.
#pragma once

#include <vector>

#include "ir/schedule.h"
#include "passes/quantize.h"

namespace tenon {

/// The nodes whose operands 16 bits would round. A loop or a conditional counts as one.
using Layers = std::vector<const Node*>;

Layers find_layers(const Graph& graph);
/// The model's nodes behind a layer, those nested in it included.
std::set<std::string> nodes_behind(const Node& layer);

/// A graph with further outputs, from which the range of each layer's operands can be read.
class RangeProbe {
 public:
  /// Without `with_signs`, each range is as wide on both sides of zero.
  RangeProbe(const Graph& graph, const Layers& layers, bool with_signs);

  const Graph& graph() const { return graph_; }
  /// Takes those outputs out of a run's.
  void take(NamedTensors& outputs);
  /// Over the runs so far.
  Span span_of(const Node* layer) const;

 private:
  Graph graph_;
  bool with_signs_;
  /// Of each operand that is watched.
  std::vector<Span> spans_;
  std::multimap<const Node*, int> operands_;
};

/// A graph with one more input, which says for each layer whether its operands are rounded.
class RoundingProbe {
 public:
  /// Layers that have a grid are rounded to that, and the others to `type`.
  RoundingProbe(const Graph& graph, const Layers& layers, const LayerGrids& grids, DataType type);

  const Graph& graph() const { return graph_; }
  /// A run's inputs, if just the layers from `first` up to `end` are to be rounded.
  NamedTensors rounding(NamedTensors inputs, int first, int end) const;

 private:
  Graph graph_;
  int count_;
};

/// A graph whose layers round their operands and weights as this narrowing would have a GPU do.
Graph simulating(const Graph& graph, const Narrowing& narrowing);

}  // namespace tenon
