#include "engine/precision/trials.h"

#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "base/log.h"
#include "base/relative_error.h"
#include "engine/internals.h"

namespace tenon {
namespace {

constexpr std::string_view activity = "checking the precision";

Context context_of(std::shared_ptr<const EngineCore> engine) {
  return Internals::engine_of(std::move(engine)).make_context();
}

}  // namespace

Trials::Trials(std::shared_ptr<const Backend> backend, const BuildOptions& options, Samples samples)
    : are_simulated_(backend->hardware().empty()),
      backend_(are_simulated_ ? make_cpu_backend(options.threads) : std::move(backend)),
      options_(static_cast<const RuntimeOptions&>(options)),
      samples_(std::move(samples)) {
  options_.logger.threshold = Severity::error;
  if (const auto progress = options.logger.progress) {
    options_.logger.progress = [progress](std::string_view /*step*/, double) {
      progress(activity, 0);
    };
  }
}

std::shared_ptr<const EngineCore> Trials::engine_of(const Graph& graph,
                                                    const Narrowing& narrowing) const {
  return std::make_shared<const EngineCore>(Portable{with_bindings(graph, {}), {}, narrowing},
                                            backend_, options_, "");
}

void Trials::observe(RangeProbe& probe) {
  Context context = context_of(engine_of(probe.graph()));
  for (const NamedTensors& sample : samples_.sets) {
    report_progress(options_.logger, activity, 0);
    try {
      probe.take(exact_.emplace_back(context.run(sample)));
    } catch (Error& failure) {
      if (!samples_.made_up.empty()) {
        failure.hint(fmt::format("the precision is checked on noise for {}; give real samples",
                                 samples_.made_up));
      }
      throw;
    }
  }
}

Errors Trials::errors_of(const Graph& graph, const Narrowing& narrowing) const {
  Context context = context_of(are_simulated_ ? engine_of(simulating(graph, narrowing))
                                              : engine_of(graph, narrowing));
  Errors errors;
  for (std::size_t sample = 0; sample < exact_.size(); ++sample) {
    add_errors(context.run(samples_.sets[sample]), sample, errors);
  }
  return errors;
}

std::optional<Errors> Trials::errors_of(const std::shared_ptr<const EngineCore>& engine) const {
  if (are_simulated_) {
    return std::nullopt;
  }
  std::optional<Errors> errors;
  Context context = context_of(engine);
  for (std::size_t sample = 0; sample < exact_.size(); ++sample) {
    if (engine->has_plan_for(shapes_of(sample))) {
      add_errors(context.run(samples_.sets[sample]), sample, errors ? *errors : errors.emplace());
    }
  }
  return errors;
}

std::vector<double> Trials::sensitivities(const RoundingProbe& probe, int count,
                                          std::size_t sample) const {
  // Beyond this, neighbours share a run, so that the time grows only as the graph does.
  constexpr int max_runs = 96;
  const auto together = static_cast<int>(ceil_div(count, max_runs));
  Context context = context_of(engine_of(probe.graph()));
  std::vector<double> found;
  for (int first = 0; first < count; first += together) {
    const int end = std::min(first + together, count);
    Errors errors;
    add_errors(context.run(probe.rounding(samples_.sets[sample], first, end)), sample, errors);
    found.resize(end, errors.worst / std::sqrt(end - first));
  }
  return found;
}

void Trials::add_errors(const NamedTensors& outputs, std::size_t sample, Errors& errors) const {
  report_progress(options_.logger, activity, 0);
  for (const auto& [name, right] : exact_[sample]) {
    const double error = relative_error(outputs.at(name), right);
    errors.outputs[name] = std::max(errors.outputs[name], error);
    if (error > errors.worst) {
      errors.worst = error;
      errors.worst_sample = sample;
    }
  }
}

}  // namespace tenon
