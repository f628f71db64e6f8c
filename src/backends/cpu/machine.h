#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "backends/cpu/routine.h"
#include "base/memory.h"
#include "base/thread_pool.h"

namespace tenon::cpu {

/// The arena, the threads and their scratch memory.
class Machine {
 public:
  Machine(const Schedule& memory, int threads)
      : arena_(allocate_zeroed(memory.arena_bytes)), pool_(threads) {
    for (const Buffer& buffer : memory.buffers) {
      const bool constant = buffer.role == Buffer::Role::constant;
      addresses_.push_back(constant ? const_cast<std::byte*>(buffer.data.data())
                                    : arena_.get() + buffer.arena_offset);
    }
  }

  std::byte*& address(int buffer) { return addresses_[buffer]; }

  /// For each thread.
  static int64_t scratch_for(const Routine& routine) {
    return round_up(routine.scratch_bytes(), 4096);
  }

  void make_room_for(const Routine& routine) {
    if (routine.scratch_bytes() > scratch_bytes_) {
      scratch_bytes_ = scratch_for(routine);
      scratch_ = allocate_zeroed(scratch_bytes_ * pool_.size());
    }
  }

  /// Gives the inputs and outputs memory of their own.
  void hold_edges(const Schedule& schedule) {
    for (int buffer = count_of(edges_); buffer < schedule.input_count + schedule.output_count();
         ++buffer) {
      const Buffer& edge = schedule.buffers[buffer];
      addresses_[buffer] = edges_.emplace_back(edge.type, Extents{edge.elements}).data();
    }
  }

  void run(const Routine& routine, Share share = {}) {
    const int64_t count = routine.task_count(share);
    const int64_t together = routine.is_brief() ? std::max<int64_t>(count, 1) : 1;
    pool_.run(count / together, [&](int64_t first, int thread) {
      for (int64_t task = first; task < first + together; ++task) {
        routine.run_share(task, share, addresses_, scratch_.get() + thread * scratch_bytes_);
      }
    });
  }

 private:
  std::shared_ptr<std::byte> arena_;
  std::vector<Tensor> edges_;
  std::vector<std::byte*> addresses_;
  std::shared_ptr<std::byte> scratch_;
  int64_t scratch_bytes_ = 0;
  ThreadPool pool_;
};

}  // namespace tenon::cpu
