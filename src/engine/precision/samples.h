#pragma once

#include <set>
#include <string>
#include <vector>

#include "engine/engine_file.h"

namespace tenon {

/// The inputs that a reduced precision is calibrated and checked on.
struct Samples {
  /// At least one. Each has all of the graph's inputs, by their own names.
  std::vector<NamedTensors> sets;
  /// Of each set, in the inputs' order.
  std::vector<std::vector<Extents>> shapes;
  /// The inputs that are noise in some set.
  std::set<std::string> made_up;
  /// Whether some set has no noise. Only then do the sets show each layer's real range.
  bool has_real_set = false;
};

/// Where to say that an error is. Empty for the only sample.
std::string location_of_sample(std::size_t number, std::size_t count);

/// An input that a sample lacks is made up: in the shape that the others imply, else as in
/// `planned`, which may be empty, else in one that the model accepts.
Samples gather_samples(const Graph& graph, const BuildOptions& options,
                       const std::vector<Extents>& planned);

}  // namespace tenon
