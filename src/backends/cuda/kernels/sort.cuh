#pragma once

#include "backends/cuda/kernels/scan.cuh"
#include "base/selection_math.h"

namespace tenon {

struct Counting {
  static int identity() { return 0; }
  static int apply(int left, int right) { return left + right; }
};

/// Truth values are sorted by counting them. A block for each row.
template <LineConfig config, bool descending, typename Operand, typename Result>
void partition(const Parameters& parameters) {
  const auto row = static_cast<Index>(blockIdx.x);
  const auto leads = [&](Index column) {
    return element_of<Operand>(parameters, 0, row, column) == descending ? 1 : 0;
  };
  await_operands(parameters);
  int own = 0;
  for (Index column = threadIdx.x; column < config.length; column += config.threads) {
    own += leads(column);
  }
  const int leaders =
      prefix_in_block<config.threads, Counting>(own, reinterpret_cast<int*>(ptx::shared_memory()))
          .total;
  scan_line<config, Counting>(leads, [&](Index column, int is_leader, int leaders_before) {
    const Index rank = is_leader != 0 ? leaders_before : leaders + (column - leaders_before);
    if (rank < config.result_length) {
      give_result<Result>(parameters, 0, row, rank, static_cast<int>(column));
    }
  });
}

/// An element and where it came from. No two are equal, so any sort is stable.
template <typename T, bool descending>
struct Ranked {
  static constexpr int nowhere = -1;

  T key;
  int position;

  bool precedes(const Ranked& other) const {
    if (position == nowhere || other.position == nowhere) {
      return position != nowhere;
    }
    const bool below = scalar::sorts_below(key, other.key);
    const bool above = scalar::sorts_below(other.key, key);
    return below == above ? position < other.position : above == descending;
  }
};

/// A bitonic network over a power of two of elements in shared memory.
template <int count, int threads, typename Element>
void sort_in_block(Element* elements) {
  for (int run = 2; run <= count; run *= 2) {
    for (int apart = run / 2; apart > 0; apart /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < count / 2; pair += threads) {
        const int low = 2 * pair - (pair & (apart - 1));
        const Element first = elements[low];
        const Element second = elements[low + apart];
        if (second.precedes(first) == ((low & run) == 0)) {
          elements[low] = second;
          elements[low + apart] = first;
        }
      }
    }
  }
  __syncthreads();
}

/// Each block sorts one piece of a row, and finds where the row's other elements fall within it.
/// That gives its own elements their final ranks, so blocks need not talk to each other.
template <LineConfig config, bool descending, typename Operand, typename Result>
void sort(const Parameters& parameters) {
  using Element = Ranked<typename Operand::Value, descending>;
  constexpr int piece = config.threads * config.items;
  constexpr Index pieces = divide_up<Index>(config.length, piece);
  auto row = static_cast<Index>(blockIdx.x);
  const Index start = take_digit(row, pieces) * piece;
  const auto element_at = [&](Index column) {
    return Element{element_of<Operand>(parameters, 0, row, column), static_cast<int>(column)};
  };
  auto* const sorted = reinterpret_cast<Element*>(ptx::shared_memory());
  // How many of the other elements come just before each of these.
  int* const gaps = reinterpret_cast<int*>(sorted + piece);
  await_operands(parameters);

  for (int slot = threadIdx.x; slot < piece; slot += config.threads) {
    sorted[slot] =
        start + slot < config.length ? element_at(start + slot) : Element{{}, Element::nowhere};
    gaps[slot] = 0;
  }
  sort_in_block<piece, config.threads>(sorted);

  const int first = threadIdx.x * config.items;
  int others_before = 0;
  if constexpr (pieces > 1) {
    for (Index column = threadIdx.x; column < config.length; column += config.threads) {
      const bool is_own = column >= start && column < start + piece;
      const Element other = element_at(column);
      if (!is_own && other.precedes(sorted[piece - 1])) {
        atomicAdd(gaps + count_leading(piece - 1,
                                       [&](Index slot) { return sorted[slot].precedes(other); }),
                  1);
      }
    }
    __syncthreads();
    int own = 0;
    for (int slot = first; slot < first + config.items; ++slot) {
      own += gaps[slot];
    }
    others_before = prefix_in_block<config.threads, Counting>(own, gaps + piece).before;
  }
  for (int slot = first; slot < first + config.items; ++slot) {
    others_before += gaps[slot];
    const int position = sorted[slot].position;
    if (position != Element::nowhere && slot + others_before < config.result_length) {
      give_result<Result>(parameters, 0, row, slot + others_before, position);
    }
  }
}

/// Merges sorted runs. A thread for each element, whose rank is the sum of its places in all runs.
template <LineConfig config, bool descending, Index run, typename Operand, typename Result>
void merge(const Parameters& parameters) {
  using Element = Ranked<typename Operand::Value, descending>;
  Index row = static_cast<Index>(blockIdx.x) * config.threads + static_cast<Index>(threadIdx.x);
  const Index column = take_digit(row, config.length);
  const auto element_at = [&](Index place) {
    return Element{element_of<Operand>(parameters, 0, row, place), static_cast<int>(place)};
  };
  await_operands(parameters);
  if (row >= config.rows) {
    return;
  }
  const Element own = element_at(column);
  Index rank = 0;
  for (Index start = 0; start < config.length && rank < config.result_length; start += run) {
    rank +=
        count_leading(run, [&](Index place) { return element_at(start + place).precedes(own); });
  }
  if (rank < config.result_length) {
    give_result<Result>(parameters, 0, row, rank, own.position);
  }
}

}  // namespace tenon
