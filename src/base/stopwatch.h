#pragma once

#include <algorithm>
#include <chrono>
#include <limits>
#include <vector>

namespace tenon {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  double microseconds() const { return seconds() * 1e6; }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// A shared machine only ever adds time, so the least of several runs is the steadiest figure.
template <typename Action>
double least_microseconds(int runs, const Action& action) {
  double least = std::numeric_limits<double>::infinity();
  // Noise matters little to an action that takes this long.
  constexpr double long_microseconds = 1e5;
  for (int run = 0; run < runs && (run == 0 || least < long_microseconds); ++run) {
    const Stopwatch stopwatch;
    action();
    least = std::min(least, stopwatch.microseconds());
  }
  return least;
}

/// The sample below which `fraction` of a non-empty set lies.
inline double quantile(std::vector<double> samples, double fraction) {
  std::ranges::sort(samples);
  const auto rank = static_cast<std::size_t>(fraction * static_cast<double>(samples.size()));
  return samples[std::min(rank, samples.size() - 1)];
}

inline double median(std::vector<double> samples) { return quantile(std::move(samples), 0.5); }

}  // namespace tenon
