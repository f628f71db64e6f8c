#include <limits>

#include "support/device_test.h"

namespace tenon::testing {
namespace {

class AttentionLayers : public DeviceTest {
 protected:
  /// Over (batch, head, position, depth).
  Formula project(Value x, int64_t heads, int64_t depth) {
    const Formula projected = biased(
        formula(matmul(builder(), x, weights({x.shape().back().constant(), heads * depth}))));
    const Value split = reshape(builder(), projected, {x.shape()[0], x.shape()[1], heads, depth});
    return formula(transpose(builder(), split, {0, 2, 1, 3}));
  }

  Formula scores(Value queries, Value keys) {
    return formula(matmul(builder(), queries, swap_last_axes(builder(), keys)));
  }

  Formula softmax(Value scores) {
    return formula(builder().add(Normalize{NormalizeKind::softmax, scores.rank() - 1}, {scores}));
  }

  Formula minus_infinity_where(Formula condition) {
    const Formula zero = formula(builder().scalar(DataType::f32, 0));
    return where(condition, zero.number(-std::numeric_limits<double>::infinity()), zero);
  }
};

TEST_F(AttentionLayers, SelfAttentionWithAPaddingMask) {
  const Formula x = input({2, 50, 32});
  const Formula mask = minus_infinity_where(input({2, 1, 1, 50}) < -0.5);
  const Formula shares = softmax(scores(project(x, 2, 32) * 0.5, project(x, 2, 32) * 0.5) + mask);
  const Value mixed =
      transpose(builder(), matmul(builder(), shares, project(x, 2, 32)), {0, 2, 1, 3});
  expect_right({matmul(builder(), reshape(builder(), mixed, {2, 50, 64}), weights({64, 16}))});
}

// So small that the general tactic is the best guess.
TEST_F(AttentionLayers, OneQueryAndOneKey) {
  const Formula shares = softmax(scores(input({2, 1, 3}), input({2, 1, 3})));
  expect_right({matmul(builder(), shares, input({2, 1, 3}))});
}

TEST_F(AttentionLayers, OddSizesAndABiasForEachPair) {
  const Formula shares =
      softmax(scores(input({3, 21, 12}), input({3, 147, 12})) + input({21, 147}));
  expect_right({relu(formula(matmul(builder(), shares, input({3, 147, 20}))))});
}

TEST_F(AttentionLayers, ScoresBeyondTheCacheWithWhollyMaskedRows) {
  const Formula mask = minus_infinity_where(input({4, 211, 1}) < -0.8);
  const Formula shares = softmax(scores(input({4, 211, 12}), input({4, 333, 12})) + mask);
  const Formula guarded = where(is_nan(shares), shares.number(0), shares);
  expect_right({matmul(builder(), guarded, input({4, 333, 20}))});
  EXPECT_EQ(has_kernel("attention"), target().fuses_dominant_ops);
}

TEST_F(AttentionLayers, WhollyMaskedRowsGiveNanOrZeros) {
  const Formula mask = minus_infinity_where(input({2, 20, 1}) < 0.0);
  const auto shares = [&] {
    return softmax(scores(input({2, 20, 16}), input({2, 40, 16})) + mask);
  };
  const Formula guarded = shares();
  expect_right(
      {matmul(builder(), shares(), input({2, 40, 16})),
       matmul(builder(), where(is_nan(guarded), guarded.number(0), guarded), input({2, 40, 16}))});
}

}  // namespace
}  // namespace tenon::testing
