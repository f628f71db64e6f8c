#include "engine/tactic_check.h"

#include <cmath>
#include <mutex>

#include "base/thread_pool.h"

namespace tenon {
namespace {

/// Totals over the elements that either tactic wrote. A buffer may also hold other tensors.
struct Difference {
  double squared_error = 0;
  double squared_size = 0;
  int64_t written = 0;
  /// Elements that are finite in one result only.
  int64_t overflowed = 0;
};

std::vector<double> part_of(const Tensor& tensor, int64_t first, int64_t count) {
  std::vector<double> values(count);
  convert_elements(tensor.type(), tensor.data() + first * size_of(tensor.type()), DataType::f64,
                   values.data(), count);
  return values;
}

Difference compare(const Tensor& before, const Tensor& expected, const Tensor& found) {
  constexpr int64_t chunk = 1 << 16;
  Difference total;
  std::mutex mutex;
  parallel_for(ceil_div(before.size(), chunk), [&](int64_t task) {
    const int64_t count = std::min(chunk, before.size() - task * chunk);
    const std::vector<double> old = part_of(before, task * chunk, count);
    const std::vector<double> right = part_of(expected, task * chunk, count);
    const std::vector<double> tried = part_of(found, task * chunk, count);
    Difference part;
    for (int64_t at = 0; at < count; ++at) {
      if (right[at] == old[at] && tried[at] == old[at]) {
        continue;
      }
      ++part.written;
      part.overflowed += std::isfinite(right[at]) != std::isfinite(tried[at]) ? 1 : 0;
      if (std::isfinite(right[at]) && std::isfinite(tried[at])) {
        part.squared_error += (tried[at] - right[at]) * (tried[at] - right[at]);
        part.squared_size += right[at] * right[at];
      }
    }
    const std::scoped_lock lock(mutex);
    total = {total.squared_error + part.squared_error, total.squared_size + part.squared_size,
             total.written + part.written, total.overflowed + part.overflowed};
  });
  return total;
}

}  // namespace

bool agrees_with(Workbench& workbench, const Schedule& schedule, const Candidate& candidate,
                 const std::string& yardstick, std::optional<double> max_error) {
  const std::vector<int> buffers = schedule.kernels[candidate.kernel].writes();
  std::vector<Tensor> before;
  before.reserve(buffers.size());
  for (const int buffer : buffers) {
    before.push_back(workbench.read(buffer));
  }
  const auto results_of = [&](const Candidate& one) {
    workbench.run(one);
    std::vector<Tensor> results;
    results.reserve(buffers.size());
    for (std::size_t number = 0; number < buffers.size(); ++number) {
      results.push_back(workbench.read(buffers[number]));
      workbench.write(buffers[number], before[number]);
    }
    return results;
  };
  const std::vector<Tensor> expected = results_of({candidate.kernel, yardstick});
  const std::vector<Tensor> found = results_of(candidate);

  for (std::size_t number = 0; number < buffers.size(); ++number) {
    // The general kernel multiplies unrounded weights, and a step in the epilogue, such as a
    // comparison, turns a last-digit difference into a whole one. A wrong kernel is far beyond
    // both.
    const DataType factors = schedule.kernels[candidate.kernel].factors;
    const bool exact_sums = (factors == DataType::f32 || factors == DataType::u8) &&
                            before[number].type() == DataType::f32;
    const double tolerance = max_error.value_or(exact_sums ? 1e-3 : 2e-2);
    const Difference difference = compare(before[number], expected[number], found[number]);
    if (difference.squared_error > tolerance * tolerance * difference.squared_size ||
        difference.overflowed > (exact_sums ? 0 : difference.written / 1000)) {
      return false;
    }
  }
  return true;
}

}  // namespace tenon
