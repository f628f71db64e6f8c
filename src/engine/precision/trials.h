#pragma once

#include <map>
#include <memory>

#include "engine/core.h"
#include "engine/precision/probes.h"
#include "engine/precision/samples.h"

namespace tenon {

/// Each output's relative error, on its worst sample.
struct Errors {
  std::map<std::string, double> outputs;
  /// The worst of those, and its sample.
  double worst = 0;
  std::size_t worst_sample = 0;
};

/// Runs forms of one graph on the samples, and compares them with its FP32 result. Without the GPU
/// that the build is for, they run on the CPU.
class Trials {
 public:
  Trials(std::shared_ptr<const Backend> backend, const BuildOptions& options, Samples samples);

  const Samples& samples() const { return samples_; }
  std::vector<Extents> shapes_of(std::size_t sample) const { return samples_.shapes[sample]; }
  bool are_simulated() const { return are_simulated_; }
  /// An engine with no plans yet, which logs nothing.
  std::shared_ptr<const EngineCore> engine_of(const Graph& graph,
                                              const Narrowing& narrowing = {}) const;

  /// Comes first: it finds the FP32 results, while the probe takes its ranges.
  void observe(RangeProbe& probe);
  Errors errors_of(const Graph& graph, const Narrowing& narrowing) const;
  /// Only on the samples that the engine has plans for. Nothing if there is none.
  std::optional<Errors> errors_of(const std::shared_ptr<const EngineCore>& engine) const;
  /// The error that rounding each of the probe's `count` layers alone gives on a sample.
  std::vector<double> sensitivities(const RoundingProbe& probe, int count,
                                    std::size_t sample) const;

 private:
  void add_errors(const NamedTensors& outputs, std::size_t sample, Errors& errors) const;

  bool are_simulated_;
  std::shared_ptr<const Backend> backend_;
  RuntimeOptions options_;
  Samples samples_;
  /// For each sample.
  std::vector<NamedTensors> exact_;
};

}  // namespace tenon
