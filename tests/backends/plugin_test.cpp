// A plugin between the engine's own kernels, with its CPU function and with its CUDA function.
#include "ir/plugin.h"

#include "backends/cuda/device.h"
#include "compose/control.h"
#include "compose/selection.h"
#include "support/device_test.h"
#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

/// [R, C] and a scalar give the transpose plus that scalar, [C, R], and then R and C.
struct Turn {
  static std::vector<plugin::TensorType> infer(const std::vector<plugin::TensorType>& inputs) {
    return {{DataType::f32, {inputs[0].shape[1], inputs[0].shape[0]}}, {DataType::i64, {2}}};
  }

  static int64_t workspace_bytes(const plugin::Call& call) { return 4 * call.input(0).size(); }

  static void turn(const float* source, float added, float* target, const plugin::Call& call) {
    const int64_t rows = call.input(0).shape()[0];
    const int64_t columns = call.input(0).shape()[1];
    for (int64_t at = 0; at < rows * columns; ++at) {
      target[at % columns * rows + at / columns] = source[at] + added;
    }
  }

  static void run_cpu(const plugin::Call& call) {
    auto* const turned = static_cast<float*>(call.workspace());
    turn(call.input(0).data<float>(), *call.input(1).data<float>(), turned, call);
    std::copy_n(turned, call.output(0).size(), call.output(0).data<float>());
    std::ranges::copy(call.input(0).shape(), call.output(1).data<int64_t>());
  }

  /// It has no kernel, so that it also runs on the emulator.
  static void run_cuda(const plugin::Call& call) {
    const cuda::DriverApi& driver = cuda::driver();
    const std::size_t bytes = workspace_bytes(call);
    std::vector<float> source(call.input(0).size());
    std::vector<float> turned = source;
    float added = 0;
    driver.download(source.data(), call.input(0).data(), bytes, call.stream());
    driver.download(&added, call.input(1).data(), sizeof added, call.stream());
    driver.synchronize_stream(call.stream());
    turn(source.data(), added, turned.data(), call);
    driver.upload(call.workspace(), turned.data(), bytes, call.stream());
    driver.upload(call.output(0).data(), turned.data(), bytes, call.stream());
    driver.upload(call.output(1).data(), call.input(0).shape().data(), 16, call.stream());
    driver.synchronize_stream(call.stream());
  }
};

/// The parameter tells whether it has just the function of the device under test, or the CPU's.
class Plugins : public ::testing::TestWithParam<bool> {
 protected:
  Plugins() {
    TenonPlugin turn =
        plugin::define("Turn", "1", [](const plugin::Attributes&) { return Turn{}; });
    const bool is_cuda = GetParam() && test_device().kind == Device::Kind::cuda;
    (is_cuda ? turn.run_cpu : turn.run_cuda) = nullptr;
    register_plugin(turn);
  }
  void TearDown() override { unregister_plugin("Turn"); }

  /// y is the negated transpose of 2 x, less 1.
  static Engine build_model(const InputShape& shape, Precision precision = Precision::fp32) {
    Model model =
        Model::parse(tf::placeholder("x", {-1, -1}) + tf::reals("one", {}, {1}) +
                     tf::node("twice", "Add", {"x", "x"}) +
                     tf::node("turn", "Turn", {"twice", "one"}) + tf::node("y", "Neg", {"turn"}));
    model.set_outputs({"y", "turn:1"});
    BuildOptions options = quick_options();
    options.device = test_device();
    options.cache.reset();
    options.precision = precision;
    options.shapes = {shape};
    return build(model, options);
  }

  static void expect_right(Context& context, int64_t rows, int64_t columns) {
    std::vector<float> expected;
    for_each_position({columns, rows}, [&](const Extents& at) {
      expected.push_back(static_cast<float>(-2 * (at[1] * columns + at[0]) - 1));
    });
    const NamedTensors outputs = context.run({{"x", counting({rows, columns})}});
    EXPECT_EQ(outputs.at("y"), Tensor::from({columns, rows}, expected));
    EXPECT_EQ(outputs.at("turn:1"), Tensor::from<int64_t>({2}, {rows, columns}));
  }

  static Values add_turn(Builder& builder, Value matrix, Value added) {
    return add_all(builder, Plugin{std::make_shared<const PluginInstance>(PluginSpec{"Turn", "1"})},
                   {matrix, added});
  }
};

TEST_P(Plugins, RunBetweenKernelsAndKeepTheirTypesInEitherPrecision) {
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    Context context = build_model({"x", {3, 5}}, precision).make_context();
    expect_right(context, 3, 5);
    EXPECT_GT(context.benchmark({}, 0.001).runs, 0);
    EXPECT_EQ(context.profile().size(), 3);
    EXPECT_EQ(context.plan().kernels[1].description, "plugin Turn");
  }
}

TEST_P(Plugins, GetTheRealShapesWithinARange) {
  const Engine engine = build_model({"x", {3, 4}, {4, 5}});
  const std::size_t plans = engine.plans().size();
  Context context = engine.make_context();
  expect_right(context, 4, 5);
  expect_right(context, 3, 5);
  expect_right(context, 4, 4);
  EXPECT_EQ(engine.plans().size(), plans) << "a run has planned";
}

TEST_P(Plugins, GetShapesThatDependOnData) {
  Graph graph;
  Builder builder(graph);
  const Value x = builder.add(Input{"x", {DataType::f32, {2, 3}}});
  const Value places = cast(builder, nonzero_coordinates(builder, x), DataType::f32);
  graph.add_output("y", add_turn(builder, places, builder.scalar(DataType::f32, 10)).front());
  EXPECT_EQ(
      build_and_run(graph, {Tensor::from<float>({2, 3}, {0, 4, 0, 5, 0, 6})}, test_device())[0],
      Tensor::from<float>({2, 3}, {10, 11, 11, 11, 10, 12}));
}

TEST_P(Plugins, RunInEveryStepOfALoop) {
  Graph graph;
  Builder builder(graph);
  const Value x = builder.add(Input{"x", {DataType::f32, {2, 2}}});
  const Value steps = builder.add(Input{"steps", {DataType::f32}});
  Closure body;
  const Value matrix = body.parameter(x);
  const Formula left(body.builder(), body.parameter(steps));
  const Values next{add_turn(body.builder(), matrix, left).front(), left - 1.0};
  graph.add_output("y", repeat_while(builder, body, left.number(0) < left, next).front());
  // Three turns, which add 3, 2 and 1.
  EXPECT_EQ(
      build_and_run(graph, {counting({2, 2}), Tensor::from<float>({}, {3})}, test_device())[0],
      Tensor::from<float>({2, 2}, {6, 8, 7, 9}));
}

INSTANTIATE_TEST_SUITE_P(OwnFunctionOrTheCpus, Plugins, ::testing::Bool());

}  // namespace
}  // namespace tenon::testing
