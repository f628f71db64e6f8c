// What the sizes that a run reports mean for its outputs.
#pragma once

#include <span>
#include <variant>

#include "passes/pad_to_bounds.h"

namespace tenon {

/// The outputs' real shapes or, if a size did not fit and the run must be repeated, the capacities
/// to plan with. With `may_shrink`,
/// capacities that proved far too large are lowered too. Throws Error if a requirement fails.
std::variant<std::vector<Extents>, Capacities> read_sizes(const SizeReport& report,
                                                          std::span<const int64_t> values,
                                                          bool may_shrink);

/// The real elements of a padded tensor.
Tensor trimmed(const Tensor& padded, const Extents& shape);

}  // namespace tenon
