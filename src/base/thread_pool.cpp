#include "base/thread_pool.h"

#include <hwy/cache_control.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <memory>
#include <system_error>
#include <utility>

#include "base/stopwatch.h"

namespace tenon {
namespace {

constexpr double spin_microseconds = 10;
/// Yielding lets a thread that shares this core finish the work that is being waited for.
constexpr double yield_microseconds = 200;
/// The bit of `helpers_` that is set while workers may join the loop.
constexpr int open = 1 << 30;

void wait_for_change(const std::atomic<int>& value, int seen) {
  const Stopwatch stopwatch;
  while (value.load(std::memory_order_acquire) == seen) {
    const double waited = stopwatch.microseconds();
    if (waited < spin_microseconds) {
      hwy::Pause();
    } else if (waited < yield_microseconds) {
      std::this_thread::yield();
    } else {
      value.wait(seen, std::memory_order_acquire);
    }
  }
}

/// The cores' worth of time that a control group may take, in either version's files.
double quota_of(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : HUGE_VAL;
}

}  // namespace

double cgroup_cores(const std::filesystem::path& memberships, const std::filesystem::path& root) {
  double cores = HUGE_VAL;
  std::ifstream lines(memberships);
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    // Each group above it limits it too. A container sees its own as the top one.
    std::filesystem::path group = root / controllers;
    cores = std::min(cores, quota_of(group));
    for (const auto& part : std::filesystem::path(path).relative_path()) {
      cores = std::min(cores, quota_of(group /= part));
    }
  }
  return cores;
}

int available_cores() {
  static const double quota = std::ceil(cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup"));
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return static_cast<int>(std::min<double>(cores, quota));
}

ThreadPool::ThreadPool(int threads) : stretches_(std::max(threads, 1)) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error&) {
    // The system allows no more threads, and fewer give the same results.
    return;
  }
}

ThreadPool::~ThreadPool() {
  if (getpid() != process_) {
    // The fork has freed what these handles point to, so they can be neither joined nor detached.
    for (std::thread& worker : workers_) {
      std::construct_at(&worker);
    }
    return;
  }
  stopping_ = true;
  ++generation_;
  generation_.notify_all();
  for (std::thread& worker : workers_) {
    worker.join();
  }
}

void ThreadPool::run_tasks(std::int64_t count, const Task& body) {
  if (count <= 1 || workers_.empty()) {
    for (std::int64_t task = 0; task < count; ++task) {
      body(task, 0);
    }
    return;
  }
  body_ = &body;
  for (int thread = 0; thread < size(); ++thread) {
    stretches_[thread].next.store(count * thread / size(), std::memory_order_relaxed);
    stretches_[thread].end = count * (thread + 1) / size();
  }
  helpers_ = open;
  ++generation_;
  generation_.notify_all();
  take_tasks(0);
  // A worker that has had no core so far is not waited for.
  for (int busy = helpers_ -= open; busy != 0; busy = helpers_) {
    wait_for_change(helpers_, busy);
  }
  if (failure_) {
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }
}

void ThreadPool::serve(int thread) {
  for (int seen = 0; !stopping_;) {
    wait_for_change(generation_, seen);
    seen = generation_;
    if (join_loop()) {
      take_tasks(thread);
      --helpers_;
      helpers_.notify_one();
    }
  }
}

bool ThreadPool::join_loop() {
  for (int state = helpers_; state >= open;) {
    if (helpers_.compare_exchange_weak(state, state + 1)) {
      return true;
    }
  }
  return false;
}

void ThreadPool::take_tasks(int thread) {
  try {
    for (std::size_t turn = 0; turn < stretches_.size(); ++turn) {
      Stretch& stretch = stretches_[(thread + turn) % stretches_.size()];
      for (std::int64_t task = stretch.next++; task < stretch.end; task = stretch.next++) {
        (*body_)(task, thread);
      }
    }
  } catch (...) {
    for (Stretch& stretch : stretches_) {
      stretch.next = stretch.end;
    }
    const std::scoped_lock lock(failure_mutex_);
    if (!failure_) {
      failure_ = std::current_exception();
    }
  }
}

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  ThreadPool pool(static_cast<int>(std::min<std::int64_t>(count, available_cores())));
  pool.run(count, [&](std::int64_t task, int) { body(task); });
}

}  // namespace tenon
