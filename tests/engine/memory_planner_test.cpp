#include "backends/memory_planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "support/random.h"

namespace tenon::testing {
namespace {

/// Each kernel reads some earlier buffers. It writes a new one or, as the parts of a concatenation
/// do, an earlier one. `stages` gets those in which each buffer is used.
Schedule random_schedule(Random& random, std::vector<std::set<int>>& stages) {
  Schedule schedule;
  int stage = 0;
  // Now and then, more than are packed tightly.
  for (int kernels = random.one_in(100) ? 2000 : random.between(1, 30); kernels > 0; --kernels) {
    Kernel& kernel = schedule.kernels.emplace_back(Kernel{.stage = stage});
    const auto access = [&](Instruction::Kind kind, int buffer) {
      kernel.result.instructions.push_back({.kind = kind, .type = DataType::f32, .buffer = buffer});
      stages[buffer].insert(stage);
    };
    const int earlier = count_of(schedule.buffers);
    for (int reads = earlier == 0 ? 0 : random.below(3); reads > 0; --reads) {
      access(Instruction::Kind::load, random.below(earlier));
    }
    if (earlier > 0 && random.one_in(5)) {
      access(Instruction::Kind::store, random.below(earlier));
    } else {
      const auto type = random.pick<DataType>({DataType::u8, DataType::f16, DataType::f32});
      schedule.buffers.push_back({Buffer::Role::activation, type, random.between(1, 2000)});
      stages.emplace_back();
      access(Instruction::Kind::store, earlier);
    }
    stage += random.one_in(3) ? 0 : 1;
  }
  return schedule;
}

TEST(MemoryPlanner, NeverOverlapsBuffersThatAreAliveTogether) {
  for_each_seed(500, [](Random& random) {
    std::vector<std::set<int>> stages;
    Schedule schedule = random_schedule(random, stages);
    const int64_t least_possible = plan_memory(schedule);
    EXPECT_LE(least_possible, schedule.arena_bytes);

    for (std::size_t first = 0; first < stages.size(); ++first) {
      const Buffer& one = schedule.buffers[first];
      EXPECT_EQ(one.arena_offset % 256, 0);
      EXPECT_LE(one.arena_offset + one.bytes(), schedule.arena_bytes);
      for (std::size_t second = 0; second < first; ++second) {
        const Buffer& other = schedule.buffers[second];
        const bool apart_in_time = *stages[second].rbegin() < *stages[first].begin();
        const bool apart_in_memory = one.arena_offset + one.bytes() <= other.arena_offset ||
                                     other.arena_offset + other.bytes() <= one.arena_offset;
        EXPECT_TRUE(apart_in_time || apart_in_memory) << first << " and " << second;
      }
    }
  });
}

}  // namespace
}  // namespace tenon::testing
