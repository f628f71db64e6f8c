#include "backends/cpu/workbench.h"

#include <cmath>
#include <map>

#include "backends/cpu/machine.h"
#include "base/stopwatch.h"

namespace tenon::cpu {
namespace {

class CpuWorkbench : public Workbench {
 public:
  explicit CpuWorkbench(Setting setting)
      : setting_(std::move(setting)), machine_(*setting_.schedule, setting_.threads) {
    machine_.hold_edges(*setting_.schedule);
  }

  void prepare(std::span<const Candidate> /*candidates*/) override {}

  void keep_only(std::span<const Candidate> candidates) override {
    std::erase_if(routines_, [&](const auto& entry) {
      return !std::ranges::contains(candidates, entry.first);
    });
  }

  void run(const Candidate& candidate) override { machine_.run(routine(candidate)); }

  /// A core's speed halves and doubles with what its other thread does. So a kernel's later tactics
  /// take turns with its fastest so far, and their times are scaled to that one's.
  double microseconds_alone(const Candidate& candidate) override {
    const Routine& own = routine(candidate);
    weight_bytes_[candidate] =
        std::ranges::fold_left(own.weights(), 0.0, [](double sum, const Packed& one) {
          return sum + static_cast<double>(one->bytes().size());
        });
    const auto [entry, is_first] = leaders_.try_emplace(candidate.kernel, candidate);
    Leader& leader = entry->second;
    // A near tie goes to the cost model's favourite, which has fewer loads and so suffers less.
    constexpr double handicap = 1.03;
    const double microseconds =
        is_first ? least_microseconds(2, [&] { machine_.run(own); })
                 : handicap * leader.microseconds * time_ratio(own, routine(leader.candidate));
    if (microseconds < leader.microseconds) {
      leader = {candidate, microseconds};
    }
    return microseconds;
  }

  /// The sum of each kernel's least time in any run so far, so that a slow spell cannot count
  /// against the tactics in use. Infinite, without a run, if one of these tactics has no chance.
  double microseconds_together(const Selection& selection) override {
    std::vector<std::pair<const Routine*, double*>> steps;
    steps.reserve(selection.size());
    for (int kernel = 0; kernel < count_of(selection); ++kernel) {
      const Candidate candidate{kernel, selection[kernel]};
      if (is_beaten(candidate)) {
        return HUGE_VAL;
      }
      steps.emplace_back(&routine(candidate),
                         &least_in_runs_.try_emplace(candidate, HUGE_VAL).first->second);
    }
    double total = 0;
    for (const auto& [ready, least] : steps) {
      *least = std::min(*least, time_once(*ready));
      total += *least;
    }
    return total;
  }

  Tensor read(int buffer) override {
    const Buffer& source = setting_.schedule->buffers[buffer];
    return Tensor::from_bytes(source.type, {source.elements},
                              {machine_.address(buffer), static_cast<std::size_t>(source.bytes())});
  }

  void write(int buffer, const Tensor& elements) override {
    std::ranges::copy(elements.bytes(), machine_.address(buffer));
  }

 private:
  struct Leader {
    Candidate candidate;
    double microseconds = HUGE_VAL;
  };

  /// A whole run differs in that weights come from main memory. So a tactic that has lost alone can
  /// win there only with fewer of them, and runs take too long to try the others.
  bool is_beaten(const Candidate& candidate) const {
    const auto leader = leaders_.find(candidate.kernel);
    return leader != leaders_.end() && leader->second.candidate != candidate &&
           weight_bytes_.at(candidate) >= 0.9 * weight_bytes_.at(leader->second.candidate);
  }

  double time_once(const Routine& ready) {
    return least_microseconds(1, [&] { machine_.run(ready); });
  }

  double time_ratio(const Routine& own, const Routine& other) {
    constexpr std::size_t most_rounds = 9;
    std::vector<double> ratios;
    const Stopwatch stopwatch;
    // Long kernels are steadier, and get fewer rounds.
    const auto has_time = [&] { return stopwatch.seconds() < (ratios.size() < 3 ? 0.1 : 0.01); };
    while (ratios.empty() || (ratios.size() < most_rounds && has_time())) {
      const double others = time_once(other);
      ratios.push_back(time_once(own) / others);
    }
    return median(ratios);
  }

  const Routine& routine(const Candidate& candidate) {
    std::unique_ptr<Routine>& known = routines_[candidate];
    if (known == nullptr) {
      known = make_routine(setting_, candidate);
      machine_.make_room_for(*known);
    }
    return *known;
  }

  Setting setting_;
  Machine machine_;
  std::map<Candidate, std::unique_ptr<Routine>> routines_;
  std::map<int, Leader> leaders_;
  std::map<Candidate, double> weight_bytes_;
  std::map<Candidate, double> least_in_runs_;
};

}  // namespace

std::unique_ptr<Workbench> make_workbench(Setting setting) {
  return std::make_unique<CpuWorkbench>(std::move(setting));
}

}  // namespace tenon::cpu
