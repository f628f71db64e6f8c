#include "backends/cuda/corners.h"

namespace tenon::cuda {
namespace {

BlockCopy::End end_at(const void* start, std::size_t offset, MemoryPlace place, std::size_t pitch,
                      std::size_t lines) {
  const void* const address = static_cast<const std::byte*>(start) + offset;
  return {.place = place,
          .host = place == MemoryPlace::host ? address : nullptr,
          .device = place == MemoryPlace::device ? address : nullptr,
          .pitch = pitch,
          .lines = lines};
}

void copy_blocks(const Corner& corner, const void* dense, MemoryPlace place, const void* padded,
                 bool pads, Handle stream) {
  corner.for_each_block([&](const Corner::Block& block) {
    const BlockCopy::End own =
        end_at(dense, block.dense_offset, place, block.line_bytes, block.lines);
    const BlockCopy::End room = end_at(padded, block.padded_offset, MemoryPlace::device,
                                       block.padded_line_bytes, block.padded_lines);
    const BlockCopy copy{pads ? own : room, pads ? room : own, block.line_bytes, block.lines,
                         block.planes};
    check(driver().copy_block(&copy, stream), "copy a tensor");
  });
}

}  // namespace

void pad(const Corner& corner, const void* dense, MemoryPlace place, void* padded, Handle stream) {
  copy_blocks(corner, dense, place, padded, true, stream);
}

void trim(const Corner& corner, const void* padded, void* dense, MemoryPlace place, Handle stream) {
  copy_blocks(corner, dense, place, padded, false, stream);
}

}  // namespace tenon::cuda
