// Makes a graph whose sizes depend on data wholly static, so that a run never stops to learn them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace tenon {

/// The room to make for each symbol that has no upper bound.
using Capacities = std::map<std::string, int64_t>;

/// For a symbol that Capacities does not name. Small, since a shape may have many such extents.
constexpr int64_t first_capacity = 8;

/// The label of the output that holds the sizes.
constexpr std::string_view sizes_label = "tenon:sizes";

/// What the host needs to make sense of a padded graph's outputs.
struct SizeReport {
  struct Size {
    std::string symbol;
    /// Its place among all symbols, in the order of their definition.
    int place;
    std::optional<int64_t> capacity;
    /// If it exceeds its capacity, the symbols from this place on are meaningless.
    int first_spoiled;
  };

  /// The elements of the graph's last output, which is added if there are any. Symbols that are
  /// extents of the inputs are left out, since the host knows them.
  std::vector<Size> sizes;
  /// What could not be proved.
  std::vector<Requirement> requirements;
  /// The real shapes of the other outputs.
  std::vector<Shape> output_shapes;
};

/// Gives every tensor, inputs and outputs included, its upper-bound shape, with its real elements
/// first along each axis. Extents must define all symbols, before any node but an input uses them;
/// one that an input's shape mentions needs a constant bound.
SizeReport pad_to_bounds(Graph& graph, const Capacities& capacities);

}  // namespace tenon
