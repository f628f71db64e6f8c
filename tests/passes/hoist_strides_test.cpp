#include <gtest/gtest.h>

#include "compose/math.h"
#include "ir/nested.h"
#include "passes/passes.h"
#include "reference/evaluate.h"
#include "support/random.h"
#include "support/rewrites.h"
#include "support/tensors.h"

namespace tenon::testing {
namespace {

const std::string line_and_filters = R"(
  %x = input {type=f32[$n, 7, 1]}
  %wide = constant {value=f32[3, 1, 1] [1, 2, 3]}
  %point = constant {value=f32[1, 1, 1] [4]})";

std::string strided(std::string_view result, std::string_view operands, int stride,
                    int padding = 0) {
  return fmt::format(R"(
    {0} = conv {1} {{image_axes=NWC, filter_axes=WIO,
        window={{strides=[{2}], dilations=[1], before=[{3}], after=[{3}]}}}})",
                     result, operands, stride, padding);
}

const std::string residual_block = line_and_filters + strided("%a", "%x, %wide", 1, 1) +
                                   strided("%b", "%a, %point", 1) +
                                   "%sum = elementwise %b, %x {function=add}";

TEST(HoistStrides, MakesOnlyThePixelsThatAreRead) {
  const std::string after =
      line_and_filters + strided("%a", "%x, %wide", 2, 1) + strided("%b", "%a, %point", 1) + R"(
    %even = view %x {map=(b < $n, w < 4, c < 1) -> (b, 2 * w, c)}
    %sum = elementwise %b, %even {function=add})";
  expect_rewrite(hoist_strides, residual_block + strided("%y", "%sum, %point", 2) + "return %y",
                 after + strided("%y", "%sum, %point", 1) + "return %y");
}

TEST(HoistStrides, LeavesPixelsThatAnyReaderNeeds) {
  const std::string reader = residual_block + strided("%y", "%sum, %point", 2);
  expect_no_rewrite(hoist_strides, reader + "return %y, %sum");
  expect_no_rewrite(hoist_strides, reader + strided("%z", "%sum, %point", 3) + "return %y, %z");
  expect_no_rewrite(hoist_strides, reader + strided("%z", "%sum, %wide", 2) + "return %y, %z");
  expect_no_rewrite(hoist_strides, reader + strided("%z", "%sum, %point", 2, 1) + "return %y, %z");
}

/// Mostly windows of one pixel, which may pad or crop.
Graph random_windows(Random& random) {
  Graph graph;
  Builder builder(graph);
  const Shape image{2, random.between(1, 19), random.between(1, 19), 2};
  Value last = builder.add(Input{"x", {DataType::f32, image}});
  for (int layer = 0; layer < 5; ++layer) {
    Window window = Window::dense(2);
    Extents sizes(2);
    for (const int axis : {0, 1}) {
      sizes[axis] = random.pick<int64_t>({1, 1, 1, 3});
      window.strides[axis] = random.pick<int64_t>({1, 1, 1, 2, 3});
      window.before[axis] = sizes[axis] / 2 + random.pick<int64_t>({0, 0, 0, 0, 1});
      const int64_t least = last.shape()[axis + 1].constant() > 1 ? -1 : 0;
      window.after[axis] = sizes[axis] / 2 + random.pick<int64_t>({0, 0, 0, least, 1});
    }
    const Value filter =
        builder.constant(random_tensor(DataType::f32, {sizes[0], sizes[1], 2, 2}, random.seed()));
    const Formula next(builder,
                       random.one_in(4)
                           ? builder.add(Pool{ScalarFunction::add, {"NHWC"}, sizes, window}, {last})
                           : builder.add(Conv{{"NHWC"}, {"HWIO"}, window}, {last, filter}));
    last = next.shape() == last.shape() ? next + last : next + 1;
  }
  graph.add_output("y", last);
  graph.remove_dead_nodes();
  return graph;
}

TEST(HoistStrides, KeepsTheResultsOfRandomWindows) {
  for_each_seed(500, [](Random& random) {
    const Graph original = random_windows(random);
    Graph hoisted = copy_graph(original);
    hoist_strides(hoisted);
    verify(hoisted);
    const std::vector<Tensor> inputs = random_inputs(original);
    EXPECT_TRUE(is_close(evaluate(hoisted, inputs)[0], evaluate(original, inputs)[0], 0));
  });
}

}  // namespace
}  // namespace tenon::testing
