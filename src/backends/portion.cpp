#include "backends/portion.h"

#include <cstring>

namespace tenon {

Corner::Corner(DataType type, const Extents& dense, const Extents& padded)
    : dense_{static_cast<int64_t>(size_of(type))},
      padded_(dense_),
      bytes_(size_of(type) * product(dense)) {
  for (int axis = count_of(dense) - 1; axis >= 0; --axis) {
    if (dense_.back() == padded_.back() || dense[axis] == 1) {
      dense_.back() *= dense[axis];
      padded_.back() *= padded[axis];
    } else {
      dense_.push_back(dense[axis]);
      padded_.push_back(padded[axis]);
    }
  }
}

void Corner::for_each_block(const std::function<void(const Block&)>& visit) const {
  if (bytes_ == 0) {
    return;
  }
  const auto extent = [](const Extents& extents, std::size_t axis) {
    return axis < extents.size() ? static_cast<std::size_t>(extents[axis]) : 1;
  };
  Block block{0,
              0,
              extent(dense_, 0),
              extent(padded_, 0),
              extent(dense_, 1),
              extent(padded_, 1),
              extent(dense_, 2)};
  const std::size_t block_bytes = block.line_bytes * block.lines * block.planes;
  for (; block.dense_offset < bytes_; block.dense_offset += block_bytes) {
    std::size_t rest = block.dense_offset / block_bytes;
    std::size_t stride = block.padded_line_bytes * block.padded_lines * extent(padded_, 2);
    block.padded_offset = 0;
    for (std::size_t axis = 3; axis < dense_.size(); ++axis) {
      block.padded_offset += rest % dense_[axis] * stride;
      rest /= dense_[axis];
      stride *= padded_[axis];
    }
    visit(block);
  }
}

void Corner::for_each_line(
    const std::function<void(std::size_t, std::size_t, std::size_t)>& copy) const {
  for_each_block([&](const Block& block) {
    for (std::size_t line = 0; line < block.planes * block.lines; ++line) {
      const std::size_t padded_line = line / block.lines * block.padded_lines + line % block.lines;
      copy(block.dense_offset + line * block.line_bytes,
           block.padded_offset + padded_line * block.padded_line_bytes, block.line_bytes);
    }
  });
}

void Corner::pad(const std::byte* dense, std::byte* padded) const {
  for_each_line([&](std::size_t from, std::size_t to, std::size_t bytes) {
    std::memcpy(padded + to, dense + from, bytes);
  });
}

void Corner::trim(const std::byte* padded, std::byte* dense) const {
  for_each_line([&](std::size_t to, std::size_t from, std::size_t bytes) {
    std::memcpy(dense + to, padded + from, bytes);
  });
}

}  // namespace tenon
