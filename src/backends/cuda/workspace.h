#pragma once

#include <vector>

#include "backends/cuda/device.h"
#include "ir/schedule.h"

namespace tenon::cuda {

/// A stream, and device memory for a schedule's inputs, outputs and arena. Needs a Device::Scope.
class Workspace {
 public:
  Workspace(const Device& device, const Schedule& schedule) : stream_(device.make_stream()) {
    const auto [offsets, end] = layout_of(schedule);
    memory_ = device.allocate(end);
    check(driver().fill(memory_.get(), 0, end, stream()), "clear its memory");
    synchronize();
    for (const int64_t offset : offsets) {
      addresses_.push_back(static_cast<std::byte*>(memory_.get()) + offset);
    }
  }

  struct Layout {
    /// Of each buffer.
    Extents offsets;
    int64_t bytes;
  };

  static Layout layout_of(const Schedule& schedule) {
    constexpr int64_t alignment = 256;
    Layout layout{.bytes = round_up(schedule.arena_bytes, alignment)};
    for (const Buffer& buffer : schedule.buffers) {
      const bool is_edge =
          buffer.role == Buffer::Role::input || buffer.role == Buffer::Role::output;
      layout.offsets.push_back(is_edge ? layout.bytes : buffer.arena_offset);
      layout.bytes += is_edge ? round_up(buffer.bytes(), alignment) : 0;
    }
    return layout;
  }

  Handle stream() const { return stream_.get(); }
  const std::vector<void*>& addresses() const { return addresses_; }

  void upload(int buffer, const void* source, std::size_t bytes, std::size_t offset = 0) const {
    check(driver().upload(static_cast<std::byte*>(addresses_[buffer]) + offset, source, bytes,
                          stream()),
          "take an input");
  }
  void download(int buffer, void* target, std::size_t bytes) const {
    check(driver().download(target, addresses_[buffer], bytes, stream()), "give an output");
  }
  void synchronize() const { check(driver().synchronize_stream(stream()), "finish a run"); }

 private:
  Resource stream_;
  Resource memory_;
  std::vector<void*> addresses_;
};

}  // namespace tenon::cuda
