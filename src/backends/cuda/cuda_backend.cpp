#include "backends/cuda/cuda_backend.h"

#include <algorithm>
#include <mutex>

#include "backends/cuda/setting.h"
#include "base/thread_pool.h"

namespace tenon::cuda {
namespace {

constexpr std::string_view portable_suffix = " ptx";

bool opens_library(const Device& device, const Launch& launch) {
  try {
    const Device::Scope scope(device);
    return launch.library && launch.library->open(device) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(const CudaOptions& options)
      : device_(options.ordinal ? std::make_shared<const Device>(*options.ordinal) : nullptr),
        target_(options.target.empty() ? device_->target() : Target::parse(options.target)),
        portable_(device_ == nullptr || options.target.ends_with(portable_suffix)),
        cache_(options.cache) {
    if (device_ == nullptr) {
      return;
    }
    const int own = device_->target().architecture;
    const bool compiles_forward = portable_ && !target_.has_warpgroup_products();
    if (target_.architecture > own || (target_.architecture < own && !compiles_forward)) {
      target_ = device_->target();
      portable_ = false;
    }
    target_.has_old_driver = device_->target().has_old_driver;
  }

  std::string target() const override {
    return fmt::format("{}{}", target_.name(), portable_ ? portable_suffix : "");
  }
  std::string hardware() const override {
    return device_ == nullptr ? ""
                              : fmt::format("{}, sm_{}", device_->name(), target_.architecture);
  }
  LoweringTarget lowering_target(const Narrowing& allowed) const override {
    // BF16 and the products of bytes that we use came with TF32.
    const bool has_type = allowed.factors == DataType::f16 || target_.has_tf32();
    return {.narrowing = has_type ? allowed : Narrowing{},
            .multiplies_bytes = target_.has_tf32(),
            .fuses_into_images = true,
            .runs_side_by_side = true,
            .fuses_dominant_ops = has_type,
            .has_tensor_cores = has_type,
            .has_clusters = target_.has_overlap()};
  }

  Peaks peaks(DataType type) const override {
    if (device_ == nullptr) {
      throw error("the engine was planned without a GPU, so it can only be saved");
    }
    const Target& own = device_->target();
    // A product of floats is three of TF32, each at half the rate.
    const double products = type == DataType::f32 ? 3 : 1;
    const double per_cycle =
        own.half_operations_per_cycle() * 2 / products / static_cast<double>(size_of(type));
    return {per_cycle * own.multiprocessors * device_->megahertz(),
            device_->bytes_per_microsecond()};
  }

  std::vector<Tactic> tactics(const Schedule& schedule, const Kernel& kernel) const override {
    std::vector<Tactic> tactics;
    for (const CudaTactic& one : list_tactics({target_, schedule, kernel})) {
      tactics.push_back(one.tactic);
      if (one.needs_library) {
        tactics.back().finds_library = [device = device_, make = one.make] {
          return device != nullptr && opens_library(*device, make());
        };
      }
    }
    return tactics;
  }

  std::unique_ptr<Workbench> make_workbench(
      std::shared_ptr<const Schedule> schedule) const override {
    return make_cuda_workbench(setting(std::move(schedule)));
  }

  std::shared_ptr<Plan> make_plan(std::shared_ptr<const Schedule> schedule,
                                  const Selection& selection,
                                  const Binaries& known) const override {
    return make_cuda_plan(setting(std::move(schedule)), selection, known);
  }

 private:
  Setting setting(std::shared_ptr<const Schedule> schedule) const {
    return {std::move(schedule), target_, Compiler(target_, portable_, cache_), device_, weights_};
  }

  std::shared_ptr<const Device> device_;
  Target target_;
  bool portable_;
  DiskCache cache_;
  std::shared_ptr<SharedWeights> weights_ = std::make_shared<SharedWeights>();
};

}  // namespace

std::vector<Launch> Setting::launches(std::span<const Candidate> candidates) const {
  std::map<int, std::vector<std::size_t>> by_kernel;
  for (std::size_t number = 0; number < candidates.size(); ++number) {
    by_kernel[candidates[number].kernel].push_back(number);
  }
  const std::vector<std::pair<int, std::vector<std::size_t>>> jobs(by_kernel.begin(),
                                                                   by_kernel.end());
  std::vector<Launch> made(candidates.size());
  parallel_for(count_of(jobs), [&](int64_t job) {
    const auto& [kernel, numbers] = jobs[job];
    const std::vector<CudaTactic> tactics =
        list_tactics({target, *schedule, schedule->kernels[kernel]});
    for (const std::size_t number : numbers) {
      const auto found = std::ranges::find(tactics, candidates[number].tactic,
                                           [](const CudaTactic& one) { return one.tactic.name; });
      ensure(found != tactics.end(), "the selected tactic is one of the kernel's");
      made[number] = found->make();
    }
  });
  return made;
}

}  // namespace tenon::cuda

namespace tenon {

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options) {
  return std::make_unique<cuda::CudaBackend>(options);
}

bool has_gpu() {
  try {
    int count = 0;
    return cuda::driver().device_count(&count) == 0 && count > 0;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace tenon
