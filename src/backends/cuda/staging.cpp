#include "backends/cuda/staging.h"

#include <algorithm>

#include "backends/cuda/corners.h"

namespace tenon::cuda {
namespace {

/// One core copies at a fifth of the bus's speed, so large tensors get several.
constexpr std::size_t parallel_bytes = std::size_t{2} << 20;
constexpr int max_copy_threads = 6;
/// Each piece crosses the bus while the next is staged.
constexpr std::size_t min_piece_bytes = std::size_t{256} << 10;
constexpr std::size_t max_pieces = 8;

/// Below this, copying takes less time than asking the driver or starting a transfer.
constexpr std::size_t small_bytes = std::size_t{16} << 10;

/// The driver knows the place of host memory only if that is pinned.
bool is_pinned(const void* address) {
  const PointerAttribute attribute = PointerAttribute::place;
  MemoryPlace place = MemoryPlace::unknown;
  void* const answer = &place;
  check(driver().pointer_attributes(1, &attribute, &answer, address), "look up an address");
  return place == MemoryPlace::host;
}

bool goes_directly(const void* address, std::size_t bytes) {
  return bytes > small_bytes && is_pinned(address);
}

bool is_read(const Schedule& schedule, int buffer) {
  return std::ranges::any_of(schedule.kernels, [&](const Kernel& kernel) {
    return std::ranges::contains(kernel.reads(), buffer);
  });
}

}  // namespace

Staging::Staging(const Device& device, const Schedule& schedule, const Workspace& workspace)
    : schedule_(schedule), workspace_(workspace) {
  constexpr int max_mapped_outputs = 16;
  std::size_t largest = 0;
  for (int buffer = 0; buffer < schedule.input_count + schedule.output_count(); ++buffer) {
    const std::size_t bytes = schedule.buffers[buffer].bytes();
    pinned_.push_back(device.allocate_pinned(bytes));
    const bool is_mapped = buffer >= schedule.input_count && bytes <= small_bytes &&
                           schedule.output_count() <= max_mapped_outputs &&
                           !is_read(schedule, buffer);
    edges_.push_back(is_mapped ? pinned(buffer) : workspace.addresses()[buffer]);
    largest = std::max(largest, bytes);
  }
  pool_ = std::make_unique<ThreadPool>(
      largest >= parallel_bytes ? std::min(available_cores(), max_copy_threads) : 1);
}

void Staging::copy(std::byte* target, const std::byte* source, std::size_t bytes) {
  const std::size_t parts = bytes >= min_piece_bytes ? pool_->size() : 1;
  pool_->run(static_cast<int64_t>(parts), [&](std::size_t part, int) {
    const std::size_t first = bytes * part / parts;
    std::copy(source + first, source + bytes * (part + 1) / parts, target + first);
  });
}

void Staging::upload(std::span<const void* const> inputs, const Portion& portion) {
  for (int buffer = 0; buffer < count_of(inputs); ++buffer) {
    const auto* const source = static_cast<const std::byte*>(inputs[buffer]);
    const Corner& corner = portion.inputs[buffer];
    const std::size_t total = corner.bytes();
    if (!corner.is_start()) {
      pad(corner, source, MemoryPlace::host, edges_[buffer], workspace_.stream());
      continue;
    }
    if (goes_directly(source, total)) {
      workspace_.upload(buffer, source, total);
      continue;
    }
    const std::size_t pieces = std::clamp<std::size_t>(total / min_piece_bytes, 1, max_pieces);
    for (std::size_t piece = 0; piece < pieces; ++piece) {
      const std::size_t first = total * piece / pieces;
      const std::size_t length = total * (piece + 1) / pieces - first;
      copy(pinned(buffer) + first, source + first, length);
      workspace_.upload(buffer, pinned(buffer) + first, length, first);
    }
  }
}

void Staging::download(std::span<void* const> outputs, const Portion& portion,
                       std::span<void* const> edges) {
  const auto is_staged = [&](int output) {
    const Corner& corner = portion.outputs[output];
    return edges[schedule_.input_count + output] == pinned(schedule_.input_count + output) ||
           (corner.is_start() && !goes_directly(outputs[output], corner.bytes()));
  };
  for (int output = 0; output < count_of(outputs); ++output) {
    const int buffer = schedule_.input_count + output;
    const Corner& corner = portion.outputs[output];
    if (edges[buffer] == pinned(buffer)) {
      continue;
    }
    if (corner.is_start()) {
      workspace_.download(buffer, is_staged(output) ? pinned(buffer) : outputs[output],
                          corner.bytes());
    } else {
      trim(corner, edges[buffer], outputs[output], MemoryPlace::host, workspace_.stream());
    }
  }
  workspace_.synchronize();
  for (int output = 0; output < count_of(outputs); ++output) {
    const Corner& corner = portion.outputs[output];
    auto* const target = static_cast<std::byte*>(outputs[output]);
    if (is_staged(output) && corner.is_start()) {
      copy(target, pinned(schedule_.input_count + output), corner.bytes());
    } else if (is_staged(output)) {
      corner.trim(pinned(schedule_.input_count + output), target);
    }
  }
}

}  // namespace tenon::cuda
