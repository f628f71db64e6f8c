// Reduced precision: what a build may use, and what it found when it checked that.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

/// The narrowest type that a build may use. Sums, scalar functions, and the engine's inputs and
/// outputs keep their types.
enum class Precision : std::uint8_t {
  /// Results as accurate as FP32 arithmetic gives, on every device.
  fp32,
  fp16,
  bf16,
  /// Convolutions and dense layers multiply 8-bit integers. On a GPU the rest is FP16.
  int8,
};

std::string_view name_of(Precision precision);
Precision parse_precision(std::string_view name);

/// 0.01 for FP16, 0.03 for BF16 and INT8, and 1e-4 for FP32.
double default_max_error(Precision precision);

/// The greatest magnitude that INT8 must hold, for tensors by their names.
using Calibration = std::map<std::string, double>;

/// Reads TensorRT's calibration cache, or lines of `name:range` with no header.
Calibration parse_calibration_cache(std::string_view text);
std::string print_calibration_cache(const Calibration& calibration);

/// A layer that does not run in the precision that was asked for.
struct WidenedLayer {
  std::string node;
  Precision precision;
  std::string reason;
};

/// How an engine compared with FP32 when it was built. Empty for an FP32 engine.
struct PrecisionReport {
  Precision precision = Precision::fp32;
  double max_error = 0;
  /// How many sets of inputs were compared, and the inputs that were noise in some of them.
  int samples = 0;
  std::vector<std::string> made_up_inputs;
  /// Each output's relative error, on its worst sample.
  std::map<std::string, double> errors;
  int int8_layers = 0;
  std::vector<WidenedLayer> widened;
  /// Whatever else a user should know, a sentence each.
  std::vector<std::string> notes;
  /// The ranges that INT8 had for the layers' inputs.
  Calibration calibration;

  std::string text() const;
};

}  // namespace tenon
