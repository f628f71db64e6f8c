// An engine in service: many threads, many runs, and a request that is too large.
// TENON_TEST_RUNS sets the number of runs.
#include <barrier>
#include <thread>

#include "support/device_test.h"
#include "support/engines.h"
#include "support/errors.h"
#include "support/memory.h"
#include "support/random.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

BuildOptions on_test_device() {
  BuildOptions options = quick_options();
  options.device = test_device();
  options.threads = 2;
  options.cache.reset();
  return options;
}

TEST(Endurance, ThreadsAtRandomBatchesGetRightAnswersInFlatMemory) {
  constexpr int thread_count = 8;
  constexpr int max_batch = 4;
  constexpr int64_t width = 16;
  // The square of a row's reverse, reversed: two layers, so that each context's arena is used.
  Tensor reversal(DataType::f32, {width, width});
  for (int64_t row = 0; row < width; ++row) {
    reversal.values<float>()[row * width + width - 1 - row] = 1;
  }
  Network network;
  const auto reversed =
      network.matmul(network.input("x", DataType::f32, {-1, width}), network.constant(reversal));
  network.output(
      "y", network.matmul(network.apply("mul", {reversed, reversed}), network.constant(reversal)));
  BuildOptions options = on_test_device();
  options.shapes = {{"x", {1, width}, {max_batch, width}}};
  const Engine engine = build(network, options);

  const char* const setting = secure_getenv("TENON_TEST_RUNS");
  const int runs = setting != nullptr ? std::stoi(setting) : 160;
  std::vector<int64_t> memory;
  std::barrier measure(thread_count, [&]() noexcept { memory.push_back(resident_bytes()); });
  const auto serve = [&](int thread) {
    Context context = engine.make_context();
    const auto run_at = [&](int64_t batch, int seed) {
      const Tensor x = random_tensor(DataType::f32, {batch, width}, seed);
      Tensor squares(DataType::f32, x.shape());
      std::ranges::transform(x.values<float>(), squares.values<float>().begin(),
                             [](float value) { return value * value; });
      EXPECT_TRUE(is_close(context.run({{"x", x}}).at("y"), squares, 1e-5));
    };
    for (int batch = 1; batch <= max_batch; ++batch) {
      run_at(batch, batch);
    }
    measure.arrive_and_wait();
    Random random(thread);
    for (int run = thread; run < runs; run += thread_count) {
      run_at(random.between(1, max_batch), run);
    }
    measure.arrive_and_wait();
  };
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (int thread = 0; thread < thread_count; ++thread) {
    threads.emplace_back(serve, thread);
  }
  threads.clear();
  RecordProperty("growth_in_bytes", std::to_string(memory[1] - memory[0]));
  EXPECT_LT(memory[1] - memory[0], 4 << 20);
}

TEST(MemoryLimit, IsRefusedWithTheBytesThatAreEnough) {
  constexpr int64_t side = 256;
  Network network;
  const auto x = network.input("x", DataType::f32, {-1, side});
  network.output("y", network.matmul(x, network.constant(filled(DataType::f32, {side, side}, 2))));
  BuildOptions options = on_test_device();
  options.shapes = {{"x", {1, side}, {2, side}}};
  const auto refusal_at = [&](int64_t limit) {
    options.max_memory = limit;
    return error_of([&] { build(network, options); });
  };
  const std::string refusal = refusal_at(1000);
  ASSERT_THAT(refusal, HasSubstr("bytes, and the limit is 1000"));
  const int64_t needed = std::stoll(refusal.substr(refusal.find("needs ") + 6));
  // The weights, as they are and packed.
  EXPECT_GT(needed, 4 * side * side);
  EXPECT_LT(needed, 3 * 4 * side * side);
  EXPECT_THAT(refusal_at(needed - 1), HasSubstr(fmt::format("needs {} bytes", needed)));
  options.max_memory = needed;
  EXPECT_EQ(build(network, options).run({{"x", filled(DataType::f32, {2, side}, 1)}}).at("y"),
            filled(DataType::f32, {2, side}, 2 * side));
}

TEST(MemoryLimit, HoldsForAPlanThatARunBrings) {
  Network network;
  network.output("y", network.relu(network.input("x", DataType::f32, {-1})));
  BuildOptions options = on_test_device();
  options.max_memory = 1 << 20;
  Context context = build(network, options).make_context();
  EXPECT_THAT(error_of([&] { context.run({{"x", Tensor(DataType::f32, {1 << 18})}}); }),
              HasSubstr("the limit is 1048576"));
  EXPECT_EQ(context.run({{"x", counting({5})}}).at("y"), counting({5}));
}

TEST(Endurance, RunningOutOfGpuMemoryLeavesTheContextUsable) {
  if (test_device().kind != Device::Kind::cuda) {
    GTEST_SKIP() << "the system may promise memory that it does not have";
  }
  Network network;
  const auto x = network.input("x", DataType::f32, {-1, 1});
  const auto pairs = network.matmul(x, network.transpose(x, {1, 0}));
  auto total = pairs;
  // Each is 64 GB at the large size, and all are alive at once.
  for (const double epsilon : {1, 2, 3, 4, 5}) {
    total =
        network.concat({network.reduce("add", network.standardize(pairs, 1, epsilon), {1}, true),
                        network.reduce("add", total, {1}, true)},
                       1);
  }
  network.output("y", network.reduce("add", total, {1}));
  Context context = build(network, on_test_device()).make_context();
  EXPECT_THAT(error_of([&] { context.run({{"x", Tensor(DataType::f32, {126'000, 1})}}); }),
              HasSubstr("out of GPU memory"));
  // A standardised row sums to zero, which leaves the row of pairs: 2 * 2.
  EXPECT_EQ(context.run({{"x", filled(DataType::f32, {1, 1}, 2)}}).at("y"),
            filled(DataType::f32, {1}, 4));
}

}  // namespace
}  // namespace tenon::testing
