// A quick, seeded taste of what scripts/fuzz.py does.
#include <gtest/gtest.h>

#include <random>

#include "base/files.h"
#include "support/fuzz_targets.h"

namespace tenon::testing {
namespace {

TEST(DamagedFiles, AreReadOrRefused) {
  const std::vector<std::pair<std::string, std::string>> files{
      {"graph_def", "benchmarks/tf/plate_reader.hollow.pb"},
      {"table", "tests/data/checkpoints/early.index"},
      {"npy", "examples/digits/labels.npy"},
      {"engine", "tests/data/engines/digits_v1_cpu.tenon"}};
  for (const auto& [target, file] : files) {
    const MappedFile whole(std::filesystem::path(TENON_SOURCE) / file);
    for (unsigned seed = 0; seed < 50; ++seed) {
      std::mt19937 random(seed);
      std::string bytes(whole.text());
      // Weights come later, and any value suits them.
      const std::size_t place = random() % std::min<std::size_t>(bytes.size(), 4096);
      bytes[place] = static_cast<char>(random());
      EXPECT_NO_THROW(feed_reader(target, bytes)) << file << ", seed " << seed;
      EXPECT_NO_THROW(feed_reader(target, bytes.substr(0, place))) << file << ", seed " << seed;
    }
  }
}

}  // namespace
}  // namespace tenon::testing
