#include "engine/precision/trials.h"

#include <algorithm>
#include <cmath>
#include <ranges>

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

double worst_of(const std::map<std::string, double>& outputs) {
  return outputs.empty() ? 0 : std::ranges::max(outputs | std::views::values);
}

}  // namespace

std::map<std::string, double> Errors::outputs() const {
  std::map<std::string, double> worst;
  for (const auto& sample : samples) {
    for (const auto& [name, error] : sample.second) {
      worst[name] = std::max(worst[name], error);
    }
  }
  return worst;
}

double Errors::worst() const { return worst_of(outputs()); }

std::size_t Errors::worst_sample() const {
  const auto error_on = [](const auto& sample) { return worst_of(sample.second); };
  return std::ranges::max_element(samples, {}, error_on)->first;
}

Trials::Trials(std::shared_ptr<const Backend> backend, const BuildOptions& options, Samples samples)
    : are_simulated_(backend->hardware().empty()),
      backend_(are_simulated_ ? make_cpu_backend(options.threads) : std::move(backend)),
      options_(static_cast<const RuntimeOptions&>(options)),
      samples_(std::move(samples)) {
  // The limit is on the plans that ship, which may fit only because they are narrow.
  options_.max_memory.reset();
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
  for_each_sample(samples_.sets.size(), [&](std::size_t number) {
    report_progress(options_.logger, activity, 0);
    try {
      probe.take(exact_.emplace_back(context.run(samples_.sets[number])));
    } catch (Error& failure) {
      if (!samples_.made_up.empty()) {
        failure.hint(fmt::format("the precision is checked on noise for {}; give real samples",
                                 samples_.made_up));
      }
      throw;
    }
  });
}

Errors Trials::errors_of(const Graph& graph, const Narrowing& narrowing) const {
  const auto engine =
      are_simulated_ ? engine_of(simulating(graph, narrowing)) : engine_of(graph, narrowing);
  Context context = context_of(engine);
  Errors errors;
  for (std::size_t sample = 0; sample < exact_.size(); ++sample) {
    errors.samples[sample] = measure(*engine, context, samples_.sets[sample], sample);
  }
  return errors;
}

void Trials::update(Errors& errors, const std::shared_ptr<const EngineCore>& engine) const {
  if (are_simulated_) {
    return;
  }
  Context context = context_of(engine);
  for (std::size_t sample = 0; sample < exact_.size(); ++sample) {
    if (engine->has_plan_for(shapes_of(sample))) {
      errors.samples[sample] = measure(*engine, context, samples_.sets[sample], sample);
    }
  }
}

std::vector<double> Trials::sensitivities(const RoundingProbe& probe, int count,
                                          std::size_t sample) const {
  // Beyond this, neighbours share a run, so that the time grows only as the graph does.
  constexpr int max_runs = 96;
  const auto together = static_cast<int>(ceil_div(count, max_runs));
  const auto engine = engine_of(probe.graph());
  Context context = context_of(engine);
  std::vector<double> found;
  for (int first = 0; first < count; first += together) {
    const int end = std::min(first + together, count);
    const NamedTensors inputs = probe.rounding(samples_.sets[sample], first, end);
    found.resize(end, worst_of(measure(*engine, context, inputs, sample)) / std::sqrt(end - first));
  }
  return found;
}

std::map<std::string, double> Trials::measure(const EngineCore& engine, Context& context,
                                              const NamedTensors& inputs,
                                              std::size_t sample) const {
  report_progress(options_.logger, activity, 0);
  std::vector<Extents> shapes;
  for (const TensorInfo& input : engine.inputs()) {
    shapes.push_back(inputs.at(input.name).shape());
  }
  context.set_input_shapes(shapes);
  NamedTensors outputs;
  try {
    outputs = context.run(inputs);
  } catch (const Error&) {
    // The plan is made and FP32 ran, so rounding has changed a size to one that the model forbids.
    outputs.clear();
  }
  std::map<std::string, double> errors;
  for (const auto& [name, right] : exact_[sample]) {
    errors[name] = outputs.empty() ? HUGE_VAL : relative_error(outputs.at(name), right);
  }
  return errors;
}

}  // namespace tenon
