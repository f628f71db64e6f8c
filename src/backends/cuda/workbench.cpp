#include <algorithm>

#include "backends/cuda/sequence.h"
#include "backends/cuda/setting.h"
#include "backends/cuda/workspace.h"
#include "base/stopwatch.h"

namespace tenon::cuda {
namespace {

class CudaWorkbench : public Workbench {
 public:
  explicit CudaWorkbench(Setting setting)
      : setting_(std::move(setting)),
        scope_(*setting_.device),
        workspace_(*setting_.device, *setting_.schedule),
        residency_(*setting_.device, *setting_.schedule, *setting_.weights) {}

  void prepare(std::span<const Candidate> candidates) override {
    std::vector<Candidate> fresh;
    std::ranges::copy_if(candidates, std::back_inserter(fresh), [&](const Candidate& candidate) {
      return !prepared_.contains(candidate);
    });
    std::vector<Launch> launches = setting_.launches(fresh);
    setting_.compiler.complete(launches, binaries_);
    for (std::size_t number = 0; number < fresh.size(); ++number) {
      prepared_.try_emplace(fresh[number], std::move(launches[number]));
    }
  }

  void keep_only(std::span<const Candidate> candidates) override {
    const std::set<Candidate> kept(candidates.begin(), candidates.end());
    std::erase_if(resident_, [&](const auto& entry) { return !kept.contains(entry.first); });
  }

  void run(const Candidate& candidate) override {
    const Sequence sequence = make_sequence({{&resident(candidate), 0}});
    sequence.launch(workspace_.stream());
    workspace_.synchronize();
  }

  // A chain of copies overlaps as the kernel would with its neighbours.
  double microseconds_alone(const Candidate& candidate) override {
    const auto time_chain = [&](int length, int launches) {
      std::vector<Step> steps;
      steps.reserve(length);
      for (int stage = 0; stage < length; ++stage) {
        steps.push_back({&resident(candidate), stage});
      }
      return std::ranges::min(make_sequence(steps).time(workspace_.stream(), launches)) / length;
    };
    constexpr double long_kernel_microseconds = 60;
    const double rough = time_chain(2, 1);
    return rough > long_kernel_microseconds ? std::min(rough, time_chain(2, 2)) : time_chain(16, 3);
  }

  double microseconds_together(const Selection& selection) override {
    const std::vector<Candidate> candidates = candidates_of(selection);
    prepare(candidates);
    std::vector<Step> steps;
    steps.reserve(candidates.size());
    for (const Candidate& candidate : candidates) {
      steps.push_back({&resident(candidate), setting_.schedule->kernels[candidate.kernel].stage});
    }
    constexpr double budget_microseconds = 3000;
    const auto launches =
        static_cast<int>(std::clamp(budget_microseconds / last_total_, 3.0, 15.0));
    last_total_ = median(make_sequence(steps).time(workspace_.stream(), launches));
    return last_total_;
  }

  Tensor read(int buffer) override {
    const Buffer& source = setting_.schedule->buffers[buffer];
    Tensor elements(source.type, {source.elements});
    workspace_.download(buffer, elements.data(), elements.byte_size());
    workspace_.synchronize();
    return elements;
  }

  void write(int buffer, const Tensor& elements) override {
    workspace_.upload(buffer, elements.data(), elements.byte_size());
    workspace_.synchronize();
  }

 private:
  const ResidentLaunch& resident(const Candidate& candidate) {
    if (!resident_.contains(candidate)) {
      prepare({&candidate, 1});
      resident_.emplace(candidate,
                        residency_.load(prepared_.at(candidate), setting_.compiler, binaries_));
    }
    return resident_.at(candidate);
  }

  Sequence make_sequence(std::vector<Step> steps) const {
    return {*setting_.device, setting_.target.has_overlap(), std::move(steps),
            workspace_.addresses()};
  }

  Setting setting_;
  Device::Scope scope_;
  Workspace workspace_;
  Residency residency_;
  Binaries binaries_;
  std::map<Candidate, Launch> prepared_;
  std::map<Candidate, ResidentLaunch> resident_;
  double last_total_ = 1000;
};

}  // namespace

std::unique_ptr<Workbench> make_cuda_workbench(Setting setting) {
  return std::make_unique<CudaWorkbench>(std::move(setting));
}

}  // namespace tenon::cuda
