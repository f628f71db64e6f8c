#include <limits>

#include "support/device_test.h"

namespace tenon::testing {
namespace {

using Contractions = DeviceTest;

TEST_F(Contractions, ResidualBlock) {
  const Formula x = relu(biased(conv(input({1, 9, 10, 16}), {1, 1}, 64)));
  const Formula y = relu(biased(conv(x, {3, 3}, 64)));
  expect_right({relu(biased(conv(y, {1, 1}, 64)) + x)});
}

TEST_F(Contractions, StridedWithOddChannelsAndBatch) {
  expect_right({biased(conv(input({3, 11, 8, 13}), {3, 2}, 21, 2))});
}

TEST_F(Contractions, StemOnChannelsFirstImage) {
  const Value image = transpose(builder(), input({1, 3, 20, 22}), {0, 2, 3, 1});
  expect_right({relu(conv(image, {7, 7}, 16, 2))});
}

TEST_F(Contractions, StemWithoutAStride) {
  expect_right({relu(conv(input({2, 9, 11, 3}), {3, 3}, 16))});
}

TEST_F(Contractions, GroupedAndDilated) {
  expect_right({conv(input({2, 7, 7, 32}), {3, 3}, 24, 1, 2, 2)});
}

TEST_F(Contractions, NarrowGroups) {
  expect_right({conv(relu(conv(input({1, 7, 6, 8}), {1, 1}, 48)), {3, 3}, 36, 1, 12)});
}

TEST_F(Contractions, OneAndThreeSpatialAxes) {
  expect_right({conv(input({2, 37, 8}), {5}, 8, 2), conv(input({1, 4, 5, 6, 8}), {3, 2, 3}, 10)});
}

TEST_F(Contractions, WithinFramesAndThenAlongTime) {
  const Formula frames = relu(conv(input({2, 5, 6, 7, 8}), {1, 3, 3}, 16));
  expect_right({conv(frames, {3, 1, 1}, 24), conv(frames, {3, 1, 1}, 16, 1, 16)});
}

TEST_F(Contractions, StridedPointwise) {
  expect_right({conv(relu(conv(input({2, 9, 9, 8}), {1, 1}, 32)), {1, 1}, 40, 2)});
}

TEST_F(Contractions, DeepProductOfFewRows) {
  expect_right({gelu(biased(formula(matmul(builder(), input({70, 1024}), weights({1024, 48})))))});
}

TEST_F(Contractions, ManyRows) {
  const Formula hidden = formula(matmul(builder(), input({4, 1100, 16}), weights({16, 136})));
  expect_right({biased(formula(matmul(builder(), relu(hidden), weights({136, 72}))))});
}

TEST_F(Contractions, UnevenWindowsOnAStoredImage) {
  const Formula x = relu(conv(input({3, 13, 18, 8}), {1, 1}, 88));
  expect_right({conv(x, {1, 5}, 40), conv(x, {3, 2}, 96, 2), conv(x, {3, 3}, 16, 1, 1, 2)});
}

TEST_F(Contractions, UnpaddedWindowOnFewChannels) {
  const Formula x = relu(conv(input({4, 21, 19, 8}), {1, 1}, 16));
  expect_right({builder().add(Conv{{"NHWC"}, {"HWIO"}, {{1, 2}, {1, 1}, {1, 0}, {0, 0}}},
                              {x, weights({2, 3, 16, 32})})});
}

TEST_F(Contractions, DeepProductOfStoredRows) {
  const Formula x = formula(matmul(builder(), input({197, 16}), weights({16, 96})));
  const Formula hidden = gelu(biased(formula(matmul(builder(), x, weights({96, 768})))));
  expect_right({biased(formula(matmul(builder(), hidden, weights({768, 96})))) + x});
}

TEST_F(Contractions, BatchedProductOfTwoInputs) {
  const Value keys = swap_last_axes(builder(), input({2, 3, 19, 24}));
  const Value scores = matmul(builder(), input({2, 3, 33, 24}), keys);
  expect_right({matmul(builder(), scores, input({2, 3, 19, 10}))});
}

TEST_F(Contractions, DenseBlockActivatesOnTheWayIn) {
  Formula features = conv(input({1, 6, 6, 8}), {1, 1}, 32);
  for (int layer = 0; layer < 2; ++layer) {
    const Formula scale = weights({Value(features).shape().back().constant()});
    const Formula grown = conv(relu(biased(features * scale)), {3, 3}, 16);
    features = formula(concatenate(builder(), {features, grown}, 3));
  }
  expect_right({features});
}

TEST_F(Contractions, Transposed) {
  const Conv forward{{"NHWC"}, {"HWIO"}, {{2, 2}, {1, 1}, {1, 0}, {1, 0}}};
  expect_right(
      {conv_transpose(builder(), forward, input({1, 5, 4, 16}), weights({3, 2, 8, 16}), {9, 8})});
}

TEST_F(Contractions, OtherElementTypes) {
  expect_right({matmul(builder(), input({5, 7}, DataType::i32), input({7, 3}, DataType::i32)),
                conv(input({1, 4, 4, 3}, DataType::f64), {2, 2}, 5)});
}

TEST_F(Contractions, EmptyDepthGivesZeros) {
  expect_right({biased(formula(matmul(builder(), input({3, 0}), input({0, 4}))))});
}

// Plain TF32 would be off by 3e-4, and sums left to the tensor cores by 2e-5.
TEST_F(Contractions, LongPositiveSumsKeepFp32Accuracy) {
  const Formula left = input({16, 2048}).call(ScalarFunction::abs);
  expect_right_in(Precision::fp32,
                  {matmul(builder(), left, weights({2048, 16}).call(ScalarFunction::abs))}, 3e-6);
}

TEST_F(Contractions, ExtremeValuesSurvive) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  std::vector<Value> outputs;
  for (const float extreme : {infinity, -infinity, std::numeric_limits<float>::quiet_NaN(),
                              std::numeric_limits<float>::lowest(), 1e-30F}) {
    Tensor rows(DataType::f32, {130, 32});
    rows.values<float>()[37] = extreme;
    outputs.push_back(matmul(builder(), input(rows), weights({32, 16})));
  }
  expect_right_in(Precision::fp32, outputs, 5e-7);
}

}  // namespace
}  // namespace tenon::testing
