#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tenon {

/// How many cores' time the control groups listed in `memberships` allow: perhaps infinitely many.
double cgroup_cores(const std::filesystem::path& memberships, const std::filesystem::path& root);
/// The number of cores that this process may run on, and has the time to use.
int available_cores();

/// Runs one parallel loop at a time, with the caller as thread 0.
/// Workers spin briefly between loops, since a run's kernels follow within microseconds, then
/// sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls `body(task, thread)` for each task below `count`, and rethrows the first exception.
  template <typename Body>
  void run(std::int64_t count, const Body& body) {
    // A reference fits inside std::function, so nothing is allocated.
    run_tasks(count, std::cref(body));
  }

 private:
  using Task = std::function<void(std::int64_t, int)>;

  /// A thread starts on a stretch of its own, and then helps with the others. So it mostly reads
  /// what it wrote in the loop before, which is still in its core's cache.
  struct alignas(64) Stretch {
    std::atomic<std::int64_t> next = 0;
    std::int64_t end = 0;
  };

  void run_tasks(std::int64_t count, const Task& body);
  void serve(int thread);
  bool join_loop();
  void take_tasks(int thread);

  std::vector<Stretch> stretches_;
  std::vector<std::thread> workers_;
  /// A forked child has the pool but not its workers, so its caller takes every task.
  pid_t process_ = getpid();
  const Task* body_ = nullptr;
  std::atomic<bool> stopping_ = false;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  alignas(64) std::atomic<int> generation_ = 0;
  /// How many workers are in the loop, and whether more may join it.
  alignas(64) std::atomic<int> helpers_ = 0;
};

/// A parallel loop on all cores, for work at build time.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body);

}  // namespace tenon
