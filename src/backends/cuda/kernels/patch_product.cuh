#pragma once

#include "backends/cuda/kernels/row_deviation.cuh"
#include "backends/cuda/kernels/transfer.cuh"

namespace tenon {

struct PatchConfig {
  ContractionShape shape;
  int tile_y;
  int tile_x;
  int columns;
  int row_warps;
  int column_warps;
  /// Warps, and blocks of a cluster, that share out the depth.
  int warp_splits;
  int block_splits;
};

/// A patch along one axis. With a single tap it holds only the pixels that the stride reaches.
template <SweepAxis axis, int tile>
struct PatchAxis {
  static constexpr int output_step = axis.size == 1 ? 1 : axis.stride;
  static constexpr int extent = (tile - 1) * output_step + (axis.size - 1) * axis.dilation + 1;

  static int input_at(int first_output, int position) {
    return first_output * axis.stride - axis.padding + position * (axis.stride / output_step);
  }
  static bool contains(int coordinate) {
    return static_cast<unsigned>(coordinate) < static_cast<unsigned>(axis.input);
  }
};

/// Where a block's tile starts.
struct PatchPlace {
  Index group;
  Index image;
  int y;
  int x;
  int column;
  int block_split;
};

/// One block's part of a convolution: a rectangle of pixels by a few output channels.
/// Its weights do not depend on the layer before, so they travel to registers while that still
/// runs. Then the input patch is read once, with its halo, and the filter's taps are offsets into
/// it.
template <PatchConfig config, typename Element, typename Image>
class PatchProduct {
  using Core = TensorCore<Element>;
  using Y = PatchAxis<config.shape.y, config.tile_y>;
  using X = PatchAxis<config.shape.x, config.tile_x>;

 public:
  static constexpr int threads =
      warp_size * config.row_warps * config.column_warps * config.warp_splits;
  static constexpr int pixels = config.tile_y * config.tile_x;
  static constexpr int row_tiles = divide_up(pixels, 16 * config.row_warps);
  static constexpr int column_tiles = config.columns / 8 / config.column_warps;
  static constexpr int taps = config.shape.y.size * config.shape.x.size;
  static constexpr int pixel_bytes = config.shape.channels * sizeof(Element) / config.block_splits;
  static constexpr int steps_per_tap = pixel_bytes / step_bytes;
  static constexpr int steps = taps * steps_per_tap;
  static constexpr int warp_steps = divide_up(steps, config.warp_splits);
  /// The extra chunk spreads the eight rows of a matrix load over all banks.
  static constexpr int pitch = pixel_bytes + chunk_bytes;
  static constexpr bool measures_rows = config.shape.norm.length > 0;
  static constexpr int image_bytes = Y::extent * X::extent * pitch;
  /// The warps that multiply a row take turns to measure its steps.
  static constexpr int meter_warps = config.warp_splits * config.column_warps;
  static constexpr int measured_rows = 16 * row_tiles * config.row_warps;
  static constexpr int patch_bytes =
      image_bytes + (measures_rows ? meter_warps * measured_rows * sizeof(Moments) : 0);

  using Chunks = Spread<threads, Y::extent * X::extent, pixel_bytes / chunk_bytes>;
  using Sums = typename Core::Sums[row_tiles][column_tiles];

  /// Loads what is constant. `weights` is packed over (group, 8 columns, tap, step, lane).
  PatchProduct(const Parameters& parameters, const PatchPlace& place, const unsigned* weights)
      : place_(place) {
    auto warp = static_cast<Index>(threadIdx.x / warp_size);
    warp_split_ = take_digit(warp, config.warp_splits);
    warp_column_ = take_digit(warp, config.column_warps) * column_tiles * 8;
    warp_row_ = config.row_warps > 1 ? warp * row_tiles * 16 : 0;
    load_weights(weights);
#pragma unroll
    for (int round = 0; round < Chunks::column_rounds; ++round) {
      const int pack = image_pack(Chunks::has_column(round) ? Chunks::column(round) : 0);
      constants_[round] = Image::constants(parameters, {{place_.group, 0, 0, 0, 0, pack}});
    }
  }

  /// For the whole block. The patch takes the first `patch_bytes` of shared memory.
  void run(const Parameters& parameters, Sums& sums) const {
    load_patch(parameters);
    ptx::commit_copies();
    ptx::wait_for_copies<0>();
    __syncthreads();
    multiply(sums);
  }

  // Where this warp's sums lie in the block's tile.
  int warp_split() const { return warp_split_; }
  int first_row(int tile) const { return warp_row_ + tile * 16; }
  int first_column(int tile) const { return warp_column_ + tile * 8; }

  /// For a product with a norm, once the block has synchronised after `run`.
  static float inverse_deviation_of(int row) {
    Moments total{};
#pragma unroll
    for (int warp = 0; warp < meter_warps; ++warp) {
      total.lane[0] += moments_of(warp, row).lane[0];
      total.lane[1] += moments_of(warp, row).lane[1];
    }
    return inverse_deviation<config.shape.norm>(total);
  }

 private:
  static Moments& moments_of(int warp, int row) {
    auto* const all = reinterpret_cast<Moments*>(ptx::shared_memory() + image_bytes);
    return all[warp * measured_rows + row];
  }

  static int lane() { return static_cast<int>(threadIdx.x % warp_size); }

  int step_of(int number) const { return warp_split_ * warp_steps + number; }
  bool has_step(int number) const {
    return steps % config.warp_splits == 0 || step_of(number) < steps;
  }
  int image_pack(int chunk) const {
    return place_.block_split * (pixel_bytes / chunk_bytes) + chunk;
  }

  void load_weights(const unsigned* weights) {
    constexpr int packed_tiles = divide_up(config.shape.features, 8);
#pragma unroll
    for (int number = 0; number < warp_steps; ++number) {
      const unsigned step = has_step(number) ? step_of(number) : 0;
      const unsigned packed_step =
          config.block_splits == 1
              ? step
              : (step / steps_per_tap * config.block_splits + place_.block_split) * steps_per_tap +
                    step % steps_per_tap;
#pragma unroll
      for (int column = 0; column < column_tiles; ++column) {
        int tile = (place_.column + warp_column_) / 8 + column;
        if (packed_tiles * 8 % config.columns != 0) {
          tile = smaller(tile, packed_tiles - 1);
        }
        const Index fragment =
            (place_.group * packed_tiles + tile) * (steps * config.block_splits) + packed_step;
        ptx::load_streaming(weights_[number][column],
                            weights + (fragment * warp_size + lane()) * 2);
      }
    }
  }

  void load_patch(const Parameters& parameters) const {
    constexpr int batch = smaller(Chunks::row_rounds, 8);
#pragma unroll
    for (int round = 0; round < Chunks::column_rounds; ++round) {
#pragma unroll
      for (int first = 0; first < Chunks::row_rounds; first += batch) {
        const auto locate = [&](int number) {
          const unsigned pixel = Chunks::row(first + number);
          const int y = Y::input_at(place_.y, pixel / X::extent);
          const int x = X::input_at(place_.x, pixel % X::extent);
          return Chunk<6>{
              {{place_.group, place_.image, 0, y, x, image_pack(Chunks::column(round))}},
              ptx::shared_memory() + pixel * pitch + Chunks::column(round) * chunk_bytes,
              first + number < Chunks::row_rounds && Chunks::has_row(first + number) &&
                  Chunks::has_column(round),
              Y::contains(y) && X::contains(x)};
        };
        Transfer<Image, Element, batch> transfer;
        transfer.start(parameters, locate);
        transfer.finish(parameters, constants_[round], locate);
      }
    }
  }

  void multiply(Sums& sums) const {
    const char* rows[row_tiles];
#pragma unroll
    for (int row = 0; row < row_tiles; ++row) {
      const unsigned pixel = smaller(warp_row_ + row * 16 + lane() % 16, pixels - 1);
      const unsigned corner = pixel / config.tile_x * Y::output_step * X::extent +
                              pixel % config.tile_x * X::output_step;
      rows[row] = ptx::shared_memory() + corner * pitch + lane() / 16 * chunk_bytes;
    }
    RowMeter meters[row_tiles];
#pragma unroll
    for (int row = 0; measures_rows && row < row_tiles; ++row) {
      meters[row].start(rows[row]);
    }
    const int meter_warp = static_cast<int>(threadIdx.x / warp_size % meter_warps);
#pragma unroll
    for (int number = 0; number < warp_steps; ++number) {
      if (!has_step(number)) {
        continue;
      }
      const unsigned step = step_of(number);
      const unsigned tap = taps == 1 ? 0 : step / steps_per_tap;
      const unsigned distance = tap / config.shape.x.size * config.shape.y.dilation * X::extent +
                                tap % config.shape.x.size * config.shape.x.dilation;
      const unsigned offset = distance * pitch + (step - tap * steps_per_tap) * step_bytes;
#pragma unroll
      for (int row = 0; row < row_tiles; ++row) {
        unsigned bits[4];
        ptx::load_matrices(bits, rows[row] + offset);
        const auto left = Core::prepare(bits);
#pragma unroll
        for (int column = 0; column < column_tiles; ++column) {
          Core::multiply(sums[row][column], left, Core::prepare(weights_[number][column]));
        }
        if (measures_rows &&
            (number + row) % config.column_warps == meter_warp / config.warp_splits) {
          meters[row].add(bits);
        }
      }
    }
#pragma unroll
    for (int half = 0; measures_rows && half < 2 * row_tiles; ++half) {
      const Moments moments = meters[half / 2].moments(half % 2);
      if (lane() % 4 == 0) {
        moments_of(meter_warp, warp_row_ + half * 8 + lane() / 4) = moments;
      }
    }
  }

  PatchPlace place_;
  typename Image::Constants constants_[Chunks::column_rounds];
  int warp_row_;
  int warp_column_;
  int warp_split_;
  unsigned weights_[warp_steps][column_tiles][2];
};

}  // namespace tenon
