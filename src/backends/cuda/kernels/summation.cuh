// Any convolution, matrix product, pool or reduction, by its definition.
#pragma once

#include "backends/cuda/kernels/row_deviation.cuh"

namespace tenon {

struct SummationConfig {
  Index groups;
  Index rows;
  Index packs;
  Index steps;
  /// A block has `items` packs of results, and `splits` threads for each.
  int items;
  int splits;
  /// Blocks of a cluster that share out the steps too.
  int block_splits;
  /// Whether neighbouring threads take neighbouring steps, rather than neighbouring packs.
  bool steps_are_inner;
  /// Steps whose loads are under way together.
  int batch;
};

/// Combines the packs of `splits` threads, which lie `distance` apart, in a fixed order.
/// The first of them gets the result.
template <int splits, int distance, typename Combine, typename T, int width>
void combine_across_threads(Pack<T, width>& total, int split) {
  constexpr int in_warp = distance >= warp_size ? 1 : smaller(splits, warp_size / distance);
#pragma unroll
  for (int apart = 1; apart < in_warp; apart *= 2) {
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      total.lane[lane] =
          Combine::apply(total.lane[lane], ptx::from_lane(total.lane[lane], apart * distance));
    }
  }
  if constexpr (splits > in_warp) {
    auto* const partials = reinterpret_cast<Stored<T, width>*>(ptx::shared_memory()) + threadIdx.x;
    *partials = Stored<T, width>::from(total);
    __syncthreads();
    if (split != 0) {
      return;
    }
#pragma unroll
    for (int other = in_warp; other < splits; other += in_warp) {
      const Stored<T, width> partial = partials[other * distance];
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        total.lane[lane] = Combine::apply(total.lane[lane], partial.get(lane));
      }
    }
  }
}

/// The first block of a cluster combines what the others' first splits hold.
template <SummationConfig config, typename Combine, int width>
void combine_across_blocks(Pack<float, width>& total, int block_split, int item, bool holds_total) {
  float* const partials = reinterpret_cast<float*>(ptx::shared_memory()) +
                          (config.items * config.splits + item) * width;
#pragma unroll
  for (int lane = 0; lane < width && holds_total; lane += 2) {
    ptx::store_to_block(0, partials + block_split * config.items * width + lane,
                        {total.lane[lane], total.lane[lane + 1]});
  }
  ptx::sync_cluster();
#pragma unroll
  for (int part = width; part < config.block_splits * width && block_split == 0; ++part) {
    total.lane[part % width] = Combine::apply(
        total.lane[part % width], partials[part / width * config.items * width + part % width]);
  }
}

template <SummationConfig config, typename Combine, typename Term, typename Result>
void summation(const Parameters& parameters) {
  constexpr Index items = config.groups * config.rows * config.packs;
  constexpr int width = Term::width;
  const auto thread = static_cast<int>(threadIdx.x);
  const int split = config.steps_are_inner ? thread % config.splits : thread / config.items;
  const int item_in_block = config.steps_are_inner ? thread / config.splits : thread % config.items;
  const auto block_split = static_cast<int>(blockIdx.x % config.block_splits);
  Index item = static_cast<Index>(blockIdx.x / config.block_splits) * config.items + item_in_block;
  const bool writes = item < items && split == 0 && block_split == 0;
  item = smaller(item, items - 1);
  const Index pack = take_digit(item, config.packs);
  const Index row = take_digit(item, config.rows);
  const Point<3> at{{item, row, pack}};
  const auto term_at = [&](Index step) { return Point<4>{{item, row, step, pack}}; };
  const auto result_constants = Result::constants(parameters, at);
  const auto term_constants =
      config.steps > 0 ? Term::constants(parameters, term_at(0)) : typename Term::Constants{};
  if constexpr (config.block_splits > 1) {
    // A block's shared memory may be written only once it has started.
    ptx::sync_cluster();
  }
  await_operands(parameters);

  const auto result_fetched = Result::fetch(parameters, at);
  Pack<typename Term::Value, width> total;
#pragma unroll
  for (int lane = 0; lane < width; ++lane) {
    total.lane[lane] = Combine::identity();
  }
  constexpr Index stride = Index{config.batch} * config.splits * config.block_splits;
  for (Index start = 0; start < config.steps; start += stride) {
    const auto step_of = [&](int number) {
      return start + (number * config.block_splits + block_split) * config.splits +
             (config.splits > 1 ? split : 0);
    };
    typename Term::Fetched fetched[config.batch];
#pragma unroll
    for (int number = 0; number < config.batch; ++number) {
      fetched[number] =
          Term::fetch(parameters, term_at(smaller(step_of(number), config.steps - 1)));
    }
#pragma unroll
    for (int number = 0; number < config.batch; ++number) {
      if (config.steps % stride != 0 && step_of(number) >= config.steps) {
        continue;
      }
      const auto term =
          Term::finish(parameters, term_constants, fetched[number], term_at(step_of(number)), {});
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        total.lane[lane] = Combine::apply(total.lane[lane], term.lane[lane]);
      }
    }
  }
  combine_across_threads<config.splits, config.steps_are_inner ? 1 : config.items, Combine>(total,
                                                                                            split);
  if constexpr (config.block_splits > 1) {
    __syncwarp();
    combine_across_blocks<config, Combine>(total, block_split, item_in_block, split == 0);
  }
  if (writes) {
    Result::finish(parameters, result_constants, result_fetched, at, total);
  }
}

}  // namespace tenon
