// Random graphs through the whole builder, on the device that TENON_TEST_DEVICE names.
#include <cmath>

#include "ir/text.h"
#include "passes/passes.h"
#include "reference/evaluate.h"
#include "support/device_test.h"
#include "support/engines.h"
#include "support/random_graph.h"

namespace tenon::testing {
namespace {

std::string without_weights(const Graph& graph) {
  std::vector<Tensor> weights;
  return print_graph(graph, &weights);
}

/// Few on a GPU, where each kernel has to be compiled.
std::uint32_t graph_count() { return test_device().kind == Device::Kind::cpu ? 400 : 10; }

TEST(RandomGraph, GivesTheReferenceResultsInAnEngine) {
  for_each_seed(graph_count(), [](Random& random) {
    const Graph graph = random_graph(random);
    SCOPED_TRACE(without_weights(graph));
    const std::vector<Tensor> inputs = random_inputs(graph, random.seed());
    expect_all_close(build_and_run(graph, inputs, test_device()), evaluate(graph, inputs));
  });
}

TEST(RandomGraph, SpreadsInfinityAndNaNAsTheReferenceDoes) {
  for_each_seed(graph_count(), [](Random& random) {
    const Graph graph = random_graph(random);
    SCOPED_TRACE(without_weights(graph));
    std::vector<Tensor> inputs = random_inputs(graph, random.seed());
    auto values = inputs[0].to_vector<double>();
    values[random.below(count_of(values))] = random.pick<double>({INFINITY, -INFINITY, NAN});
    inputs[0] = Tensor::from(inputs[0].shape(), values).cast(inputs[0].type());
    expect_all_close(build_and_run(graph, inputs, test_device()), evaluate(graph, inputs));
  });
}

TEST(RandomGraph, KeepsItsResultsThroughThePassesForTensorCores) {
  for_each_seed(150, [](Random& random) {
    Graph graph = random_graph(random);
    SCOPED_TRACE(without_weights(graph));
    const std::vector<Tensor> inputs = random_inputs(graph, random.seed());
    const std::vector<Tensor> expected = evaluate(graph, inputs);
    optimize(graph, {});
    specialize(graph, {});
    shape_for_tensor_cores(graph, true, {});
    expect_all_close(evaluate(graph, inputs), expected);
  });
}

}  // namespace
}  // namespace tenon::testing
