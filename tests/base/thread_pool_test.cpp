#include "base/thread_pool.h"

#include <algorithm>

#include "base/error.h"
#include "support/errors.h"

#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

TEST(ThreadPool, RunsEachTaskOnceWithMoreThreadsThanCores) {
  ThreadPool pool(2 * available_cores() + 1);
  for (int loop = 0; loop < 5000; ++loop) {
    std::vector<int> visits(loop % 17);
    pool.run(std::ssize(visits), [&](std::int64_t task, int) { ++visits[task]; });
    ASSERT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
  }
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  ThreadPool pool(3);
  const auto failing = [&] { pool.run(100, [](std::int64_t, int) { throw error("no luck"); }); };
  EXPECT_EQ(error_of(failing), "no luck");
  std::atomic<std::int64_t> total = 0;
  pool.run(100, [&](std::int64_t task, int) { total += task; });
  EXPECT_EQ(total, 4950);
}

TEST(ThreadPool, ControlGroupsLimitTheCores) {
  const testing::TemporaryFolder folder;
  std::filesystem::create_directories(folder / "pod/container");
  std::filesystem::create_directories(folder / "cpu,cpuacct");
  folder.write("pod/cpu.max", "250000 100000\n");
  folder.write("pod/container/cpu.max", "max 100000\n");
  folder.write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  folder.write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  const auto cores_in = [&](const char* lines) {
    return cgroup_cores(folder.write("memberships", lines), folder / "");
  };
  EXPECT_EQ(cores_in("0::/pod/container\n"), 2.5);
  EXPECT_EQ(cores_in("5:memory:/a\n4:cpu,cpuacct:/docker/a:b\n"), 0.5);
  EXPECT_GT(cores_in("0::/\n"), 1e9);
}

}  // namespace
}  // namespace tenon::testing
