#include <limits>

#include "support/device_test.h"

namespace tenon::testing {
namespace {

using F = ScalarFunction;
using Pointwise = DeviceTest;

TEST_F(Pointwise, EveryFunctionOfReals) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const Formula x =
      input(Tensor::from<float>({9}, {-2.5F, -0.75F, 0, 0.3F, 1.5F, 7, infinity, -infinity,
                                      std::numeric_limits<float>::quiet_NaN()}));
  const Formula y = input(Tensor::from<float>({9}, {2, 3, -1.25F, 0.7F, -2, 7, 1, 2, 1}));
  std::vector<Value> results;
  for (int number = 0; number < static_cast<int>(F::logical_not); ++number) {
    const auto function = static_cast<F>(number);
    results.push_back(signature_of(function).arity == 1 ? x.call(function) : x.call(function, y));
  }
  expect_right_in(Precision::fp32, results, 5e-7);
}

TEST_F(Pointwise, IntegerArithmetic) {
  const Formula x = input({64}, DataType::i32) - 4.0;
  const Formula y = input({64}, DataType::i32) - 3.0;
  expect_right({x / y, x.call(F::floor_div, y), x.call(F::floor_mod, y), x.call(F::pow, y),
                where(x < y, x, y), input({33}, DataType::u8) * 100.0});
}

TEST_F(Pointwise, CastsRoundThroughNarrowTypes) {
  const Formula x = input({50}) * 300.0;
  const auto through = [&](DataType type) {
    return cast(builder(), cast(builder(), x, type), DataType::f32);
  };
  expect_right_in(Precision::fp32,
                  {through(DataType::f16), through(DataType::bf16), through(DataType::i32),
                   cast(builder(), x, DataType::f16), cast(builder(), x, DataType::boolean)},
                  0);
}

TEST_F(Pointwise, Views) {
  const Formula x = input({3, 5, 8});
  const Value flipped = slice(builder(), x, 2, python_range(8, {}, {}, -3));
  expect_right_in(Precision::fp32,
                  {transpose(builder(), x, {2, 0, 1}), flipped, tile(builder(), x, {1, 2, 2}),
                   pad(builder(), relu(x) + 1.0, {0, 1, 2}, {1, 0, 3}, PadMode::constant, -7),
                   pad(builder(), x, {0, 2, 3}, {0, 2, 1}, PadMode::reflect), x},
                  0);
}

TEST_F(Pointwise, GatherNeverLeavesItsSource) {
  const Formula positions = input({4, 3}, DataType::i32) - 1.0;
  expect_right({formula(builder().add(Gather{0}, {weights({5, 16}), positions})) + 1.0,
                builder().add(Gather{1}, {relu(input({2, 6, 3})), positions})});
}

TEST_F(Pointwise, ConcatenationsShareAndRepeatParts) {
  const Formula a = input({4, 6}).call(F::tanh);
  const Value inner = concatenate(builder(), {a, input({4, 2}), a}, 1);
  expect_right({concatenate(builder(), {inner, weights({1, 14}), inner}, 0), inner});
}

}  // namespace
}  // namespace tenon::testing
