// Non-maximum suppression, as the dialects ask for it.
#pragma once

#include "ir/builder.h"

namespace tenon {

/// Scalars, with the meanings of scalar::SuppressionRule.
struct SuppressionSettings {
  Value max_overlap;
  Value min_score;
  Value sigma;
};

/// Both are [P, limit], best first.
struct Survivors {
  /// -1 after the last.
  Value positions;
  /// 0 after the last.
  Value scores;
};

/// Chooses at most `most` boxes for each row of `scores` [P, N] from `boxes` [S, N, 4], as Suppress
/// does. The result's rows may be longer than that.
Survivors suppress(Builder& builder, Value scores, Value boxes, const Expr& most,
                   const SuppressionSettings& settings);

/// Where `positions` of Survivors holds a box.
Value is_survivor(Builder& builder, Value positions);

}  // namespace tenon
