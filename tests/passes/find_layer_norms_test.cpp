#include <algorithm>

#include "compose/math.h"
#include "passes/passes.h"
#include "reference/evaluate.h"
#include "support/tensors.h"

namespace tenon::testing {
namespace {

using F = ScalarFunction;

class FindLayerNorms : public ::testing::Test {
 protected:
  Formula x() { return {builder_, input_}; }
  Formula mean_of(Value value, int axis = 2) {
    return {builder_, mean(builder_, value, {axis}, true)};
  }
  Formula variance(int axis = 2) {
    const Formula centred = x() - mean_of(x());
    return mean_of(centred * centred, axis) + 1e-3;
  }
  Formula per_channel(std::uint32_t seed) {
    return {builder_, builder_.constant(random_tensor(DataType::f32, {6}, seed))};
  }

  /// Optimises the graph, expects it to keep its value, and counts the sums that are left.
  int64_t reductions_left_in(Value result) {
    graph_.add_output("y", result);
    const std::vector<Tensor> inputs{random_tensor(DataType::f32, {2, 6, 6}, 1)};
    const Tensor expected = evaluate(graph_, inputs).front();
    optimize(graph_, {});
    EXPECT_TRUE(is_close(evaluate(graph_, inputs).front(), expected, 1e-6));
    return std::ranges::count_if(graph_.nodes(), [](const std::unique_ptr<Node>& node) {
      return node->as<Reduce>() != nullptr;
    });
  }

 private:
  Graph graph_;
  Builder builder_{graph_};
  Value input_ = builder_.add(Input{"x", {DataType::f32, {2, 6, 6}}});
};

TEST_F(FindLayerNorms, InAQuotient) {
  EXPECT_EQ(reductions_left_in((x() - mean_of(x())) / variance().call(F::sqrt)), 0);
}

TEST_F(FindLayerNorms, InAProductWithAReciprocalRoot) {
  EXPECT_EQ(reductions_left_in(variance().call(F::rsqrt) * (x() - mean_of(x()))), 0);
}

TEST_F(FindLayerNorms, AsTensorFlowSpellsThem) {
  const Formula factor = variance().call(F::rsqrt) * per_channel(2);
  EXPECT_EQ(reductions_left_in(x() * factor + (per_channel(3) - mean_of(x()) * factor)), 0);
}

TEST_F(FindLayerNorms, WithTheScaleInTheFactor) {
  const Formula factor = variance().call(F::rsqrt) * per_channel(2);
  EXPECT_EQ(reductions_left_in((x() - mean_of(x())) * factor + per_channel(3)), 0);
}

TEST_F(FindLayerNorms, WithANegatedMean) {
  const Formula factor = variance().call(F::rsqrt) * per_channel(2);
  const Formula offset = mean_of(x()).call(F::neg) * factor + per_channel(3);
  EXPECT_EQ(reductions_left_in(x() * factor + offset), 0);
}

TEST_F(FindLayerNorms, NotWhereTheStatisticsAreAlongDifferentAxes) {
  EXPECT_EQ(reductions_left_in((x() - mean_of(x())) / variance(1).call(F::sqrt)), 2);
}

}  // namespace
}  // namespace tenon::testing
