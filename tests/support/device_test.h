// Tests of a back end. TENON_TEST_DEVICE names the device, by default the CPU. A sample of each
// kernel's tactics is run, or all of them if TENON_TEST_ALL_TACTICS is set. TENON_TEST_TARGET, such
// as "sm_80 ptx", plans for an older architecture than the GPU's.
#pragma once

#include "compose/layers.h"
#include "compose/math.h"
#include "compose/views.h"
#include "ir/schedule.h"
#include "support/tensors.h"
#include "tenon/options.h"

namespace tenon::testing {

Device test_device();

class DeviceTest : public ::testing::Test {
 protected:
  /// A random input.
  Formula input(const Extents& shape, DataType type = DataType::f32);
  Formula input(const Tensor& value);
  /// Random weights, small enough to keep sums near 1.
  Formula weights(const Extents& shape, DataType type = DataType::f32);
  Formula formula(Value value) { return {builder_, value}; }
  Builder& builder() { return builder_; }

  /// A channels-last convolution with random weights and "same" padding.
  Formula conv(Value image, const Extents& sizes, int64_t features, int64_t stride = 1,
               int64_t groups = 1, int64_t dilation = 1);
  Formula pool(ScalarFunction combine, Value image, int64_t size, int64_t stride);
  /// Adds a random bias along the last axis.
  Formula biased(Formula value);

  /// Expects every tactic to give the reference evaluator's outputs, in each precision.
  void expect_right(const std::vector<Value>& outputs);
  /// The same in one precision, with no element further off than `tolerance` times the largest.
  void expect_right_in(Precision precision, const std::vector<Value>& outputs, double tolerance);

  /// What the last check was lowered for, and whether it had a kernel with this in its description.
  const LoweringTarget& target() const { return target_; }
  const std::shared_ptr<const Schedule>& schedule() const { return schedule_; }
  bool has_kernel(std::string_view words) const;

  bool has_only_the_general_tactic(std::string_view words) const;

 private:
  void check(Precision precision, double tolerance);

  Graph graph_;
  Builder builder_{graph_};
  std::vector<Tensor> inputs_;
  LoweringTarget target_;
  std::shared_ptr<const Schedule> schedule_;
  /// Each kernel's description, and how many tactics it has.
  std::vector<std::pair<std::string, std::size_t>> kernels_;
  std::uint32_t seed_ = 1;
};

}  // namespace tenon::testing
