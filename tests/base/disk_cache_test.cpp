#include "base/disk_cache.h"

#include <gtest/gtest.h>

#include <thread>

#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

namespace fs = std::filesystem;

TEST(DiskCache, ReadsOnlyWholeEntriesThatAreTheUsersAlone) {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path());
  cache.store("key", "code");
  const std::string name = folder.names().front();
  EXPECT_EQ(fs::status(folder / name).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(cache.find("key"), "code");

  fs::permissions(folder / name, fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(cache.find("key"), std::nullopt);
  cache.store("key", "code");
  EXPECT_EQ(cache.find("key"), "code");

  fs::resize_file(folder / name, fs::file_size(folder / name) - 1);
  EXPECT_EQ(cache.find("key"), std::nullopt);
}

TEST(DiskCache, DropsItsOwnOldestEntriesAndNothingElse) {
  const TemporaryFolder folder;
  const std::string large(40'000, 'x');
  const fs::path other = folder.write("0123456789abcdef0123456789abcdef", large);
  const DiskCache cache(folder.path(), 10 * large.size());
  for (int number = 0; number < 50; ++number) {
    cache.store(std::to_string(number), large);
    // The clock of a file system ticks slowly.
    for (const std::string& name : folder.names()) {
      fs::last_write_time(folder / name,
                          fs::last_write_time(folder / name) - std::chrono::minutes(1));
    }
    ASSERT_EQ(cache.find("0"), large);
  }
  EXPECT_LE(folder.names().size(), 12);
  EXPECT_EQ(cache.find("1"), std::nullopt);
  EXPECT_EQ(cache.find("49"), large);
  EXPECT_TRUE(fs::exists(other));
}

TEST(DiskCache, AReaderSeesOneWritersValueWhole) {
  const TemporaryFolder folder;
  DiskCache(folder.path()).store("key", std::string(100'000, 'a'));
  std::vector<std::jthread> users;
  for (const char letter : {'a', 'b', 'c'}) {
    users.emplace_back([&folder, letter] {
      const DiskCache cache(folder.path());
      for (int round = 0; round < 100; ++round) {
        cache.store("key", std::string(100'000, letter));
        const std::string found = cache.find("key").value_or("?");
        ASSERT_EQ(found, std::string(100'000, found.front()));
      }
    });
  }
}

TEST(DiskCache, AFolderThatCannotBeMadeIsAMiss) {
  const TemporaryFolder folder;
  const DiskCache cache(folder.write("file", "") / "cache");
  cache.store("key", "value");
  EXPECT_EQ(cache.find("key"), std::nullopt);
}

}  // namespace
}  // namespace tenon::testing
