#include <gtest/gtest.h>

#include "passes/passes.h"
#include "support/rewrites.h"

namespace tenon::testing {
namespace {

const std::string pixels_and_weights = R"(
  %x = input {type=f32[$n, 5, 2]}
  %filter = constant {value=f32[1, 2, 3] [1, 2, 3, -4, 5, 6]}
  %bias = constant {value=f32[3] [7, 8, 9]}
  %half = constant {value=f32[] [0.5]})";

std::string biased_layer(std::string_view source, int width) {
  return fmt::format(R"(
    %conv = conv {}, %filter {{image_axes=NWC, filter_axes=WIO,
        window={{strides=[1], dilations=[1], before=[0], after=[0]}}}}
    %biases = view %bias {{map=(b < $n, w < {}, c < 3) -> (c)}}
    %layer = elementwise %conv, %biases {{function=add}})",
                     source, width);
}

std::string halved_pool(std::string_view source, int channels, std::string_view combine = "add",
                        int after = 0) {
  return fmt::format(R"(
    %sums = pool {} {{combine={}, image_axes=NWC, sizes=[2],
        window={{strides=[2], dilations=[1], before=[0], after=[{}]}}}}
    %halves = view %half {{map=(b < $n, w < {}, c < {}) -> ()}}
    %means = elementwise %sums, %halves {{function=mul}})",
                     source, combine, after, 2 + after, channels);
}

TEST(PoolBeforeConvs, AveragesThePixelsFirst) {
  expect_rewrite(
      pool_before_convs,
      pixels_and_weights + biased_layer("%x", 5) + halved_pool("%layer", 3) + "return %means",
      pixels_and_weights + halved_pool("%x", 2) + biased_layer("%means", 2) + "return %layer");
}

TEST(PoolBeforeConvs, LeavesAMaximumAndPaddedWindows) {
  const std::string layer = pixels_and_weights + biased_layer("%x", 5);
  expect_no_rewrite(pool_before_convs, layer + halved_pool("%layer", 3, "max") + "return %means");
  expect_no_rewrite(pool_before_convs,
                    layer + halved_pool("%layer", 3, "add", 1) + "return %means");
}

TEST(PoolBeforeConvs, LeavesALayerThatOthersRead) {
  expect_no_rewrite(pool_before_convs, pixels_and_weights + biased_layer("%x", 5) +
                                           halved_pool("%layer", 3) + "return %means, %layer");
}

}  // namespace
}  // namespace tenon::testing
