#include <gmock/gmock.h>

#include "compose/math.h"
#include "passes/passes.h"
#include "support/rewrites.h"

namespace tenon::testing {
namespace {

/// A function of an input and a constant.
std::string with_constant(std::string_view function, std::string_view constant,
                          std::string_view type = "f32") {
  return fmt::format(R"(
    %x = input {{type={2}[1]}}
    %c = constant {{value={2}[1] [{1}]}}
    %y = elementwise %x, %c {{function={0}}}
    return %y)",
                     function, constant, type);
}

TEST(Simplify, EvaluatesConstants) {
  constexpr std::string_view before = R"(
    %a = constant {value=f32[2] [9, 16]}
    %root = elementwise %a {function=sqrt}
    %sum = reduce %root {combine=add, axes=[0]}
    return %sum)";
  expect_rewrite(simplify, before, "%sum = constant {value=f32[1] [7]} return %sum");
}

TEST(Simplify, DropsAPoolOfSingleElements) {
  constexpr std::string_view before = R"(
    %x = input {type=f32[1, 4, 2]}
    %y = pool %x {combine=add, image_axes=NWC, sizes=[1],
                  window={strides=[1], dilations=[1], before=[0], after=[0]}}
    return %y)";
  expect_rewrite(simplify, before, "%x = input {type=f32[1, 4, 2]} return %x");
}

TEST(Simplify, LeavesABroadcastConstantSmall) {
  expect_no_rewrite(simplify, R"(
    %a = constant {value=f32[2] [1, 2]}
    %wide = view %a {map=(i < 100, j < 2) -> (j)}
    return %wide)");
}

TEST(Simplify, EvaluatesShapeArithmeticSymbolically) {
  constexpr std::string_view before = R"(
    %shape = dims {type=i32[3], values=[$n, 4, 5]}
    %count = reduce %shape {combine=mul, axes=[0]}
    return %count)";
  expect_rewrite(simplify, before, "%count = dims {type=i32[1], values=[20 * $n]} return %count");
}

TEST(Simplify, DropsArithmeticThatChangesNothing) {
  for (const std::string_view function : {"mul", "div", "pow"}) {
    expect_rewrite(simplify, with_constant(function, "1"), "%x = input {type=f32[1]} return %x");
  }
}

TEST(Simplify, SquaresByMultiplying) {
  constexpr std::string_view after = R"(
    %x = input {type=f32[1]}
    %y = elementwise %x, %x {function=mul}
    return %y)";
  expect_rewrite(simplify, with_constant("pow", "2"), after);
}

TEST(Simplify, MultipliesByAReciprocalOnlyIfThatIsExact) {
  expect_rewrite(simplify, with_constant("div", "-4"), with_constant("mul", "-0.25"));
  expect_no_rewrite(simplify, with_constant("div", "3"));
  expect_no_rewrite(simplify, with_constant("div", "4", "i32"));
}

TEST(Simplify, KeepsArithmeticThatChangesInfinityOrMinusZero) {
  expect_no_rewrite(simplify, with_constant("mul", "0"));
  expect_no_rewrite(simplify, with_constant("add", "0"));
}

TEST(Simplify, DropsEmptyPartsOfAConcatenation) {
  constexpr std::string_view before = R"(
    %x = input {type=f32[2]}
    %empty = constant {value=f32[0] []}
    %once = concat %empty, %x {axis=0}
    %twice = concat %once, %empty, %x {axis=0}
    return %twice)";
  constexpr std::string_view after = R"(
    %x = input {type=f32[2]}
    %twice = concat %x, %x {axis=0}
    return %twice)";
  expect_rewrite(simplify, before, after);
}

/// Adds to an input what `derive` makes of the same 2 MiB of weights, in each of 700 steps.
Graph sum_of_derived(const std::function<Value(Formula, int)>& derive) {
  Graph graph;
  Builder builder(graph);
  const Formula weights(builder, builder.constant(Tensor(DataType::f64, {512, 512})));
  Formula total(builder, builder.add(Input{"x", {DataType::f64, {512, 512}}}));
  for (int step = 0; step < 700; ++step) {
    total = total + derive(weights, step);
  }
  graph.add_output("y", total);
  return graph;
}

TEST(Simplify, FoldsEqualUsesOfWeightsOnce) {
  Graph graph = sum_of_derived(
      [](Formula weights, int /*step*/) { return weights.call(ScalarFunction::neg) + 3; });
  simplify(graph);
  const auto is_stored = [](const auto& node) { return node->template as<Constant>() != nullptr; };
  EXPECT_EQ(std::ranges::count_if(graph.nodes(), is_stored), 1);
}

TEST(Simplify, RefusesConstantsThatGrowWithoutBound) {
  Graph graph = sum_of_derived([](Formula weights, int step) { return weights + step; });
  EXPECT_THAT([&] { simplify(graph); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("constants grow past")));
}

}  // namespace
}  // namespace tenon::testing
