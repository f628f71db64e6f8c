#include "engine/memory_planner.h"

#include <algorithm>

namespace tenon {
namespace {

constexpr int64_t alignment = 256;

struct Lifetime {
  int buffer;
  int64_t bytes;
  int first_stage;
  int last_stage;
};

struct Region {
  int64_t start;
  int64_t end;
};

std::vector<Lifetime> find_lifetimes(const Schedule& schedule) {
  std::vector<Lifetime> lifetimes;
  std::vector<int> numbers(schedule.buffers.size(), -1);
  for (const Kernel& kernel : schedule.kernels) {
    for (const std::vector<int>& buffers : {kernel.writes(), kernel.reads()}) {
      for (const int buffer : buffers) {
        if (schedule.buffers[buffer].role != Buffer::Role::activation) {
          continue;
        }
        if (numbers[buffer] < 0) {
          numbers[buffer] = count_of(lifetimes);
          lifetimes.push_back(
              {buffer, round_up(schedule.buffers[buffer].bytes(), alignment), kernel.stage});
        }
        lifetimes[numbers[buffer]].last_stage = kernel.stage;
      }
    }
  }
  // What a loop takes over from before it is needed again in each round.
  std::vector<std::pair<int, int>> loops;
  for (const Repeat& repeat : schedule.repeats) {
    loops.emplace_back(schedule.kernels[repeat.first].stage,
                       schedule.kernels[repeat.end - 1].stage);
  }
  for (Lifetime& lifetime : lifetimes) {
    auto loop =
        std::ranges::upper_bound(loops, lifetime.first_stage, {}, &std::pair<int, int>::first);
    for (; loop != loops.end() && loop->first <= lifetime.last_stage; ++loop) {
      lifetime.last_stage = std::max(lifetime.last_stage, loop->second);
    }
  }
  return lifetimes;
}

int64_t lowest_gap(std::vector<Region> taken, int64_t bytes) {
  std::ranges::sort(taken, {}, &Region::start);
  int64_t start = 0;
  for (const Region& region : taken) {
    if (region.start >= start + bytes) {
      break;
    }
    start = std::max(start, region.end);
  }
  return start;
}

}  // namespace

// Large buffers go first, each as low as it can, and small ones fill the gaps.
int64_t plan_memory(Schedule& schedule) {
  std::vector<Lifetime> lifetimes = find_lifetimes(schedule);
  std::ranges::stable_sort(lifetimes, std::greater{}, &Lifetime::bytes);
  const int stages = schedule.kernels.empty() ? 0 : schedule.kernels.back().stage + 1;
  std::vector<std::vector<Region>> taken_in_stage(stages);
  Extents alive(stages + 1, 0);
  for (const Lifetime& lifetime : lifetimes) {
    std::vector<Region> taken;
    for (int stage = lifetime.first_stage; stage <= lifetime.last_stage; ++stage) {
      taken.insert(taken.end(), taken_in_stage[stage].begin(), taken_in_stage[stage].end());
    }
    const int64_t start = lowest_gap(std::move(taken), lifetime.bytes);
    const int64_t end = checked_add(start, lifetime.bytes);
    for (int stage = lifetime.first_stage; stage <= lifetime.last_stage; ++stage) {
      taken_in_stage[stage].push_back({start, end});
      alive[stage] += lifetime.bytes;
    }
    schedule.buffers[lifetime.buffer].arena_offset = start;
    schedule.arena_bytes = std::max(schedule.arena_bytes, end);
  }
  return std::ranges::max(alive);
}

}  // namespace tenon
