#pragma once

#include <map>
#include <memory>

#include "engine/core.h"
#include "engine/precision/probes.h"
#include "engine/precision/samples.h"

namespace tenon {

struct Errors {
  /// For each sample that has run, each output's relative error.
  std::map<std::size_t, std::map<std::string, double>> samples;

  /// On each one's worst sample.
  std::map<std::string, double> outputs() const;
  double worst() const;
  std::size_t worst_sample() const;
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
  /// Replaces the errors on the samples that the engine has plans for.
  void update(Errors& errors, const std::shared_ptr<const EngineCore>& engine) const;
  /// The error that rounding each of the probe's `count` layers alone gives on a sample.
  std::vector<double> sensitivities(const RoundingProbe& probe, int count,
                                    std::size_t sample) const;

 private:
  /// `inputs` are those of this sample, and perhaps more.
  std::map<std::string, double> measure(const EngineCore& engine, Context& context,
                                        const NamedTensors& inputs, std::size_t sample) const;

  bool are_simulated_;
  std::shared_ptr<const Backend> backend_;
  RuntimeOptions options_;
  Samples samples_;
  /// For each sample.
  std::vector<NamedTensors> exact_;
};

}  // namespace tenon
