#include "passes/quantize.h"

#include <gtest/gtest.h>

#include "base/relative_error.h"
#include "compose/views.h"
#include "ir/levels.h"
#include "lowering/lower.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "reference/evaluate.h"
#include "support/tensors.h"

namespace tenon::testing {
namespace {

using F = ScalarFunction;

class Quantize : public ::testing::Test {
 protected:
  Formula input(const Extents& shape) {
    return {builder_, builder_.add(Input{"x", {DataType::f32, to_shape(shape)}})};
  }
  Formula constant(const Extents& shape) {
    return {builder_, builder_.constant(random_tensor(DataType::f32, shape, ++seed_))};
  }

  /// Channels first, and padded to keep its size.
  Formula conv(Value image, Value filter) {
    const Shape padding(2, filter.shape()[2] / 2);
    return {builder_, builder_.add(Conv{{"NCHW"}, {"OIHW"}, {{1, 1}, {1, 1}, padding, padding}},
                                   {image, filter})};
  }

  void finish(Value output) {
    graph_.add_output("y", output);
    optimize(graph_, {});
  }

  /// The range of each layer's input on the reference.
  LayerGrids measured_grids() const {
    std::map<const Node*, Tensor> values;
    LayerGrids grids;
    evaluate(graph_, random_inputs(graph_),
             [&](const Node& node, const std::vector<Tensor>& results) {
               values[&node] = results.front();
               if (can_be_quantized(node)) {
                 const auto [low, high] =
                     std::ranges::minmax(values.at(node.operands[0].node).to_vector<double>());
                 grids.emplace(&node, Grid::over(low, high).value());
               }
             });
    return grids;
  }

  double error_with(const LayerGrids& grids) const {
    const Graph result = quantized(graph_, grids);
    EXPECT_EQ(std::ranges::count_if(result.nodes(),
                                    [](const auto& node) { return multiplies_levels(*node); }),
              grids.size());
    const std::vector<Tensor> inputs = random_inputs(graph_);
    return relative_error(evaluate(result, inputs).front(), evaluate(graph_, inputs).front());
  }

  Graph graph_;
  Builder builder_{graph_};
  std::uint32_t seed_ = 0;
};

TEST_F(Quantize, AResidualBlockStoresOnlyBytes) {
  const auto layer = [&](Value image, int64_t size) {
    return conv(image, constant({16, 16, size, size})) * 0.2 + constant({16, 1, 1});
  };
  const Formula x = relu(layer(input({2, 16, 5, 6}), 1));
  finish(layer(relu(layer(relu(layer(x, 3)), 3) + x), 1));
  const LayerGrids grids = measured_grids();
  EXPECT_LT(error_with(grids), 0.02);

  Graph bound = quantized(graph_, grids);
  specialize(bound, {});
  // The stores clamp as the ReLUs would.
  EXPECT_TRUE(std::ranges::none_of(
      bound.nodes(), [](const auto& node) { return is_function(node->value(), F::max); }));
  const Schedule schedule = lower(bound, {.multiplies_bytes = true});
  ASSERT_EQ(schedule.kernels.size(), 5);
  for (const Kernel& kernel : std::span(schedule.kernels).first(4)) {
    ASSERT_EQ(kernel.writes().size(), 1);
    EXPECT_EQ(schedule.buffers[kernel.writes().front()].type, DataType::u8);
  }
}

TEST_F(Quantize, AnyOffsetOfTheInputKeepsPaddingZero) {
  const Formula x = input({1, 16, 4, 4});
  std::vector<Value> parts;
  for (const double offset : {-1.5, -0.7, 0.0, 0.4, 1.2}) {
    const Value joined = concatenate(builder_, {x + offset, x * 0.5}, 1);
    parts.push_back(conv(joined, constant({3, 32, 3, 3})));
  }
  finish(concatenate(builder_, parts, 1));
  EXPECT_LT(error_with(measured_grids()), 0.015);
}

TEST_F(Quantize, AModelThatIsQuantizedLosesNothing) {
  const Formula stored =
      clamp((input({1, 16, 4, 4}) / 0.01).call(F::round) + 113.0, 0, 255).as(DataType::u8);
  const Formula weights = (constant({8, 16, 3, 3}) * 90.0).call(F::round) * constant({8, 1, 1, 1});
  finish(conv((stored.as(DataType::f32) - 113.0) * 0.01, weights));
  const Node* const layer = graph_.outputs().front().value.node;
  const Grid grid = find_spans(graph_).at(layer->operands[0].node).grid().value();
  EXPECT_NEAR(grid.step, 0.01, 1e-8);
  EXPECT_EQ(grid.zero, 113);
  EXPECT_LT(error_with({{layer, grid}}), 1e-5);
}

TEST_F(Quantize, TheErrorsOfAFeaturesWeightsCancel) {
  // On a constant input, only their sum shows: at most half a step, where chance gives about nine.
  const Formula ones = input({1, 1024}) * 0.0 + 1.0;
  finish(matmul(builder_, ones, constant({1024, 32})));
  const Node* const layer = graph_.outputs().front().value.node;
  const std::vector<Tensor> inputs = random_inputs(graph_);
  const auto right = evaluate(graph_, inputs).front().to_vector<double>();
  const auto found = evaluate(quantized(graph_, {{layer, Grid::over(0, 1).value()}}), inputs)
                         .front()
                         .to_vector<double>();
  for (std::size_t feature = 0; feature < right.size(); ++feature) {
    EXPECT_NEAR(found[feature], right[feature], 0.51 / 127);
  }
}

}  // namespace
}  // namespace tenon::testing
