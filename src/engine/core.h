#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "base/disk_cache.h"
#include "engine/choices.h"
#include "engine/engine_file.h"
#include "passes/pad_to_bounds.h"
#include "tenon/engine.h"

namespace tenon {

struct EnginePlan {
  PlanInfo info;
  PlanRecord record;
  std::shared_ptr<const Plan> plan;
  /// Empty unless sizes depend on data.
  SizeReport sizes;
  /// For a rung: the symbols that it leaves open, with their bounds, and a run's number of
  /// examples.
  Bindings open;
  Expr batch = 1;
  /// For a rung that has been narrowed to some shapes.
  std::optional<Portion> portion;
  bool is_improvised = false;
};

/// How a plan's tactics are to be chosen.
struct PlanRequest {
  std::vector<Extents> input_shapes;
  /// With 0, by the cost model and the timing cache.
  double tune_seconds = 0;
  /// To tune on, where they have the plan's shapes.
  std::vector<std::optional<Tensor>> samples;
  /// A saved plan to take them from instead.
  const PlanRecord* saved = nullptr;
  Capacities capacities;
  /// Whether the shapes are upper bounds, within the ranges.
  bool is_rung = false;
  /// Whether a run has brought the shapes. There may be no end of those, so their plans give way to
  /// newer ones.
  bool is_improvised = false;
};

/// A plan needs more than `RuntimeOptions::max_memory`.
class OverMemoryLimit : public Error {
 public:
  OverMemoryLimit(const std::vector<Extents>& input_shapes, int64_t needed, int64_t allowed);

  int64_t needed() const { return needed_; }

 private:
  int64_t needed_;
};

/// What an Engine is: a portable graph, a device, and the plans made for it so far.
class EngineCore {
 public:
  /// `origin` is the file that errors should name, if any.
  EngineCore(Portable portable, std::shared_ptr<const Backend> backend,
             const RuntimeOptions& options, std::string origin);

  const Portable& portable() const { return portable_; }
  const Backend& backend() const { return *backend_; }
  Device device() const { return device_; }
  const std::string& origin() const { return origin_; }
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const PrecisionReport& report() const { return report_; }
  void set_report(PrecisionReport report) { report_ = std::move(report); }

  /// The plan for the request's shapes, which is made and kept if there is none yet.
  std::shared_ptr<const EnginePlan> plan(const PlanRequest& request) const;
  /// The plan to run these shapes with: their own, else a rung that is narrowed to them, else a new
  /// one.
  std::shared_ptr<const EnginePlan> plan_to_run(const std::vector<Extents>& shapes) const;
  /// Whether that would need no new plan.
  bool has_plan_for(const std::vector<Extents>& shapes) const;
  std::vector<std::shared_ptr<const EnginePlan>> plans() const;

 private:
  EnginePlan make_plan(const PlanRequest& request) const;
  /// Goes back to the cost model's choices if only those are within the limit on memory.
  std::shared_ptr<const Plan> compile(const std::shared_ptr<const Schedule>& schedule,
                                      std::vector<Choice>& choices,
                                      const PlanRequest& request) const;

  Portable portable_;
  std::vector<TensorInfo> inputs_;
  PrecisionReport report_;
  std::shared_ptr<const Backend> backend_;
  Device device_;
  DiskCache cache_;
  Logger logger_;
  std::optional<int64_t> max_memory_;
  std::string origin_;
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<const EnginePlan>> plans_;
};

/// What a precision multiplies, and the other way round.
DataType factors_of(Precision precision);
Precision precision_of(DataType factors);
/// All that a precision allows, before the check.
Narrowing narrowing_for(Precision precision);

/// Rewrites a graph whose shapes are bound for a device, lowers it and plans its memory.
Schedule make_schedule(Graph& bound, const Backend& backend, const Narrowing& narrowing,
                       const Logger& logger);

/// The back end for `options.device`. `saved_target` is what an engine's plans were made for.
std::unique_ptr<Backend> open_backend(const RuntimeOptions& options,
                                      const std::string& saved_target = "");
DiskCache cache_of(const RuntimeOptions& options);

}  // namespace tenon
