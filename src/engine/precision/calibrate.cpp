#include "engine/precision/calibrate.h"

#include <ranges>

namespace tenon {
namespace {

/// Finds a tensor's range among those that are given by the names of the model's nodes.
class GivenRanges {
 public:
  explicit GivenRanges(const Calibration& given) : given_(given) {}

  std::optional<double> find(Value value, int depth = 0) {
    // A node that stands for several has the value of the last.
    for (const std::string& source : value.node->sources | std::views::reverse) {
      if (const auto found = given_.find(source); found != given_.end()) {
        used_.insert(source);
        return found->second;
      }
    }
    constexpr int max_depth = 4;
    const auto* const pool = value.produced_by<Pool>();
    const bool only_moves = value.produced_by<View>() != nullptr ||
                            value.produced_by<Concat>() != nullptr ||
                            (pool != nullptr && pool->combine == ScalarFunction::max);
    if (!only_moves || depth == max_depth) {
      return std::nullopt;
    }
    double largest = 0;
    for (const Value operand : value.node->operands) {
      const std::optional<double> range = find(operand, depth + 1);
      if (!range) {
        return std::nullopt;
      }
      largest = std::max(largest, *range);
    }
    return largest;
  }

  int used() const { return count_of(used_); }

 private:
  const Calibration& given_;
  std::set<std::string> used_;
};

}  // namespace

LayerGrids calibrate(const Graph& graph, const Layers& layers, const Calibration& given,
                     const RangeProbe* probe, PrecisionReport& report) {
  if (layers.empty()) {
    return {};
  }
  const std::unordered_map<const Node*, Span> spans = find_spans(graph);
  GivenRanges ranges(given);
  LayerGrids grids;
  for (const Node* const layer : layers) {
    const Value input = layer->operands[0];
    const Span& known = spans.at(input.node);
    std::optional<Grid> grid = known.grid();
    if (const std::optional<double> range = grid ? std::nullopt : ranges.find(input)) {
      // After a ReLU, no levels go to negative values.
      grid = Grid::over(std::max(-*range, known.low), std::min(*range, known.high));
    } else if (!grid && probe != nullptr) {
      grid = Grid::over(probe->span_of(layer).low, probe->span_of(layer).high);
    }
    if (grid) {
      grids.emplace(layer, *grid);
    }
    if (grid && !input.node->sources.empty()) {
      report.calibration[input.node->sources.back()] = grid->largest();
    }
  }
  if (grids.empty() && probe == nullptr) {
    throw error("INT8 needs the ranges of the layers' inputs, and {}",
                given.empty() ? "the model has none" : "the calibration cache names none of those")
        .hint(
            "give samples (command line: --input or --samples), or a calibration cache for this "
            "model (--calibration)");
  }
  if (!given.empty()) {
    report.notes.push_back(
        fmt::format("Of the calibration cache's {} ranges, {} are for the inputs of layers.",
                    given.size(), ranges.used()));
  }
  return grids;
}

}  // namespace tenon
