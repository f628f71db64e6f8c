#include "backends/cuda/residency.h"

#include <bit>

namespace tenon::cuda {

namespace {

Tensor pack(const Tensor& original, const Packing& packing) {
  Tensor packed = load_everywhere(original, packing.program, packing.type);
  if (packing.split_run == 0) {
    return packed;
  }
  const auto split_pair = [run = packing.split_run](std::span<float> pair) {
    for (int64_t at = 0; at < run; ++at) {
      const auto high =
          std::bit_cast<float>((std::bit_cast<std::uint32_t>(pair[at]) + 0x1000U) & ~0x1fffU);
      pair[run + at] = pair[at] - high;
      pair[at] = high;
    }
  };
  for (int64_t first = 0; first < packed.size(); first += 2 * packing.split_run) {
    split_pair(packed.values<float>().subspan(first));
  }
  return packed;
}

/// How an argument wants its constant.
struct ConstantForm {
  const Tensor& original;
  const Program* load;
  DataType type;

  ConstantForm(const Schedule& schedule, const Argument& argument)
      : original(schedule.buffers[argument.buffer].data),
        load(argument.packing ? &argument.packing->program : nullptr),
        type(argument.packing ? argument.packing->type : original.type()) {}

  int64_t bytes() const {
    return (load != nullptr ? product(load->shape) : original.size()) *
           static_cast<int64_t>(size_of(type));
  }
};

}  // namespace

int64_t constant_bytes(const Schedule& schedule, std::span<const Launch> launches) {
  std::set<std::string> seen;
  int64_t bytes = 0;
  for (const Launch& launch : launches) {
    for (const Argument& argument : launch.arguments) {
      const ConstantForm form(schedule, argument);
      if (schedule.buffers[argument.buffer].role == Buffer::Role::constant &&
          seen.insert(SharedWeights::key_of(form.original, form.load, form.type)).second) {
        bytes += form.bytes();
      }
    }
  }
  return bytes;
}

void ResidentLaunch::find_pointers(std::span<void* const> addresses,
                                   std::vector<void*>& pointers) const {
  pointers.clear();
  for (const Argument& argument : launch->arguments) {
    void* const constant = constants[pointers.size()];
    void* const start = constant != nullptr ? constant : addresses[argument.buffer];
    pointers.push_back(static_cast<std::byte*>(start) + argument.byte_offset);
  }
}

Residency::Residency(const Device& device, const Schedule& schedule, SharedWeights& weights)
    : device_(device), schedule_(schedule), weights_(weights), stream_(device.make_stream()) {}

ResidentLaunch Residency::load(const Launch& launch, const Compiler& compiler,
                               const Binaries& binaries) {
  ResidentLaunch resident{.launch = &launch};
  if (launch.library) {
    resident.library = launch.library->open(device_);
  }
  if (!launch.source.empty()) {
    const std::string key = compiler.key_of(launch.source);
    load_function(resident, key, binaries.at(key));
  }
  for (const Argument& argument : launch.arguments) {
    if (schedule_.buffers[argument.buffer].role != Buffer::Role::constant) {
      resident.constants.push_back(nullptr);
      continue;
    }
    std::size_t bytes = 0;
    void* const start = resident.resources.emplace_back(constant(argument, bytes)).get();
    resident.constants.push_back(start);
    if (bytes > resident.weights.size()) {
      resident.weights = {static_cast<const std::byte*>(start), bytes};
    }
  }
  return resident;
}

void Residency::load_function(ResidentLaunch& resident, const std::string& key,
                              const std::string& binary) {
  const Resource& loaded = resident.resources.emplace_back(module(key, binary));
  check(driver().find_function(&resident.function, loaded.get(), "run_kernel"), "find a kernel");
  check(driver().set_function_attribute(resident.function,
                                        FunctionAttribute::max_dynamic_shared_bytes,
                                        resident.launch->shared_bytes),
        "give a kernel its shared memory");
  // Two kernels share a multiprocessor only if they agree on how much of its cache is shared
  // memory.
  check(driver().set_function_attribute(resident.function,
                                        FunctionAttribute::shared_carveout_percent, 100),
        "set a kernel's cache split");
}

Resource Residency::module(const std::string& key, const std::string& binary) {
  Resource module = modules_[key].lock();
  if (module == nullptr) {
    Handle handle = nullptr;
    check(driver().load_module(&handle, binary.c_str()), "load a kernel");
    modules_[key] = module = device_.own(handle, driver().unload_module);
  }
  return module;
}

Resource Residency::constant(const Argument& argument, std::size_t& bytes) {
  const ConstantForm form(schedule_, argument);
  bytes = form.bytes();
  return weights_.find_or_make(form.original, form.load, form.type, [&] {
    const Tensor data = argument.packing ? pack(form.original, *argument.packing) : form.original;
    Resource memory = device_.allocate(bytes);
    check(driver().upload(memory.get(), data.data(), bytes, stream_.get()), "take the weights");
    check(driver().synchronize_stream(stream_.get()), "take the weights");
    return memory;
  });
}

}  // namespace tenon::cuda
