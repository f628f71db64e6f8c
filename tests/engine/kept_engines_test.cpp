// Engines that earlier code saved from examples/digits. They are never made again: each format
// version adds its own.
#include <gtest/gtest.h>

#include <algorithm>

#include "support/engines.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

Engine load_kept(const std::string& name) {
  return Engine::load(std::filesystem::path(TENON_SOURCE) / "tests/data/engines" / name,
                      quick_options());
}

Tensor load_example(const std::string& name) {
  return load_npy(std::filesystem::path(TENON_SOURCE) / "examples/digits" / name);
}

/// How many of the 360 held-out digits the engine reads as they are labelled.
int count_right(const Engine& engine) {
  constexpr std::size_t classes = 10;
  const std::vector<int> labels = load_example("labels.npy").to_vector<int>();
  const Tensor answers = engine.run({{"image", load_example("images.npy")}}).at("probabilities");
  int right = 0;
  for (std::size_t digit = 0; digit < labels.size(); ++digit) {
    const std::span<const float> row = answers.values<float>().subspan(digit * classes, classes);
    right += std::ranges::max_element(row) - row.begin() == labels[digit] ? 1 : 0;
  }
  return right;
}

TEST(KeptEngine, OfVersion1ForACpuHasItsRangeAndItsAnswers) {
  const Engine engine = load_kept("digits_v1_cpu.tenon");
  ASSERT_EQ(engine.ranges().size(), 1);
  EXPECT_EQ(engine.ranges()[0].highest, (Extents{360, 8, 8, 1}));
  EXPECT_EQ(count_right(engine), 356);
}

TEST(KeptEngine, OfVersion1ForAGpuHasItsReportAndRunsOnTheCpu) {
  const Engine engine = load_kept("digits_v1_sm_80_int8.tenon");
  EXPECT_EQ(engine.precision(), Precision::int8);
  EXPECT_EQ(engine.precision_report().int8_layers, 3);
  EXPECT_NEAR(count_right(engine), 356, 1);
}

}  // namespace
}  // namespace tenon::testing
