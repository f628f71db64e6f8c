#include "engine/builder.h"

#include <algorithm>

#include "backends/cuda/cuda_backend.h"
#include "base/log.h"
#include "engine/inputs.h"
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
  return std::ranges::count(declared, -1) == 0 ? std::optional(declared) : std::nullopt;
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
    if (std::ranges::find(ranges, name, &InputShape::name) != ranges.end()) {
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
  const auto learn = [&](const Shape& declared, const Extents& shape) {
    for (std::size_t axis = 0; axis < std::min(declared.size(), shape.size()); ++axis) {
      if (const Atom* const symbol = declared[axis].as_atom()) {
        known.try_emplace(symbol->name, shape[axis]);
      }
    }
  };
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    learn(inputs[number].shape(), shapes[number].value_or(Extents{}));
  }
  for (const InputShape& range : portable.ranges) {
    learn(inputs[find_input(input_infos(portable.graph), range.name)].shape(), range.highest);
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

/// The rungs that serve the ranges, and then a plan for each set of shapes that is named.
std::vector<PlanRequest> list_plans(const Portable& portable, const ShapeLists& lists) {
  const std::vector<TensorInfo> inputs = input_infos(portable.graph);
  std::vector<PlanRequest> plans;
  const auto add = [&](const std::vector<Extents>& shapes, bool is_rung) {
    if (std::ranges::none_of(plans, [&](const PlanRequest& plan) {
          return plan.input_shapes == shapes && plan.is_rung == is_rung;
        })) {
      plans.push_back({.input_shapes = shapes, .is_rung = is_rung});
    }
  };
  const auto named = [&](std::size_t plan) {
    std::vector<std::optional<Extents>> shapes;
    for (const std::vector<Extents>& list : lists) {
      shapes.push_back(list.empty() ? std::nullopt
                                    : std::optional(list[std::min(plan, list.size() - 1)]));
    }
    return shapes;
  };

  std::vector<std::optional<Extents>> top = named(0);
  std::size_t named_count = portable.ranges.empty() ? 1 : 0;
  for (const InputShape& range : portable.ranges) {
    top[find_input(inputs, range.name)] = range.highest;
    named_count = std::max(named_count, lists[find_input(inputs, range.name)].size());
  }
  if (const auto highest = complete(portable, top); highest && !portable.ranges.empty()) {
    // A rung leaves its extents open, so it would not show that the model forbids the highest.
    with_bindings(portable.graph, bind_inputs(portable, *highest));
    for (const std::vector<Extents>& bounds : ladder_for(portable, *highest)) {
      add(bounds, !open_symbols(portable, bounds).empty());
    }
  }
  for (const std::vector<Extents>& list : lists) {
    named_count = std::max(named_count, list.size() > 1 ? list.size() : 0);
  }
  for (std::size_t plan = 0; plan < named_count; ++plan) {
    if (const auto shapes = complete(portable, named(plan))) {
      add(*shapes, false);
    }
  }
  return plans;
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

std::shared_ptr<const EngineCore> build_core(Graph graph, const BuildOptions& options,
                                             std::string origin) {
  const Logger& logger = options.logger;
  log(logger, Severity::info, "import: {} nodes", graph.nodes().size());
  report_progress(logger, "optimising", 0);
  optimize(graph, logger);

  const std::vector<TensorInfo> inputs = input_infos(graph);
  const std::vector<std::optional<Tensor>> samples = arrange_inputs(inputs, options.samples);
  const ShapeLists lists = list_shapes(inputs, samples, options);
  auto core = std::make_shared<const EngineCore>(
      Portable{std::move(graph), options.precision, ranges_of(inputs, options)},
      backend_for(options), options, std::move(origin));

  std::vector<PlanRequest> requests = list_plans(core->portable(), lists);
  if (requests.empty()) {
    const auto unknown = std::ranges::find_if(lists, &std::vector<Extents>::empty) - lists.begin();
    log(logger, options.tune_seconds > 0 ? Severity::warning : Severity::info,
        "nothing is planned or tuned, since the shape of the input '{}' is not known",
        inputs.at(unknown).name);
  }
  for (PlanRequest& request : requests) {
    request.samples = samples;
    request.tune_seconds = options.tune_seconds / count_of(requests);
    try {
      core->plan(request);
    } catch (const Error& failure) {
      if (!request.is_rung) {
        throw;
      }
      log(logger, Severity::warning,
          "shapes up to {} cannot share a plan, so each is planned when it is first run: {}",
          request.input_shapes, failure.what());
    }
  }
  return core;
}

}  // namespace tenon
