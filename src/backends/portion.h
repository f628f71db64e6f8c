// A plan for a range of shapes has room for the highest. A run fills a portion of that room.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "base/numbers.h"
#include "tenon/tensor.h"

namespace tenon {

/// How many of a plan's examples a run has. Kernels that follow the batch leave out the others.
struct Share {
  int64_t used = 1;
  int64_t room = 1;

  /// The first of `count` equal steps that cover the share.
  int64_t of(int64_t count) const { return ceil_div(count * used, room); }
  bool operator==(const Share&) const = default;
};

/// A dense tensor whose elements come first along each axis of a larger one.
class Corner {
 public:
  /// Lines of bytes that lie end to end in the dense tensor, and are spaced in the larger.
  struct Block {
    std::size_t dense_offset;
    std::size_t padded_offset;
    std::size_t line_bytes;
    std::size_t padded_line_bytes;
    std::size_t lines;
    std::size_t padded_lines;
    std::size_t planes;
  };

  Corner(DataType type, const Extents& dense, const Extents& padded);

  std::size_t bytes() const { return bytes_; }
  /// Whether the dense tensor is simply the start of the larger.
  bool is_start() const { return bytes_ == 0 || dense_.size() == 1; }

  void for_each_block(const std::function<void(const Block&)>& visit) const;
  void pad(const std::byte* dense, std::byte* padded) const;
  void trim(const std::byte* padded, std::byte* dense) const;

 private:
  /// Calls `copy(dense offset, padded offset, bytes)`.
  void for_each_line(const std::function<void(std::size_t, std::size_t, std::size_t)>& copy) const;

  /// From the innermost axis outward, counting that in bytes. Full axes are merged with the next.
  Extents dense_;
  Extents padded_;
  std::size_t bytes_;
};

struct Portion {
  Share share;
  /// Where the caller's inputs and outputs lie in the plan's.
  std::vector<Corner> inputs;
  std::vector<Corner> outputs;
  /// The plan's last input, which the caller does not give: the run's extents.
  Extents extents;
};

}  // namespace tenon
