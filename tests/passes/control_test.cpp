// What becomes of a recurrent cell's loop.
#include "compose/control.h"

#include <algorithm>

#include "compose/math.h"
#include "compose/views.h"
#include "lowering/lower.h"
#include "passes/passes.h"
#include "reference/evaluate.h"
#include "support/engines.h"
#include "support/tensors.h"

namespace tenon::testing {
namespace {

constexpr int64_t batch = 2;
constexpr int64_t features = 5;
constexpr int64_t units = 3;

/// h = tanh(concat(x[i], h) * W) for each i, with all the states as the result.
Graph recurrence(int64_t steps) {
  Graph graph;
  Builder builder(graph);
  const Value sequence =
      builder.add(Input{"x", {DataType::f32, {Expr::symbol("n"), batch, features}}});
  const Expr length = sequence.shape().front();
  Closure body;
  Builder& inner = body.builder();
  const Value states = body.parameter(
      with_slice_shape(builder, blank_array(builder, DataType::f32, length), {batch, units}));
  const Formula step(inner, body.parameter(builder.scalar(DataType::i32, 0)));
  const Value state = body.parameter(builder.constant(filled(DataType::f32, {batch, units}, 0)));
  const Value joined =
      concatenate(inner, {read_slice(inner, body.capture(sequence), step), state}, 1);
  const Value weights = inner.constant(random_tensor(DataType::f32, {features + units, units}, 3));
  const Value next = Formula(inner, matmul(inner, joined, weights)).call(ScalarFunction::tanh);
  const Value goes_on = step < inner.dims(DataType::i32, {}, {length});
  graph.add_output("h", repeat_while(builder, body, goes_on,
                                     {write_slice(inner, states, step, next), step + 1.0, next})
                            .front());
  return with_bindings(graph, {{"n", steps}});
}

Schedule schedule_of(Graph graph) {
  optimize(graph, {});
  specialize(graph, {});
  return lower(graph, {});
}

/// The rows of each product of `depth` channels.
Extents rows_of_products(const Schedule& schedule, int64_t depth) {
  Extents rows;
  for (const Kernel& kernel : schedule.kernels) {
    const auto* const product = std::get_if<Contraction>(&kernel.problem);
    if (product != nullptr && product->channels == depth) {
      rows.push_back(product->sweep.rows());
    }
  }
  return rows;
}

TEST(Recurrence, UnrollsIntoOneFusedKernelForEachStep) {
  const Schedule schedule = schedule_of(recurrence(6));
  EXPECT_TRUE(schedule.repeats.empty());
  EXPECT_EQ(rows_of_products(schedule, features), Extents{6 * batch});
  EXPECT_LE(count_of(schedule.kernels), 1 + 6);
}

TEST(Recurrence, StaysALoopIfItIsLongAndTouchesOnlySlices) {
  constexpr int64_t steps = 5000;
  const Schedule schedule = schedule_of(recurrence(steps));
  ASSERT_EQ(schedule.repeats.size(), 1);
  EXPECT_EQ(rows_of_products(schedule, features), Extents{steps * batch});
  for (int number = schedule.repeats[0].first; number < schedule.repeats[0].end; ++number) {
    const Kernel& kernel = schedule.kernels[number];
    EXPECT_LE(product(kernel.result.shape), batch * units) << describe(kernel);
    if (std::holds_alternative<Contraction>(kernel.problem)) {
      EXPECT_NE(schedule.constant_behind(kernel.operands[1]), nullptr);
    }
  }
}

TEST(Recurrence, GivesTheReferencesResultEitherWay) {
  for (const int64_t steps : {0, 1, 6, 5000}) {
    const Graph graph = recurrence(steps);
    const std::vector<Tensor> inputs = random_inputs(graph);
    EXPECT_TRUE(
        is_close(build_and_run(graph, inputs).front(), evaluate(graph, inputs).front(), 1e-4))
        << steps;
  }
}

}  // namespace
}  // namespace tenon::testing
