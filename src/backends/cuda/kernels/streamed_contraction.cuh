// A convolution or matrix product for sm_90, at the tensor cores' full rate.
//
// One thread has the copy engine stream slabs of 128 bytes a pixel into a ring in shared memory,
// unfolding the image as it goes, while warpgroups multiply them. A block stays for many tiles, so
// the ring fills for the next while the last is written out; with two teams of warpgroups, one
// multiplies while the other writes. The weights are packed with their columns shuffled so that
// each thread's sums are whole packs, which go from registers straight to the result program.
#pragma once

#include "backends/cuda/kernels/row_deviation.cuh"

namespace tenon {

struct StreamedConfig {
  ContractionShape shape;
  /// Whether the tensor map describes an image to unfold, rather than a matrix.
  bool unfolds;
  int rows;
  int columns;
  int teams;
  int row_warpgroups;
  int column_warpgroups;
  int stages;
  /// Blocks of a cluster that take different rows and load each weight once between them.
  int peers;
  /// Blocks of a cluster that share out the depth. Each block then has a single tile.
  int block_splits;
  /// Whether a whole warpgroup loads, so that it can give its registers to the others.
  bool moves_registers;
  /// Whether the result program's loads start before the products, and wait in registers.
  bool fetches_early;
  /// Whether a run may need only the first bands of rows.
  bool follows_batch;
};

template <StreamedConfig config, typename Element, typename Instruction, typename Result>
class StreamedContraction {
  using Barrier = unsigned long long;
  static constexpr SweepAxis y = config.shape.y;
  static constexpr SweepAxis x = config.shape.x;
  static constexpr int warpgroup_size = 4 * warp_size;
  static constexpr int team_threads =
      config.row_warpgroups * config.column_warpgroups * warpgroup_size;
  static constexpr int team_warps = team_threads / warp_size;
  static constexpr int cluster = config.peers * config.block_splits;

  static constexpr Index all_rows = Index{config.shape.images} * y.output * x.output;
  static constexpr int tiles_across = divide_up(config.shape.features, config.columns);
  /// The peers of a cluster take one of these together.
  static constexpr Index all_tiles =
      divide_up<Index>(all_rows, config.rows* config.peers) * tiles_across;
  static constexpr int tap_bytes = config.shape.channels * sizeof(Element);
  static constexpr int tap_slabs = divide_up(tap_bytes, slab_bytes);
  static constexpr int slabs = y.size * x.size * tap_slabs / config.block_splits;

  static constexpr int left_bytes = config.rows * slab_bytes;
  /// Floats have a tile of high parts, and then one of low parts.
  static constexpr bool split_form = same_type<Element, float>;
  static constexpr int part_bytes = config.columns * slab_bytes;
  static constexpr int right_bytes = split_form ? 2 * part_bytes : part_bytes;
  static constexpr int stage_bytes = left_bytes + right_bytes;
  static constexpr int partial_bytes = config.block_splits > 1
                                           ? config.rows* config.columns * sizeof(float)
                                           : 0;

  static constexpr bool measures_rows = config.shape.norm.length > 0;
  static constexpr int width = Result::width;
  static constexpr int row_tiles = config.rows / 64 / config.row_warpgroups;
  static constexpr int column_tiles = config.columns / 8 / config.column_warpgroups;
  /// A thread's results: a pack in each block of `4 * width` columns, in each of its rows.
  static constexpr int thread_rows = 2 * row_tiles;
  static constexpr int thread_packs = 2 * column_tiles / width;

  using Products = typename Instruction::Sums[row_tiles][column_tiles];
  using Sums = FloatSums[row_tiles][column_tiles];
  using Fetched = typename Result::Fetched[thread_rows][thread_packs];

  struct Corner {
    Index row;
    int column;
  };

  /// A place in the ring, and whether it has gone round an odd number of times.
  struct Cursor {
    unsigned stage;
    unsigned parity;

    explicit Cursor(unsigned count)
        : stage(count % config.stages), parity(count / config.stages % 2) {}

    void advance() {
      if (++stage == config.stages) {
        stage = 0;
        parity ^= 1;
      }
    }
  };

 public:
  /// `weights` is packed over (slab, tile, part, column, 128 bytes), swizzled.
  void run(const Parameters& parameters, const char* weights) const {
    const bool produces = threadIdx.x == config.teams * team_threads;
    if (produces) {
      ptx::prefetch_tensor_map(&parameters.tensor_map);
      make_barriers();
    }
    sync_blocks<cluster>();
    if (warp_ >= config.teams * team_warps) {
      if constexpr (config.moves_registers) {
        ptx::give_up_registers<40>();
      }
      if (produces) {
        produce(parameters, weights);
      }
      __syncwarp();
    } else {
      if constexpr (config.moves_registers) {
        ptx::take_registers<232>();
      }
      consume(parameters);
    }
    // The others of a cluster may still be writing here; or else, the consumers are waiting for
    // this.
    if (config.block_splits > 1 ? threadIdx.x >= team_threads : config.peers > 1) {
      ptx::sync_cluster();
    }
  }

 private:
  static char* stage(unsigned number) { return ptx::shared_memory() + number * stage_bytes; }
  static float* partials() { return reinterpret_cast<float*>(stage(config.stages)); }
  static Barrier* full(unsigned stage) {
    return reinterpret_cast<Barrier*>(ptx::shared_memory() + config.stages * stage_bytes +
                                      partial_bytes) +
           stage;
  }
  static Barrier* empty(unsigned stage) { return full(config.stages + stage); }
  static Barrier* turn(unsigned team) { return full(2 * config.stages + team); }

  static unsigned block_split() { return blockIdx.x % config.block_splits; }
  static unsigned peer() { return blockIdx.x % cluster / config.block_splits; }
  static Index tiles(const Parameters& parameters) {
    return config.follows_batch ? static_cast<Index>(parameters.header.bands) * tiles_across
                                : all_tiles;
  }
  static Index first_tile() { return static_cast<Index>(blockIdx.x / cluster); }
  static Index tile_stride() { return static_cast<Index>(gridDim.x / cluster); }

  static Corner corner_of(Index tile) {
    const int column = take_digit(tile, tiles_across) * config.columns;
    return {(tile * config.peers + static_cast<Index>(peer())) * config.rows, column};
  }

  static void make_barriers() {
#pragma unroll
    for (int number = 0; number < config.stages; ++number) {
      ptx::make_barrier(full(number), 1);
      ptx::make_barrier(empty(number), team_warps * config.peers);
    }
    ptx::make_barrier(turn(0), team_warps);
    ptx::make_barrier(turn(1), team_warps);
    ptx::publish_barriers();
  }

  static void load_weights(const char* weights, int column, unsigned slab, unsigned number) {
    constexpr int share = right_bytes / config.peers;
    const char* const source = weights + (Index(slab) * tiles_across * config.columns + column) *
                                             (right_bytes / config.columns);
    ptx::expect_bytes(full(number), stage_bytes);
    if constexpr (config.peers > 1) {
      unsigned blocks = 0;
#pragma unroll
      for (int other = 0; other < config.peers; ++other) {
        blocks |= 1U << (other * config.block_splits + block_split());
      }
      ptx::copy_to_blocks(stage(number) + left_bytes + peer() * share, source + peer() * share,
                          share, full(number), blocks);
    } else {
      ptx::copy_bulk(stage(number) + left_bytes, source, share, full(number));
    }
  }

  static void produce(const Parameters& parameters, const char* weights) {
    constexpr unsigned preloaded = smaller(config.stages, slabs);
    const unsigned first_slab = block_split() * slabs;
#pragma unroll 1
    for (unsigned slab = 0; slab < preloaded; ++slab) {
      load_weights(weights, corner_of(first_tile()).column, first_slab + slab, slab);
    }
    await_previous_stage(parameters);

    Cursor cursor(0);
#pragma unroll 1
    for (Index tile = first_tile(); tile < tiles(parameters); tile += tile_stride()) {
      const Corner corner = corner_of(tile);
      // A peer beyond the last row repeats it, since the others count on its share of the weights.
      Index image = smaller(corner.row, all_rows - 1);
      const int first_x = take_digit(image, x.output) * x.stride - x.padding;
      const int first_y = take_digit(image, y.output) * y.stride - y.padding;
#pragma unroll 1
      for (unsigned slab = 0; slab < slabs; ++slab, cursor.advance()) {
        if (tile != first_tile() || slab >= preloaded) {
          ptx::wait_at(empty(cursor.stage), cursor.parity ^ 1);
          load_weights(weights, corner.column, first_slab + slab, cursor.stage);
        }
        const unsigned tap = (first_slab + slab) / tap_slabs;
        const int channel = (first_slab + slab) % tap_slabs * (slab_bytes / sizeof(Element));
        if constexpr (config.unfolds) {
          ptx::copy_pixels(stage(cursor.stage), &parameters.tensor_map, full(cursor.stage), channel,
                           first_x, first_y, image, tap % x.size * x.dilation,
                           tap / x.size * y.dilation);
        } else {
          ptx::copy_rows(stage(cursor.stage), &parameters.tensor_map, full(cursor.stage), channel,
                         first_x);
        }
      }
    }
  }

  static int lane() { return static_cast<int>(threadIdx.x % warp_size); }
  int warpgroup() const { return warp_ % team_warps / 4; }
  int warpgroup_row() const { return warpgroup() / config.column_warpgroups * row_tiles * 64; }
  int warpgroup_column() const { return warpgroup() % config.column_warpgroups * column_tiles * 8; }

  void consume(const Parameters& parameters) const {
    const unsigned team = config.teams > 1 ? warp_ / team_warps : 0;
    prefetch_upcoming(parameters, config.teams * team_threads);
    await_previous_stage(parameters);
#pragma unroll 1
    for (unsigned count = team; first_tile() + count * tile_stride() < tiles(parameters);
         count += config.teams) {
      const Corner corner = corner_of(first_tile() + count * tile_stride());
      Fetched fetched;
      if constexpr (config.fetches_early) {
        fetch(parameters, origin_of(corner), 0, thread_packs, fetched);
      }
      Products products = {};
      pin_sums(products);
      // The teams take turns, or a team could mistake an earlier filling of the ring for its own.
      if (config.teams > 1 && count > 0) {
        ptx::wait_at(turn(team), (count - 1) / 2 % 2);
      }
      multiply(products, Cursor(count * slabs), team);
      Sums sums;
#pragma unroll
      for (int number = 0; number < 4 * row_tiles * column_tiles; ++number) {
        const int row = number / 4 / column_tiles;
        const int column = number / 4 % column_tiles;
        sums[row][column].value[number % 4] = products[row][column].total(number % 4);
      }
      if constexpr (config.block_splits > 1) {
        exchange(sums);
      }
      write(parameters, origin_of(corner), sums, fetched);
    }
  }

  static void release(unsigned number) {
    if (lane() >= config.peers) {
      return;
    }
    if constexpr (config.peers > 1) {
      ptx::arrive_in_block(lane() * config.block_splits + block_split(), empty(number));
    } else {
      ptx::arrive_at(empty(number));
    }
  }

  void multiply(Products& sums, Cursor cursor, unsigned team) const {
    int in_use = -1;
    RowMeter meters[row_tiles];
    const auto take_slab = [&]<int bytes>() {
      ptx::wait_at(full(cursor.stage), cursor.parity);
      const char* const left = stage(cursor.stage) + warpgroup_row() * slab_bytes;
      const char* const right = stage(cursor.stage) + left_bytes + warpgroup_column() * slab_bytes;
      if constexpr (split_form) {
        add_split_products<Instruction, bytes>(sums, left, right, right + part_bytes);
        release(cursor.stage);
      } else {
        start_warpgroup_products<Instruction, bytes>(sums, left, right);
#pragma unroll
        for (int tile = 0; measures_rows && tile < row_tiles; ++tile) {
          meters[tile].template add_slab<bytes>(left + tile * 64 * slab_bytes, in_use < 0);
        }
        ptx::wait_for_warpgroup_products<1>();
        if (in_use >= 0) {
          release(in_use);
        }
        in_use = static_cast<int>(cursor.stage);
      }
      cursor.advance();
    };
    // The zeros at the end of a tap's last slab need no products.
    constexpr int tail_bytes = config.block_splits > 1 ? 0 : tap_bytes % slab_bytes;
    constexpr int runs = tail_bytes == 0 ? 1 : y.size * x.size;
#pragma unroll 1
    for (int run = 0; run < runs; ++run) {
#pragma unroll 1
      for (int slab = 0; slab < (tail_bytes == 0 ? slabs : tap_slabs - 1); ++slab) {
        take_slab.template operator()<slab_bytes>();
      }
      if constexpr (tail_bytes != 0) {
        take_slab.template operator()<tail_bytes>();
      }
    }
    if (config.teams > 1 && lane() == 0) {
      ptx::arrive_at(turn(team ^ 1));
    }
    if constexpr (!split_form) {
      finish_warpgroup_products(sums);
      release(in_use);
    }
    if constexpr (measures_rows) {
      divide_by_deviations(sums, meters);
    }
  }

  static void divide_by_deviations(Sums& sums, const RowMeter (&meters)[row_tiles]) {
#pragma unroll
    for (int row = 0; row < thread_rows; ++row) {
      const float factor = inverse_deviation<config.shape.norm>(meters[row / 2].moments(row % 2));
#pragma unroll
      for (int column = 0; column < 2 * column_tiles; ++column) {
        sums[row / 2][column / 2].scale(row % 2 * 2 + column % 2, factor);
      }
    }
  }

  static float& sum_of(Sums& sums, int row, int pack, int lane) {
    return sums[row / 2][pack * (width / 2) + lane / 2].value[row % 2 * 2 + lane % 2];
  }

  static int owner_of(int row, int pack) {
    return (pack * thread_rows + row) % config.block_splits;
  }

  /// Sends each pack to the same thread of the block that owns it, which adds them up in order.
  static void exchange(Sums& sums) {
    constexpr int piece = smaller(width, 4);
    const auto place = [](int split, int row, int pack, int lane) {
      const int item =
          (pack * thread_rows + row) / config.block_splits * config.block_splits + split;
      return partials() + (item * width + lane) * team_threads + threadIdx.x * piece;
    };
#pragma unroll
    for (int item = 0; item < thread_packs * thread_rows * width; item += piece) {
      const int row = item / width % thread_rows;
      const int pack = item / width / thread_rows;
      float values[piece];
#pragma unroll
      for (int lane = 0; lane < piece; ++lane) {
        values[lane] = sum_of(sums, row, pack, item % width + lane);
      }
      ptx::store_to_block(peer() * config.block_splits + owner_of(row, pack),
                          place(block_split(), row, pack, item % width), values);
    }
    ptx::sync_cluster();
#pragma unroll
    for (int item = 0; item < thread_packs * thread_rows * width; item += piece) {
      const int row = item / width % thread_rows;
      const int pack = item / width / thread_rows;
#pragma unroll
      for (int split = 0; owner_of(row, pack) == block_split() && split < config.block_splits;
           ++split) {
        const auto part = load<piece>(place(split, row, pack, item % width));
#pragma unroll
        for (int lane = 0; lane < piece; ++lane) {
          float& sum = sum_of(sums, row, pack, item % width + lane);
          sum = split == 0 ? part.get(lane) : sum + part.get(lane);
        }
      }
    }
  }

  /// Where this thread's first pack of a tile goes.
  Point<3> origin_of(const Corner& corner) const {
    const auto row =
        static_cast<Index>(warpgroup_row() + warp_ % 4 * 16 + threadIdx.x % warp_size / 4);
    const auto pack =
        static_cast<Index>((corner.column + warpgroup_column()) / width + threadIdx.x % 4);
    Point<3> origin{{0, corner.row + row, pack}};
    // Seen as two plain numbers, they give one address for each row, and constant offsets from it.
    ptx::pin(origin.axis[1]);
    ptx::pin(origin.axis[2]);
    return origin;
  }

  static Point<3> position_of(const Point<3>& origin, int row, int pack) {
    return {{0, origin.axis[1] + (row / 2 * 64 + row % 2 * 8), origin.axis[2] + pack * 4}};
  }

  static bool has_pack(const Point<3>& at) {
    return config.shape.features % config.columns == 0 ||
           at.axis[2] < config.shape.features / width;
  }

  static bool writes(const Point<3>& at, int row, int pack) {
    const bool has_row = all_rows % (config.rows * config.peers) == 0 || at.axis[1] < all_rows;
    return has_row && has_pack(at) && owner_of(row, pack) == block_split();
  }

  static void fetch(const Parameters& parameters, const Point<3>& origin, int first_pack,
                    int end_pack, Fetched& fetched) {
#pragma unroll
    for (int pack = first_pack; pack < end_pack; ++pack) {
#pragma unroll
      for (int row = 0; row < thread_rows; ++row) {
        // Left undefined, it would stay alive through the whole loop over tiles.
        fetched[row][pack] = {};
        if (const Point<3> at = position_of(origin, row, pack); writes(at, row, pack)) {
          fetched[row][pack] = Result::fetch(parameters, at);
        }
      }
    }
  }

  static void write(const Parameters& parameters, const Point<3>& origin, Sums& sums,
                    Fetched& fetched) {
    // No load may pass a store, so each pack's loads are put ahead of the stores of the one before.
    const auto start = [&](int pack) {
      if constexpr (!config.fetches_early) {
        fetch(parameters, origin, pack, pack + 1, fetched);
      }
      const Point<3> at = position_of(origin, 0, pack);
      return Result::constants(parameters, {{0, 0, has_pack(at) ? at.axis[2] : 0}});
    };
    auto next = start(0);
#pragma unroll
    for (int pack = 0; pack < thread_packs; ++pack) {
      const auto constants = next;
      if (pack + 1 < thread_packs) {
        next = start(pack + 1);
      }
#pragma unroll
      for (int row = 0; row < thread_rows; ++row) {
        Pack<float, width> values;
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
          values.lane[lane] = sum_of(sums, row, pack, lane);
        }
        if (const Point<3> at = position_of(origin, row, pack); writes(at, row, pack)) {
          Result::finish(parameters, constants, fetched[row][pack], at, values);
        }
      }
    }
  }

  unsigned warp_ = ptx::warp_number();
};

}  // namespace tenon
