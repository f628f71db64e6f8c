#include <ranges>
#include <set>

#include "engine/leading_source.h"
#include "engine/tactic_check.h"
#include "verify/blame.h"
#include "verify/stores.h"

namespace tenon {
namespace {

/// The first wrong store among those that reach the output through no right one.
std::optional<StoreCheck> first_wrong_store(const PlanRun& run, const Mismatch& mismatch) {
  const Schedule& schedule = run.plan.schedule;
  std::map<std::pair<int, int>, StoreCheck> worst;
  for (const StoreCheck& check : check_stores(run)) {
    StoreCheck& known = worst.try_emplace({check.kernel, check.buffer}, check).first->second;
    known = check.error > known.error ? check : known;
  }
  std::optional<StoreCheck> first;
  std::set<int> suspects{schedule.input_count + mismatch.output};
  for (int kernel = count_of(schedule.kernels) - 1; kernel >= 0; --kernel) {
    for (const int buffer : schedule.kernels[kernel].writes()) {
      const auto check = worst.find({kernel, buffer});
      const bool is_checked = check != worst.end();
      if (!suspects.contains(buffer) || (is_checked && check->second.error <= mismatch.max_error)) {
        continue;
      }
      first = is_checked ? check->second : first;
      std::ranges::copy(schedule.kernels[kernel].reads(), std::inserter(suspects, suspects.end()));
    }
  }
  return first;
}

/// The first kernel up to `last` whose tactic disagrees with the general one, on the same operands.
std::optional<int> first_wrong_tactic(const PlanRun& run, int last, double max_error) {
  const std::string general(general_tactic);
  std::optional<int> first;
  step_through(run, [&](Workbench& workbench, const Candidate& candidate) {
    // On narrow types right tactics differ too, since the general one does not round the weights.
    const bool is_narrow = run.plan.schedule.kernels[candidate.kernel].factors != DataType::f32;
    const std::optional<double> tolerance = is_narrow ? std::nullopt : std::optional(max_error);
    if (!first && candidate.kernel <= last && candidate.tactic != general &&
        !agrees_with(workbench, run.plan.schedule, candidate, general, tolerance)) {
      first = candidate.kernel;
    }
    workbench.run(candidate);
  });
  return first;
}

}  // namespace

Fault blame_kernel(const Mismatch& mismatch) {
  const EngineCore& core = mismatch.core;
  const LoweredPlan plan = lower_plan(core.portable(), core.backend(), mismatch.plan.record, {});
  const std::vector<KernelInfo>& kernels = mismatch.plan.info.kernels;
  PlanRun run{plan, core.backend(), Selection(kernels.size()), mismatch.inputs};
  std::ranges::transform(kernels, run.selection.begin(), &KernelInfo::tactic);
  const auto fault_at = [&](int number, Fault::Cause cause, const std::string& reason) {
    const KernelInfo& kernel = kernels[number];
    return Fault{cause, kernel.tactic,
                 sources_with_leader_first(plan.schedule.kernels[number], SourceIndex(plan.graph)),
                 fmt::format("kernel {} ({}), with the tactic '{}', {}", number, kernel.description,
                             kernel.tactic, reason)};
  };

  const std::optional<StoreCheck> store = first_wrong_store(run, mismatch);
  const int last = store ? store->kernel : count_of(kernels);
  if (const std::optional<int> kernel = first_wrong_tactic(run, last, mismatch.max_error)) {
    return fault_at(*kernel, Fault::Cause::tactic, "disagrees with the general tactic");
  }
  if (!store) {
    return {.cause = Fault::Cause::unknown,
            .explanation =
                "no pass or kernel is wrong by itself. Small errors may add up, or the "
                "fault may lie in a loop, a plugin, or how the kernels are launched"};
  }
  const std::string finding =
      fmt::format("has an error of {:.3g}, on values up to {:.3g}", store->error, store->largest);
  if (const Precision precision = kernels[last].precision; precision != Precision::fp32) {
    return fault_at(last, Fault::Cause::precision,
                    fmt::format("{}. The general tactic does no better, so the likely cause is the "
                                "rounding or the range of {}",
                                finding, name_of(precision)));
  }
  return fault_at(last, Fault::Cause::lowering,
                  finding +
                      ". The general tactic does no better, so the cause is in that, in the "
                      "kernel's fusion or layout, or in rounding that the model magnifies");
}

}  // namespace tenon
