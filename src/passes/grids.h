// The values that INT8 gives a tensor, and what a graph shows of a tensor's values without running.
#pragma once

#include <cmath>
#include <optional>
#include <unordered_map>

#include "ir/graph.h"

namespace tenon {

/// Level `n` stands for `(n - zero) * step`. Zero is a level, so that padding is exact.
struct Grid {
  static constexpr double last_level = 255;

  double step;
  double zero;

  /// The finest that holds zero and this range. Nothing if it is not finite, or is zero alone.
  static std::optional<Grid> over(double low, double high);
  double largest() const { return std::max(zero, last_level - zero) * step; }

  auto operator<=>(const Grid&) const = default;
};

/// All of a tensor's elements lie from `low` to `high`.
struct Span {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  /// If not 0, they lie this far apart.
  double step = 0;

  /// The grid of a tensor that the model quantises itself.
  std::optional<Grid> grid() const;
};

/// Follows the clamps, roundings and scales that FakeQuant and Q/DQ nodes have dissolved into.
std::unordered_map<const Node*, Span> find_spans(const Graph& graph);

}  // namespace tenon
