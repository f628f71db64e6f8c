#include <algorithm>

#include "backends/cuda/corners.h"
#include "backends/cuda/library.h"
#include "backends/cuda/sequence.h"
#include "backends/cuda/setting.h"
#include "backends/cuda/staging.h"
#include "base/stopwatch.h"

namespace tenon::cuda {
namespace {

class CudaPlan : public Plan, public std::enable_shared_from_this<CudaPlan> {
 public:
  CudaPlan(Setting setting, const Selection& selection, Binaries known)
      : setting_(std::move(setting)), launches_(setting_.launches(candidates_of(selection))) {
    if (!setting_.schedule->repeats.empty()) {
      launches_.push_back(condition_launch());
    }
    setting_.compiler.complete(launches_, known);
    for (const Launch& launch : launches_) {
      binaries_.insert(known.extract(setting_.compiler.key_of(launch.source)));
    }
    if (setting_.device == nullptr) {
      return;
    }
    const Device::Scope scope(*setting_.device);
    Residency residency(*setting_.device, *setting_.schedule, *setting_.weights);
    for (const Launch& launch : launches_) {
      resident_.push_back(residency.load(launch, setting_.compiler, binaries_));
    }
  }

  std::unique_ptr<Executor> make_executor() const override;
  Binaries binaries() const override { return binaries_; }

  int64_t memory_bytes() const override {
    const Schedule& schedule = *setting_.schedule;
    int64_t bytes = Workspace::layout_of(schedule).bytes + constant_bytes(schedule, launches_);
    // The calls within one graph share their scratch memory, so this may be more than they take.
    for (const ResidentLaunch& resident : resident_) {
      bytes += resident.library ? static_cast<int64_t>(resident.library->scratch_bytes()) : 0;
    }
    return bytes;
  }

  const Setting& setting() const { return setting_; }

  std::vector<Step> steps() const {
    std::vector<Step> steps;
    steps.reserve(resident_.size());
    for (std::size_t kernel = 0; kernel < setting_.schedule->kernels.size(); ++kernel) {
      const Kernel& own = setting_.schedule->kernels[kernel];
      steps.push_back({&resident_[kernel], own.stage, own.follows_batch});
    }
    return steps;
  }

  Loops loops() const {
    const std::vector<Repeat>& repeats = setting_.schedule->repeats;
    return {repeats, repeats.empty() ? nullptr : resident_.back().function};
  }

 private:
  Setting setting_;
  /// One for each kernel, and then perhaps the one for loops' conditions.
  std::vector<Launch> launches_;
  Binaries binaries_;
  std::vector<ResidentLaunch> resident_;
};

/// The portion that is all of a schedule's inputs and outputs.
Portion whole_of(const Schedule& schedule) {
  Portion portion;
  for (int number = 0; number < schedule.input_count + schedule.output_count(); ++number) {
    const Buffer& buffer = schedule.buffers[number];
    (buffer.role == Buffer::Role::input ? portion.inputs : portion.outputs)
        .emplace_back(buffer.type, Extents{buffer.elements}, Extents{buffer.elements});
  }
  return portion;
}

class CudaExecutor : public Executor {
 public:
  explicit CudaExecutor(std::shared_ptr<const CudaPlan> plan)
      : plan_(std::move(plan)),
        device_(*plan_->setting().device),
        schedule_(*plan_->setting().schedule),
        workspace_(device_, schedule_),
        sequence_(device_, plan_->setting().target.has_overlap(), plan_->steps(),
                  workspace_.addresses(), plan_->loops()),
        staging_(device_, schedule_, workspace_),
        edges_(schedule_.input_count + schedule_.output_count()),
        portion_(whole_of(schedule_)) {}

  void use_portion(const Portion& portion) override {
    const Device::Scope scope(device_);
    portion_ = portion;
    has_new_extents_ = true;
    sequence_.set_share(portion.share);
  }

  void run(std::span<const void* const> inputs, std::span<void* const> outputs) override {
    const Device::Scope scope(device_);
    take_inputs(inputs, staging_.edges());
    sequence_.launch(workspace_.stream());
    staging_.download(outputs, portion_, staging_.edges());
  }

  void enqueue(std::span<const void* const> inputs, std::span<void* const> outputs,
               void* stream) override {
    if (!portion_.extents.empty()) {
      enqueue_portion(inputs, outputs, stream);
      return;
    }
    const auto after_inputs = std::ranges::transform(inputs, edges_.begin(), [](const void* input) {
                                return const_cast<void*>(input);
                              }).out;
    std::ranges::copy(outputs, after_inputs);
    constexpr std::uintptr_t alignment = 16;
    for (void* const address : edges_) {
      if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0) {
        throw error("the device buffer at {} is not aligned to {} bytes", address, alignment);
      }
    }
    const Device::Scope scope(device_);
    sequence_.move_buffers(edges_);
    sequence_.launch(stream);
  }

  std::vector<double> time(std::span<const void* const> inputs, std::span<void* const> outputs,
                           int count) override {
    const Device::Scope scope(device_);
    take_inputs(inputs, own_edges());
    std::vector<double> times = sequence_.time(workspace_.stream(), count);
    staging_.download(outputs, portion_, own_edges());
    return times;
  }

  // Kernels overlap, so a kernel's time is what a run that stops after it gains on one that stops
  // before.
  std::vector<double> profile(std::span<const void* const> inputs,
                              std::span<void* const> outputs) override {
    constexpr int runs = 15;
    time(inputs, outputs, runs);
    const Device::Scope scope(device_);
    const std::vector<Step> steps = plan_->steps();
    std::vector<double> times;
    double before = 0;
    for (auto last = steps.begin(); last != steps.end(); ++last) {
      Sequence start(device_, plan_->setting().target.has_overlap(), {steps.begin(), last + 1},
                     workspace_.addresses());
      start.set_share(portion_.share);
      const double total = median(start.time(workspace_.stream(), runs));
      times.push_back(total - std::exchange(before, total));
    }
    return times;
  }

 private:
  std::span<void* const> own_edges() const {
    return std::span(workspace_.addresses()).first(edges_.size());
  }

  void take_inputs(std::span<const void* const> inputs, std::span<void* const> edges) {
    sequence_.move_buffers(edges);
    send_extents(workspace_.stream());
    staging_.upload(inputs, portion_);
  }

  /// On the stream of the next run, since an earlier one may still be reading the old extents.
  void send_extents(Handle stream) {
    if (std::exchange(has_new_extents_, false)) {
      const auto bytes = std::as_bytes(std::span(portion_.extents));
      check(driver().upload(own_edges()[schedule_.input_count - 1], bytes.data(), bytes.size(),
                            stream),
            "take an input's shape");
    }
  }

  /// The caller's tensors are smaller than the kernels', so they are copied.
  void enqueue_portion(std::span<const void* const> inputs, std::span<void* const> outputs,
                       Handle stream) {
    const Device::Scope scope(device_);
    sequence_.move_buffers(own_edges());
    send_extents(stream);
    for (int input = 0; input < count_of(inputs); ++input) {
      pad(portion_.inputs[input], inputs[input], MemoryPlace::device, own_edges()[input], stream);
    }
    sequence_.launch(stream);
    for (int output = 0; output < count_of(outputs); ++output) {
      trim(portion_.outputs[output], own_edges()[schedule_.input_count + output], outputs[output],
           MemoryPlace::device, stream);
    }
  }

  std::shared_ptr<const CudaPlan> plan_;
  const Device& device_;
  const Schedule& schedule_;
  Workspace workspace_;
  Sequence sequence_;
  Staging staging_;
  /// The caller's inputs and then outputs.
  std::vector<void*> edges_;
  Portion portion_;
  bool has_new_extents_ = false;
};

std::unique_ptr<Executor> CudaPlan::make_executor() const {
  if (setting_.device == nullptr) {
    throw error("the engine was planned for sm_{} without a GPU, so it can only be saved",
                setting_.target.architecture);
  }
  const Device::Scope scope(*setting_.device);
  return std::make_unique<CudaExecutor>(shared_from_this());
}

}  // namespace

std::shared_ptr<Plan> make_cuda_plan(Setting setting, const Selection& selection,
                                     const Binaries& known) {
  return std::make_shared<CudaPlan>(std::move(setting), selection, known);
}

}  // namespace tenon::cuda
