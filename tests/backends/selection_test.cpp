#include "compose/selection.h"

#include <cmath>

#include "compose/suppression.h"
#include "support/device_test.h"

namespace tenon::testing {
namespace {

using F = ScalarFunction;

class Selections : public DeviceTest {
 protected:
  /// FP16 would round keys and boxes, and so change ranks.
  void expect_exact(const std::vector<Value>& outputs) {
    expect_right_in(Precision::fp32, outputs, 0);
  }

  Survivors suppressed(int64_t problems, int64_t count, int64_t most, double min_score,
                       double sigma) {
    const auto number = [&](double value) { return builder().scalar(DataType::f32, value); };
    // Coarse values make ties, and keep the arithmetic exact.
    const Formula scores = (input({problems, count}) * 64.0).call(F::round);
    const Formula boxes = (input({problems, count, 4}) * 16.0).call(F::round);
    return suppress(builder(), scores, boxes, most,
                    {number(0.25), number(min_score), number(sigma)});
  }
};

TEST_F(Selections, ScansAlongAnyAxis) {
  const Formula x = input({3, 70, 5});
  expect_right({scan(builder(), F::add, x, 1), relu({builder(), scan(builder(), F::max, x, 2)}),
                scan(builder(), F::mul, x, 0, {.exclusive = true, .reverse = true})});
}

TEST_F(Selections, ScansALongLineOfIntegers) {
  expect_exact({scan(builder(), F::add, input({2, 9001}, DataType::i64), 1),
                scan(builder(), F::add, input({300}, DataType::u8), 0)});
}

TEST_F(Selections, SortsStably) {
  expect_exact({sorted_order(builder(), input({3, 50, 2}, DataType::i8), 1),
                sorted_order(builder(), input({2, 2500}, DataType::i64), 1, true),
                top_elements(builder(), input({2, 5000}), 1, 7, true).values});
}

TEST_F(Selections, SortsLinesOfManyPieces) {
  expect_exact({sorted_order(builder(), input({17001}, DataType::i16), 0),
                top_elements(builder(), input({35000}), 0, 9, true).positions});
}

TEST_F(Selections, SortsNaNAsTheGreatestAndZerosAsEqual) {
  const Formula keys =
      input(Tensor::from<float>({7}, {NAN, 0.0F, INFINITY, -0.0F, -NAN, -INFINITY, 0.0F}));
  expect_exact({sorted_order(builder(), keys, 0), sorted_order(builder(), keys, 0, true)});
}

TEST_F(Selections, SortsTruthValues) {
  expect_exact({sorted_order(builder(), input({9000}, DataType::boolean), 0, true),
                builder().add(Sort{1, false, 3}, {input({4, 9}, DataType::boolean)})});
}

TEST_F(Selections, ScattersWithRepeatedAndStrayRows) {
  const Formula rows = input({40}, DataType::i32) - 1.0;
  expect_right(
      {scatter_rows(builder(), F::add, input({5, 3}), rows, input({40, 3})),
       scatter_rows(builder(), Scatter::replace, input({6, 900}), rows, input({40, 900})),
       scatter_rows(builder(), F::max, input({9}, DataType::f16), rows, input({40}, DataType::f16)),
       scatter_rows(builder(), F::min, input({2, 2}), input({0}, DataType::i32), input({0, 2}))});
}

TEST_F(Selections, SuppressesOverlappingBoxes) {
  expect_exact({suppressed(3, 40, 40, 0, 0).positions,
                suppressed(2, 700, 20, -HUGE_VAL, 0).positions,
                suppressed(1, 5000, 6, 8, 0).positions});
}

TEST_F(Selections, SuppressesSoftly) {
  const Survivors positive = suppressed(2, 60, 30, 8, 0.5);
  const Survivors any = suppressed(1, 24, 24, -HUGE_VAL, 0.25);
  expect_right_in(Precision::fp32, {positive.positions, positive.scores, any.positions, any.scores},
                  3e-6);
}

}  // namespace
}  // namespace tenon::testing
