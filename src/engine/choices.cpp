#include "engine/choices.h"

#include <algorithm>
#include <sstream>

#include "base/hash.h"
#include "base/log.h"
#include "base/thread_pool.h"

namespace tenon {
namespace {

std::string cache_key(const Backend& backend, const Choice& choice) {
  return fmt::format("timing {} {} {}", TENON_VERSION, backend.hardware(), choice.key);
}

}  // namespace

bool Choice::choose(const std::string& name) {
  const auto found = std::ranges::find(tactics, name, &Tactic::name);
  if (found == tactics.end() || !found->can_run()) {
    return false;
  }
  chosen = static_cast<int>(found - tactics.begin());
  return true;
}

std::vector<Choice> find_choices(const Backend& backend, const Schedule& schedule) {
  std::vector<Choice> choices;
  std::map<std::string, int> numbers;
  for (int kernel = 0; kernel < count_of(schedule.kernels); ++kernel) {
    const std::string key = digest(signature(schedule, schedule.kernels[kernel]));
    const auto [entry, is_new] = numbers.try_emplace(key, count_of(choices));
    if (is_new) {
      choices.push_back({key});
    }
    choices[entry->second].kernels.push_back(kernel);
  }
  parallel_for(count_of(choices), [&](int64_t number) {
    choices[number].tactics =
        backend.tactics(schedule, schedule.kernels[choices[number].kernels.front()]);
  });
  return choices;
}

Selection selection_of(const std::vector<Choice>& choices) {
  Selection selection;
  for (const Choice& choice : choices) {
    selection.resize(std::max<std::size_t>(selection.size(), choice.kernels.back() + 1));
    for (const int kernel : choice.kernels) {
      selection[kernel] = choice.tactics[choice.chosen].name;
    }
  }
  return selection;
}

void recall_timings(std::vector<Choice>& choices, const Backend& backend, const DiskCache& cache,
                    const Logger& logger) {
  for (Choice& choice : choices) {
    std::istringstream entry(cache.find(cache_key(backend, choice)).value_or(""));
    double seconds = 0;
    std::string name;
    if (entry >> seconds >> std::ws && std::getline(entry, name) && choice.choose(name)) {
      choice.tuned_seconds = seconds;
      log(logger, Severity::info, "kernel {}: '{}' is from the cache, which had {} s to tune",
          choice.kernels.front(), name, seconds);
    }
  }
}

void remember_timings(const std::vector<Choice>& choices, const Backend& backend,
                      const DiskCache& cache) {
  for (const Choice& choice : choices) {
    if (choice.tuned_seconds > 0) {
      cache.store(cache_key(backend, choice),
                  fmt::format("{} {}", choice.tuned_seconds, choice.tactics[choice.chosen].name));
    }
  }
}

}  // namespace tenon
