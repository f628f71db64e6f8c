// For fusing dominant ops with one another: finds results that one kernel hands to just one other.
#pragma once

#include <vector>

#include "ir/schedule.h"

namespace tenon {

class Handovers {
 public:
  explicit Handovers(const Schedule& schedule);

  /// The kernel whose one result is `operand`, row for row.
  const Kernel* feeder(const Program& operand) const;
  /// The same, if nothing else reads that result.
  const Kernel* sole_feeder(const Program& operand) const;

 private:
  const Schedule& schedule_;
  std::vector<std::vector<const Kernel*>> writers_;
  std::vector<int> loads_;
};

/// A feeder's result program, as a program whose value is what it stores.
Program without_store(Program program);

/// A kernel's problem, if it multiplies rows of floats by one constant matrix.
const Contraction* as_dense_layer(const Schedule& schedule, const Kernel& kernel);

// Each replaces the last kernel of a pattern by the whole, and leaves the others' results unread.

/// A product, a softmax and a product. By now views, scales and masks are part of the kernels'
/// programs, so it does not matter how an exporter spelled them.
void fuse_attention(Schedule& schedule, const LoweringTarget& target);

/// A convolution that is cheap to repeat at the edges of tiles, and a pool or a depthwise
/// convolution.
void fuse_stencils(Schedule& schedule, const LoweringTarget& target);

/// The mean of a few images, and two small dense layers on it.
void fuse_squeeze_excites(Schedule& schedule);

/// A layer norm of halves, and a small dense layer. If others read the norm too, it stays, but the
/// layer no longer waits for it.
void fuse_layer_norms(Schedule& schedule);

}  // namespace tenon
