// A block for each problem. In each step all threads agree on the best box that is left, and then
// each compares its own boxes with that one. Nothing is sorted, and a step has one barrier.
#pragma once

#include "backends/cuda/kernels/scan.cuh"
#include "base/selection_math.h"

namespace tenon {

struct Contender {
  /// What a box scores once it is out.
  static float out() { return __uint_as_float(0xff800000U); }

  float score;
  int position;

  void meet(const Contender& other) {
    if (other.score > score || (other.score == score && other.position < position)) {
      *this = other;
    }
  }

  /// The best of each `lanes` neighbouring lanes.
  template <int lanes>
  void meet_lanes() {
#pragma unroll
    for (int apart = 1; apart < lanes; apart *= 2) {
      meet({ptx::from_lane(score, apart), ptx::from_lane(position, apart)});
    }
  }
};

/// What a warp shows the others. Steps take turns with two sets of these.
struct Finalist {
  Contender contender;
  float current_score;
  scalar::Box box;
};

template <LineConfig config, Index box_sets, bool gives_scores, typename Scores, typename Boxes,
          typename Rules, typename Result>
void suppress(const Parameters& parameters) {
  constexpr int warps = config.threads / warp_size;
  constexpr bool keeps_boxes = config.items * config.threads <= 4096;
  constexpr int unrolled = config.items <= 16 ? config.items : 1;
  const auto row = static_cast<Index>(blockIdx.x);
  const auto position_of = [](int item) {
    return item * config.threads + static_cast<int>(threadIdx.x);
  };
  const auto read_box = [&](int position) {
    const auto corner = [&](int number) {
      return element_of<Boxes>(parameters, row / (config.rows / box_sets), position, number);
    };
    return scalar::Box::between(corner(0), corner(1), corner(2), corner(3));
  };
  await_operands(parameters);
  const scalar::SuppressionRule rule{element_of<Rules>(parameters, row, 0),
                                     element_of<Rules>(parameters, row, 1),
                                     element_of<Rules>(parameters, row, 2)};

  // Decay raises a negative score, but such a box keeps its place in the queue until its turn.
  float queued[config.items];
  float current[config.items];
  scalar::Box boxes[keeps_boxes ? config.items : 1];
#pragma unroll unrolled
  for (int item = 0; item < config.items; ++item) {
    const bool exists = position_of(item) < config.length;
    current[item] =
        exists ? element_of<Scores>(parameters, 0, row, position_of(item)) : Contender::out();
    queued[item] = current[item] > rule.min_score ? current[item] : Contender::out();
    if constexpr (keeps_boxes) {
      boxes[item] = exists ? read_box(position_of(item)) : scalar::Box{};
    }
  }
  const auto box_of = [&](int item) {
    return keeps_boxes ? boxes[item] : read_box(position_of(item));
  };

  Index count = 0;
  for (int turn = 0; count < config.result_length; turn ^= 1) {
    Finalist own{{Contender::out(), position_of(0)}};
#pragma unroll unrolled
    for (int item = 0; item < config.items; ++item) {
      if (queued[item] > own.contender.score) {
        own = {{queued[item], position_of(item)}, current[item], box_of(item)};
      }
    }
    Finalist* const finalists = reinterpret_cast<Finalist*>(ptx::shared_memory()) + turn * warps;
    Contender best = own.contender;
    best.meet_lanes<warp_size>();
    if (best.position == own.contender.position) {
      finalists[threadIdx.x / warp_size] = own;
    }
    __syncthreads();
    best = finalists[threadIdx.x % warps].contender;
    best.meet_lanes<warps>();
    if (best.score == Contender::out()) {
      break;
    }
    const Finalist winner = finalists[best.position % config.threads / warp_size];
    const bool is_chosen = winner.current_score == best.score;
    if (is_chosen && threadIdx.x == 0) {
      if constexpr (gives_scores) {
        give_result<Result>(parameters, 0, row, count, best.score);
      } else {
        give_result<Result>(parameters, 0, row, count, best.position);
      }
    }
    count += is_chosen ? 1 : 0;

#pragma unroll unrolled
    for (int item = 0; item < config.items; ++item) {
      if (position_of(item) == best.position) {
        queued[item] = is_chosen ? Contender::out() : current[item];
      } else if (is_chosen && queued[item] != Contender::out()) {
        const float overlap = box_of(item).overlap(winner.box);
        if (rule.is_soft()) {
          current[item] *= rule.decay(overlap);
          queued[item] = current[item] > rule.min_score ? smaller(queued[item], current[item])
                                                        : Contender::out();
        } else if (overlap > rule.max_overlap) {
          queued[item] = Contender::out();
        }
      }
    }
  }
  for (Index rank = count + threadIdx.x; rank < config.result_length; rank += config.threads) {
    give_result<Result>(parameters, 0, row, rank, gives_scores ? 0 : -1);
  }
}

}  // namespace tenon
