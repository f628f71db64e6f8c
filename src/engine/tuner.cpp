#include "engine/tuner.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "engine/tactic_check.h"

namespace tenon {
namespace {

/// The share of the budget that is kept for the round in the whole graph.
constexpr double together_share = 0.1;
/// A tactic this much slower than the best, alone, may still win among its neighbours.
constexpr double contender_ratio = 1.4;

/// The share of the budget that the general kernels may take in the check.
constexpr double check_share = 0.15;

/// A choice that is being tuned.
struct Contest {
  Choice* choice;
  /// The time alone of the first few tactics.
  std::vector<double> microseconds;

  double best() const {
    return microseconds.empty() ? choice->tactics.front().microseconds
                                : std::ranges::min(microseconds);
  }
  /// Its part of a run.
  double weight() const { return best() * count_of(choice->kernels); }

  /// The timed tactics, fastest first.
  std::vector<int> ranking() const {
    std::vector<int> tactics = first_integers(count_of(microseconds));
    std::ranges::stable_sort(tactics, {}, [&](int tactic) { return microseconds[tactic]; });
    return tactics;
  }
};

struct Trial {
  Contest* contest;
  int tactic;
  double promise;

  Candidate candidate() const { return contest->choice->candidate(tactic); }
};

class Tuner {
 public:
  Tuner(std::vector<Choice>& choices, Workbench& workbench, const Schedule& schedule,
        double seconds, const Logger& logger)
      : choices_(choices),
        workbench_(workbench),
        schedule_(schedule),
        seconds_(seconds),
        logger_(logger) {
    for (Choice& choice : choices) {
      if (is_open(choice, seconds)) {
        contests_.push_back({&choice});
      }
    }
  }

  static bool is_open(const Choice& choice, double seconds) {
    return choice.tactics.size() > 1 && choice.tuned_seconds < seconds;
  }

  void run() {
    log_total("the cost model's choices");
    // The check compiles a kernel for each choice, as that first run did.
    check_seconds_ = stopwatch_.seconds();
    for (const Contest& contest : contests_) {
      const double estimate = general_estimate(*contest.choice);
      general_seconds_ += estimate <= general_allowance() ? estimate : 0;
    }
    time_alone();
    // The round in the whole graph starts by timing it a few times.
    if (seconds_left(0) > 6 * run_seconds_) {
      log_total("tactics timed alone");
      time_together();
      log_total("tactics timed in the whole graph");
    }
    check_winners();
    // Also those that time did not reach, or the same command would give another engine next time.
    for (const Contest& contest : contests_) {
      contest.choice->tuned_seconds = seconds_;
    }
  }

 private:
  /// Before a share of the budget, and the check, which are kept for the end.
  double seconds_left(double kept_share) const {
    const double elapsed = stopwatch_.seconds();
    report_progress(logger_, "timing kernels", std::min(elapsed / seconds_, 1.0));
    return (1 - kept_share) * seconds_ - check_seconds_ - general_seconds_ - elapsed;
  }

  double time_all() { return workbench_.microseconds_together(selection_of(choices_)); }

  void log_total(std::string_view how) {
    const double total = time_all();
    run_seconds_ = total / 1e6;
    log(logger_, Severity::info, "a run takes {:.1f} us with {} (after {:.1f} s)", total, how,
        stopwatch_.seconds());
  }

  /// In seconds, and with room for the cost model's error.
  static double general_estimate(const Choice& choice) {
    constexpr double margin = 3;
    return margin * std::ranges::find(choice.tactics, general_tactic, &Tactic::name)->microseconds /
           1e6;
  }

  double general_allowance() const { return check_share * seconds_ / count_of(contests_); }

  /// What to check a tactic against: the general one or, if that would take too long, the cost
  /// model's favourite among the others.
  std::string yardstick(const Choice& choice, int tactic) const {
    // A general kernel that takes next to no time costs no more than another would.
    const double left = std::max(seconds_ - stopwatch_.seconds(), general_allowance() / 10);
    return general_estimate(choice) <= std::min(general_allowance(), left)
               ? std::string(general_tactic)
               : choice.tactics[tactic == 0 ? 1 : 0].name;
  }

  void release_losers() { workbench_.keep_only(candidates_of(selection_of(choices_))); }

  /// The untimed tactics that promise most: those of heavy kernels, in the cost model's order.
  std::vector<Trial> next_trials(std::size_t count) {
    std::vector<Trial> trials;
    for (Contest& contest : contests_) {
      const std::vector<Tactic>& tactics = contest.choice->tactics;
      constexpr double hopeless = 4;
      for (int tactic = count_of(contest.microseconds); tactic < count_of(tactics); ++tactic) {
        if (tactics[tactic].microseconds > hopeless * tactics.front().microseconds) {
          break;
        }
        trials.push_back(
            {&contest, tactic,
             tactic == 0 ? HUGE_VAL : contest.weight() / (tactic * std::sqrt(tactic))});
      }
    }
    std::ranges::stable_sort(trials, std::greater{}, &Trial::promise);
    trials.resize(std::min(trials.size(), count));
    return trials;
  }

  void time_alone() {
    const int cores = available_cores();
    double seconds_each = check_seconds_ / std::max(count_of(choices_), cores);
    while (seconds_left(together_share) > cores * seconds_each) {
      // Half of what is left, in case these take longer than the last.
      const double affordable = seconds_left(together_share) / seconds_each / 2;
      const std::vector<Trial> trials =
          next_trials(static_cast<std::size_t>(std::clamp<double>(affordable, cores, 10 * cores)));
      if (trials.empty()) {
        return;
      }
      const Stopwatch wave;
      std::vector<Candidate> candidates(trials.size());
      std::ranges::transform(trials, candidates.begin(), &Trial::candidate);
      workbench_.prepare(candidates);

      for (const Trial& trial : trials) {
        if (seconds_left(0) < 0) {
          break;
        }
        const Candidate candidate = trial.candidate();
        const bool can_run = trial.contest->choice->tactics[trial.tactic].can_run();
        const double microseconds = can_run ? workbench_.microseconds_alone(candidate) : HUGE_VAL;
        trial.contest->microseconds.push_back(microseconds);
        trial.contest->choice->chosen = trial.contest->ranking().front();
        log(logger_, Severity::info, "kernel {}: '{}' takes {:.2f} us (estimated {:.2f})",
            candidate.kernel, candidate.tactic, microseconds,
            trial.contest->choice->tactics[trial.tactic].microseconds);
      }
      release_losers();
      // Each choice's first tactic was compiled already, and says little about the others.
      const auto compiled =
          std::ranges::count_if(trials, [](const Trial& trial) { return trial.tactic > 0; });
      if (compiled >= cores) {
        seconds_each = wave.seconds() / static_cast<double>(compiled);
      }
    }
  }

  void time_together() {
    std::vector<Trial> trials;
    for (Contest& contest : contests_) {
      for (const int tactic : contest.ranking()) {
        const double ratio = contest.microseconds[tactic] / contest.best();
        if (tactic != contest.choice->chosen && ratio < contender_ratio) {
          trials.push_back(
              {&contest, tactic, contest.weight() * std::pow(contender_ratio - ratio, 2)});
        }
      }
    }
    std::ranges::stable_sort(trials, std::greater{}, &Trial::promise);
    const std::vector<double> repeats{time_all(), time_all(), time_all()};
    double current = median(repeats);
    const double noise = (std::ranges::max(repeats) - std::ranges::min(repeats)) / 2;
    for (const Trial& trial : trials) {
      if (seconds_left(0) < 0) {
        break;
      }
      // A gain that noise could hide cannot be told from luck.
      if (trial.contest->weight() * (contender_ratio - 1) < noise) {
        continue;
      }
      int& chosen = trial.contest->choice->chosen;
      const int incumbent = std::exchange(chosen, trial.tactic);
      const double first = time_all();
      if (first >= current) {
        chosen = incumbent;
        continue;
      }
      // Clocks drift, so a win must hold against the incumbent measured just now.
      chosen = incumbent;
      current = time_all();
      chosen = trial.tactic;
      const double second = time_all();
      const bool wins = std::max(first, second) < current;
      chosen = wins ? trial.tactic : incumbent;
      current = wins ? second : current;
    }
    release_losers();
  }

  /// Walks through a run, so that each kernel is checked on the activations that it really gets.
  void check_winners() {
    report_progress(logger_, "checking kernels", std::min(stopwatch_.seconds() / seconds_, 1.0));
    std::map<int, Contest*> by_first_kernel;
    std::vector<Candidate> yardsticks;
    for (Contest& contest : contests_) {
      const Choice& choice = *contest.choice;
      // With no time to try others, the choice is the one that an untuned plan makes.
      if (!contest.microseconds.empty()) {
        by_first_kernel[choice.kernels.front()] = &contest;
        yardsticks.push_back({choice.kernels.front(), yardstick(choice, choice.chosen)});
      }
    }
    if (by_first_kernel.empty()) {
      return;
    }
    workbench_.prepare(yardsticks);
    Selection selection = selection_of(choices_);
    for (int kernel = 0; kernel < count_of(selection); ++kernel) {
      if (by_first_kernel.contains(kernel) && !check(*by_first_kernel.at(kernel))) {
        selection = selection_of(choices_);
      }
      workbench_.run({kernel, selection[kernel]});
    }
  }

  /// Returns whether the winner stands. If not, the next best that agrees takes its place.
  bool check(Contest& contest) {
    Choice& choice = *contest.choice;
    const int winner = choice.chosen;
    std::vector<int> order = contest.ranking();
    std::erase(order, winner);
    order.insert(order.begin(), winner);
    std::erase_if(order, [&](int tactic) { return !choice.tactics[tactic].can_run(); });
    for (const int tactic : order) {
      const Candidate candidate = choice.candidate(tactic);
      const std::string other = yardstick(choice, tactic);
      if (candidate.tactic == general_tactic ||
          agrees_with(workbench_, schedule_, candidate, other)) {
        choice.chosen = tactic;
        return tactic == winner;
      }
      log(logger_, Severity::warning, "{}: the tactic '{}' disagrees with '{}' and is not used",
          describe(schedule_.kernels[candidate.kernel].sources), candidate.tactic, other);
    }
    choice.choose(std::string(general_tactic));
    return false;
  }

  std::vector<Choice>& choices_;
  Workbench& workbench_;
  const Schedule& schedule_;
  double seconds_;
  /// Kept for the check: to compile and run its kernels, and for the slowness of general ones.
  double check_seconds_ = 0;
  double general_seconds_ = 0;
  double run_seconds_ = 0;
  const Logger& logger_;
  std::vector<Contest> contests_;
  Stopwatch stopwatch_;
};

}  // namespace

void tune(std::vector<Choice>& choices, const Backend& backend,
          const std::shared_ptr<const Schedule>& schedule, const std::vector<Tensor>& inputs,
          double seconds, const Logger& logger) {
  if (std::ranges::none_of(choices,
                           [&](const Choice& choice) { return Tuner::is_open(choice, seconds); })) {
    return;
  }
  const std::unique_ptr<Workbench> workbench = backend.make_workbench(schedule);
  for (int input = 0; input < count_of(inputs); ++input) {
    workbench->write(input, inputs[input]);
  }
  Tuner(choices, *workbench, *schedule, seconds, logger).run();
}

}  // namespace tenon
