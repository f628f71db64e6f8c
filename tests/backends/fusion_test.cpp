// Dominant ops that share a kernel, and contractions that a vendor's library can take.
#include "compose/resize.h"
#include "support/device_test.h"

namespace tenon::testing {
namespace {

using F = ScalarFunction;

class Fusions : public DeviceTest {
 protected:
  Formula dense(Value rows, int64_t features) {
    const Value matrix = weights({rows.shape().back().constant(), features});
    return biased(formula(matmul(builder(), rows, matrix)));
  }

  Formula layer_norm(Value rows, double epsilon = 1e-5) {
    const Normalize op{NormalizeKind::standardize, rows.rank() - 1, epsilon};
    return biased(formula(builder().add(op, {rows})) * weights({rows.shape().back().constant()}));
  }

  Formula squeeze_excite(Formula image, int64_t hidden) {
    const Formula squeezed = biased(conv(mean(builder(), image, {1, 2}, true), {1, 1}, hidden));
    const int64_t channels = Value(image).shape().back().constant();
    return image *
           biased(conv(squeezed * squeezed.call(F::sigmoid), {1, 1}, channels)).call(F::sigmoid);
  }

  Value doubled(Value image) {
    for (const int axis : {1, 2}) {
      image = repeat_slices(builder(), image, axis, 2 * image.shape()[axis]).value();
    }
    return image;
  }
};

TEST_F(Fusions, LayerNormBeforeADenseLayer) {
  const Formula x = dense(input({2, 37, 16}), 208) + 3;
  expect_right({gelu(dense(layer_norm(x), 96))});
  EXPECT_EQ(has_kernel("with layer norm"), target().narrowing.storage == DataType::f16);
}

TEST_F(Fusions, LayerNormThatIsAlsoTheResidual) {
  const Formula x = layer_norm(dense(input({130, 8}), 128));
  expect_right({dense(relu(dense(x, 256)), 128) + x});
  EXPECT_EQ(has_kernel("with layer norm"), target().narrowing.storage == DataType::f16);
}

TEST_F(Fusions, LayerNormOfConstantRowsGivesItsShift) {
  const Value ones = builder().constant(filled(DataType::f32, {1, 64}, 1));
  const Value levels = input(Tensor::from<float>({4, 1}, {0, 1, -3.25F, 1000}));
  expect_right({dense(layer_norm(matmul(builder(), levels, ones), 1e-12), 32)});
  EXPECT_EQ(has_kernel("with layer norm"), target().narrowing.storage == DataType::f16);
}

TEST_F(Fusions, LayerNormOfRowsFarFromZero) {
  // Whole numbers, which halves hold exactly.
  const Value levels = input(Tensor::from<float>({3, 2}, {100, 1, -400, 1, 1000, 2}));
  std::vector<float> pattern(2 * 96, 1);
  for (int column = 0; column < 96; ++column) {
    pattern[96 + column] = static_cast<float>(column * column % 3 - column % 2);
  }
  const Value rows = matmul(builder(), levels, builder().constant(Tensor::from({2, 96}, pattern)));
  expect_right_in(Precision::fp16, {dense(layer_norm(rows), 32)}, 3e-3);
  EXPECT_EQ(has_kernel("with layer norm"), target().narrowing.storage == DataType::f16);
}

TEST_F(Fusions, StoredMasksAndScoresKeepTheirRange) {
  const Value kept = input(Tensor::from<float>({3, 1}, {1, 1, 0}));
  const Formula pairs = formula(matmul(builder(), kept, swap_last_axes(builder(), kept)));
  const Formula x = dense(input({3, 8}), 8);
  const Formula scores = formula(matmul(builder(), x, swap_last_axes(builder(), x)));
  const Formula masked = scores + (pairs - 1) * 1e9;
  expect_right({builder().add(Normalize{NormalizeKind::softmax, 1}, {masked})});
}

TEST_F(Fusions, SqueezeExciteOnManyPixels) {
  expect_right({conv(squeeze_excite(conv(input({2, 23, 21, 8}), {1, 1}, 32), 6), {1, 1}, 16)});
  EXPECT_EQ(has_kernel("squeeze-excite"), target().has_clusters);
}

TEST_F(Fusions, SqueezeExciteOnManyOddChannels) {
  expect_right({squeeze_excite(conv(input({1, 3, 3, 8}), {1, 1}, 1050), 100)});
  EXPECT_EQ(has_kernel("squeeze-excite"), target().has_clusters);
}

TEST_F(Fusions, UpsamplingIntoAConcatenation) {
  const Formula fine = relu(conv(input({2, 6, 10, 8}), {1, 1}, 16));
  const Value joined = concatenate(builder(), {doubled(relu(conv(fine, {3, 3}, 24, 2))), fine}, 3);
  expect_right({conv(joined, {3, 3}, 8)});
  EXPECT_FALSE(has_kernel("pointwise"));
}

TEST_F(Fusions, LengthsOfZeroAndHugeRowsStayInRange) {
  const Value sizes = input(Tensor::from<float>({3, 1}, {0, 1, 3000}));
  const Formula x = formula(matmul(builder(), sizes, weights({1, 32})));
  const Formula length = formula(reduce(builder(), F::add, x * x, {1}, true)).call(F::sqrt);
  expect_right({x / length.call(F::max, 1e-12)});
}

// These are large enough for the libraries where plans are made for few multiprocessors.

TEST_F(Fusions, LargeDenseLayers) {
  const Formula x = dense(input({1000, 8}), 256);
  expect_right({gelu(dense(dense(x, 256) + x, 264))});
}

TEST_F(Fusions, LargeProductsOfActivations) {
  const Formula x = dense(input({4, 256, 8}), 256);
  const Formula scores = formula(matmul(builder(), x, swap_last_axes(builder(), x))) * 0.01;
  expect_right({dense(matmul(builder(), scores, x), 8)});
}

TEST_F(Fusions, LargeConvolution) {
  const Formula x = conv(input({4, 21, 20, 8}), {1, 1}, 64);
  expect_right({conv(relu(biased(conv(x, {3, 3}, 64)) + x), {1, 1}, 8)});
}

}  // namespace
}  // namespace tenon::testing
