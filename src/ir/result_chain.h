#pragma once

#include <functional>
#include <optional>

#include "ir/schedule.h"

namespace tenon {

/// Walks a kernel's result program from the accumulator on, for as long as each value has one use.
/// That finds the scales, biases and activations which something else can take over.
class ResultChain {
 public:
  using Test = std::function<bool(const Instruction&)>;

  ResultChain(const Schedule& schedule, const Program& result);

  /// Moves on if the value goes only into `function`, with a second operand that passes `test`.
  /// Returns that operand.
  const Instruction* take(ScalarFunction function, const Test& test);
  /// Moves past a division and then a multiplication by ordinary numbers. Returns their factor.
  double take_factor();
  /// As `take`, for weights that vary with the column alone. Returns their load, over the columns.
  std::optional<Program> take_per_column(ScalarFunction function);

  /// The instruction that has been reached, or -1 if the program has no single accumulator.
  int position() const { return position_; }
  /// Whether all that is left of the program is to store the value, once.
  bool is_at_end() const;

 private:
  /// The one instruction that uses the value, or -1.
  int sole_user() const;

  const Schedule& schedule_;
  const Program& result_;
  int position_ = -1;
};

}  // namespace tenon
