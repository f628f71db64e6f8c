#include "engine/core.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "backends/memory_planner.h"
#include "base/log.h"
#include "engine/inputs.h"
#include "engine/lowered_plan.h"
#include "engine/ranges.h"
#include "engine/tuner.h"
#include "lowering/lower.h"
#include "passes/passes.h"

namespace tenon {
namespace {

/// In the order of Precision's values.
constexpr std::array factor_types{DataType::f32, DataType::f16, DataType::bf16, DataType::u8};

std::vector<Tensor> tuning_inputs(const EnginePlan& plan, const PlanRequest& request) {
  const std::vector<TensorInfo>& inputs = plan.info.inputs;
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    const std::optional<Tensor> sample =
        number < request.samples.size() ? request.samples[number] : std::nullopt;
    const bool fits = sample && sample->shape() == inputs[number].shape;
    tensors.push_back(fits ? *sample : synthetic_input(inputs[number]));
  }
  if (request.is_rung) {
    tensors.push_back(Tensor::from({count_of(plan.open)}, extents_input(plan.open, plan.open)));
  }
  return tensors;
}

/// Returns whether the record had a tactic for every choice.
bool restore(std::vector<Choice>& choices, const PlanRecord& record) {
  bool whole = true;
  for (Choice& choice : choices) {
    const auto saved = record.tactics.find(choice.key);
    whole &= saved != record.tactics.end() && choice.choose(saved->second);
  }
  return whole;
}

}  // namespace

OverMemoryLimit::OverMemoryLimit(const std::vector<Extents>& input_shapes, int64_t needed,
                                 int64_t allowed)
    : Error(fmt::format("the plan for the input shapes {} needs {} bytes, and the limit is {}",
                        input_shapes, needed, allowed)),
      needed_(needed) {
  hint("raise the limit (command line: --max-memory), or build for smaller shapes");
}

EngineCore::EngineCore(Portable portable, std::shared_ptr<const Backend> backend,
                       const RuntimeOptions& options, std::string origin)
    : portable_(std::move(portable)),
      inputs_(input_infos(portable_.graph)),
      backend_(std::move(backend)),
      device_(backend_->target().starts_with("cpu") ? Device::cpu()
                                                    : Device::cuda(options.device.ordinal)),
      cache_(cache_of(options)),
      logger_(options.logger),
      max_memory_(options.max_memory),
      origin_(std::move(origin)) {}

std::shared_ptr<const EnginePlan> EngineCore::plan(const PlanRequest& request) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& known : plans_) {
    if (known->record.input_shapes == request.input_shapes &&
        known->record.capacities == request.capacities &&
        known->record.is_rung == request.is_rung) {
      return known;
    }
  }
  plans_.push_back(std::make_shared<const EnginePlan>(make_plan(request)));
  constexpr int max_improvised = 256;
  if (std::ranges::count(plans_, true, &EnginePlan::is_improvised) > max_improvised) {
    plans_.erase(std::ranges::find(plans_, true, &EnginePlan::is_improvised));
  }
  return plans_.back();
}

std::shared_ptr<const EnginePlan> EngineCore::plan_to_run(
    const std::vector<Extents>& shapes) const {
  const Bindings values = bind_inputs(portable_, shapes);
  const auto size_of_inputs = [](const EnginePlan& plan) {
    int64_t elements = 0;
    for (const Extents& shape : plan.record.input_shapes) {
      elements += product(shape);
    }
    return std::pair(elements, plan.record.is_rung);
  };
  std::shared_ptr<const EnginePlan> best;
  // Among equals the last wins, which has the capacities that earlier runs found they needed.
  for (const auto& known : plans()) {
    if (has_room(portable_, *known, values) &&
        (best == nullptr || size_of_inputs(*known) <= size_of_inputs(*best))) {
      best = known;
    }
  }
  if (best == nullptr) {
    return plan({.input_shapes = shapes, .is_improvised = true});
  }
  return best->record.is_rung
             ? std::make_shared<const EnginePlan>(narrowed(portable_, *best, shapes))
             : best;
}

bool EngineCore::has_plan_for(const std::vector<Extents>& shapes) const {
  try {
    const Bindings values = bind_inputs(portable_, shapes);
    return std::ranges::any_of(
        plans(), [&](const auto& known) { return has_room(portable_, *known, values); });
  } catch (const Error&) {
    return false;
  }
}

std::vector<std::shared_ptr<const EnginePlan>> EngineCore::plans() const {
  const std::scoped_lock lock(mutex_);
  return plans_;
}

Schedule make_schedule(Graph& bound, const Backend& backend, const Narrowing& narrowing,
                       const Logger& logger) {
  const LoweringTarget target = backend.lowering_target(narrowing);
  specialize(bound, logger);
  if (target.has_tensor_cores) {
    shape_for_tensor_cores(bound, target.narrowing.factors != DataType::f32, logger);
  }
  Schedule schedule = lower(bound, target, logger);
  for (int number = 0; number < count_of(schedule.kernels); ++number) {
    const Kernel& kernel = schedule.kernels[number];
    log(logger, Severity::info, "kernel {}: {}: {}", number, describe(kernel),
        fmt::join(kernel.sources, " + "));
  }
  const int64_t alive = plan_memory(schedule);
  log(logger, Severity::info, "plan-memory: {} bytes of activations, for at most {} alive at once",
      schedule.arena_bytes, alive);
  return schedule;
}

LoweredPlan lower_plan(const Portable& portable, const Backend& backend, const PlanRecord& record,
                       const Logger& logger) {
  const std::vector<Extents>& shapes = record.input_shapes;
  LoweredPlan plan{.open = record.is_rung ? open_symbols(portable, shapes) : Bindings{}};
  plan.graph = record.is_rung ? with_open_extents(portable, shapes, plan.open)
                              : with_bindings(portable.graph, bind_inputs(portable, shapes));
  log(logger, Severity::info, "planning for {} input shapes {} on {}",
      record.is_rung ? "up to the" : "the", shapes, backend.target());
  report_progress(logger, "planning", 0);
  plan.sizes = make_static(plan.graph, record.capacities, logger);
  plan.schedule = make_schedule(plan.graph, backend, portable.narrowing, logger);
  plan.batch = follow_batch(plan.schedule, plan.sizes, plan.open);
  if (record.is_rung) {
    const std::vector<Kernel>& kernels = plan.schedule.kernels;
    log(logger, Severity::info, "follow-batch: {} of {} kernels",
        std::ranges::count(kernels, true, &Kernel::follows_batch), kernels.size());
  }
  return plan;
}

std::shared_ptr<const Plan> EngineCore::compile(const std::shared_ptr<const Schedule>& schedule,
                                                std::vector<Choice>& choices,
                                                const PlanRequest& request) const {
  const Binaries none;
  const Binaries& known = request.saved != nullptr ? request.saved->binaries : none;
  const Selection wanted = selection_of(choices);
  std::shared_ptr<const Plan> plan = backend_->make_plan(schedule, wanted, known);
  if (!max_memory_ || plan->memory_bytes() <= *max_memory_) {
    return plan;
  }
  int64_t needed = std::exchange(plan, nullptr)->memory_bytes();
  choices = find_choices(*backend_, *schedule);
  if (const Selection untuned = selection_of(choices); untuned != wanted) {
    plan = backend_->make_plan(schedule, untuned, known);
    if (plan->memory_bytes() <= *max_memory_) {
      log(logger_, Severity::warning,
          "the tuned plan needs {} bytes, which is over the limit, so an untuned one is used",
          needed);
      return plan;
    }
    // A build with this limit tries the untuned plan first.
    needed = plan->memory_bytes();
  }
  throw OverMemoryLimit(request.input_shapes, needed, *max_memory_);
}

EnginePlan EngineCore::make_plan(const PlanRequest& request) const {
  const std::vector<Extents>& shapes = request.input_shapes;
  EnginePlan result{
      .record{.input_shapes = shapes, .capacities = request.capacities, .is_rung = request.is_rung},
      .is_improvised = request.is_improvised};
  LoweredPlan lowered = lower_plan(portable_, *backend_, result.record, logger_);
  result.sizes = std::move(lowered.sizes);
  result.open = std::move(lowered.open);
  result.batch = lowered.batch;
  const auto schedule = std::make_shared<const Schedule>(std::move(lowered.schedule));
  result.info = {input_infos(lowered.graph),
                 output_infos(lowered.graph),
                 {},
                 schedule->arena_bytes,
                 request.is_rung};
  result.info.inputs.resize(shapes.size());

  std::vector<Choice> choices = find_choices(*backend_, *schedule);
  if (max_memory_ && request.tune_seconds > 0) {
    // A refusal should not wait for the tuning, which takes that memory too.
    compile(schedule, choices, request);
  }
  const bool can_time = !backend_->hardware().empty();
  const bool restored = request.saved != nullptr && restore(choices, *request.saved);
  if (can_time && !restored) {
    recall_timings(choices, *backend_, cache_, logger_);
  }
  if (can_time && request.tune_seconds > 0) {
    tune(choices, *backend_, schedule, tuning_inputs(result, request), request.tune_seconds,
         logger_);
    remember_timings(choices, *backend_, cache_);
  }
  report_progress(logger_, "compiling", 1);
  result.plan = compile(schedule, choices, request);
  const Selection selection = selection_of(choices);
  result.record.binaries = result.plan->binaries();
  if (request.saved != nullptr &&
      (!restored || result.record.binaries != request.saved->binaries)) {
    log(logger_, Severity::warning,
        "{}: its plan is from another release or needs a library that is not here, so it was made "
        "again; build again to tune it",
        origin_);
  }
  for (const Choice& choice : choices) {
    result.record.tactics[choice.key] = choice.tactics[choice.chosen].name;
  }
  for (std::size_t number = 0; number < selection.size(); ++number) {
    const Kernel& kernel = schedule->kernels[number];
    result.info.kernels.push_back({describe(kernel), selection[number], kernel.sources,
                                   kernel.stage, operations_of(kernel),
                                   bytes_moved(*schedule, kernel), precision_of(kernel.factors)});
  }
  return result;
}

DataType factors_of(Precision precision) { return factor_types.at(std::to_underlying(precision)); }

Precision precision_of(DataType factors) {
  return static_cast<Precision>(std::ranges::find(factor_types, factors) - factor_types.begin());
}

Narrowing narrowing_for(Precision precision) {
  const DataType type = precision == Precision::int8 ? DataType::f16 : factors_of(precision);
  return {type, type};
}

DiskCache cache_of(const RuntimeOptions& options) {
  return DiskCache(options.cache.value_or(DiskCache::default_folder()));
}

std::unique_ptr<Backend> open_backend(const RuntimeOptions& options,
                                      const std::string& saved_target) {
  constexpr int max_threads = 1024;
  if (options.threads < 0 || options.threads > max_threads) {
    throw error("cannot use {} threads; the range is 1 to {}", options.threads, max_threads);
  }
  const CudaOptions cuda{options.device.ordinal, saved_target.contains("sm_") ? saved_target : "",
                         cache_of(options)};
  if (options.device.kind == Device::Kind::cuda) {
    return make_cuda_backend(cuda);
  }
  if (options.device.kind == Device::Kind::automatic && !saved_target.starts_with("cpu") &&
      has_gpu()) {
    try {
      return make_cuda_backend(cuda);
    } catch (const Error& failure) {
      log(options.logger, Severity::warning, "using the CPU: {}", failure.what());
    }
  }
  return make_cpu_backend(options.threads);
}

}  // namespace tenon
