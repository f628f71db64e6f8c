// The general routine of each problem, for any element type and any operand programs.
#include <algorithm>

#include "backends/cpu/line_routine.h"
#include "base/overloaded.h"
#include "ir/plugin.h"

namespace tenon::cpu {
namespace {

class ScanRoutine : public LineRoutine {
 public:
  ScanRoutine(const Job& job, const Scanning& problem)
      : LineRoutine(job),
        combine_(scalar_loop(problem.combine, job.kernel.operands[0].type())),
        size_(size_of(job.kernel.operands[0].type())) {}

 private:
  void transform(const Line& line) const override {
    // The loop runs in order, so each step reads the total that the last one wrote.
    const std::array<const void*, 2> operands{line.elements, line.elements + size_};
    combine_(operands.data(), line.elements + size_, length() - 1);
  }

  ScalarLoop combine_;
  std::size_t size_;
};

/// One task, which the pool leaves to the calling thread.
class PluginRoutine : public Routine {
 public:
  PluginRoutine(const Kernel& kernel, const PluginCall& problem)
      : plugin_(problem.plugin), buffers_(plugin_buffers(kernel)) {
    if (!plugin_->instance().has_cpu()) {
      throw error("the plugin '{}' has no CPU function", plugin_->instance().spec().name)
          .hint("build the engine for a GPU")
          .in(describe(kernel.sources));
    }
    set_task_count(1);
    reserve(count_of(buffers_) * int64_t{sizeof(void*)});
  }

  void run(int64_t /*task*/, Addresses buffers, std::byte* scratch) const override {
    const std::span addresses(reinterpret_cast<void**>(scratch), buffers_.size());
    std::ranges::transform(buffers_, addresses.begin(), [&](int own) { return buffers[own]; });
    plugin_->run_cpu(addresses);
  }

 private:
  std::shared_ptr<const BoundPlugin> plugin_;
  std::vector<int> buffers_;
};

}  // namespace

std::unique_ptr<Routine> make_general_routine(const Job& job) {
  using Made = std::unique_ptr<Routine>;
  return std::visit(
      Overloaded{[&](const Pointwise&) { return make_pointwise_routine(job); },
                 [&](const Normalization& problem) { return make_normalize_routine(job, problem); },
                 [&](const Scanning& problem) -> Made {
                   return std::make_unique<ScanRoutine>(job, problem);
                 },
                 [&](const Sorting& problem) { return make_sort_routine(job, problem); },
                 [&](const Scattering& problem) { return make_scatter_routine(job, problem); },
                 [&](const Suppression& problem) { return make_suppress_routine(job, problem); },
                 [&](const PluginCall& problem) -> Made {
                   return std::make_unique<PluginRoutine>(job.kernel, problem);
                 },
                 [&](const Attention&) { return attention_tactics(job).front().make(); },
                 [&](const ContractionThenStencil& problem) {
                   return ring_tactics(job, problem).front().make();
                 },
                 [&](const auto&) { return make_summation_routine(job); }},
      job.kernel.problem);
}

}  // namespace tenon::cpu
