#include "backends/cuda/device.h"

#include <algorithm>

namespace tenon::cuda {
namespace {

std::string text_of(const DriverApi& api, Status status) {
  const char* text = nullptr;
  api.error_text(status, &text);
  return text == nullptr ? fmt::format("error {}", status) : text;
}

}  // namespace

const DriverApi& driver() {
  static const DriverApi api = [] {
    const DriverApi opened;
    if (const Status status = opened.initialize(0); status != 0) {
      throw DeviceError(error("the NVIDIA driver cannot start: {}", text_of(opened, status)));
    }
    return opened;
  }();
  return api;
}

void check(Status status, std::string_view action) {
  if (status == out_of_memory) {
    throw DeviceError(error("out of GPU memory: cannot {}", action));
  }
  if (status != 0) {
    throw DeviceError(error("the GPU cannot {}: {}", action, text_of(driver(), status)));
  }
}

Device::Device(int ordinal) {
  int count = 0;
  check(driver().device_count(&count), "be counted");
  if (ordinal < 0 || ordinal >= count) {
    throw DeviceError(error("there is no GPU {}: this machine has {}", ordinal, count));
  }
  int device = 0;
  check(driver().device_at(&device, ordinal), "be found");
  const auto attribute = [&](DeviceAttribute wanted) {
    int value = 0;
    check(driver().device_attribute(&value, wanted, device), "describe itself");
    return value;
  };
  std::array<char, 256> name{};
  check(driver().device_name(name.data(), name.size(), device), "describe itself");
  name_ = name.data();
  int release = 0;
  check(driver().release(&release), "describe its driver");
  constexpr int cuda_13 = 13'000;
  target_ = {
      10 * attribute(DeviceAttribute::major_version) + attribute(DeviceAttribute::minor_version),
      attribute(DeviceAttribute::multiprocessors), release < cuda_13};
  if (target_.architecture < Target::oldest_architecture) {
    throw DeviceError(error("the {} is sm_{}, and Tenon needs sm_{} or later", name_,
                            target_.architecture, Target::oldest_architecture));
  }
  megahertz_ = attribute(DeviceAttribute::kilohertz) / 1000.0;
  // Memory moves data on both edges of its clock.
  bytes_per_microsecond_ = 2 * (attribute(DeviceAttribute::memory_kilohertz) / 1000.0) *
                           attribute(DeviceAttribute::bus_bits) / 8;
  // The context is kept until the process ends, as the CUDA runtime keeps it.
  check(driver().retain_context(&context_, device), "make a context");
}

Device::Scope::Scope(const Device& device) {
  check(driver().push_context(device.context_), "enter its context");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has opened the driver
Device::Scope::~Scope() {
  Handle left = nullptr;
  driver().pop_context(&left);
}

Resource Device::own(Handle handle, Status (*release)(Handle)) const {
  return {handle, [context = context_, release, &api = driver()](Handle owned) {
            Handle left = nullptr;
            api.push_context(context);
            release(owned);
            api.pop_context(&left);
          }};
}

Resource Device::allocate(std::size_t bytes) const {
  void* address = nullptr;
  check(driver().allocate(&address, std::max<std::size_t>(bytes, 1)),
        fmt::format("allocate {} bytes", bytes));
  return own(address, driver().free);
}

Resource Device::allocate_pinned(std::size_t bytes) const {
  void* address = nullptr;
  check(driver().allocate_pinned(&address, std::max<std::size_t>(bytes, 1)),
        fmt::format("pin {} bytes", bytes));
  return own(address, driver().free_pinned);
}

Resource Device::make_stream() const {
  constexpr unsigned non_blocking = 1;
  Handle stream = nullptr;
  check(driver().create_stream(&stream, non_blocking), "make a stream");
  return own(stream, driver().destroy_stream);
}

Resource Device::make_event() const {
  Handle event = nullptr;
  check(driver().create_event(&event, 0), "make an event");
  return own(event, driver().destroy_event);
}

}  // namespace tenon::cuda
