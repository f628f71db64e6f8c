// What the engine asks of a device.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/portion.h"
#include "ir/schedule.h"

namespace tenon {

/// The tactic that every kernel has on every device, and that the others are checked against.
constexpr std::string_view general_tactic = "general";

/// One way to run a kernel.
struct Tactic {
  std::string name;
  /// The cost model's guess.
  double microseconds = 0;
  /// For a tactic that needs an optional library, which the first call opens. It is never the
  /// first.
  std::function<bool()> finds_library;

  bool can_run() const { return !finds_library || finds_library(); }
};

/// A kernel, by its place in the schedule, with one of its tactics.
struct Candidate {
  int kernel;
  std::string tactic;

  auto operator<=>(const Candidate&) const = default;
};

/// A tactic's name for each kernel.
using Selection = std::vector<std::string>;

inline std::vector<Candidate> candidates_of(const Selection& selection) {
  std::vector<Candidate> candidates;
  for (const std::string& tactic : selection) {
    candidates.push_back({count_of(candidates), tactic});
  }
  return candidates;
}

/// Compiled kernels, by a digest of their source.
using Binaries = std::map<std::string, std::string>;

/// The memory and the stream of one run at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  /// From now on callers give tensors that fill just this portion of the plan's.
  virtual void use_portion(const Portion& portion) = 0;

  /// Runs on host memory, and returns when the outputs are there.
  virtual void run(std::span<const void* const> inputs, std::span<void* const> outputs) = 0;
  /// Queues a run on the device's own memory.
  virtual void enqueue(std::span<const void* const> inputs, std::span<void* const> outputs,
                       void* stream) = 0;
  /// The microseconds of each of `count` runs, with the inputs already on the device.
  virtual std::vector<double> time(std::span<const void* const> inputs,
                                   std::span<void* const> outputs, int count) = 0;
  /// The microseconds that each kernel adds to a run.
  virtual std::vector<double> profile(std::span<const void* const> inputs,
                                      std::span<void* const> outputs) = 0;
};

/// A schedule with its tactics chosen, its code compiled and its weights packed. Immutable.
class Plan {
 public:
  virtual ~Plan() = default;

  virtual std::unique_ptr<Executor> make_executor() const = 0;
  virtual Binaries binaries() const { return {}; }
  /// What its weights and one executor take on the device.
  virtual int64_t memory_bytes() const = 0;
};

/// A schedule on a device, with buffers of its own, for the tuner to experiment on.
class Workbench {
 public:
  virtual ~Workbench() = default;

  /// Compiles, on all cores, what is not compiled yet.
  virtual void prepare(std::span<const Candidate> candidates) = 0;
  /// Frees what `prepare` and the runs have made for candidates other than these.
  virtual void keep_only(std::span<const Candidate> candidates) = 0;
  virtual void run(const Candidate& candidate) = 0;
  virtual double microseconds_alone(const Candidate& candidate) = 0;
  /// Runs all kernels in order.
  virtual double microseconds_together(const Selection& selection) = 0;
  virtual Tensor read(int buffer) = 0;
  virtual void write(int buffer, const Tensor& elements) = 0;
};

/// The most that a device does in a microsecond.
struct Peaks {
  double operations;
  double bytes;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// Names what plans are made for, such as "cpu AVX2" or "cuda sm_90 132".
  virtual std::string target() const = 0;
  /// Names the hardware that timings hold for. Empty if it is not here, so that nothing can run.
  virtual std::string hardware() const = 0;
  /// How to lower for it, with as much of the allowed narrowing as it gains from.
  virtual LoweringTarget lowering_target(const Narrowing& allowed) const = 0;

  /// For products of `type`. The hardware must be here.
  virtual Peaks peaks(DataType type) const = 0;

  /// The general tactic and the likeliest others, best guess first.
  virtual std::vector<Tactic> tactics(const Schedule& schedule, const Kernel& kernel) const = 0;
  virtual std::unique_ptr<Workbench> make_workbench(
      std::shared_ptr<const Schedule> schedule) const = 0;
  /// Compiles what `known` lacks.
  virtual std::shared_ptr<Plan> make_plan(std::shared_ptr<const Schedule> schedule,
                                          const Selection& selection,
                                          const Binaries& known) const = 0;
};

}  // namespace tenon
