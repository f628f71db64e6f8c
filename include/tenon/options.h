#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/logger.h"
#include "tenon/precision.h"
#include "tenon/tensor.h"

namespace tenon {

struct Device {
  enum class Kind : std::uint8_t {
    /// The first GPU if there is one that Tenon can use, else the CPU.
    automatic,
    cpu,
    cuda,
  };

  Kind kind = Kind::automatic;
  int ordinal = 0;

  static Device cpu() { return {Kind::cpu}; }
  static Device cuda(int ordinal = 0) { return {Kind::cuda, ordinal}; }
  /// Reads "auto", "cpu", "cuda" or "cuda:N".
  static Device parse(std::string_view text);
  /// As `parse` reads it.
  std::string name() const;
};

/// Where and how an engine runs.
struct RuntimeOptions {
  Device device;
  /// CPU threads for each context; 0 for one on each core that the process may use.
  int threads = 0;
  /// Where compiled kernels and timings are kept: by default `~/.cache/tenon`; if empty, nowhere.
  std::optional<std::filesystem::path> cache;
  Logger logger;
  /// The most bytes on the device for any one plan: its weights and one context. A plan that needs
  /// more is refused, with that number.
  std::optional<std::int64_t> max_memory;
};

/// The shapes that an input will have: all from `lowest` to `highest`, extent by extent.
struct InputShape {
  std::string name;
  Extents lowest;
  Extents highest;

  InputShape(std::string name, const Extents& shape) : InputShape(std::move(name), shape, shape) {}
  InputShape(std::string name, Extents lowest, Extents highest)
      : name(std::move(name)), lowest(std::move(lowest)), highest(std::move(highest)) {}

  /// Reads "NAME=1x224x224x3" or "NAME=1..64x224x224x3".
  static InputShape parse(std::string_view text);
};

struct BuildOptions : RuntimeOptions {
  Precision precision = Precision::fp32;
  /// The most relative error that a reduced precision may add to each output, on each sample.
  /// Layers move to wider types until that holds.
  std::optional<double> max_error;
  /// The longest that kernels are timed for. With 0, the cost model and the cache choose.
  double tune_seconds = 30;
  /// Example inputs, which also give shapes. Naming a tensor inside the model cuts it there.
  NamedTensors samples;
  /// Further sets of inputs to calibrate and check a reduced precision on. The first stands in for
  /// `samples` if there are neither those nor `shapes`.
  std::vector<NamedTensors> more_samples;
  /// Ranges for INT8, which come before those that the samples show.
  Calibration calibration;
  /// The first mention of each input makes the first plan, its second the next, and so on.
  /// A range is planned for its highest shape, and shapes outside it are refused.
  std::vector<InputShape> shapes;
  /// Any tensors of the model; by default, its own outputs.
  std::vector<std::string> outputs;
  /// Such as "sm_90": plans for that GPU architecture from the cost model, with no GPU needed.
  /// The engine can be saved, and runs once it is loaded.
  std::string architecture;
};

}  // namespace tenon
