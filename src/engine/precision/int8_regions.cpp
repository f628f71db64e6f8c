// Two plans fuse differently, so their kernels cannot be compared one by one. A *region* is a set
// of the model's nodes that is made of whole kernels in both, its conversions included.
#include "engine/precision/int8_regions.h"

#include <algorithm>
#include <sstream>

#include "base/stopwatch.h"

#include "engine/internals.h"

namespace tenon {
namespace {

/// A smaller gain is not worth the error. It may also be a loss later, if it is owed to a neighbour
/// that keeps the core's float units busy.
constexpr double least_gain = 1.1;

struct Contender {
  std::vector<bool> layers;
  Context context;
  /// In each round, the time without INT8 over its own.
  std::vector<double> gains;
};

class Regions {
 public:
  void join(const Sources& nodes) {
    for (const std::string& node : nodes) {
      const int first = find(nodes.front());
      const int own = find(node);
      parents_[own] = first;
    }
  }

  int find(const std::string& node) {
    const auto [entry, is_new] = numbers_.try_emplace(node, count_of(parents_));
    parents_.insert(parents_.end(), is_new ? 1 : 0, entry->second);
    int region = entry->second;
    while (parents_[region] != region) {
      region = parents_[region] = parents_[parents_[region]];
    }
    return region;
  }

 private:
  std::map<std::string, int> numbers_;
  std::vector<int> parents_;
};

std::vector<bool> in_faster_regions(const std::vector<Sources>& layers, Context& without,
                                    Context& with, const NamedTensors& inputs) {
  Regions regions;
  for (const Context* const context : {&without, &with}) {
    for (const KernelInfo& kernel : context->plan().kernels) {
      regions.join(kernel.sources);
    }
  }
  std::map<int, double> gains;
  for (const auto& [context, sign] : {std::pair(&without, 1.0), std::pair(&with, -1.0)}) {
    const std::vector<KernelTime> times = context->profile(inputs);
    for (std::size_t number = 0; number < times.size(); ++number) {
      if (const Sources& nodes = context->plan().kernels[number].sources; !nodes.empty()) {
        gains[regions.find(nodes.front())] += sign * times[number].us;
      }
    }
  }
  std::vector<bool> faster;
  faster.reserve(layers.size());
  for (const Sources& nodes : layers) {
    faster.push_back(gains[regions.find(nodes.front())] > 0);
  }
  return faster;
}

/// The first contender has no INT8, and the others must beat it clearly in most rounds. A shared
/// machine changes speed from moment to moment, so only the times of one round are compared.
std::vector<bool> fastest_of(std::vector<Contender>& contenders, const NamedTensors& inputs,
                             double seconds) {
  constexpr int least_rounds = 3;
  constexpr int most_rounds = 11;
  constexpr double seconds_each = 0.01;
  const Stopwatch stopwatch;
  for (int round = 0; round < most_rounds; ++round) {
    if (round >= least_rounds && stopwatch.seconds() > seconds) {
      break;
    }
    const double without = contenders.front().context.benchmark(inputs, seconds_each).min_us;
    for (Contender& one : std::span(contenders).subspan(1)) {
      one.gains.push_back(without / one.context.benchmark(inputs, seconds_each).min_us);
    }
  }
  contenders.front().gains = {least_gain};
  for (Contender& one : contenders) {
    std::ranges::sort(one.gains);
  }
  const auto gain_in_over_two_thirds = [](const Contender& one) {
    return one.gains[(one.gains.size() - 1) / 3];
  };
  return std::ranges::max_element(contenders, {}, gain_in_over_two_thirds)->layers;
}

std::string cache_key(const EngineCore& core, const std::vector<Sources>& layers) {
  const PlanRecord& record = core.plans().front()->record;
  std::string key = fmt::format("int8 {} {} {}", TENON_VERSION, core.backend().hardware(), layers);
  for (const auto& choice : record.tactics) {
    key += choice.first;
  }
  return key;
}

}  // namespace

std::vector<bool> find_faster_in_int8(const std::vector<Sources>& layers,
                                      const MakeInt8Engine& make_engine, const PlanRequest& request,
                                      const NamedTensors& inputs, const DiskCache& cache) {
  const auto plan = [&](const std::vector<bool>& chosen) {
    const std::shared_ptr<const EngineCore> core = make_engine(chosen);
    core->plan(request);
    return core;
  };
  const std::vector<bool> all(layers.size(), true);
  const std::vector<bool> none(layers.size(), false);
  const std::shared_ptr<const EngineCore> whole = plan(all);
  const std::string key = cache_key(*whole, layers);
  std::istringstream entry(cache.find(key).value_or(""));
  double seconds = 0;
  if (std::string digits; entry >> seconds >> digits && seconds >= request.tune_seconds &&
                          digits.size() == layers.size()) {
    std::vector<bool> known;
    for (const char digit : digits) {
      known.push_back(digit == '1');
    }
    return known;
  }

  std::vector<Contender> contenders;
  contenders.push_back({none, Internals::engine_of(plan(none)).make_context()});
  contenders.push_back({all, Internals::engine_of(whole).make_context()});
  const std::vector<bool> some =
      in_faster_regions(layers, contenders[0].context, contenders[1].context, inputs);
  if (some != all && some != none) {
    contenders.push_back({some, Internals::engine_of(plan(some)).make_context()});
  }
  const std::vector<bool> fastest = fastest_of(contenders, inputs, request.tune_seconds);
  cache.store(key, fmt::format("{} {:d}", request.tune_seconds, fmt::join(fastest, "")));
  return fastest;
}

}  // namespace tenon
