#include "engine/builder.h"

#include <algorithm>

#include "backends/cuda/cuda_backend.h"
#include "base/log.h"
#include "engine/inputs.h"
#include "engine/precision/check.h"
#include "engine/ranges.h"
#include "passes/passes.h"

namespace tenon {
namespace {

/// For each input, the shapes to plan for, in the order given.
using ShapeLists = std::vector<std::vector<Extents>>;

/// What a model declares, with a batch of 1 if that is all it leaves open.
std::optional<Extents> default_shape(Extents declared) {
  if (!declared.empty() && declared.front() < 0) {
    declared.front() = 1;
  }
  return !std::ranges::contains(declared, -1) ? std::optional(declared) : std::nullopt;
}

std::vector<InputShape> ranges_of(const std::vector<TensorInfo>& inputs,
                                  const BuildOptions& options) {
  std::vector<InputShape> ranges;
  for (const InputShape& given : options.shapes) {
    const std::string& name = inputs[find_input(inputs, given.name)].name;
    if (!std::ranges::equal(given.lowest, given.highest, std::less_equal{})) {
      throw error("the shapes of '{}' cannot range from {} to {}", name, given.lowest,
                  given.highest);
    }
    if (given.lowest == given.highest) {
      continue;
    }
    const Extents& declared = inputs[find_input(inputs, given.name)].shape;
    const auto allows = [](int64_t extent, int64_t wanted) {
      return extent < 0 || extent == wanted;
    };
    if (!std::ranges::equal(declared, given.lowest, allows) ||
        !std::ranges::equal(declared, given.highest, allows)) {
      throw error("the shapes of '{}' cannot range from {} to {}", name, given.lowest,
                  given.highest)
          .note(fmt::format("the model declares {}, where -1 is an open extent", declared));
    }
    if (std::ranges::contains(ranges, name, &InputShape::name)) {
      throw error("the input '{}' is given two ranges", name);
    }
    ranges.emplace_back(name, given.lowest, given.highest);
  }
  return ranges;
}

ShapeLists list_shapes(const std::vector<TensorInfo>& inputs,
                       const std::vector<std::optional<Tensor>>& samples,
                       const BuildOptions& options) {
  ShapeLists lists(inputs.size());
  for (const InputShape& given : options.shapes) {
    if (given.lowest == given.highest) {
      lists[find_input(inputs, given.name)].push_back(given.highest);
    }
  }
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    if (const std::optional<Tensor>& sample = samples[number]) {
      lists[number].push_back(sample->shape());
    }
  }
  // Another input's shape may well fix this one's batch, so a guess is safe only if all are
  // guesses.
  const bool may_guess =
      options.shapes.empty() && std::ranges::all_of(lists, &std::vector<Extents>::empty);
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    const std::optional<Extents> shape = default_shape(inputs[number].shape);
    if (lists[number].empty() && shape && (may_guess || *shape == inputs[number].shape)) {
      lists[number].push_back(*shape);
    }
  }
  return lists;
}

/// The shapes of one plan. An input that has none of its own takes what the others imply, or else
/// the highest of its range. Nothing if that leaves a shape unknown.
std::optional<std::vector<Extents>> complete(const Portable& portable,
                                             std::vector<std::optional<Extents>> shapes) {
  const std::vector<Value> inputs = portable.graph.inputs();
  Bindings known;
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    learn_extents(inputs[number].shape(), shapes[number].value_or(Extents{}), known);
  }
  for (const InputShape& range : portable.ranges) {
    learn_extents(inputs[find_input(input_infos(portable.graph), range.name)].shape(),
                  range.highest, known);
  }
  std::vector<Extents> all;
  for (const Value input : inputs) {
    const std::optional<Extents>& given = shapes[all.size()];
    const Shape implied = with_bindings(input.shape(), known);
    if (!given && !is_static(implied)) {
      return std::nullopt;
    }
    all.push_back(given ? *given : to_extents(implied));
  }
  return all;
}

/// Each input's shape in place `number` of its list, or else its last.
std::vector<std::optional<Extents>> named_shapes(const ShapeLists& lists, std::size_t number) {
  std::vector<std::optional<Extents>> shapes;
  for (const std::vector<Extents>& list : lists) {
    shapes.push_back(list.empty() ? std::nullopt
                                  : std::optional(list[std::min(number, list.size() - 1)]));
  }
  return shapes;
}

/// The plans that serve the ranges, highest first.
std::vector<PlanRequest> list_rungs(const Portable& portable, const ShapeLists& lists) {
  std::vector<std::optional<Extents>> top = named_shapes(lists, 0);
  for (const InputShape& range : portable.ranges) {
    top[find_input(input_infos(portable.graph), range.name)] = range.highest;
  }
  const std::optional<std::vector<Extents>> highest = complete(portable, top);
  if (portable.ranges.empty() || !highest) {
    return {};
  }
  // A rung leaves its extents open, so it would not show that the model forbids the highest.
  try {
    with_bindings(portable.graph, bind_inputs(portable, *highest));
  } catch (Error& failure) {
    failure.hint(
        fmt::format("the highest shapes of the ranges, {}, must suit the model", *highest));
    throw;
  }
  std::vector<PlanRequest> rungs;
  for (const std::vector<Extents>& bounds : ladder_for(portable, *highest)) {
    rungs.push_back({.input_shapes = bounds, .is_rung = !open_symbols(portable, bounds).empty()});
  }
  return rungs;
}

/// A plan for each set of shapes that is named. Beside a range, one shape for an input that has no
/// range only completes the range.
std::vector<PlanRequest> list_named_plans(const Portable& portable, const ShapeLists& lists) {
  std::size_t count = portable.ranges.empty() ? 1 : 0;
  for (const InputShape& range : portable.ranges) {
    count = std::max(count, lists[find_input(input_infos(portable.graph), range.name)].size());
  }
  for (const std::vector<Extents>& list : lists) {
    count = std::max(count, list.size() > 1 ? list.size() : 0);
  }
  std::vector<PlanRequest> plans;
  for (std::size_t number = 0; number < count; ++number) {
    const auto shapes = complete(portable, named_shapes(lists, number));
    if (shapes && !std::ranges::contains(plans, *shapes, &PlanRequest::input_shapes)) {
      plans.push_back({.input_shapes = *shapes});
    }
  }
  return plans;
}

/// The highest rung serves the whole range, so a lower one that the model forbids is no loss.
void plan_rung(const EngineCore& core, const PlanRequest& rung, bool is_highest,
               const Logger& logger) {
  try {
    core.plan(rung);
  } catch (const OverMemoryLimit&) {
    throw;
  } catch (const Error& failure) {
    log(logger, is_highest ? Severity::warning : Severity::info,
        "the shapes up to {} get no plan of their own{}: {}", rung.input_shapes,
        is_highest ? ", so each is planned when it is first run" : "", failure.what());
  }
}

std::unique_ptr<Backend> backend_for(const BuildOptions& options) {
  if (options.architecture.empty()) {
    return open_backend(options);
  }
  if (options.device.kind == Device::Kind::cpu) {
    throw error("the architecture {} is a GPU's, but the device is the CPU", options.architecture);
  }
  return make_cuda_backend({std::nullopt, options.architecture, cache_of(options)});
}

}  // namespace

BuildOptions with_first_sample(BuildOptions options) {
  if (options.samples.empty() && options.shapes.empty() && !options.more_samples.empty()) {
    options.samples = std::move(options.more_samples.front());
    options.more_samples.erase(options.more_samples.begin());
  }
  return options;
}

std::shared_ptr<const EngineCore> build_core(Graph graph, const BuildOptions& options,
                                             const std::string& origin) {
  const Logger& logger = options.logger;
  log(logger, Severity::info, "import: {} nodes", graph.nodes().size());
  report_progress(logger, "optimising", 0);
  optimize(graph, logger);

  const std::vector<TensorInfo> inputs = input_infos(graph);
  const std::vector<std::optional<Tensor>> samples = arrange_inputs(inputs, options.samples);
  const ShapeLists lists = list_shapes(inputs, samples, options);
  Portable exact{std::move(graph), ranges_of(inputs, options)};
  const std::shared_ptr<const Backend> backend = backend_for(options);

  std::vector<PlanRequest> requests = list_rungs(exact, lists);
  const int rungs = count_of(requests);
  std::ranges::move(list_named_plans(exact, lists), std::back_inserter(requests));
  if (requests.empty()) {
    const auto unknown = std::ranges::find_if(lists, &std::vector<Extents>::empty) - lists.begin();
    log(logger, options.tune_seconds > 0 ? Severity::warning : Severity::info,
        "nothing is planned or tuned, since the shape of the input '{}' is not known",
        inputs.at(unknown).name);
  }
  const auto plan_engine = [&](Graph chosen, Narrowing narrowing, double tune_seconds) {
    auto core = std::make_shared<EngineCore>(
        Portable{std::move(chosen), exact.ranges, std::move(narrowing)}, backend, options, origin);
    // A refusal gives the most that any plan needs, so the others are still made, without tuning.
    std::optional<OverMemoryLimit> refusal;
    for (int number = 0; number < count_of(requests); ++number) {
      PlanRequest& request = requests[number];
      request.samples = samples;
      request.tune_seconds = refusal ? 0 : tune_seconds / count_of(requests);
      try {
        if (number < rungs) {
          plan_rung(*core, request, number == 0, logger);
        } else {
          core->plan(request);
        }
      } catch (const OverMemoryLimit& over) {
        refusal = refusal && refusal->needed() >= over.needed() ? *refusal : over;
      }
    }
    if (refusal) {
      throw OverMemoryLimit(*refusal);
    }
    return core;
  };
  if (options.precision == Precision::fp32) {
    return plan_engine(std::move(exact.graph), {}, options.tune_seconds);
  }
  const PlannedShapes planned =
      requests.empty() ? PlannedShapes{}
                       : PlannedShapes{requests.front().input_shapes, requests.back().input_shapes};
  std::shared_ptr<const EngineCore> core =
      build_checked(std::move(exact.graph), backend, options, planned, plan_engine);
  log(logger, Severity::info, "{}", core->report().text());
  return core;
}

}  // namespace tenon
