#include "compose/suppression.h"

#include "compose/indexing.h"
#include "compose/math.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// A limit that does not mention the number of boxes, where a small one will do. That leaves passes
/// free to add boxes that cannot be chosen.
Expr limit_for(const Expr& taken, const Expr& boxes) {
  constexpr int64_t max_fixed_limit = 1 << 14;
  const int64_t highest = taken.bounds().high;
  return highest <= max_fixed_limit && min(highest, boxes) == taken ? highest : taken;
}

}  // namespace

Survivors suppress(Builder& builder, Value scores, Value boxes, const Expr& most,
                   const SuppressionSettings& settings) {
  const auto failure = [&] {
    return error("the boxes {} do not fit the scores {}", boxes, scores);
  };
  if (scores.rank() != 2 || boxes.rank() != 3 || !is_real(scores.element())) {
    throw failure();
  }
  const Shape expected{scores.shape()[0], scores.shape()[1], 4};
  for (const int axis : {1, 2}) {
    builder.require_equal(boxes.shape()[axis], expected[axis], failure);
  }
  builder.require_equal(min(most, 0), 0, [&] { return error("cannot choose {} boxes", most); });
  std::vector<Value> rule;
  for (const Value setting : {settings.max_overlap, settings.min_score, settings.sigma}) {
    rule.push_back(reshape(builder, cast(builder, setting, DataType::f32), {1}));
  }
  const std::vector<Value> operands{
      cast(builder, scores, DataType::f32), cast(builder, boxes, DataType::f32),
      broadcast_to(builder, concatenate(builder, rule, 0), {expected[0], 3})};
  // Models often take the number of boxes into account themselves.
  const Expr taken = most == min(most.bounds().high, expected[1]) ? most : min(most, expected[1]);
  const Expr limit = limit_for(taken, expected[1]);
  const Value positions = builder.add(Suppress{limit}, operands);
  if (uniform_value(settings.sigma) == 0) {
    return {positions, gather_elements(builder, scores, positions, 1)};
  }
  return {positions, cast(builder, builder.add(Suppress{limit, true}, operands), scores.element())};
}

Value is_survivor(Builder& builder, Value positions) {
  return (Formula(builder, positions) < 0.0).call(ScalarFunction::logical_not);
}

}  // namespace tenon
