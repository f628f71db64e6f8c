// What a model or an engine holds: as data, as text, or drawn on a page.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tenon/engine.h"

namespace tenon {

struct Inspection {
  /// An input or an output.
  struct Port {
    std::string name;
    /// Such as "f32[$image_0, 224, 224, 3]". Empty if it cannot be told.
    std::string type;
  };

  /// A node of a model, or an input, a kernel or an output of an engine.
  struct Node {
    /// A kernel has that of the first of its `sources`.
    std::string name;
    std::string op;
    /// The places in `nodes` of those that it reads.
    std::vector<int> inputs;
    /// The types of its results, as far as they can be told.
    std::vector<std::string> types;
    double operations = 0;
    std::int64_t weight_bytes = 0;

    // Only for a kernel.
    /// The model's nodes that were fused into it.
    std::vector<std::string> sources;
    std::string description;
    std::string tactic;
    /// The order of its result's axes in memory.
    std::string layout;
    /// The type that it stores its result in.
    std::string precision;
    std::optional<double> us;
  };

  struct Unsupported {
    std::string op;
    std::vector<std::string> nodes;
    /// Whether the outputs need one of those.
    bool is_needed = false;
  };

  /// The file, if there is one.
  std::string name;
  /// Such as "ONNX model, opset 17", or an engine's precision and device.
  std::string kind;
  bool is_engine = false;
  /// An engine's `PrecisionReport`, as text.
  std::string precision_report;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Node> nodes;
  std::map<std::string, std::int64_t> op_counts;
  std::vector<Unsupported> unsupported;
  /// Why it cannot be built; empty if it can.
  std::string failure;
  /// The number of stored elements, and their bytes.
  std::int64_t weights = 0;
  std::int64_t weight_bytes = 0;

  /// The input shapes that the next figures, and the nodes', hold for. Those are left out if an
  /// extent other than the batch is open.
  std::vector<TensorInfo> measured_inputs;
  /// For a model, twice the multiply-adds of its convolutions and matrix products; for an engine,
  /// the sum of `KernelInfo::operations`. A loop's body counts once.
  std::optional<double> operations;
  /// For a model, those of a plan for the CPU.
  std::optional<std::int64_t> activation_bytes;

  std::string text() const;
  std::string json() const;
  /// A page that needs no other file and no network.
  std::string html() const;
};

/// Tells as much as it can of a model that cannot be built. Of `options`, it uses the samples,
/// shapes and outputs, and the logger.
Inspection inspect(const Model& model, const BuildOptions& options = {});

/// Describes the plan for these inputs, or else the first, and times its kernels.
Inspection inspect(const Engine& engine, const NamedTensors& inputs = {});

}  // namespace tenon
