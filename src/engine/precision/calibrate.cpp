#include "engine/precision/calibrate.h"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "engine/precision/samples.h"

namespace tenon {
namespace {

/// The model's names for a value that a layer reads. A node that stands for several has the value
/// of the last, so that comes first. The layer's own names are those of its result, though its pads
/// and reshapes bear them too.
Sources names_of(Value value, const Node& layer) {
  Sources names;
  std::ranges::copy_if(
      value.node->sources | std::views::reverse, std::back_inserter(names),
      [&](const std::string& name) { return !std::ranges::contains(layer.sources, name); });
  return names;
}

/// Several inputs can have one name, as the parts of a split do, so a name's range only grows.
void record_range(const Node& layer, double range, Calibration& calibration) {
  Value input = layer.operands[0];
  while (names_of(input, layer).empty() && input.produced_by<View>() != nullptr) {
    input = input.operand(0);
  }
  if (const Sources names = names_of(input, layer); !names.empty()) {
    double& largest = calibration[names.front()];
    largest = std::max(largest, range);
  }
}

/// Finds a tensor's range among those that are given by the names of the model's nodes.
class GivenRanges {
 public:
  explicit GivenRanges(const Calibration& given) : given_(given) {}

  std::optional<double> find(Value value, const Node& layer, int depth = 0) {
    for (const std::string& name : names_of(value, layer)) {
      if (const auto found = given_.find(name); found != given_.end()) {
        used_.insert(name);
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
      const std::optional<double> range = find(operand, layer, depth + 1);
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
    const Span& known = spans.at(layer->operands[0].node);
    std::optional<Grid> grid = known.grid();
    // Wider integers, such as a recording's, seldom fill their type.
    const bool is_exact = grid && grid->step == known.step;
    if (const auto range = is_exact ? std::nullopt : ranges.find(layer->operands[0], *layer)) {
      // After a ReLU, no levels go to negative values.
      grid = Grid::over(std::max(-*range, known.low), std::min(*range, known.high));
    } else if (!is_exact && probe != nullptr) {
      grid = Grid::over(probe->span_of(layer).low, probe->span_of(layer).high);
    }
    if (grid) {
      grids.emplace(layer, *grid);
      record_range(*layer, grid->largest(), report.calibration);
    }
  }
  if (grids.empty() && probe == nullptr) {
    throw SampleError(
        error("INT8 needs the ranges of the layers' inputs, and {}",
              given.empty() ? "the model has none" : "the calibration cache names none of those")
            .hint("give a sample of every input (command line: --input or --samples), or a "
                  "calibration cache for this model (--calibration)"));
  }
  if (!given.empty()) {
    report.notes.push_back(
        fmt::format("Of the calibration cache's {} ranges, {} are for the inputs of layers.",
                    given.size(), ranges.used()));
  }
  return grids;
}

}  // namespace tenon
