#pragma once

#include <optional>

#include "backends/cpu/kernels/narrow.h"
#include "backends/cpu/tile_program.h"

namespace tenon::cpu {

/// A result program that is linear in its sums and in one residual, but for a clamp at its end.
/// With its constants multiplied out, it is one loop from the sums to the store.
class LinearEnding {
 public:
  /// Nothing if the program is not of that kind. In one with no accumulator, the first tensor that
  /// it loads stands for the sums.
  static std::optional<LinearEnding> of(const Simd& simd, const Schedule& schedule,
                                        const Program& program, DataType sums);

  void run(const Tile& tile, Plane sums, Addresses buffers) const;

 private:
  /// A tensor with contiguous rows.
  struct Place {
    int buffer = -1;
    int64_t element_size = 0;
    TileExpr offset;

    Plane at(const Tile& tile, Addresses buffers) const;
  };

  RescalingLoop loop_ = nullptr;
  std::vector<float> scales_;
  std::vector<float> shifts_;
  Place loaded_sums_;
  Place residual_;
  float residual_factor_ = 0;
  float low_ = 0;
  float high_ = 0;
  Place result_;
};

}  // namespace tenon::cpu
