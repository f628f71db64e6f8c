#include <algorithm>
#include <atomic>
#include <deque>
#include <ranges>

#include "base/stopwatch.h"
#include "engine/core.h"
#include "engine/inputs.h"
#include "engine/ranges.h"
#include "engine/sizes.h"
#include "ir/nested.h"

namespace tenon {
namespace {

/// Tensors for one run, and their addresses.
struct Buffers {
  std::vector<Tensor> inputs;
  NamedTensors outputs;
  std::vector<const void*> input_addresses;
  std::vector<void*> output_addresses;
};

/// One thread's use of a context. Another's meanwhile would mix their tensors.
class Turn {
 public:
  explicit Turn(std::atomic_flag& is_taken) : is_taken_(is_taken) {
    if (is_taken.test_and_set(std::memory_order_acquire)) {
      throw error("this context is in use on another thread")
          .hint("make a context for each thread; they share the engine's weights");
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { is_taken_.clear(std::memory_order_release); }

 private:
  std::atomic_flag& is_taken_;
};

}  // namespace

struct Context::State {
  std::shared_ptr<const EngineCore> core;
  std::shared_ptr<const EnginePlan> plan;
  /// Made when a plan is first run, and kept for when its shapes come back.
  std::map<const Plan*, std::unique_ptr<Executor>> executors;
  /// The improvised plans among those, oldest first.
  std::deque<const Plan*> improvised;
  /// The shapes of `plan`, and the executor that has been told of them, if one has.
  std::vector<Extents> shapes;
  Executor* ready = nullptr;
  /// The plans of recent shapes, since narrowing a rung checks the whole graph.
  std::map<std::vector<Extents>, std::shared_ptr<const EnginePlan>> recent;
  /// Whether the last run outgrew its plan. Capacities then only grow, so that the repeats end.
  bool is_repeating = false;
  std::atomic_flag is_taken;

  const PlanInfo& info() const {
    if (plan == nullptr) {
      throw error("the inputs' shapes are not known").hint("give the inputs, or their shapes");
    }
    return plan->info;
  }

  void select(const std::vector<Extents>& wanted) {
    if (plan != nullptr && shapes == wanted) {
      return;
    }
    constexpr std::size_t max_recent = 1024;
    if (recent.size() >= max_recent) {
      recent.clear();
    }
    const auto known = recent.find(wanted);
    use(known != recent.end() ? known->second : core->plan_to_run(wanted), wanted);
  }

  void use(std::shared_ptr<const EnginePlan> chosen, const std::vector<Extents>& its_shapes) {
    plan = recent[its_shapes] = std::move(chosen);
    shapes = its_shapes;
    ready = nullptr;
  }

  /// Plans again, with more room for the sizes that have no bound.
  void grow(const Capacities& capacities) {
    const auto grown = core->plan({.input_shapes = plan->record.input_shapes,
                                   .capacities = capacities,
                                   .is_rung = plan->record.is_rung,
                                   .is_improvised = plan->is_improvised});
    executors.erase(plan->plan.get());
    std::erase(improvised, plan->plan.get());
    recent.clear();
    use(grown->record.is_rung
            ? std::make_shared<const EnginePlan>(narrowed(core->portable(), *grown, shapes))
            : grown,
        shapes);
  }

  std::optional<std::vector<Extents>> output_shapes(std::span<const int64_t> sizes) {
    std::vector<Extents> declared;
    for (const TensorInfo& output : info().outputs) {
      declared.push_back(output.shape);
    }
    if (plan->sizes.output_shapes.empty()) {
      return declared;
    }
    auto outcome = read_sizes(plan->sizes, sizes, !std::exchange(is_repeating, false));
    if (const auto* const capacities = std::get_if<Capacities>(&outcome)) {
      grow(*capacities);
      is_repeating = true;
      return std::nullopt;
    }
    return std::get<std::vector<Extents>>(std::move(outcome));
  }

  /// Runs until every size fits, and trims the outputs.
  NamedTensors run(const NamedTensors& inputs) {
    while (true) {
      Buffers buffers = prepare(inputs, false);
      executor(buffers).run(buffers.input_addresses, buffers.output_addresses);
      const auto reported = buffers.outputs.extract(std::string(sizes_label));
      const auto real =
          output_shapes(reported ? reported.mapped().values<int64_t>() : std::span<int64_t>());
      if (!real) {
        continue;
      }
      for (std::size_t number = 0; number < real->size(); ++number) {
        Tensor& output = buffers.outputs.at(info().outputs[number].name);
        output = trimmed(output, (*real)[number]);
      }
      return std::move(buffers.outputs);
    }
  }

  /// Buffers to time runs with. Real inputs first get a plan that they fit in.
  Buffers prepare_to_time(const NamedTensors& given) {
    return located(core->origin(), [&] {
      if (given.size() == core->inputs().size() &&
          !symbols_defined_in(core->portable().graph).empty()) {
        run(given);
      }
      return prepare(given, true);
    });
  }

  /// Each executor has memory and threads of its own, so only a few improvised plans keep theirs.
  void add_executor() {
    constexpr std::size_t max_improvised = 16;
    if (plan->is_improvised && improvised.size() == max_improvised) {
      executors.erase(improvised.front());
      improvised.pop_front();
    }
    executors.emplace(plan->plan.get(), plan->plan->make_executor());
    if (plan->is_improvised) {
      improvised.push_back(plan->plan.get());
    }
  }

  Executor& executor(std::size_t inputs, std::size_t outputs) {
    if (inputs != info().inputs.size() || outputs != info().outputs.size()) {
      throw error("the engine has {} inputs and {} outputs, but {} and {} are given",
                  info().inputs.size(), info().outputs.size(), inputs, outputs);
    }
    if (ready == nullptr) {
      if (!executors.contains(plan->plan.get())) {
        add_executor();
      }
      Executor* const known = executors.at(plan->plan.get()).get();
      if (plan->portion) {
        known->use_portion(*plan->portion);
      }
      ready = known;
    }
    return *ready;
  }

  Executor& executor(const Buffers& buffers) {
    return executor(buffers.input_addresses.size(), buffers.output_addresses.size());
  }

  /// Selects the plan that fits the inputs, and makes room for its outputs.
  Buffers prepare(const NamedTensors& given, bool makes_up_missing) {
    Buffers buffers;
    std::vector<Extents> given_shapes;
    for (const std::optional<Tensor>& input : arrange_inputs(core->inputs(), given)) {
      const std::size_t number = given_shapes.size();
      if (!input && !makes_up_missing) {
        throw error("the input '{}' is not given", core->inputs()[number].name);
      }
      const Tensor& tensor =
          buffers.inputs.emplace_back(input ? *input : synthetic_input(info().inputs[number]));
      buffers.input_addresses.push_back(tensor.data());
      given_shapes.push_back(tensor.shape());
    }
    select(given_shapes);
    for (const TensorInfo& output : info().outputs) {
      Tensor& tensor =
          buffers.outputs.try_emplace(output.name, output.type, output.shape).first->second;
      buffers.output_addresses.push_back(tensor.data());
    }
    return buffers;
  }
};

Context::Context(std::shared_ptr<const EngineCore> core)
    : state_(std::make_unique<State>(std::move(core))) {
  if (const auto plans = state_->core->plans(); !plans.empty()) {
    state_->select(plans.front()->record.input_shapes);
  }
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

NamedTensors Context::run(const NamedTensors& inputs) {
  const Turn turn(state_->is_taken);
  return located(state_->core->origin(), [&] { return state_->run(inputs); });
}

std::optional<std::vector<Extents>> Context::output_shapes(std::span<const int64_t> sizes) {
  const Turn turn(state_->is_taken);
  return located(state_->core->origin(), [&] { return state_->output_shapes(sizes); });
}

void Context::set_input_shapes(const std::vector<Extents>& shapes) {
  const Turn turn(state_->is_taken);
  located(state_->core->origin(), [&] {
    state_->select(shapes);
    state_->executor(shapes.size(), plan().outputs.size());
  });
}

bool Context::is_ready_for(const std::vector<Extents>& shapes) const {
  return state_->ready != nullptr && state_->shapes == shapes;
}

const PlanInfo& Context::plan() const { return state_->info(); }

void Context::run(std::span<const void* const> inputs, std::span<void* const> outputs) {
  const Turn turn(state_->is_taken);
  state_->executor(inputs.size(), outputs.size()).run(inputs, outputs);
}

void Context::enqueue(std::span<const void* const> inputs, std::span<void* const> outputs,
                      void* stream) {
  const Turn turn(state_->is_taken);
  state_->executor(inputs.size(), outputs.size()).enqueue(inputs, outputs, stream);
}

Timing Context::benchmark(const NamedTensors& inputs, double seconds) {
  const Turn turn(state_->is_taken);
  const Buffers buffers = state_->prepare_to_time(inputs);
  Executor& executor = state_->executor(buffers);
  const auto time = [&](int count) {
    return executor.time(buffers.input_addresses, buffers.output_addresses, count);
  };
  const auto affordable = [&](double share, double microseconds) {
    return static_cast<int>(
        std::clamp(share * seconds * 1e6 / std::max(microseconds, 1.0), 3.0, 2000.0));
  };
  // The first runs warm the caches, and raise a GPU's clocks.
  const double rough = median(time(affordable(0.15, std::ranges::min(time(2)))));
  const std::vector<double> times = time(affordable(0.6, rough));
  std::vector<double> round_trips(affordable(0.25, rough));
  for (double& microseconds : round_trips) {
    const Stopwatch stopwatch;
    executor.run(buffers.input_addresses, buffers.output_addresses);
    microseconds = stopwatch.microseconds();
  }
  return {median(times),       quantile(times, 0.99), std::ranges::min(times),
          median(round_trips), count_of(times),       times};
}

std::vector<KernelTime> Context::profile(const NamedTensors& inputs) {
  const Turn turn(state_->is_taken);
  const Buffers buffers = state_->prepare_to_time(inputs);
  std::map<Precision, Peaks> known;
  for (const KernelInfo& kernel : plan().kernels) {
    if (!known.contains(kernel.precision)) {
      known[kernel.precision] = state_->core->backend().peaks(factors_of(kernel.precision));
    }
  }
  std::vector<KernelTime> times;
  for (const double microseconds :
       state_->executor(buffers).profile(buffers.input_addresses, buffers.output_addresses)) {
    const KernelInfo& kernel = plan().kernels[times.size()];
    const Peaks& peaks = known.at(kernel.precision);
    times.push_back({std::max(microseconds, 0.0),
                     std::max(kernel.operations / peaks.operations, kernel.bytes / peaks.bytes)});
  }
  return times;
}

}  // namespace tenon
