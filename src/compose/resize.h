// Resampling along one axis. Each dialect says where the samples lie, as a vector of reals.
#pragma once

#include "compose/math.h"

namespace tenon {

/// A dimension as an FP32 number, in which both dialects reckon coordinates.
Formula real_extent(Builder& builder, const Expr& extent);
/// 0, 1 and so on, in FP32.
Formula real_positions(Builder& builder, const Expr& count);

/// The slices at whole coordinates, which stop at the edges.
Formula sample_at(Value image, int axis, Formula coordinates);
Formula sample_linearly(Value image, int axis, Formula coordinates);

/// Keys' cubic kernel, which is zero from a distance of 2 on.
Formula cubic_weight(Formula distance, double sharpness);

/// How samples weigh the slices around them.
struct Taps {
  /// The slices to take on each side.
  int reach;
  std::function<Formula(Formula distance)> weight;
  /// Whether taps beyond the edges drop out, where otherwise they repeat the edge.
  bool drops_outside;
};

/// The weighted mean of the slices around `below` + `fraction`.
Formula sample_with_taps(Value image, int axis, Formula below, Formula fraction, const Taps& taps);

/// How many taps a count in FP32 asks for: at least one, and at most `bound`.
Expr tap_count(Formula wanted, const Expr& bound = Extent::unbounded);
/// Weighted sums of slices. Both `taps` and `weights` have a row for each sample.
Value sum_of_taps(Value image, int axis, Formula taps, Value weights);

/// Repeats each slice, if the extent grows to `to` by a small power of two. With such a factor the
/// usual coordinates are exact, and a view needs no table of them.
std::optional<Value> repeat_slices(Builder& builder, Value image, int axis, const Expr& to);

}  // namespace tenon
