// Attention on tensor cores, with the scores kept in registers.
//
// A warp takes some rows of queries through chunks of keys, and keeps a running maximum and total
// for each row, so that softmax needs no second pass. With few rows to go round, several warps
// share the keys of each chunk, and their results meet in the epilogue.
#pragma once

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/tensor_core.cuh"
#include "backends/cuda/kernels/transfer.cuh"

namespace tenon {

struct AttentionConfig {
  int rows;
  int keys;
  /// Both are padded to 16 elements.
  int depth;
  int columns;
  int features;
  bool zeroes_nan;
  int row_warps;
  /// Tiles of 16 rows for each warp.
  int row_tiles;
  int key_splits;
  /// Keys of a chunk for each warp: a multiple of 16.
  int warp_keys;
};

template <AttentionConfig config, typename Element, typename Queries, typename Keys,
          typename Values, typename Score, typename Result>
class Attention {
  using Core = TensorCore<Element>;
  static constexpr int threads = warp_size * config.row_warps * config.key_splits;
  static constexpr int block_rows = 16 * config.row_tiles * config.row_warps;
  static constexpr int chunk_keys = config.warp_keys * config.key_splits;
  static constexpr int chunks = divide_up(config.keys, chunk_keys);
  static constexpr int key_tiles = config.warp_keys / 8;
  static constexpr int column_tiles = config.columns / 8;
  static constexpr int depth_bytes = config.depth * sizeof(Element);
  static constexpr int value_bytes = config.columns * sizeof(Element);
  /// The extra chunk spreads the eight rows of a matrix load over all banks.
  static constexpr int key_pitch = depth_bytes + chunk_bytes;
  static constexpr int value_pitch = value_bytes + chunk_bytes;
  static constexpr int stage_bytes = chunk_keys * (key_pitch + value_pitch);
  static constexpr int statistics_bytes = config.key_splits * block_rows * 2 * sizeof(float);
  /// A thread has two rows in each tile.
  static constexpr int thread_rows = 2 * config.row_tiles;

  using Output = Epilogue<EpilogueConfig{threads, block_rows, config.columns, config.features,
                                         config.key_splits, 1},
                          Result>;
  using Scores = float[config.row_tiles][key_tiles][4];
  using ScoreOperands = typename Score::Fetched[config.row_tiles][key_tiles][4 / Score::width];

 public:
  Attention() {
    auto block = static_cast<Index>(blockIdx.x);
    first_row_ = take_digit(block, divide_up(config.rows, block_rows)) * block_rows;
    group_ = block;
#pragma unroll
    for (int row = 0; row < thread_rows; ++row) {
      maxima_[row] = minus_infinity();
    }
  }

  void run(const Parameters& parameters) {
    await_operands(parameters);
    load_rows<Queries, block_rows, depth_bytes>(parameters, queries(), first_row_, config.rows);
    load_chunk(parameters, 0);
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const int first_key = chunk * chunk_keys + key_split() * config.warp_keys;
      ScoreOperands operands;
      for_each_score(first_key, [&](int row, int tile, int number, const Point<3>& at) {
        operands[row][tile][number] = Score::fetch(parameters, at);
      });
      ptx::wait_for_copies<0>();
      __syncthreads();
      if (chunk + 1 < chunks) {
        load_chunk(parameters, chunk + 1);
      }
      if (first_key < config.keys && first_row_ + warp_row() < config.rows) {
        Scores scores;
        score(parameters, stage(chunk) + key_split() * config.warp_keys * key_pitch, first_key,
              operands, scores);
        exponentiate(scores);
        weigh(stage(chunk) + chunk_keys * key_pitch + key_split() * config.warp_keys * value_pitch,
              scores);
      }
    }
    write_result(parameters);
  }

 private:
  static float minus_infinity() { return __uint_as_float(0xff800000U); }
  static float exponential(float x) {
    return same_type<Element, float> ? scalar::exp(x) : fast::exp(x);
  }
  static int lane() { return static_cast<int>(threadIdx.x % warp_size); }
  static int key_split() { return static_cast<int>(threadIdx.x / warp_size % config.key_splits); }
  static int warp_row() {
    return static_cast<int>(threadIdx.x / warp_size / config.key_splits) * config.row_tiles * 16;
  }
  static int row_in_block(int row) { return warp_row() + row * 8 + lane() / 4; }

  static char* queries() { return ptx::shared_memory() + statistics_bytes; }
  static char* stage(int chunk) {
    return queries() + block_rows * key_pitch + chunk % 2 * stage_bytes;
  }

  template <typename Program, int rows, int row_bytes>
  void load_rows(const Parameters& parameters, char* target, int first, int end) const {
    using Chunks = Spread<threads, rows, row_bytes / chunk_bytes>;
#pragma unroll
    for (int round = 0; round < Chunks::column_rounds; ++round) {
      const int pack = Chunks::has_column(round) ? Chunks::column(round) : 0;
      const auto locate = [&](int number) {
        const int row = Chunks::row(number);
        return Chunk<3>{{{group_, first + row, pack}},
                        target + row * (row_bytes + chunk_bytes) + pack * chunk_bytes,
                        Chunks::has_row(number) && Chunks::has_column(round),
                        first + row < end};
      };
      Transfer<Program, Element, Chunks::row_rounds> transfer;
      transfer.start(parameters, locate);
      transfer.finish(parameters, Program::constants(parameters, {{group_, 0, pack}}), locate);
    }
  }

  void load_chunk(const Parameters& parameters, int chunk) const {
    load_rows<Keys, chunk_keys, depth_bytes>(parameters, stage(chunk), chunk * chunk_keys,
                                             config.keys);
    load_rows<Values, chunk_keys, value_bytes>(parameters, stage(chunk) + chunk_keys * key_pitch,
                                               chunk * chunk_keys, config.keys);
    ptx::commit_copies();
  }

  /// Calls `visit(row tile, key tile, pack, position)` for this thread's packs of scores.
  /// Those beyond the last row or key repeat it.
  template <typename Visit>
  void for_each_score(int first_key, const Visit& visit) const {
    constexpr int packs = 4 / Score::width;
#pragma unroll
    for (int item = 0; item < config.row_tiles * key_tiles * packs; ++item) {
      const int row = item / packs / key_tiles;
      const int tile = item / packs % key_tiles;
      const int element = item % packs * Score::width;
      const int key = first_key + tile * 8 + lane() % 4 * 2 + element % 2;
      visit(row, tile, item % packs,
            Point<3>{{group_,
                      smaller(first_row_ + row_in_block(2 * row + element / 2), config.rows - 1),
                      smaller(key, config.keys - 1) / Score::width}});
    }
  }

  void score(const Parameters& parameters, const char* keys, int first_key,
             const ScoreOperands& operands, Scores& scores) const {
    typename Core::Sums products[config.row_tiles][key_tiles] = {};
#pragma unroll
    for (int offset = 0; offset < depth_bytes; offset += step_bytes) {
      typename Core::template Fragment<4> rows[config.row_tiles];
#pragma unroll
      for (int row = 0; row < config.row_tiles; ++row) {
        unsigned bits[4];
        ptx::load_matrices(bits, queries() + (warp_row() + row * 16 + lane() % 16) * key_pitch +
                                     offset + lane() / 16 * chunk_bytes);
        rows[row] = Core::prepare(bits);
      }
#pragma unroll
      for (int tile = 0; tile < key_tiles; tile += 2) {
        unsigned bits[4];
        ptx::load_matrices(bits, keys + ((tile + lane() / 16) * 8 + lane() % 8) * key_pitch +
                                     offset + lane() / 8 % 2 * chunk_bytes);
#pragma unroll
        for (int row = 0; row < config.row_tiles; ++row) {
          Core::multiply(products[row][tile], rows[row], Core::prepare({bits[0], bits[1]}));
          Core::multiply(products[row][tile + 1], rows[row], Core::prepare({bits[2], bits[3]}));
        }
      }
    }
    for_each_score(first_key, [&](int row, int tile, int number, const Point<3>& at) {
      Pack<float, Score::width> pack;
#pragma unroll
      for (int element = 0; element < Score::width; ++element) {
        pack.lane[element] = products[row][tile].total(number * Score::width + element);
      }
      pack = Score::finish(parameters, Score::constants(parameters, at),
                           operands[row][tile][number], at, pack);
      const int key = first_key + tile * 8 + lane() % 4 * 2 + number * Score::width % 2;
#pragma unroll
      for (int element = 0; element < Score::width; ++element) {
        const bool exists = config.keys % config.warp_keys == 0 || key < config.keys;
        scores[row][tile][number * Score::width + element] =
            exists ? pack.lane[element] : minus_infinity();
      }
    });
  }

  /// What to subtract before the exponential: a row that is wholly masked so far must give zeros.
  static float offset_for(float maximum) { return maximum == minus_infinity() ? 0 : maximum; }

  void exponentiate(Scores& scores) {
#pragma unroll
    for (int row = 0; row < thread_rows; ++row) {
      const auto score_of = [&](int number) -> float& {
        return scores[row / 2][number / 2][row % 2 * 2 + number % 2];
      };
      float maximum = maxima_[row];
#pragma unroll
      for (int number = 0; number < 2 * key_tiles; ++number) {
        maximum = fast::max(maximum, score_of(number));
      }
      maximum = fast::max(maximum, ptx::from_lane(maximum, 1));
      maximum = fast::max(maximum, ptx::from_lane(maximum, 2));
      const float offset = offset_for(maximum);
      if constexpr (chunks > 1) {
        scale_row(row, exponential(maxima_[row] - offset));
      }
      maxima_[row] = maximum;
#pragma unroll
      for (int number = 0; number < 2 * key_tiles; ++number) {
        score_of(number) = exponential(score_of(number) - offset);
        totals_[row] += score_of(number);
      }
    }
  }

  void scale_row(int row, float factor) {
    totals_[row] *= factor;
#pragma unroll
    for (int tile = 0; tile < column_tiles; ++tile) {
      sums_[row / 2][tile].scale(row % 2 * 2, factor);
      sums_[row / 2][tile].scale(row % 2 * 2 + 1, factor);
    }
  }

  /// The scores' layout as sums is also their layout as the left operand, given the keys' order.
  void weigh(const char* values, const Scores& scores) {
    constexpr int tiles_per_step = step_bytes / sizeof(Element) / 8;
#pragma unroll
    for (int tile = 0; tile < key_tiles; tile += tiles_per_step) {
      typename Core::template Fragment<4> weights[config.row_tiles];
#pragma unroll
      for (int row = 0; row < config.row_tiles; ++row) {
        weights[row] = Core::from_sums(scores[row] + tile);
      }
#pragma unroll
      for (int column = 0; column < column_tiles; column += 2) {
        unsigned bits[4];
        Core::load_transposed(bits, values + tile * 8 * value_pitch + column * 8 * sizeof(Element),
                              value_pitch);
#pragma unroll
        for (int row = 0; row < config.row_tiles; ++row) {
          Core::multiply(sums_[row][column], weights[row], Core::prepare({bits[0], bits[1]}));
          Core::multiply(sums_[row][column + 1], weights[row], Core::prepare({bits[2], bits[3]}));
        }
      }
    }
  }

  void write_result(const Parameters& parameters) {
    auto* const statistics = reinterpret_cast<Pack<float, 2>*>(ptx::shared_memory());
#pragma unroll
    for (int row = 0; row < thread_rows; ++row) {
      totals_[row] += ptx::from_lane(totals_[row], 1);
      totals_[row] += ptx::from_lane(totals_[row], 2);
      if (lane() % 4 == 0) {
        statistics[key_split() * block_rows + row_in_block(row)] = {{maxima_[row], totals_[row]}};
      }
    }
    __syncthreads();
    // The sums take the operands' place.
    Output output(parameters, reinterpret_cast<float*>(queries()), group_, 0, 0,
                  [&](int row) { return first_row_ + row < config.rows ? first_row_ + row : -1; });
    output.fetch(parameters);
#pragma unroll
    for (int row = 0; row < thread_rows; ++row) {
      normalize_row(row, statistics + row_in_block(row));
    }
#pragma unroll
    for (int item = 0; item < config.row_tiles * column_tiles; ++item) {
      output.deposit(sums_[item / column_tiles][item % column_tiles], key_split(),
                     warp_row() + item / column_tiles * 16, item % column_tiles * 8);
    }
    output.finish(parameters);
  }

  void normalize_row(int row, const Pack<float, 2>* splits) {
    float maximum = maxima_[row];
#pragma unroll
    for (int split = 0; split < config.key_splits; ++split) {
      maximum = fast::max(maximum, splits[split * block_rows].lane[0]);
    }
    float total = 0;
#pragma unroll
    for (int split = 0; split < config.key_splits; ++split) {
      const Pack<float, 2> part = splits[split * block_rows];
      total += part.lane[1] * exponential(part.lane[0] - offset_for(maximum));
    }
    scale_row(row, exponential(maxima_[row] - offset_for(maximum)) / total);
    if (config.zeroes_nan && !(total > 0)) {
#pragma unroll
      for (int number = 0; number < 2 * column_tiles; ++number) {
        sums_[row / 2][number / 2].clear(row % 2 * 2 + number % 2);
      }
    }
  }

  Index group_;
  int first_row_;
  float maxima_[thread_rows];
  float totals_[thread_rows] = {};
  typename Core::Sums sums_[config.row_tiles][column_tiles] = {};
};

}  // namespace tenon
