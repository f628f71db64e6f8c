#include "backends/memory_planner.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <span>

namespace tenon {
namespace {

constexpr int64_t alignment = 256;
/// Packing takes quadratic time, so only this many of the largest buffers are packed.
constexpr std::size_t max_packed_buffers = 1024;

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
  loops.reserve(schedule.repeats.size());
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

/// Puts each buffer as low as it can go, so that later ones fill the gaps. Returns the bytes used.
int64_t pack(std::span<const Lifetime> lifetimes, Schedule& schedule) {
  int64_t top = 0;
  for (std::size_t number = 0; number < lifetimes.size(); ++number) {
    const Lifetime& lifetime = lifetimes[number];
    std::vector<Region> taken;
    for (const Lifetime& other : lifetimes.first(number)) {
      if (other.first_stage <= lifetime.last_stage && lifetime.first_stage <= other.last_stage) {
        const int64_t start = schedule.buffers[other.buffer].arena_offset;
        taken.push_back({start, start + other.bytes});
      }
    }
    const int64_t start = lowest_gap(std::move(taken), lifetime.bytes);
    schedule.buffers[lifetime.buffer].arena_offset = start;
    top = std::max(top, checked_add(start, lifetime.bytes));
  }
  return top;
}

/// Gives each buffer, from `top` on, a slot that one of about its size has left. Returns the new
/// top.
int64_t recycle(std::span<Lifetime> lifetimes, int64_t top, Schedule& schedule) {
  std::ranges::stable_sort(lifetimes, {}, &Lifetime::first_stage);
  // For each size, the slots by the last stage in which they are taken.
  std::map<int64_t, std::multimap<int, int64_t>> slots;
  for (const Lifetime& lifetime : lifetimes) {
    const auto size = static_cast<int64_t>(std::bit_ceil<std::uint64_t>(lifetime.bytes));
    std::multimap<int, int64_t>& alike = slots[size];
    const bool has_room = !alike.empty() && alike.begin()->first < lifetime.first_stage;
    const int64_t start = has_room ? alike.extract(alike.begin()).mapped()
                                   : std::exchange(top, checked_add(top, size));
    schedule.buffers[lifetime.buffer].arena_offset = start;
    alike.emplace(lifetime.last_stage, start);
  }
  return top;
}

int64_t most_alive(const std::vector<Lifetime>& lifetimes, int stages) {
  Extents alive(stages + 1, 0);
  for (const Lifetime& lifetime : lifetimes) {
    alive[lifetime.first_stage] += lifetime.bytes;
    alive[lifetime.last_stage + 1] -= lifetime.bytes;
  }
  std::partial_sum(alive.begin(), alive.end(), alive.begin());
  return std::ranges::max(alive);
}

}  // namespace

int64_t plan_memory(Schedule& schedule) {
  std::vector<Lifetime> lifetimes = find_lifetimes(schedule);
  std::ranges::stable_sort(lifetimes, std::greater{}, &Lifetime::bytes);
  const std::size_t packed = std::min(lifetimes.size(), max_packed_buffers);
  const std::span all(lifetimes);
  schedule.arena_bytes = recycle(all.subspan(packed), pack(all.first(packed), schedule), schedule);
  return most_alive(lifetimes, schedule.kernels.empty() ? 0 : schedule.kernels.back().stage + 1);
}

}  // namespace tenon
