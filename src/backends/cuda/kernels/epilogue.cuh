#pragma once

#include "backends/cuda/kernels/basics.cuh"

namespace tenon {

struct EpilogueConfig {
  int threads;
  /// The tile.
  int rows;
  int columns;
  int features;
  /// Warps of a block, and blocks of a cluster, that each hold a partial sum of every element.
  int warp_splits;
  int block_splits;
};

/// Takes a tile of tensor-core sums through shared memory to the result program. There the partial
/// sums meet, in a fixed order, and each thread gets whole packs for wide stores.
/// In a cluster, each block finishes its own share of the rows.
template <EpilogueConfig config, typename Result>
class Epilogue {
  static constexpr int width = Result::width;
  static constexpr int own_rows = divide_up(config.rows, config.block_splits);
  static constexpr int partials = config.warp_splits * config.block_splits;
  /// Sums lie in strips of 8 columns, so that a warp writes to neighbouring addresses. An odd
  /// number of rows puts the strips that it then reads together into different banks.
  static constexpr int strip = (own_rows | 1) * 8;
  static constexpr int partial_size = config.columns / 8 * strip;
  using Items = Spread<config.threads, own_rows, config.columns / width>;
  static_assert(Items::column_rounds == 1);

 public:
  /// `row_of(row in the tile)` gives the result's row, or -1 for none.
  template <typename RowOf>
  Epilogue(const Parameters& parameters, float* sums, Index group, int first_column,
           int block_split, const RowOf& row_of)
      : sums_(sums),
        group_(group),
        pack_(first_column / width + Items::column(0)),
        block_split_(block_split) {
    const bool has_pack = config.features % config.columns == 0 || pack_ < config.features / width;
#pragma unroll
    for (int round = 0; round < Items::row_rounds; ++round) {
      const int row = block_split * own_rows + Items::row(round);
      const bool in_tile = config.rows % config.block_splits == 0 || row < config.rows;
      rows_[round] = has_pack && Items::has_row(round) && in_tile ? row_of(row) : -1;
    }
    constants_ = Result::constants(parameters, {{group, 0, has_pack ? pack_ : 0}});
  }

  void fetch(const Parameters& parameters) {
#pragma unroll
    for (int round = 0; round < Items::row_rounds; ++round) {
      if (rows_[round] >= 0) {
        fetched_[round] = Result::fetch(parameters, {{group_, rows_[round], pack_}});
      }
    }
  }

  /// Hands in a warp's 16 by 8 sums.
  template <typename Sums>
  void deposit(const Sums& sums, int warp_split, int first_row, int first_column) const {
    const int lane = static_cast<int>(threadIdx.x % warp_size);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + half * 8 + lane / 4;
      if (row >= config.rows) {
        continue;
      }
      const int partial = block_split_ * config.warp_splits + warp_split;
      const int own_row = config.block_splits > 1 ? row % own_rows : row;
      float* const place =
          sums_ + partial * partial_size + first_column / 8 * strip + own_row * 8 + lane % 4 * 2;
      const Pack<float, 2> pair{{sums.total(2 * half), sums.total(2 * half + 1)}};
      if constexpr (config.block_splits > 1) {
        ptx::store_to_block(row / own_rows, place, pair.lane);
      } else {
        store(place, pair);
      }
    }
  }

  void finish(const Parameters& parameters) const {
    finish(parameters, [](int, Pack<float, width>&) {});
  }

  /// `adjust(row in this block's share, totals)` comes before the result program.
  template <typename Adjust>
  void finish(const Parameters& parameters, const Adjust& adjust) const {
    sync_blocks<config.block_splits>();
#pragma unroll
    for (int round = 0; round < Items::row_rounds; ++round) {
      if (rows_[round] < 0) {
        continue;
      }
      const unsigned column = Items::column(0) * width;
      const float* const first = sums_ + column / 8 * strip + Items::row(round) * 8 + column % 8;
      Pack<float, width> total;
#pragma unroll
      for (int partial = 0; partial < partials; ++partial) {
        const auto part = load<width>(first + partial * partial_size);
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
          total.lane[lane] = partial == 0 ? part.get(lane) : total.lane[lane] + part.get(lane);
        }
      }
      adjust(Items::row(round), total);
      Result::finish(parameters, constants_, fetched_[round], {{group_, rows_[round], pack_}},
                     total);
    }
  }

 private:
  float* sums_;
  Index group_;
  Index pack_;
  int block_split_;
  Index rows_[Items::row_rounds];
  typename Result::Constants constants_;
  typename Result::Fetched fetched_[Items::row_rounds];
};

}  // namespace tenon
