#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "base/disk_cache.h"
#include "tenon/logger.h"

namespace tenon {

/// The kernels that differ only in where their data lies, and so take one tactic.
struct Choice {
  /// A digest of their signature.
  std::string key;
  std::vector<int> kernels;
  std::vector<Tactic> tactics;
  /// The place of the chosen one in `tactics`.
  int chosen = 0;
  /// How long the tuning that chose it was allowed to take; 0 if the cost model chose.
  double tuned_seconds = 0;

  /// Returns whether there is such a tactic, and it can run here.
  bool choose(const std::string& name);
  Candidate candidate(int tactic) const { return {kernels.front(), tactics[tactic].name}; }
};

/// Each starts with the cost model's best guess.
std::vector<Choice> find_choices(const Backend& backend, const Schedule& schedule);
Selection selection_of(const std::vector<Choice>& choices);

/// The timing cache: which tactic won on this hardware.
void recall_timings(std::vector<Choice>& choices, const Backend& backend, const DiskCache& cache,
                    const Logger& logger);
void remember_timings(const std::vector<Choice>& choices, const Backend& backend,
                      const DiskCache& cache);

}  // namespace tenon
