#include "compose/selection.h"
#include "passes/passes.h"
#include "reference/evaluate.h"
#include "support/random.h"
#include "support/tensors.h"

namespace tenon::testing {
namespace {

TEST(SplitLongLines, KeepsTheOrderOfTiesAndTheTotals) {
  for_each_seed(6, [](Random& random) {
    Graph graph;
    Builder builder(graph);
    const int64_t length = random.between(17000, 40000);
    const auto type = random.pick<DataType>({DataType::boolean, DataType::u8, DataType::f32});
    const Value keys = builder.add(Input{"keys", {type, {length, 2}}});
    graph.add_output(
        "order", builder.add(Sort{0, random.one_in(2), random.one_in(2) ? length : 70}, {keys}));
    graph.add_output(
        "totals", scan(builder, ScalarFunction::add, builder.add(Cast{DataType::i32}, {keys}), 0));
    const std::vector<Tensor> inputs = random_inputs(graph, random.seed());
    const std::vector<Tensor> expected = evaluate(graph, inputs);

    split_long_lines(graph);
    EXPECT_TRUE(evaluate(graph, inputs) == expected);
    for (const auto& node : graph.nodes()) {
      const auto* const sort = node->as<Sort>();
      if (node->as<Scan>() != nullptr || (sort != nullptr && sort->run == 1)) {
        EXPECT_LE(std::ranges::max(to_extents(node->operands[0].shape())), ceil_div(length, 2));
      }
    }
  });
}

}  // namespace
}  // namespace tenon::testing
