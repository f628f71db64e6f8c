// What is particular to the CPU's kernels. On the CPU, a device test runs every tactic.
#include <cmath>
#include <limits>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/joins.h"
#include "support/device_test.h"
#include "support/random.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

using F = ScalarFunction;
constexpr float infinity = std::numeric_limits<float>::infinity();
/// What FP32 promises of Winograd's method.
constexpr double winograd_tolerance = 1e-5;

/// With the cost model's tactics, which are the same every time.
BuildOptions untuned_on(int threads) {
  BuildOptions options{{Device::cpu(), threads, ""}};
  options.tune_seconds = 0;
  return options;
}

class OnCpu : public DeviceTest {
 protected:
  void SetUp() override {
    if (test_device().kind != Device::Kind::cpu) {
      GTEST_SKIP();
    }
  }

  /// How many kernels of the last check hand work to a neighbour, with the likeliest tactics.
  int64_t count_joins() const {
    const cpu::Setting setting{schedule(), cpu::best_simd(), 1, std::make_shared<SharedWeights>()};
    cpu::Routines routines;
    for (const Kernel& kernel : schedule()->kernels) {
      const Tactic likeliest = make_cpu_backend(1)->tactics(*schedule(), kernel).front();
      routines.push_back(cpu::make_routine(setting, {count_of(routines), likeliest.name}));
    }
    const auto memory = cpu::join_neighbours(setting, routines);
    const int64_t partial_sums = count_of(memory->buffers) - count_of(schedule()->buffers);
    return partial_sums + std::count(routines.begin(), routines.end(), nullptr);
  }
};

TEST_F(OnCpu, EveryFormOfWinograd) {
  const Formula x = input({2, 13, 18, 19});
  std::vector<Value> results;
  for (const Extents& sizes :
       {Extents{3, 3}, {5, 5}, {1, 3}, {3, 1}, {1, 5}, {5, 1}, {1, 7}, {7, 1}}) {
    results.push_back(relu(biased(conv(x, sizes, 96))));
    results.push_back(gelu(conv(x, sizes, 21)));
  }
  expect_right_in(Precision::fp32, results, winograd_tolerance);
}

TEST_F(OnCpu, WinogradInGroups) {
  Tensor wild = random_tensor(DataType::f32, {1, 9, 10, 48}, 1);
  wild.values<float>()[1000] = infinity;
  expect_right_in(Precision::fp32,
                  {relu(biased(conv(input({2, 13, 18, 72}), {3, 3}, 72, 1, 3))),
                   gelu(conv(input({1, 12, 12, 38}), {3, 3}, 106, 1, 2)),
                   pool(F::max, conv(relu(input(wild)), {3, 3}, 96, 1, 3), 2, 2)},
                  winograd_tolerance);
}

TEST_F(OnCpu, WinogradKeepsWhatIsNotFiniteInItsPlace) {
  Tensor image = random_tensor(DataType::f32, {1, 12, 14, 16}, 1);
  image.values<float>()[0] = infinity;
  image.values<float>()[1000] = -infinity;
  image.values<float>()[2000] = std::numeric_limits<float>::quiet_NaN();
  Tensor huge = random_tensor(DataType::f32, {1, 12, 14, 16}, 2);
  huge.values<float>()[1500] = 3e38F;
  expect_right_in(Precision::fp32,
                  {relu(biased(conv(input(image), {3, 3}, 48))),
                   conv(input(image), {1, 7}, 10) * 2.0, conv(input(huge), {3, 3}, 48)},
                  winograd_tolerance);
}

TEST_F(OnCpu, WinogradKeepsAHugeValuesErrorInItsPlace) {
  Tensor image = random_tensor(DataType::f32, {1, 12, 14, 16}, 1);
  image.values<float>()[1000] = -1e9F;
  // The clamp makes the tolerance that of the ordinary results.
  expect_right_in(Precision::fp32, {clamp(conv(input(image), {3, 3}, 48), -3, 3)},
                  winograd_tolerance);
}

TEST_F(OnCpu, WindowsOnHalvesHaveFastKernels) {
  const Formula x = conv(input({1, 9, 9, 16}, DataType::f16), {3, 3}, 16);
  const Value y = pool(F::max, conv(x, {3, 3}, 16, 1, 16), 2, 2);
  expect_right_in(Precision::fp32, {y, x}, 2e-3);
  EXPECT_FALSE(has_only_the_general_tactic("3x3"));
  EXPECT_FALSE(has_only_the_general_tactic("max-pool"));
}

TEST_F(OnCpu, WholeNumbersGiveExactSums) {
  const auto whole = [](const Extents& shape) {
    return random_tensor(DataType::i32, shape, 1).cast(DataType::f32);
  };
  const Conv op{{"NHWC"}, {"HWIO"}, {{1, 1}, {1, 1}, Shape(2), Shape(2)}, 1};
  const Formula image = input(whole({1, 14, 14, 32}));
  const Value sums = builder().add(op, {image, builder().constant(whole({3, 3, 32, 32}))});
  expect_right_in(Precision::fp32, {sums}, 0);
}

TEST_F(OnCpu, RandomLayersWithRandomEndings) {
  Random random(1);
  const auto among = [&](const Extents& values) { return random.pick(values); };
  const auto hard_swish = [](Formula x) { return x * (clamp(x + 3.0, 0, 6) * (1.0 / 6)); };
  std::vector<Value> results;
  for (int layer = 0; layer < 75; ++layer) {
    const int64_t channels = among({1, 3, 8, 17, 32, 40, 530});
    const int64_t side = channels > 100 ? 3 : among({1, 7, 12, 16, 23});
    Formula x = input({among({1, 2}), among({1, 2, 6}), side, channels});
    x = layer % 3 == 0 ? relu(biased(x * weights({channels}))) : x;
    const int64_t size = among({1, 1, 2, 3, 3, 5, 7});
    const int64_t stride = among({1, 1, 2});
    const std::array layers{conv(x, {among({1, size}), size}, among({2, 16, 48, 50}), stride),
                            conv(x, {size, size}, channels, stride, channels),
                            pool(layer % 2 == 0 ? F::max : F::add, x, size, stride)};
    const Formula y = layers.at(layer % 4 % 3);
    const Formula other = input(to_extents(Value(y).shape()));
    const std::array endings{y,
                             relu(biased(y)).call(F::min, 0.5),
                             y.call(F::min, -0.2).call(F::max, 0.1) + y,
                             relu(other + biased(y)),
                             biased(y * other) + other + other,
                             biased(y) * biased(y).call(F::sigmoid),
                             y * y.call(F::sigmoid) * other,
                             hard_swish(biased(y)),
                             clamp(y * 0.2 + 0.5, 0, 1) * y * other,
                             y * (relu(y + 3.0).call(F::min, 6.0) * 0.25) * other + y};
    results.push_back(endings.at(random.below(count_of(endings))));
  }
  expect_right_in(Precision::fp32, results, winograd_tolerance);
}

TEST_F(OnCpu, ShortPeriodsAndTransposes) {
  const Formula image = biased(input({2, 30, 40, 3}) * weights({3}));
  const Value unfolded =
      reshape(builder(), conv(input({1, 5, 6, 8}), {1, 1}, 80), {5, 6, 2, 2, 20});
  expect_right({image, input({2, 9, 9, 24}) * input({2, 1, 1, 24}),
                transpose(builder(), input({3, 150, 70}), {0, 2, 1}),
                transpose(builder(), unfolded, {0, 2, 1, 3, 4})});
}

TEST_F(OnCpu, ShortRowsAndInterleavedPhases) {
  std::vector<Value> results;
  for (const int64_t channels : {2, 3, 5}) {
    const Formula planes = input({2, channels, 7, 9});
    const Formula pixels = formula(transpose(builder(), planes, {0, 2, 3, 1}));
    results.push_back(concatenate(builder(), {biased(pixels), input({2, 7, 9, 3})}, 3));
    results.push_back(transpose(builder(), input({2, 7, 9, channels}), {0, 3, 1, 2}));
  }
  const Value phases = transpose(builder(), input({2, 6, 7, 2, 2, 10}), {0, 5, 1, 3, 2, 4});
  results.push_back(reshape(builder(), phases, {2, 10, 12, 14}));
  expect_right(results);
}

TEST_F(OnCpu, WindowsOnFewChannels) {
  Random random(2);
  std::vector<Value> results;
  for (int layer = 0; layer < 45; ++layer) {
    const int64_t channels = 1 + random.below(7);
    const int64_t breadth = random.pick(Extents{1, 5, 19, 40, layer < 9 ? 1500 : 9});
    const Formula x = input({1 + random.below(2), 1 + random.below(9), breadth, channels});
    const int64_t size = 1 + random.below(4);
    const int64_t stride = 1 + random.below(3);
    const std::array layers{
        biased(conv(x, {3, size}, 1 + random.below(9), stride, 1, 1 + layer % 2)),
        conv(x, {size, size}, channels, stride, channels),
        pool(layer % 2 == 0 ? F::max : F::add, x, size, stride)};
    const Formula y = layers.at(layer % 3);
    results.push_back(y.call(F::max, y * random.pick(std::vector{0.2, -0.5, 3.0, 0.0})));
  }
  expect_right(results);
}

TEST_F(OnCpu, WindowsOnChannelsFirstImagesNeedNoCopy) {
  const auto pixels = [&](const Extents& shape) {
    return transpose(builder(), input(shape), {0, 2, 3, 1});
  };
  expect_right({pool(F::max, pixels({2, 11, 9, 37}), 3, 2),
                pool(F::max, pixels({1, 3, 5, 20}), 2, 1),
                biased(conv(pixels({1, 18, 6, 21}), {3, 3}, 18, 1, 18))});
  EXPECT_FALSE(has_kernel("pointwise"));
}

TEST_F(OnCpu, LargeLayersGoDepthFirst) {
  const auto expanded = [&](int64_t images, int64_t size) {
    return relu(biased(conv(input({images, 81, 67, 3}), {size, size}, 50)));
  };
  expect_right({relu(biased(conv(expanded(2, 1), {3, 3}, 50, 1, 50))),
                gelu(conv(expanded(1, 1), {5, 5}, 50, 2, 50)), pool(F::max, expanded(1, 3), 3, 2),
                pool(F::max, expanded(1, 1), 4, 2), pool(F::max, expanded(1, 1), 1, 2)});
  EXPECT_TRUE(has_kernel("then depthwise 5x5"));
  EXPECT_TRUE(has_kernel("then max-pool 4x4"));
}

TEST_F(OnCpu, StencilsGatherTheirMeans) {
  const auto excited = [&](Formula x) {
    return x * formula(mean(builder(), x, {1, 2}, true)).call(F::sigmoid);
  };
  const auto swish = [](Formula x) { return x * x.call(F::sigmoid); };
  const Formula expanded = conv(input({2, 81, 67, 3}), {1, 1}, 50);
  expect_right({excited(swish(biased(conv(input({3, 9, 13, 75}), {3, 3}, 75, 1, 75)))),
                excited(relu(conv(input({1, 14, 14, 530}), {5, 5}, 530, 2, 530))),
                excited(conv(input({2, 5, 70, 20}), {4, 4}, 20, 1, 20)),
                excited(swish(conv(expanded, {3, 3}, 50, 2, 50)))});
  EXPECT_TRUE(has_kernel("then depthwise"));
  EXPECT_EQ(count_joins(), 4);
}

TEST_F(OnCpu, LargeConvolutionsTakeTheirMeansAndPools) {
  const auto average = [&](Formula x) { return formula(mean(builder(), x, {1, 2}, true)); };
  const Formula grouped = relu(conv(input({2, 81, 197, 24}), {3, 3}, 24, 2, 3));
  const Formula pointwise = biased(conv(input({3, 37, 41, 16}), {1, 1}, 50));
  const Formula strided = relu(conv(input({1, 71, 300, 3}), {4, 4}, 70, 2));
  const Formula paired = conv(input({2, 45, 50, 20}), {1, 1}, 160, 1, 2);
  expect_right({grouped * average(grouped), pointwise * average(pointwise),
                pool(F::add, pointwise, 2, 2), strided, gelu(pool(F::max, strided, 2, 2)), paired,
                pool(F::max, paired, 2, 2)});
  EXPECT_EQ(count_joins(), 5);
}

TEST_F(OnCpu, WinogradGathersItsMeans) {
  const auto excited = [&](Formula x) { return x * formula(mean(builder(), x, {1, 2}, true)); };
  expect_right_in(Precision::fp32,
                  {excited(relu(conv(input({2, 23, 18, 96}), {3, 3}, 96, 1, 3))),
                   excited(biased(conv(input({1, 14, 14, 32}), {3, 3}, 110)))},
                  winograd_tolerance);
  EXPECT_EQ(count_joins(), 2);
}

TEST_F(OnCpu, WinogradTakesThePoolAfterIt) {
  const auto layer = [&](const Extents& shape, int64_t features) {
    return biased(conv(input(shape), {3, 3}, features));
  };
  const Formula skipped = relu(layer({1, 24, 20, 32}, 64));
  const Formula leaking = layer({2, 17, 23, 32}, 50);
  const Pool uneven{F::max, {"NHWC"}, {2, 1}, {{2, 1}, {1, 1}, Shape(2), Shape(2)}};
  const Pool cropping{F::max, {"NHWC"}, {2, 2}, {{2, 2}, {1, 1}, Shape(2), Shape(2)}};
  expect_right_in(
      Precision::fp32,
      {conv(pool(F::max, relu(layer({2, 23, 19, 32}, 192)), 2, 2), {1, 1}, 400),
       pool(F::max, skipped, 2, 2), concatenate(builder(), {input({1, 24, 20, 5}), skipped}, 3),
       gelu(pool(F::add, leaking.call(F::max, leaking * 0.1), 2, 2)),
       builder().add(uneven, {relu(layer({1, 16, 110, 32}, 64) + input({1, 16, 110, 64}))}),
       builder().add(cropping, {layer({3, 21, 17, 32}, 64)})},
      winograd_tolerance);
  EXPECT_EQ(count_joins(), 5);
}

TEST_F(OnCpu, WinogradTakesTheActivationBeforeIt) {
  // The shift would show in the padding.
  const auto activated = [&](Formula x) { return relu(x * weights({32}) + (weights({32}) + 1.0)); };
  Tensor wild = random_tensor(DataType::f32, {1, 16, 24, 32}, 1);
  wild.values<float>()[0] = infinity;
  wild.values<float>()[5000] = std::numeric_limits<float>::quiet_NaN();
  expect_right_in(Precision::fp32,
                  {conv(activated(input({3, 19, 23, 32})), {3, 3}, 64),
                   conv(activated(input({1, 7, 150, 32})), {3, 3}, 64),
                   conv(activated(input({2, 12, 40, 32})), {1, 3}, 64),
                   conv(clamp(input({2, 16, 16, 35}) + 0.5, 0, 1), {3, 3}, 64),
                   conv(input({1, 16, 16, 32}).call(F::max, weights({32})), {3, 3}, 64),
                   pool(F::max, relu(conv(activated(input(wild)), {3, 3}, 64)), 2, 2)},
                  winograd_tolerance);
  EXPECT_EQ(count_joins(), 6);
}

TEST_F(OnCpu, JoinedKernelsFollowTheBatch) {
  const auto make = [](const BuildOptions& options) {
    Network network;
    const auto constant = [&](const Extents& shape) {
      return network.constant(random_tensor(DataType::f32, shape, 1));
    };
    const WindowOptions same{.same_padding = true};
    auto x = network.input("x", DataType::f32, {-1, 18, 22, 32});
    x = network.relu(network.apply("mul", {x, constant({32})}));
    x = network.convolution(x, constant({3, 3, 32, 64}), same, "HWIO", 1);
    x = network.max_pool(x, {2, 2}, {.strides{2, 2}});
    x = network.convolution(x, constant({3, 3, 1, 64}), same, "HWIO", 64);
    network.output("y", network.reduce("mean", x, {1, 2}));
    return build(network, options);
  };
  BuildOptions options = untuned_on(2);
  const Engine exact = make(options);
  options.shapes = {{"x", {1, 18, 22, 32}, {16, 18, 22, 32}}};
  const Engine ranged = make(options);
  for (const int64_t batch : {13, 3, 9}) {
    const NamedTensors inputs{{"x", random_tensor(DataType::f32, {batch, 18, 22, 32}, batch)}};
    EXPECT_TRUE(
        is_close(ranged.run(inputs).at("y"), exact.run(inputs).at("y"), winograd_tolerance));
  }
}

TEST_F(OnCpu, TranscendentalsAreRightInRelativeError) {
  std::vector<float> values{0, infinity, -infinity, std::numeric_limits<float>::quiet_NaN()};
  for (int step = 0; step < 40'000; ++step) {
    values.push_back(static_cast<float>(step - 20'000) / 170);
    values.push_back(std::exp2(static_cast<float>(step % 2760 - 1490) / 10) *
                     (step < 20'000 ? 1.F : -1.F));
  }
  const std::map<std::string, double (*)(double)> functions{
      {"exp", std::exp},     {"tanh", std::tanh},
      {"erf", std::erf},     {"erfc", std::erfc},
      {"log", std::log},     {"expm1", std::expm1},
      {"log1p", std::log1p}, {"sin", std::sin},
      {"cos", std::cos},     {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }}};
  Network network;
  const auto x = network.input("x", DataType::f32, {count_of(values)});
  for (const auto& entry : functions) {
    network.output(entry.first, network.apply(entry.first, {x}));
  }
  const NamedTensors results =
      build(network, {{Device::cpu()}}).run({{"x", Tensor::from({count_of(values)}, values)}});
  for (const auto& [name, exact] : functions) {
    for (std::size_t at = 0; at < values.size(); ++at) {
      const float found = results.at(name).values<float>()[at];
      const auto wanted = static_cast<float>(exact(values[at]));
      const float allowed = 6e-7F * std::abs(wanted) + (name == "sigmoid" ? 1e-38F : 3e-45F);
      ASSERT_TRUE(std::isfinite(wanted)
                      ? std::abs(found - wanted) <= allowed
                      : found == wanted || (std::isnan(found) && std::isnan(wanted)))
          << name << " of " << values[at] << " is " << found << ", not " << wanted;
    }
  }
}

TEST_F(OnCpu, EverySpellingOfGelu) {
  const auto wide = [&] { return biased(input({5, 37}) * 4.0); };
  const auto by_erfc = [](Formula x) { return x * 0.5 * (x.call(F::neg) * 0.707).call(F::erfc); };
  const auto by_erf = [](Formula x) { return x * ((x / 1.5).call(F::erf) + 1.0) * 0.5; };
  const Formula shared = wide();
  const Formula share = (shared * 0.7).call(F::erfc);
  const Formula alike = wide();
  expect_right({by_erfc(wide()), by_erf(wide()) * wide(), gelu(gelu(wide())), gelu(shared) + shared,
                shared * share + share, alike * (alike.call(F::erf) + 2.0),
                alike * (wide().call(F::erf) + 1.0)});
}

TEST_F(OnCpu, GeluAndSwishAreRightInRelativeError) {
  std::vector<float> values{infinity, 3e38F, -3e38F, 1e-30F,
                            std::numeric_limits<float>::quiet_NaN()};
  for (int step = -20'000; step < 20'000; ++step) {
    values.push_back(static_cast<float>(step) / 1700);
  }
  Network network;
  const auto x = network.input("x", DataType::f32, {count_of(values)});
  const auto times = [&](const Network::Operand& value, float factor) {
    return network.apply("mul", {value, network.constant(filled(DataType::f32, {}, factor))});
  };
  const auto share = network.apply("erfc", {times(x, -0.75F)});
  network.output("gelu", network.apply("mul", {times(x, 0.5F), share}));
  network.output("swish", network.apply("mul", {x, network.apply("sigmoid", {x})}));
  const NamedTensors results =
      build(network, {{Device::cpu()}}).run({{"x", Tensor::from({count_of(values)}, values)}});
  for (std::size_t at = 0; at < values.size(); ++at) {
    const double value = values[at];
    const auto expect_near = [&](const std::string& name, double wanted, double error) {
      const double found = results.at(name).values<float>()[at];
      EXPECT_TRUE(std::abs(found - wanted) <= error * std::abs(wanted) || found == wanted ||
                  (std::isnan(found) && std::isnan(wanted)))
          << name << " of " << value << " is " << found << ", not " << wanted;
    };
    // Rounding the argument of erfc alone makes an error that grows with its square.
    expect_near("gelu", 0.5 * value * std::erfc(-0.75 * value), 6e-7 + 2e-7 * value * value);
    expect_near("swish", value / (1 + std::exp(-value)), 6e-7);
  }
}

TEST_F(OnCpu, TheBitsDoNotDependOnTheThreads) {
  Network network;
  auto x = network.input("x", DataType::f32, {2, 30, 30, 3});
  const WindowOptions same{.same_padding = true};
  for (const Extents& filter :
       {Extents{3, 3, 3, 64}, {3, 3, 64, 100}, {3, 3, 1, 100}, {1, 1, 100, 600}, {1, 1, 600, 50}}) {
    const auto weights = network.constant(random_tensor(DataType::f32, filter, 1));
    x = network.apply("tanh",
                      {network.convolution(x, weights, same, "HWIO", filter[2] == 1 ? 100 : 1)});
  }
  network.output("y", network.softmax(network.reduce("mean", x, {1, 2})));
  network.output("x", x);
  // A planar kernel, and then a ring.
  auto image = network.input("image", DataType::f32, {1, 90, 90, 3});
  for (const Extents& filter : {Extents{3, 3, 3, 4}, {1, 1, 4, 40}, {3, 3, 1, 40}}) {
    const auto weights = network.constant(random_tensor(DataType::f32, filter, 1));
    image = network.convolution(image, weights, same, "HWIO", filter[2] == 1 ? 40 : 1);
  }
  network.output("z", image);
  network.output("mean", network.reduce("mean", image, {1, 2}));
  const NamedTensors inputs{{"x", random_tensor(DataType::f32, {2, 30, 30, 3}, 2)},
                            {"image", random_tensor(DataType::f32, {1, 90, 90, 3}, 3)}};
  const auto run_on = [&](int threads) { return build(network, untuned_on(threads)).run(inputs); };
  EXPECT_EQ(run_on(1), run_on(2));
  EXPECT_EQ(run_on(1), run_on(7));
}

}  // namespace
}  // namespace tenon::testing
