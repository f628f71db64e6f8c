#include <algorithm>
#include <numeric>

#include "backends/cuda/launch.h"
#include "base/overloaded.h"

namespace tenon::cuda {
namespace {

using Family = std::vector<CudaTactic>;

/// From 0 to 1.
double resemblance(const CudaTactic& left, const CudaTactic& right) {
  // A general tactic has no traits, even where its family's others do.
  if (left.traits.empty() || right.traits.empty()) {
    return 0.5;
  }
  const double shared = std::inner_product(left.traits.begin(), left.traits.end(),
                                           right.traits.begin(), 0.0, std::plus{}, std::equal_to{});
  return shared / count_of(left.traits);
}

/// A cost model errs alike for like tactics. So each pick handicaps those that resemble it, and the
/// first few to be timed differ from one another, and come from every plausible family.
std::vector<CudaTactic> pick_varied(const std::vector<Family>& families) {
  constexpr std::size_t max_tactics = 48;
  constexpr double hopeless = 3.5;
  struct Entry {
    const Family* family;
    const CudaTactic* tactic;
    double priority;
  };
  std::vector<Entry> entries;
  for (const Family& family : families) {
    for (const CudaTactic& one : family) {
      entries.push_back({&family, &one, one.tactic.microseconds});
    }
  }
  std::vector<CudaTactic> picked;
  while (!entries.empty() && picked.size() < max_tactics) {
    const auto best = std::ranges::min_element(entries, {}, &Entry::priority);
    const Entry chosen = *best;
    if (!picked.empty() && chosen.priority > hopeless * picked.front().tactic.microseconds) {
      break;
    }
    picked.push_back(*chosen.tactic);
    entries.erase(best);
    for (Entry& entry : entries) {
      if (entry.family == chosen.family) {
        const double likeness = resemblance(*entry.tactic, *chosen.tactic);
        entry.priority += entry.tactic->tactic.microseconds * (0.01 + 0.12 * likeness * likeness);
      }
    }
  }
  return picked;
}

/// Only timing may choose a library, since an engine then needs it. So they come after our best.
void add_libraries(const Job& job, const Contraction& problem, std::vector<CudaTactic>& tactics) {
  constexpr double hopeless = 1.5;
  constexpr std::size_t spacing = 3;
  std::size_t place = 0;
  for (CudaTactic& one : library_tactics(job, problem)) {
    if (one.tactic.microseconds < hopeless * tactics.front().tactic.microseconds) {
      place = std::min(place + spacing, tactics.size());
      one.needs_library = true;
      tactics.insert(tactics.begin() + static_cast<std::ptrdiff_t>(place), std::move(one));
    }
  }
}

CudaTactic plugin_tactic(const Job& job, const PluginCall& problem) {
  Launch launch{.plugin = PluginPart{problem.plugin, count_of(job.kernel.operands)}};
  for (const int buffer : plugin_buffers(job.kernel)) {
    launch.arguments.push_back({buffer});
    launch.plugin->bytes.push_back(job.schedule.buffers[buffer].bytes());
  }
  return {{std::string(general_tactic), 1}, [launch] { return launch; }};
}

}  // namespace

std::vector<CudaTactic> list_tactics(const Job& job) {
  using Families = std::vector<Family>;
  const Families families = std::visit(
      Overloaded{
          [&](const Contraction& problem) {
            return Families{general_tactics(job), patch_tactics(job, problem),
                            tiled_tactics(job, problem), streamed_tactics(job, problem)};
          },
          [&](const Stencil& problem) {
            return Families{general_tactics(job), stencil_tactics(job, problem)};
          },
          [&](const Attention& problem) { return Families{attention_tactics(job, problem)}; },
          [&](const SqueezeExcite& problem) {
            return Families{squeeze_excite_tactics(job, problem)};
          },
          [&](const ContractionThenStencil& problem) {
            return Families{chain_tactics(job, problem)};
          },
          [&](const PluginCall& problem) { return Families{Family{plugin_tactic(job, problem)}}; },
          [&](const auto& problem) {
            if constexpr (requires { selection_tactic(job, problem); }) {
              return Families{Family{selection_tactic(job, problem)}};
            } else {
              return Families{general_tactics(job)};
            }
          }},
      job.kernel.problem);

  std::vector<CudaTactic> tactics = pick_varied(families);
  if (const auto* const problem = std::get_if<Contraction>(&job.kernel.problem)) {
    add_libraries(job, *problem, tactics);
  }
  if (std::ranges::none_of(tactics,
                           [](const auto& one) { return one.tactic.name == general_tactic; })) {
    tactics.push_back(families.front().front());
  }
  return tactics;
}

}  // namespace tenon::cuda
