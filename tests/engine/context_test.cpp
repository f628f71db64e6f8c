#include <array>
#include <thread>

#include "support/engines.h"
#include "support/errors.h"
#include "support/networks.h"
#include "support/tensors.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

Engine dense_engine() { return build(dense_network(), quick_options()); }

TEST(Context, PlansEachNewShapeOnce) {
  const Engine engine = dense_engine();
  EXPECT_EQ(engine.outputs()[0].shape, (Extents{-1, 2}));
  Context context = engine.make_context();
  for (const int batch : {1, 4, 0, 1, 4}) {
    EXPECT_EQ(context.run({{"x", counting({batch, 2})}}).at("y"), dense_result(batch));
  }
  EXPECT_EQ(engine.plans().size(), 3);
}

TEST(Context, OldPlansOfRunsGiveWayButBuiltOnesStay) {
  BuildOptions options = quick_options();
  options.shapes = {{"x", {1, 2}}};
  const Engine engine = build(dense_network(), options);
  Context context = engine.make_context();
  for (int run = 0; run < 310; ++run) {
    const int batch = run % 300;
    ASSERT_EQ(context.run({{"x", counting({batch, 2})}}).at("y"), dense_result(batch));
  }
  EXPECT_EQ(engine.plans().size(), 1 + 256);
  EXPECT_EQ(engine.plans().front().inputs[0].shape, (Extents{1, 2}));
}

TEST(Context, OutlivesItsEngineAndRunsOnTheCallersMemory) {
  Context context = dense_engine().make_context();
  context.set_input_shapes({{2, 2}});
  const std::array<float, 4> input{0, 1, 2, 3};
  std::array<float, 4> first{};
  std::array<float, 4> second{};
  const std::array<const void*, 1> inputs{input.data()};
  context.run(inputs, std::array<void*, 1>{first.data()});
  context.enqueue(inputs, std::array<void*, 1>{second.data()}, nullptr);
  EXPECT_THAT(first, ::testing::ElementsAre(3, 0, 11, 0));
  EXPECT_EQ(second, first);
  EXPECT_THROW(context.run(inputs, {}), Error);
}

TEST(Context, ConvertsAnInputOnlyIfThatKeepsItsMeaning) {
  EXPECT_EQ(dense_engine().run({{"x", counting({2, 2}).cast(DataType::f64)}}).at("y"),
            dense_result(2));

  Network network;
  network.output("y", network.input("x", DataType::u8, {1}));
  const Engine engine = build(network, quick_options());
  EXPECT_EQ(engine.run({{"x", Tensor::from<int>({1}, {255})}}).at("y"),
            Tensor::from<std::uint8_t>({1}, {255}));
  EXPECT_THROW(engine.run({{"x", Tensor::from<int>({1}, {256})}}), Error);
  EXPECT_THROW(engine.run({{"x", Tensor::from<float>({1}, {0.5})}}), Error);
}

TEST(Context, ExplainsWrongInputs) {
  Context context = dense_engine().make_context();
  const auto refusal = [&](const NamedTensors& inputs) {
    return error_of([&] { context.run(inputs); });
  };
  EXPECT_EQ(refusal({}), "the input 'x' is not given");
  EXPECT_THAT(refusal({{"z", counting({1, 2})}}), StartsWith("there is no input 'z'"));
  EXPECT_THAT(refusal({{"x", counting({1, 3})}}),
              StartsWith("input 'x': the model takes the shape [?, 2], not [1, 3]"));
  EXPECT_THAT(refusal({{"x", counting({2})}}), HasSubstr("add a batch axis"));
}

TEST(Context, RefusesASecondThreadAndStaysUsable) {
  std::optional<Context> context;
  std::string refusal;
  BuildOptions options = quick_options();
  // A run at a new shape plans, and tells of that while it holds the context.
  options.logger.progress = [&](std::string_view /*activity*/, double /*fraction*/) {
    if (context && refusal.empty()) {
      std::thread([&] {
        refusal = error_of([&] { context->run({{"x", counting({1, 2})}}); });
      }).join();
    }
  };
  context.emplace(build(dense_network(), options).make_context());
  EXPECT_EQ(context->run({{"x", counting({3, 2})}}).at("y"), dense_result(3));
  EXPECT_THAT(refusal, HasSubstr("in use on another thread"));
  EXPECT_EQ(context->run({{"x", counting({1, 2})}}).at("y"), dense_result(1));
}

TEST(Context, RunsBesideOthersOnSeveralThreads) {
  // Two layers, so that activations pass through each context's own arena.
  Network network;
  const auto swap = network.constant(Tensor::from<float>({2, 2}, {0, 1, 1, 0}));
  const auto swapped = network.matmul(network.input("x", DataType::f32, {-1, 2}), swap);
  network.output("y", network.matmul(swapped, swap));
  const Engine engine = build(network, quick_options());

  constexpr int thread_count = 4;
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (int thread = 0; thread < thread_count; ++thread) {
    threads.emplace_back([&engine, thread] {
      Context context = engine.make_context();
      for (int run = 0; run < 50; ++run) {
        // The threads also race to make the same plans.
        const Tensor input = random_tensor(DataType::f32, {1000 + run % 3, 2}, 100 * thread + run);
        ASSERT_TRUE(is_close(context.run({{"x", input}}).at("y"), input, 0));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(engine.plans().size(), 4);
}

}  // namespace
}  // namespace tenon::testing
