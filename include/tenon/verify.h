// Checking the answers of the very plan that would ship, and finding out why they are wrong.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/engine.h"

namespace tenon {

struct VerifyOptions {
  /// Those that are not given are made up.
  NamedTensors inputs;
  /// What the source framework gives for those inputs. The reference evaluator stands in for the
  /// outputs that are not here. With a model, any of its tensors may be named.
  NamedTensors expected;
  /// The most that a `TensorCheck::error` may be: by default the engine's budget, or 1e-4 in FP32.
  std::optional<double> max_error;
};

struct TensorCheck {
  std::string name;
  /// For reals, the norm of the difference over that of the right values; for other types, the
  /// share of elements that differ. Infinite if the shape, an infinity or a NaN is out of place.
  double error;
  /// Whether the right values were given, rather than the reference evaluator's.
  bool was_expected;
  /// A plan keeps no other tensors, so for those the reference evaluator is what is checked.
  bool is_output;
};

/// Where a wrong answer begins.
struct Fault {
  enum class Cause : std::uint8_t {
    /// Tenon's reading of the model differs from the expected values, before any kernel runs.
    import,
    /// A graph rewrite.
    pass,
    /// One way to run a kernel.
    tactic,
    /// The rounding or the range of a narrow type.
    precision,
    /// A kernel's fusion or layout, or else its general tactic.
    lowering,
    /// Nothing that could be singled out.
    unknown,
  };

  Cause cause;
  /// The name of the pass or the tactic.
  std::string culprit;
  /// The first of the model's nodes that goes wrong, and then those that were joined with it.
  std::vector<std::string> nodes;
  /// All of that in a sentence.
  std::string explanation;
};

std::string_view name_of(Fault::Cause cause);

struct Verification {
  double max_error;
  std::vector<std::string> made_up_inputs;
  std::vector<TensorCheck> tensors;
  /// Nothing if all tensors are within `max_error`.
  std::optional<Fault> fault;

  std::string text() const;
  std::string json() const;
};

/// Builds as `build` does, with the inputs as further samples, and checks that engine.
Verification verify(const Model& model, BuildOptions build_options, const VerifyOptions& options);

/// An engine holds its graph as optimised, so only `expected` can show a fault of import or of the
/// passes before that.
Verification verify(const Engine& engine, const VerifyOptions& options);

}  // namespace tenon
