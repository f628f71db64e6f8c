#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "backends/cpu/joins.h"
#include "backends/cpu/kernels/extensions.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/narrow_product.h"
#include "backends/cpu/peaks.h"
#include "backends/cpu/workbench.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"

namespace tenon::cpu {
namespace {

std::vector<CpuTactic> list_tactics(const Job& job) {
  std::vector<CpuTactic> tactics;
  if (const auto* const contraction = std::get_if<Contraction>(&job.kernel.problem)) {
    tactics = contraction_tactics(job, *contraction);
    std::ranges::move(narrow_tactics(job, *contraction), std::back_inserter(tactics));
  } else if (const auto* const stencil = std::get_if<Stencil>(&job.kernel.problem)) {
    tactics = stencil_tactics(job, *stencil);
  } else if (const auto* const pair = std::get_if<ContractionThenStencil>(&job.kernel.problem)) {
    tactics = ring_tactics(job, *pair);
  } else if (std::holds_alternative<Attention>(job.kernel.problem)) {
    tactics = attention_tactics(job);
  }
  std::ranges::stable_sort(tactics, {},
                           [](const CpuTactic& one) { return one.tactic.microseconds; });
  const double interpreted = tactics.empty() ? 1 : 20 * tactics.front().tactic.microseconds;
  tactics.push_back(
      {{std::string(general_tactic), interpreted}, [job] { return make_general_routine(job); }});
  return tactics;
}

class CpuPlan : public Plan, public std::enable_shared_from_this<CpuPlan> {
 public:
  CpuPlan(Setting setting, const Selection& selection) : setting_(std::move(setting)) {
    for (int kernel = 0; kernel < count_of(selection); ++kernel) {
      routines_.push_back(make_routine(setting_, {kernel, selection[kernel]}));
    }
    memory_ = join_neighbours(setting_, routines_);
  }

  std::unique_ptr<Executor> make_executor() const override;

  int64_t memory_bytes() const override {
    // The graph keeps each constant as it is, beside the packed copies.
    std::map<const void*, int64_t> weights;
    int64_t bytes = memory_->arena_bytes;
    for (const Buffer& buffer : memory_->buffers) {
      if (buffer.role == Buffer::Role::constant) {
        weights[buffer.data.data()] = buffer.bytes();
      } else if (buffer.role == Buffer::Role::input || buffer.role == Buffer::Role::output) {
        bytes += buffer.bytes();
      }
    }
    int64_t scratch = 0;
    for (const auto& routine : routines_) {
      if (routine != nullptr) {
        for (const Packed& packed : routine->weights()) {
          weights[packed->data()] = std::ssize(packed->bytes());
        }
        scratch = std::max(scratch, Machine::scratch_for(*routine));
      }
    }
    return std::ranges::fold_left(weights | std::views::values, bytes + scratch * setting_.threads,
                                  std::plus{});
  }

  const Setting& setting() const { return setting_; }
  const Routines& routines() const { return routines_; }
  const Schedule& memory() const { return *memory_; }

 private:
  Setting setting_;
  Routines routines_;
  std::shared_ptr<const Schedule> memory_;
};

class CpuExecutor : public Executor {
 public:
  explicit CpuExecutor(std::shared_ptr<const CpuPlan> plan)
      : plan_(std::move(plan)), machine_(plan_->memory(), plan_->setting().threads) {
    for (const auto& routine : plan_->routines()) {
      if (routine != nullptr) {
        machine_.make_room_for(*routine);
      }
    }
  }

  void use_portion(const Portion& portion) override {
    portion_ = portion;
    machine_.hold_edges(schedule());
    std::ranges::copy(std::as_bytes(std::span(portion.extents)),
                      machine_.address(schedule().input_count - 1));
  }

  void run(std::span<const void* const> inputs, std::span<void* const> outputs) override {
    if (portion_) {
      run_portion(*portion_, inputs, outputs);
      return;
    }
    int buffer = 0;
    for (const void* const input : inputs) {
      machine_.address(buffer++) = static_cast<std::byte*>(const_cast<void*>(input));
    }
    for (void* const output : outputs) {
      machine_.address(buffer++) = static_cast<std::byte*>(output);
    }
    run_kernels(0, count_of(plan_->routines()), schedule().repeats);
  }

  void enqueue(std::span<const void* const> inputs, std::span<void* const> outputs,
               void* /*stream*/) override {
    run(inputs, outputs);
  }

  std::vector<double> time(std::span<const void* const> inputs, std::span<void* const> outputs,
                           int count) override {
    std::vector<double> times(count);
    for (double& microseconds : times) {
      const Stopwatch stopwatch;
      run(inputs, outputs);
      microseconds = stopwatch.microseconds();
    }
    return times;
  }

  std::vector<double> profile(std::span<const void* const> inputs,
                              std::span<void* const> outputs) override {
    constexpr int runs = 9;
    run(inputs, outputs);
    const auto& routines = plan_->routines();
    std::vector<std::vector<double>> samples(routines.size());
    for (std::size_t step = 0; step < runs * routines.size(); ++step) {
      const Stopwatch stopwatch;
      run_kernel(static_cast<int>(step % routines.size()));
      samples[step % routines.size()].push_back(stopwatch.microseconds());
    }
    std::vector<double> times(routines.size());
    std::ranges::transform(samples, times.begin(), median);
    return times;
  }

 private:
  const Schedule& schedule() const { return *plan_->setting().schedule; }

  void run_portion(const Portion& portion, std::span<const void* const> inputs,
                   std::span<void* const> outputs) {
    for (int input = 0; input < count_of(inputs); ++input) {
      portion.inputs[input].pad(static_cast<const std::byte*>(inputs[input]),
                                machine_.address(input));
    }
    run_kernels(0, count_of(plan_->routines()), schedule().repeats);
    for (int output = 0; output < count_of(outputs); ++output) {
      portion.outputs[output].trim(machine_.address(schedule().input_count + output),
                                   static_cast<std::byte*>(outputs[output]));
    }
  }

  void run_kernel(int kernel) {
    const bool is_cut = portion_ && schedule().kernels[kernel].follows_batch;
    if (const auto& routine = plan_->routines()[kernel]) {
      machine_.run(*routine, is_cut ? portion_->share : Share{});
    }
  }

  void run_kernels(int first, int end, std::span<const Repeat> repeats) {
    const auto run_loop = [&](std::span<const Repeat> nest) {
      while (*machine_.address(nest.front().flag) != std::byte{0}) {
        run_kernels(nest.front().first, nest.front().end, nest.subspan(1));
      }
    };
    walk_kernels(first, end, repeats, [&](int kernel) { run_kernel(kernel); }, run_loop);
  }

  std::shared_ptr<const CpuPlan> plan_;
  Machine machine_;
  std::optional<Portion> portion_;
};

std::unique_ptr<Executor> CpuPlan::make_executor() const {
  return std::make_unique<CpuExecutor>(shared_from_this());
}

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads) {}

  std::string target() const override { return "cpu " + simd_.name; }
  std::string hardware() const override {
    return fmt::format("{}, {} thread{}", target(), threads_, threads_ == 1 ? "" : "s");
  }
  LoweringTarget lowering_target(const Narrowing& allowed) const override {
    const bool takes_bfloats =
        allowed.factors == DataType::bf16 &&
        std::ranges::any_of(multipliers_of(simd_, DataType::bf16), &Multiplier::beats_floats);
    return {.narrowing = takes_bfloats
                             ? Narrowing{DataType::f32, DataType::bf16, allowed.wide_nodes}
                             : Narrowing{},
            .multiplies_bytes = !simd_.narrow_loops().multipliers.empty(),
            .fuses_dominant_ops = true,
            // About the second-level cache of today's processors.
            .cache_bytes = int64_t{1} << 20};
  }

  Peaks peaks(DataType type) const override { return measure_peaks(simd_, type, threads_); }

  std::vector<Tactic> tactics(const Schedule& schedule, const Kernel& kernel) const override {
    std::vector<Tactic> tactics;
    for (const CpuTactic& one : list_tactics({simd_, schedule, kernel, threads_, *weights_})) {
      tactics.push_back(one.tactic);
    }
    return tactics;
  }

  std::unique_ptr<Workbench> make_workbench(
      std::shared_ptr<const Schedule> schedule) const override {
    return cpu::make_workbench(setting(std::move(schedule)));
  }

  std::shared_ptr<Plan> make_plan(std::shared_ptr<const Schedule> schedule,
                                  const Selection& selection,
                                  const Binaries& /*known*/) const override {
    return std::make_shared<CpuPlan>(setting(std::move(schedule)), selection);
  }

 private:
  Setting setting(std::shared_ptr<const Schedule> schedule) const {
    return {std::move(schedule), simd_, threads_, weights_};
  }

  Simd simd_ = best_simd();
  int threads_;
  std::shared_ptr<SharedWeights> weights_ = std::make_shared<SharedWeights>();
};

}  // namespace

std::unique_ptr<Routine> make_routine(const Setting& setting, const Candidate& candidate) {
  const Kernel& kernel = setting.schedule->kernels[candidate.kernel];
  const Job job{setting.simd, *setting.schedule, kernel, setting.threads, *setting.weights};
  for (const CpuTactic& one : list_tactics(job)) {
    if (one.tactic.name == candidate.tactic) {
      std::unique_ptr<Routine> routine = one.make();
      routine->set_brief(is_brief(kernel));
      return routine;
    }
  }
  fail_invariant("the selected tactic is one of the kernel's");
}

}  // namespace tenon::cpu

namespace tenon {

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads > 0 ? threads : available_cores());
}

}  // namespace tenon
