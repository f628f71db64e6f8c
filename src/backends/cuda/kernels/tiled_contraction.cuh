// Any convolution or matrix product as a pipelined product of tiles.
//
// The depth, all taps by all channels, streams through shared memory in slabs of 128 bytes a row.
// Each row of the left tile is gathered from wherever its pixel lies, so nothing is unfolded in
// memory. Both tiles are swizzled, which suits matrix loads and warpgroup products alike.
#pragma once

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/tensor_core.cuh"
#include "backends/cuda/kernels/transfer.cuh"

namespace tenon {

struct TiledConfig {
  ContractionShape shape;
  int rows;
  int columns;
  int row_warps;
  int column_warps;
  int stages;
  /// Blocks of a cluster that share out the depth.
  int block_splits;
};

constexpr int slab_chunks = slab_bytes / chunk_bytes;

/// Each warp multiplies its own part of the tile, with fragments that it loads itself.
template <TiledConfig config, typename Element>
struct WarpProducts {
  using Core = TensorCore<Element>;
  static constexpr int row_tiles = config.rows / 16 / config.row_warps;
  static constexpr int column_tiles = config.columns / 8 / config.column_warps;
  static constexpr bool is_asynchronous = false;
  /// Slabs that may still be read after `wait`.
  static constexpr int pending = 0;

  typename Core::Sums sums[row_tiles][column_tiles] = {};

  static int first_row(int tile) {
    return (static_cast<int>(threadIdx.x / warp_size / config.column_warps) * row_tiles + tile) *
           16;
  }
  static int first_column(int tile) {
    return (static_cast<int>(threadIdx.x / warp_size % config.column_warps) * column_tiles + tile) *
           8;
  }

  static void publish() {}
  void wait() {}
  void drain() {}

  void start(const char* left, const char* right) {
    const auto lane = static_cast<int>(threadIdx.x % warp_size);
#pragma unroll
    for (int chunk = 0; chunk < slab_chunks; chunk += 2) {
      typename Core::template Fragment<2> columns[column_tiles];
#pragma unroll
      for (int tile = 0; tile < column_tiles; tile += 2) {
        unsigned bits[4];
        const int row = first_column(tile + lane / 16) + lane % 8;
        ptx::load_matrices(bits, right + swizzled(row, chunk + lane / 8 % 2));
        columns[tile] = Core::prepare({bits[0], bits[1]});
        columns[tile + 1] = Core::prepare({bits[2], bits[3]});
      }
#pragma unroll
      for (int row = 0; row < row_tiles; ++row) {
        unsigned bits[4];
        ptx::load_matrices(bits, left + swizzled(first_row(row) + lane % 16, chunk + lane / 16));
        const auto rows = Core::prepare(bits);
#pragma unroll
        for (int column = 0; column < column_tiles; ++column) {
          Core::multiply(sums[row][column], rows, columns[column]);
        }
      }
    }
  }
};

/// Four warps at a time multiply 64 rows straight from shared memory, asynchronously.
template <TiledConfig config, typename Instruction>
struct WarpgroupProducts {
  static constexpr int row_tiles = config.rows / 16 / config.row_warps;
  static constexpr int column_tiles = config.columns / 8 / config.column_warps;
  static constexpr bool is_asynchronous = true;
  static constexpr int pending = config.stages >= 4 ? 1 : 0;

  typename Instruction::Sums sums[row_tiles][column_tiles] = {};

  static int warpgroup() { return static_cast<int>(threadIdx.x / (4 * warp_size)); }
  static int warpgroup_row(int tile) {
    return (warpgroup() / config.column_warps * row_tiles + tile) * 64;
  }
  static int first_row(int tile) {
    return warpgroup_row(tile) + static_cast<int>(threadIdx.x / warp_size % 4) * 16;
  }
  static int first_column(int tile) {
    return (warpgroup() % config.column_warps * column_tiles + tile) * 8;
  }

  WarpgroupProducts() { pin_sums(sums); }

  static void publish() { ptx::publish_to_warpgroups(); }
  void wait() { ptx::wait_for_warpgroup_products<pending>(); }

  void drain() { finish_warpgroup_products(sums); }

  void start(const char* left, const char* right) {
    start_warpgroup_products<Instruction, slab_bytes>(sums, left + warpgroup_row(0) * slab_bytes,
                                                      right + first_column(0) * slab_bytes);
  }
};

/// `Filter` runs over (group, column, tap, channel).
template <TiledConfig config, typename Element, typename Products, typename Image, typename Filter,
          typename Result>
class TiledContraction {
  static constexpr SweepAxis z = config.shape.z;
  static constexpr SweepAxis y = config.shape.y;
  static constexpr SweepAxis x = config.shape.x;
  static constexpr int threads = warp_size * config.row_warps * config.column_warps;
  static constexpr Index all_rows = Index{config.shape.images} * z.output * y.output * x.output;
  static constexpr int taps = z.size * y.size * x.size;
  static constexpr int tap_chunks = config.shape.channels * sizeof(Element) / chunk_bytes;
  static constexpr int slabs =
      divide_up(divide_up(taps * tap_chunks, slab_chunks), config.block_splits);
  static constexpr int stage_bytes = (config.rows + config.columns) * slab_bytes;
  /// How many slabs ahead of the products the loads run.
  static constexpr int lead = smaller(config.stages - 1 - Products::pending, slabs);

  using LeftChunks = Spread<threads, config.rows, slab_chunks>;
  using RightChunks = Spread<threads, config.columns, slab_chunks>;
  using Output = Epilogue<EpilogueConfig{threads, config.rows, config.columns,
                                         config.shape.features, 1, config.block_splits},
                          Result>;

  /// The part of a slab that this thread moves: the same chunk of several rows.
  struct Depth {
    char* stage;
    int tap;
    int pack;
    bool exists;
  };

 public:
  TiledContraction() {
    auto block = static_cast<Index>(blockIdx.x);
    block_split_ = take_digit(block, config.block_splits);
    first_column_ =
        take_digit(block, divide_up(config.shape.features, config.columns)) * config.columns;
    first_row_ = take_digit(block, divide_up<Index>(all_rows, config.rows)) * config.rows;
    group_ = config.shape.groups > 1 ? block : 0;
#pragma unroll
    for (int round = 0; round < LeftChunks::row_rounds; ++round) {
      // Rows past the end repeat the last, and their results are dropped.
      Index row = smaller(first_row_ + LeftChunks::row(round), all_rows - 1);
      corners_[round].axis[3] = take_digit(row, x.output) * x.stride - x.padding;
      corners_[round].axis[2] = take_digit(row, y.output) * y.stride - y.padding;
      corners_[round].axis[1] = take_digit(row, z.output) * z.stride - z.padding;
      corners_[round].axis[0] = config.shape.images > 1 ? row : 0;
    }
  }

  void run(const Parameters& parameters) {
#pragma unroll
    for (int slab = 0; Filter::is_constant && slab < lead; ++slab) {
      start_right(parameters, depth_of(slab));
      finish_right(parameters, depth_of(slab));
    }
    if constexpr (config.block_splits > 1) {
      // A block's shared memory may be written only once it has started.
      ptx::sync_cluster();
    }
    await_operands(parameters);
#pragma unroll
    for (int slab = 0; slab < lead; ++slab) {
      start_left(parameters, depth_of(slab));
      if (!Filter::is_constant) {
        start_right(parameters, depth_of(slab));
        finish_right(parameters, depth_of(slab));
      }
      finish_left(parameters, depth_of(slab));
      ptx::commit_copies();
    }

    Products products;
#pragma unroll 1
    for (int slab = 0; slab < slabs; ++slab) {
      ptx::wait_for_copies<lead - 1>();
      Products::publish();
      __syncthreads();
      const bool loads = slab + lead < slabs;
      const Depth next = depth_of(slab + lead);
      const char* const stage = depth_of(slab).stage;
      if constexpr (Products::is_asynchronous) {
        products.start(stage, stage + config.rows * slab_bytes);
      }
      if (loads) {
        start_left(parameters, next);
        start_right(parameters, next);
      }
      ptx::commit_copies();
      if constexpr (!Products::is_asynchronous) {
        products.start(stage, stage + config.rows * slab_bytes);
      }
      if (loads) {
        finish_left(parameters, next);
        finish_right(parameters, next);
      }
      products.wait();
    }
    products.drain();
    write_result(parameters, products);
  }

 private:
  Depth depth_of(int slab) const {
    const unsigned chunk = (block_split_ * slabs + slab) * slab_chunks + LeftChunks::column(0);
    const bool exists =
        taps * tap_chunks % (slab_chunks * config.block_splits) == 0 || chunk < taps * tap_chunks;
    const unsigned tap = taps == 1 ? 0 : chunk / tap_chunks;
    return {ptx::shared_memory() + static_cast<unsigned>(slab) % config.stages * stage_bytes,
            static_cast<int>(tap), static_cast<int>(chunk - tap * tap_chunks), exists};
  }

  template <SweepAxis axis>
  static bool contains(Index coordinate) {
    constexpr bool pads =
        axis.padding > 0 ||
        (axis.output - 1) * axis.stride + (axis.size - 1) * axis.dilation - axis.padding >=
            axis.input;
    return !pads || static_cast<UnsignedIndex>(coordinate) < static_cast<UnsignedIndex>(axis.input);
  }

  auto left_chunks(const Depth& depth) const {
    return [this, depth](int round) {
      Index tap = depth.tap;
      const Index at_x = corners_[round].axis[3] + take_digit(tap, x.size) * x.dilation;
      const Index at_y = corners_[round].axis[2] + take_digit(tap, y.size) * y.dilation;
      const Index at_z = corners_[round].axis[1] + (z.size > 1 ? tap * z.dilation : 0);
      return Chunk<6>{{{group_, corners_[round].axis[0], at_z, at_y, at_x, depth.pack}},
                      depth.stage + swizzled(LeftChunks::row(round), LeftChunks::column(0)),
                      LeftChunks::has_row(round),
                      depth.exists && contains<z>(at_z) && contains<y>(at_y) && contains<x>(at_x)};
    };
  }

  auto right_chunks(const Depth& depth) const {
    return [this, depth](int round) {
      const int row = RightChunks::row(round);
      const int column = smaller(first_column_ + row, config.shape.features - 1);
      return Chunk<4>{{{group_, column, depth.tap, depth.pack}},
                      depth.stage + swizzled(config.rows + row, RightChunks::column(0)),
                      RightChunks::has_row(round),
                      depth.exists};
    };
  }

  void start_left(const Parameters& parameters, const Depth& depth) {
    left_constants_ =
        Image::constants(parameters, {{group_, 0, 0, 0, 0, depth.exists ? depth.pack : 0}});
    left_.start(parameters, left_chunks(depth));
  }
  void finish_left(const Parameters& parameters, const Depth& depth) const {
    left_.finish(parameters, left_constants_, left_chunks(depth));
  }
  void start_right(const Parameters& parameters, const Depth& depth) {
    right_.start(parameters, right_chunks(depth));
  }
  void finish_right(const Parameters& parameters, const Depth& depth) const {
    const Point<4> at{{group_, 0, 0, depth.exists ? depth.pack : 0}};
    right_.finish(parameters, Filter::constants(parameters, at), right_chunks(depth));
  }

  void write_result(const Parameters& parameters, const Products& products) const {
    // The sums take the stages' place, but for those from other blocks, which may come at any time.
    constexpr int offset =
        config.block_splits > 1 ? smaller(config.stages, slabs) * stage_bytes : 0;
    if constexpr (config.block_splits == 1) {
      __syncthreads();
    }
    Output output(parameters, reinterpret_cast<float*>(ptx::shared_memory() + offset), group_,
                  first_column_, block_split_,
                  [&](int row) { return first_row_ + row < all_rows ? first_row_ + row : -1; });
#pragma unroll
    for (int row = 0; row < Products::row_tiles; ++row) {
#pragma unroll
      for (int column = 0; column < Products::column_tiles; ++column) {
        output.deposit(products.sums[row][column], 0, Products::first_row(row),
                       Products::first_column(column));
      }
    }
    output.fetch(parameters);
    output.finish(parameters);
  }

  Index group_;
  Index first_row_;
  int first_column_;
  int block_split_;
  /// The image, z, y and x under the first tap of each row that this thread loads.
  Point<4> corners_[LeftChunks::row_rounds];
  typename Image::Constants left_constants_;
  Transfer<Image, Element, LeftChunks::row_rounds> left_;
  Transfer<Filter, Element, RightChunks::row_rounds> right_;
};

}  // namespace tenon
