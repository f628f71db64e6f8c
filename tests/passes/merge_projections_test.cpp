#include <gtest/gtest.h>

#include <algorithm>

#include "ir/text.h"
#include "passes/passes.h"
#include "reference/evaluate.h"
#include "support/rewrites.h"
#include "support/tensors.h"

namespace tenon::testing {
namespace {

/// Defines `%name` as a dense layer on `%source`, whose weights are also its bias.
std::string dense(std::string_view name, std::string_view source, int width,
                  std::string_view values) {
  return fmt::format(R"(
    %{0}_weights = constant {{value=f32[1, {2}] [{3}]}}
    %{0}_product = matmul %{1}, %{0}_weights {{}}
    %{0}_bias = constant {{value=f32[{2}] [{3}]}}
    %{0}_wide = view %{0}_bias {{map=(row < 2, column < {2}) -> (column)}}
    %{0} = elementwise %{0}_product, %{0}_wide {{function=add}})",
                     name, source, width, values);
}

const std::string input = "%x = input {type=f32[2, 1]}";
const std::string rising = "1, 2, 3, 4, 5, 6, 7, 8";
const std::string falling = "-1, -2, -3, -4, -5, -6, -7, -8";

TEST(MergeProjections, SlicesOneWideLayer) {
  expect_rewrite(merge_projections,
                 input + dense("q", "x", 8, rising) + dense("k", "x", 8, falling) + "return %q, %k",
                 input + dense("both", "x", 16, rising + ", " + falling) + R"(
    %q = view %both {map=(row < 2, column < 8) -> (row, column)}
    %k = view %both {map=(row < 2, column < 8) -> (row, column + 8)}
    return %q, %k)");
}

int64_t products_after_merging(const std::string& text) {
  Graph graph = parse_graph(text);
  const std::vector<Tensor> inputs{Tensor::from<float>({2, 1}, {2, -3})};
  const std::vector<Tensor> expected = evaluate(graph, inputs);
  merge_projections(graph);
  EXPECT_EQ(evaluate(graph, inputs), expected);
  return std::ranges::count_if(graph.nodes(), [](const std::unique_ptr<Node>& node) {
    return node->as<MatMul>() != nullptr;
  });
}

TEST(MergeProjections, JoinsThreeLayersWithoutBiasesButNotTwo) {
  const std::string layers = input + dense("q", "x", 8, rising) + dense("k", "x", 8, falling);
  const auto bare = [](std::string_view name) {
    return fmt::format("%{0} = matmul %x, %q_weights {{}}", name);
  };
  const std::string weights = input + "%q_weights = constant {value=f32[1, 8] [" + rising + "]}";
  EXPECT_EQ(
      products_after_merging(weights + bare("a") + bare("b") + bare("c") + "return %a, %b, %c"), 1);
  EXPECT_EQ(products_after_merging(weights + bare("a") + bare("b") + "return %a, %b"), 2);
  EXPECT_EQ(products_after_merging(layers + bare("v") + "return %q, %k, %v"), 1);
}

TEST(MergeProjections, JoinsLayersThatSplitIntoHeadsBeforeTheirBiases) {
  const auto in_heads = [](std::string_view name, std::string_view values) {
    return fmt::format(R"(
      %{0}_weights = constant {{value=f32[1, 8] [{1}]}}
      %{0}_product = matmul %x, %{0}_weights {{}}
      %{0}_heads = view %{0}_product {{map=(row < 2, head < 2, part < 4) -> (row, 4 * head + part)}}
      %{0}_bias = constant {{value=f32[2, 4] [{1}]}}
      %{0}_wide = view %{0}_bias {{map=(row < 2, head < 2, part < 4) -> (head, part)}}
      %{0} = elementwise %{0}_heads, %{0}_wide {{function=add}})",
                       name, values);
  };
  EXPECT_EQ(products_after_merging(input + in_heads("q", rising) + in_heads("k", falling) +
                                   "return %q, %k"),
            1);
}

TEST(MergeProjections, LeavesLayersOnDifferentInputs) {
  expect_no_rewrite(merge_projections, input + "%z = input {type=f32[2, 1]}" +
                                           dense("q", "x", 8, rising) +
                                           dense("k", "z", 8, falling) + "return %q, %k");
}

}  // namespace
}  // namespace tenon::testing
