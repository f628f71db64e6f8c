#pragma once

#include "backends/cuda/kernels/elements.cuh"

namespace tenon {

/// What the threads before this one hold, and what all of them do, each combined in a fixed order.
template <typename T>
struct Prefix {
  T before;
  T total;
};

template <typename Combine, typename T>
Prefix<T> prefix_in_warp(T own) {
  Prefix<T> prefix{Combine::identity(), own};
#pragma unroll
  for (int apart = 1; apart < warp_size; apart *= 2) {
    const T other = ptx::from_lane(prefix.total, apart);
    const bool is_upper = (threadIdx.x & apart) != 0;
    prefix.before = is_upper ? Combine::apply(other, prefix.before) : prefix.before;
    prefix.total =
        is_upper ? Combine::apply(other, prefix.total) : Combine::apply(prefix.total, other);
  }
  return prefix;
}

/// `shared` has room for a value from each warp.
template <int threads, typename Combine, typename T>
Prefix<T> prefix_in_block(T own, T* shared) {
  Prefix<T> prefix = prefix_in_warp<Combine>(own);
  if constexpr (threads > warp_size) {
    const int warp = threadIdx.x / warp_size;
    const int lane = threadIdx.x % warp_size;
    if (lane == 0) {
      shared[warp] = prefix.total;
    }
    __syncthreads();
    const Prefix<T> warps =
        prefix_in_warp<Combine>(lane < threads / warp_size ? shared[lane] : Combine::identity());
    prefix = {Combine::apply(ptx::from_lane(warps.before, lane ^ warp), prefix.before),
              warps.total};
    __syncthreads();
  }
  return prefix;
}

struct LineConfig {
  Index rows;
  Index length;
  Index result_length;
  int threads;
  /// The elements that a thread holds at a time.
  int items;
};

/// Calls `take(position, element, total of those before it)` along a line that a block shares.
template <LineConfig config, typename Combine, typename Read, typename Take>
void scan_line(const Read& read, const Take& take) {
  using T = decltype(Combine::identity());
  T carried = Combine::identity();
  for (Index start = 0; start < config.length; start += config.threads * config.items) {
    const Index first = start + static_cast<Index>(threadIdx.x) * config.items;
    T elements[config.items];
    T own = Combine::identity();
#pragma unroll
    for (int item = 0; item < config.items; ++item) {
      elements[item] = first + item < config.length ? read(first + item) : Combine::identity();
      own = Combine::apply(own, elements[item]);
    }
    const Prefix<T> prefix =
        prefix_in_block<config.threads, Combine>(own, reinterpret_cast<T*>(ptx::shared_memory()));
    T before = Combine::apply(carried, prefix.before);
    carried = Combine::apply(carried, prefix.total);
#pragma unroll
    for (int item = 0; item < config.items; ++item) {
      if (first + item < config.length) {
        take(first + item, elements[item], before);
      }
      before = Combine::apply(before, elements[item]);
    }
  }
}

/// A block for each row.
template <LineConfig config, typename Combine, typename Operand, typename Result>
void scan(const Parameters& parameters) {
  const auto row = static_cast<Index>(blockIdx.x);
  await_operands(parameters);
  scan_line<config, Combine>(
      [&](Index column) { return element_of<Operand>(parameters, 0, row, column); },
      [&](Index column, auto element, auto before) {
        give_result<Result>(parameters, 0, row, column, Combine::apply(before, element));
      });
}

/// A thread for each row.
template <LineConfig config, typename Combine, typename Operand, typename Result>
void scan_alone(const Parameters& parameters) {
  const Index row =
      static_cast<Index>(blockIdx.x) * config.threads + static_cast<Index>(threadIdx.x);
  await_operands(parameters);
  auto total = Combine::identity();
  for (Index column = 0; column < config.length && row < config.rows; ++column) {
    total = Combine::apply(total, element_of<Operand>(parameters, 0, row, column));
    give_result<Result>(parameters, 0, row, column, total);
  }
}

}  // namespace tenon
