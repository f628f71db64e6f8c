// Products of bytes, and of bfloat16.
#include "support/device_test.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

/// Scales are powers of two, so every step is exact and no level can round the other way.
class Levels : public DeviceTest {
 protected:
  Formula levels(const Extents& shape) {
    return (input(shape) * 256.0).call(ScalarFunction::level);
  }

  Formula whole_weights(const Extents& shape) {
    auto values = random_tensor(DataType::f32, shape, static_cast<std::uint32_t>(product(shape)))
                      .to_vector<float>();
    for (float& value : values) {
      value = std::floor(128 * value);
    }
    return formula(builder().constant(Tensor::from(shape, values)));
  }

  Formula convolved(Formula image, int64_t size, int64_t features, int64_t stride = 1) {
    Conv op{{"NHWC"}, {"HWIO"}, {{stride, stride}, {1, 1}, Shape(2), Shape(2)}};
    pad_to_same(op.window, spatial_shape(image, op.image_axes), {size, size}, OddPadding::after);
    const Formula filter = whole_weights({size, size, image.shape().back().constant(), features});
    return formula(builder().add(op, {image, filter}));
  }

  Formula multiplied(Formula rows, int64_t columns) {
    return formula(
        matmul(builder(), rows, whole_weights({rows.shape().back().constant(), columns})));
  }

  Formula scaled(Formula sums) {
    const int64_t features = sums.shape().back().constant();
    return sums * (whole_weights({features}) * 0x1p-3).call(ScalarFunction::round) * 0x1p-12 +
           whole_weights({1, features});
  }

  static Formula requantized(Formula reals) { return reals.call(ScalarFunction::level); }

  void expect_exact(const std::vector<Value>& outputs) {
    expect_right_in(Precision::int8, outputs, 1e-6);
    EXPECT_EQ(has_kernel("of bytes"), target().multiplies_bytes);
  }
};

TEST_F(Levels, ResidualBlock) {
  const Formula x = levels({2, 9, 10, 64});
  const Formula y = requantized(scaled(convolved(x, 3, 32)));
  expect_exact({convolved(requantized(scaled(convolved(y, 1, 64)) + x * 0.5), 1, 16, 2)});
}

TEST_F(Levels, OddChannelsAndFeatures) {
  expect_exact({convolved(requantized(scaled(convolved(levels({3, 7, 5, 19}), 3, 26, 2))), 2, 7)});
}

TEST_F(Levels, ManyRowsAndADeepProduct) {
  const Formula hidden = requantized(scaled(multiplied(levels({700, 48}), 384)));
  expect_exact({multiplied(hidden, 40), multiplied(levels({3, 512}), 24)});
}

TEST_F(Levels, TheLargestSumsDoNotSaturate) {
  const Formula highest = (input({20, 256}) + 300.0).call(ScalarFunction::level);
  const auto all = [&](double weight) {
    return builder().constant(filled(DataType::f32, {256, 16}, weight));
  };
  expect_exact({matmul(builder(), highest, all(-128)), matmul(builder(), highest, all(127))});
}

TEST_F(Levels, JoinedAndPaddedWithAnotherLevel) {
  const Value joined = concatenate(builder(), {levels({1, 6, 7, 16}), levels({1, 6, 7, 32})}, 3);
  const Value padded = pad(builder(), joined, {0, 1, 1, 0}, {0, 2, 0, 0}, PadMode::constant, 113);
  expect_exact({convolved(formula(padded), 3, 16)});
}

TEST_F(Levels, RoundToEvenAndSaturate) {
  const std::vector<float> values{-1,  0.5,      1.5,       2.5, 254.5, 255.4, 256, 1e20,
                                  NAN, INFINITY, -INFINITY, 7,   8,     9,     10,  11};
  expect_exact({multiplied(input(Tensor::from({1, 16}, values)).call(ScalarFunction::level), 16)});
}

// Some of these multiply out to one line with a clamp at its end, and the others must not.
TEST_F(Levels, EndingsOfEveryKind) {
  const Formula x = levels({37, 32});
  const auto layer = [&](int64_t columns) { return scaled(multiplied(x, columns)); };
  const auto at_most = [](Formula value, double limit) {
    return value.call(ScalarFunction::min, limit);
  };
  const Formula reals = levels({37, 21}) * 0.25 - 9.0;
  expect_exact({
      at_most(relu(layer(17)), 60) * 0.5 + 3.0,
      relu(layer(18)) * -2.0,
      relu(layer(19)) + whole_weights({19}),
      (layer(20) + input({37, 20}) * 0.5) * 4.0,
      (layer(21) + reals) * whole_weights({21}),
      layer(22) + whole_weights({37, 1}),
      multiplied(requantized(relu(layer(23)) * 0.5 + 7.0), 16),
      multiplied(requantized(at_most(layer(32) + (x - 100.0) * 0.25, 99.5)), 16),
      requantized(layer(24)),
  });
}

TEST_F(Levels, ManyTilesOfAWindowInThePadding) {
  expect_exact({scaled(convolved(levels({2, 13, 17, 70}), 5, 33))});
}

TEST_F(Levels, TheSameOnAnyThreadsAndInARangeOfBatches) {
  if (test_device().kind != Device::Kind::cpu) {
    GTEST_SKIP();
  }
  Network network;
  const auto times = [&](const Network::Operand& value, double factor) {
    return network.apply("mul", {value, network.constant(filled(DataType::f32, {}, factor))});
  };
  auto x = network.input("x", DataType::f32, {-1, 9, 7, 32});
  for (const Extents& filter : {Extents{3, 3, 32, 200}, {1, 1, 200, 24}}) {
    const auto levels = network.apply("level", {times(x, filter[0] == 3 ? 256 : 0x1p-10)});
    const Tensor weights = random_tensor(DataType::i8, filter, 1).cast(DataType::f32);
    x = network.convolution(levels, network.constant(weights), {.same_padding = true});
  }
  network.output("y", x);
  const auto engine_on = [&](int threads, std::vector<InputShape> shapes) {
    BuildOptions options{{Device::cpu(), threads, ""}};
    options.tune_seconds = 0;
    options.shapes = std::move(shapes);
    return build(network, options);
  };
  Context ranged = engine_on(7, {{"x", {5, 9, 7, 32}, {8, 9, 7, 32}}}).make_context();
  for (const int64_t batch : {5, 8, 7}) {
    const NamedTensors inputs{{"x", random_tensor(DataType::f32, {batch, 9, 7, 32}, batch)}};
    EXPECT_EQ(ranged.run(inputs), engine_on(1, {}).run(inputs)) << batch;
  }
}

using BFloats = DeviceTest;

TEST_F(BFloats, FewChannelsGroupsAndDilation) {
  const Formula stem = relu(biased(conv(input({2, 15, 14, 3}), {5, 5}, 18, 2)));
  expect_right_in(Precision::bf16, {conv(biased(conv(stem, {3, 3}, 40, 1, 2, 2)), {1, 3}, 5)},
                  2e-2);
}

// A row's last word is half empty, where an earlier layer has left its own factors.
TEST_F(BFloats, AnInfinityStaysInItsLayer) {
  const Formula infinite = input(filled(DataType::f32, {9, 64}, INFINITY));
  const Value ones = builder().constant(filled(DataType::f32, {64, 16}, 1));
  expect_right_in(
      Precision::bf16,
      {matmul(builder(), infinite, ones), matmul(builder(), input({9, 33}), weights({33, 16}))},
      2e-2);
}

TEST_F(BFloats, ConvolutionsAndAPool) {
  const Formula x = relu(biased(conv(input({2, 9, 10, 16}), {1, 1}, 64)));
  const Formula y = relu(biased(conv(relu(biased(conv(x, {3, 3}, 21))), {1, 1}, 64)) + x);
  expect_right_in(Precision::bf16, {pool(ScalarFunction::max, y, 3, 2)}, 2e-2);
}

TEST_F(BFloats, AttentionBeyondTheRangeOfHalves) {
  const Formula x = input({2, 40, 32});
  const auto projected = [&] { return formula(matmul(builder(), x, weights({32, 32}))); };
  const Value scores = matmul(builder(), projected(), swap_last_axes(builder(), projected()));
  const Value shares = builder().add(Normalize{NormalizeKind::softmax, 2}, {scores});
  expect_right_in(Precision::bf16, {matmul(builder(), shares, projected() * 1e20)}, 2e-2);
}

}  // namespace
}  // namespace tenon::testing
