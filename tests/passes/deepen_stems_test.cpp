#include <gtest/gtest.h>

#include "passes/passes.h"
#include "support/rewrites.h"

namespace tenon::testing {
namespace {

std::string stem(int channels, int stride, int dilation) {
  return fmt::format(R"(
    %x = input {{type=f32[1, 8, {0}]}}
    %filter = input {{type=f32[4, {0}, 2]}}
    %y = conv %x, %filter {{image_axes=NWC, filter_axes=WIO,
                           window={{strides=[{1}], dilations=[{2}], before=[1], after=[1]}}}}
    return %y)",
                     channels, stride, dilation);
}

TEST(DeepenStems, MovesTheStrideIntoTheChannels) {
  constexpr std::string_view after = R"(
    %x = input {type=f32[1, 8, 3]}
    %filter = input {type=f32[4, 3, 2]}
    %deep = view %x {map=(n < 1, w < 5, c < 6) -> (n, 2 * w + c / 3 - 1, c % 3)
                         if (2 * w + c / 3 - 1, 8 - 2 * w - c / 3)}
    %deep_filter = view %filter {map=(w < 2, c < 6, o < 2) -> (2 * w + c / 3, c % 3, o)}
    %y = conv %deep, %deep_filter {image_axes=NWC, filter_axes=WIO,
                                   window={strides=[1], dilations=[1], before=[0], after=[0]}}
    return %y)";
  expect_rewrite(deepen_stems, stem(3, 2, 1), after);
}

TEST(DeepenStems, MovesARowOfTheWindowIntoTheChannelsWithoutAStride) {
  constexpr std::string_view after = R"(
    %x = input {type=f32[1, 8, 4]}
    %filter = input {type=f32[4, 4, 2]}
    %deep = view %x {map=(n < 1, w < 7, c < 16) -> (n, w + c / 4 - 1, c % 4)
                         if (w + c / 4 - 1, 8 - w - c / 4)}
    %deep_filter = view %filter {map=(w < 1, c < 16, o < 2) -> (c / 4, c % 4, o)}
    %y = conv %deep, %deep_filter {image_axes=NWC, filter_axes=WIO,
                                   window={strides=[1], dilations=[1], before=[0], after=[0]}}
    return %y)";
  expect_rewrite(deepen_stems, stem(4, 1, 1), after);
}

TEST(DeepenStems, LeavesDeepAndDilatedConvolutions) {
  expect_no_rewrite(deepen_stems, stem(16, 2, 1));
  expect_no_rewrite(deepen_stems, stem(3, 1, 2));
  expect_no_rewrite(deepen_stems, stem(3, 2, 2));
}

}  // namespace
}  // namespace tenon::testing
