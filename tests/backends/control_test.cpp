// Loops and branches that are decided at run time.
#include "compose/control.h"

#include "reference/evaluate.h"
#include "support/device_test.h"
#include "support/engines.h"
#include "support/random_control.h"

namespace tenon::testing {
namespace {

Tensor integer(int value) { return Tensor::from<int>({}, {value}); }

TEST(Control, AnUntakenBranchDoesNotRun) {
  Graph graph;
  Builder builder(graph);
  const Value number = builder.add(Input{"number", {DataType::i32}});
  std::vector<Branch> branches(2);
  branches[0].results = {
      Formula(branches[0].closure.builder(), branches[0].closure.capture(number)) + 7.0};
  // This one counts its number down to 1, which from 0 would take very long.
  Closure body;
  Closure& second = branches[1].closure;
  const Formula left(body.builder(),
                     body.parameter(cast(second.builder(), second.capture(number), DataType::i64)));
  const Values last =
      repeat_while(second.builder(), body, left.call(ScalarFunction::not_equal, 1.0), {left - 1.0});
  branches[1].results = {cast(second.builder(), last.front(), DataType::i32)};
  graph.add_output("result", choose_branch(builder, number, std::move(branches)).front());

  EXPECT_EQ(build_and_run(graph, {integer(0)}, test_device()).front(), integer(7));
  EXPECT_EQ(build_and_run(graph, {integer(5)}, test_device()).front(), integer(1));
}

TEST(Control, ALoopFillsAnArrayWithFibonacciNumbers) {
  Graph graph;
  Builder builder(graph);
  const Value steps = builder.add(Input{"steps", {DataType::i32}});
  Closure body;
  const auto variable = [&](Value initial) {
    return Formula(body.builder(), body.parameter(initial));
  };
  const Formula numbers = variable(builder.constant(filled(DataType::f32, {7}, -1)));
  const Formula step = variable(builder.scalar(DataType::i32, 0));
  const Formula last = variable(builder.scalar(DataType::f32, 1));
  const Formula next = variable(builder.scalar(DataType::f32, 1));
  const Value goes_on = step < body.capture(steps);
  const Value written = write_slice(body.builder(), numbers, step, last);
  graph.add_output(
      "numbers",
      repeat_while(builder, body, goes_on, {written, step + 1.0, next, last + next}).front());

  const auto after = [&](int count) {
    return build_and_run(graph, {integer(count)}, test_device()).front().to_vector<float>();
  };
  EXPECT_EQ(after(0), std::vector<float>(7, -1));
  EXPECT_EQ(after(6), (std::vector<float>{1, 1, 2, 3, 5, 8, -1}));
  EXPECT_EQ(after(9), (std::vector<float>{1, 1, 2, 3, 5, 8, 13}));
}

TEST(Control, RandomNestsAgreeWithTheReference) {
  for_each_seed(test_device().kind == Device::Kind::cpu ? 400 : 6, [](Random& random) {
    const Graph graph = random_control_graph(random);
    const std::vector<Tensor> inputs = random_inputs(graph, random.seed());
    const std::vector<Tensor> expected = evaluate(graph, inputs);
    const std::vector<Tensor> found = build_and_run(graph, inputs, test_device());
    for (std::size_t output = 0; output < expected.size(); ++output) {
      EXPECT_TRUE(is_close(found.at(output), expected[output], 1e-4)) << "output " << output;
    }
  });
}

}  // namespace
}  // namespace tenon::testing
