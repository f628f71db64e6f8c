#pragma once

#include <functional>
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

/// A fault of the samples, which fixing the model's extents would only hide behind another.
class SampleError : public Error {
 public:
  explicit SampleError(const Error& failure) : Error(failure) {}
};

/// Calls `action` with each number up to `count`, and names the sample in its errors.
void for_each_sample(std::size_t count, const std::function<void(std::size_t)>& action);

/// An input that a sample lacks is made up: in the shape that the others imply, else as in
/// `planned`, which may be empty, else in one that the model accepts.
Samples gather_samples(const Graph& graph, const BuildOptions& options,
                       const std::vector<Extents>& planned);

}  // namespace tenon
