// Faults are planted in a pass or on a device, and `verify` must name them.
#include "tenon/verify.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "engine/importing.h"
#include "engine/internals.h"
#include "passes/passes.h"
#include "passes/quantize.h"
#include "passes/watch.h"
#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "support/tensors.h"
#include "verify/reference_run.h"
#include "verify/stores.h"

namespace tenon::testing {
namespace {

using Cause = Fault::Cause;

std::string weights(const std::string& name, const Extents& shape) {
  const auto seed = static_cast<unsigned char>(name.front());
  return tf::reals(name, shape, random_tensor(DataType::f32, shape, seed).to_vector<float>());
}

/// A convolution of 8 channels, a scale that folds into it, and an activation.
std::string layer(const std::string& name, const std::string& image) {
  return weights(name + "/filter", {3, 3, 8, 8}) + weights(name + "/factors", {8, 1, 1}) +
         tf::conv2d(name + "/conv", image, name + "/filter", "NCHW") +
         tf::node(name + "/scale", "Mul", {name + "/conv", name + "/factors"}) +
         tf::node(name, "Tanh", {name + "/scale"});
}

/// Its tensors lie in another order than the author's, and two of them in one buffer.
Model convolutions() {
  return Model::parse(tf::placeholder("x", {-1, 8, 6, 5}) + layer("a", "x") + layer("b", "a") +
                      layer("c", "a") + layer("d", "b") + tf::integer("axis", 1) +
                      tf::node("both", "ConcatV2", {"c", "d", "axis"}) +
                      weights("filter", {1, 1, 16, 4}) + tf::conv2d("y", "both", "filter", "NCHW"));
}

/// From then on, the pass turns the function of a node into the sine.
PassWatch plant_wrong_rewrite(std::string_view pass, const std::string& name) {
  return PassWatch([=](std::string_view current, Graph& graph) {
    for (const auto& node : graph.nodes()) {
      if (current == pass && node->sources == Sources{name} && node->as<Elementwise>() != nullptr) {
        node->op = Elementwise{ScalarFunction::sin};
      }
    }
  });
}

/// Which kernel stores negated results, and whether its general tactic does too.
struct Flaw {
  std::string source;
  bool is_general = false;
};

/// Negates the elements that the flawed kernel changes.
class FlawedWorkbench : public Workbench {
 public:
  FlawedWorkbench(const Backend& real, const std::shared_ptr<const Schedule>& schedule, Flaw flaw)
      : schedule_(schedule), real_(real.make_workbench(schedule)), flaw_(std::move(flaw)) {}

  void run(const Candidate& candidate) override {
    const Kernel& kernel = schedule_->kernels[candidate.kernel];
    const int buffer = kernel.writes().front();
    const Tensor before = read(buffer);
    real_->run(candidate);
    if (!std::ranges::contains(kernel.sources, flaw_.source) ||
        (candidate.tactic == general_tactic && !flaw_.is_general)) {
      return;
    }
    Tensor after = read(buffer);
    for (int64_t at = 0; at < after.size(); ++at) {
      float& element = after.values<float>()[at];
      element = element == before.values<float>()[at] ? element : -element;
    }
    write(buffer, after);
  }

  void prepare(std::span<const Candidate> /*candidates*/) override {}
  void keep_only(std::span<const Candidate> /*candidates*/) override {}
  double microseconds_alone(const Candidate& /*candidate*/) override { return 0; }
  double microseconds_together(const Selection& /*selection*/) override { return 0; }
  Tensor read(int buffer) override { return real_->read(buffer); }
  void write(int buffer, const Tensor& elements) override { real_->write(buffer, elements); }

 private:
  std::shared_ptr<const Schedule> schedule_;
  std::unique_ptr<Workbench> real_;
  Flaw flaw_;
};

/// A straight plan with one input and one output, which runs on its device's workbench.
class StepwisePlan : public Plan, public Executor {
 public:
  StepwisePlan(const Backend& backend, std::shared_ptr<const Schedule> schedule,
               Selection selection)
      : backend_(backend), schedule_(std::move(schedule)), selection_(std::move(selection)) {}

  std::unique_ptr<Executor> make_executor() const override {
    return std::make_unique<StepwisePlan>(*this);
  }
  int64_t memory_bytes() const override { return schedule_->arena_bytes; }

  void run(std::span<const void* const> inputs, std::span<void* const> outputs) override {
    const auto workbench = backend_.make_workbench(schedule_);
    workbench->write(0, {DataType::f32, {schedule_->buffers[0].elements}, inputs[0], nullptr});
    for (const Candidate& candidate : candidates_of(selection_)) {
      workbench->run(candidate);
    }
    const Tensor output = workbench->read(1);
    std::ranges::copy(output.bytes(), static_cast<std::byte*>(outputs[0]));
  }

  void use_portion(const Portion& /*portion*/) override {}
  void enqueue(std::span<const void* const>, std::span<void* const>, void*) override {}
  std::vector<double> time(std::span<const void* const>, std::span<void* const>, int) override {
    return {};
  }
  std::vector<double> profile(std::span<const void* const>, std::span<void* const>) override {
    return {};
  }

 private:
  const Backend& backend_;
  std::shared_ptr<const Schedule> schedule_;
  Selection selection_;
};

class FlawedCpu : public Backend {
 public:
  explicit FlawedCpu(Flaw flaw) : flaw_(std::move(flaw)) {}

  std::string target() const override { return real_->target(); }
  std::string hardware() const override { return real_->hardware(); }
  LoweringTarget lowering_target(const Narrowing& allowed) const override {
    return real_->lowering_target(allowed);
  }
  Peaks peaks(DataType type) const override { return real_->peaks(type); }
  std::vector<Tactic> tactics(const Schedule& schedule, const Kernel& kernel) const override {
    return real_->tactics(schedule, kernel);
  }
  std::unique_ptr<Workbench> make_workbench(
      std::shared_ptr<const Schedule> schedule) const override {
    return std::make_unique<FlawedWorkbench>(*real_, schedule, flaw_);
  }
  std::shared_ptr<Plan> make_plan(std::shared_ptr<const Schedule> schedule,
                                  const Selection& selection,
                                  const Binaries& /*known*/) const override {
    return std::make_shared<StepwisePlan>(*this, schedule, selection);
  }

 private:
  std::unique_ptr<Backend> real_ = make_cpu_backend(1);
  Flaw flaw_;
};

Portable optimised(const Model& model) {
  Graph graph = import_for(Internals::graph_of(model), {});
  optimize(graph, {});
  return {std::move(graph)};
}

Engine flawed_engine(const Flaw& flaw) {
  return Internals::engine_of(std::make_shared<const EngineCore>(
      optimised(convolutions()), std::make_unique<FlawedCpu>(flaw), quick_options(), ""));
}

VerifyOptions with_images(int64_t count) {
  return {.inputs = {{"x", random_tensor(DataType::f32, {count, 8, 6, 5}, 1)}}};
}

TEST(Verify, PassesARightPlan) {
  const Verification report = verify(convolutions(), quick_options(), {});
  EXPECT_FALSE(report.fault);
  EXPECT_EQ(report.made_up_inputs, Sources{"x"});
  ASSERT_EQ(report.tensors.size(), 1);
  EXPECT_GT(report.tensors[0].error, 0);
  EXPECT_LT(report.tensors[0].error, 1e-5);
}

TEST(Verify, NamesAWrongRewrite) {
  for (const char* const pass : {"absorb-padding", "fold-scales", "share-concat-prefixes"}) {
    for (const char* const node : {"a", "c", "d"}) {
      const PassWatch wrong = plant_wrong_rewrite(pass, node);
      const Fault fault = verify(convolutions(), quick_options(), with_images(2)).fault.value();
      EXPECT_EQ(fault.cause, Cause::pass);
      EXPECT_EQ(fault.culprit, pass);
      // Within one pass, a right rewrite just before the wrong one cannot be told from it.
      EXPECT_THAT(fault.nodes.front(), StartsWith(node)) << pass;
    }
  }
}

TEST(Verify, NamesAWrongRewriteInAPlanForARange) {
  const PassWatch wrong = plant_wrong_rewrite("pad-to-bounds", "b");
  BuildOptions options = quick_options();
  options.shapes = {InputShape::parse("x=1..4x8x6x5")};
  const Fault fault = verify(build(convolutions(), options), with_images(3)).fault.value();
  EXPECT_EQ(fault.culprit, "pad-to-bounds");
  EXPECT_EQ(fault.nodes, Sources{"b"});
}

TEST(Verify, NamesAWrongTactic) {
  for (const std::string layer : {"a", "b", "c", "d"}) {
    const Engine engine = flawed_engine({layer});
    const Fault fault = verify(engine, with_images(2)).fault.value();
    EXPECT_EQ(fault.cause, Cause::tactic);
    EXPECT_EQ(fault.nodes, (Sources{layer + "/conv", layer + "/scale", layer}));
    const std::vector<KernelInfo> kernels = engine.plans().front().kernels;
    EXPECT_EQ(fault.culprit, std::ranges::find(kernels, fault.nodes, &KernelInfo::sources)->tactic);
  }
}

TEST(Verify, NamesAKernelThatIsWrongWithEveryTactic) {
  for (const std::string layer : {"a", "b", "c", "d"}) {
    const Fault fault = verify(flawed_engine({layer, true}), with_images(2)).fault.value();
    EXPECT_EQ(fault.cause, Cause::lowering);
    EXPECT_EQ(fault.nodes.front(), layer + "/conv");
  }
}

TEST(Verify, LeavesThePlanAsItIs) {
  const Engine engine = flawed_engine({"b"});
  const NamedTensors before = engine.run(with_images(2).inputs);
  EXPECT_TRUE(verify(engine, with_images(2)).fault);
  EXPECT_EQ(engine.plans().size(), 1);
  EXPECT_EQ(engine.run(with_images(2).inputs), before);
}

TEST(Verify, NamesTheFirstTensorThatIsNotAsExpected) {
  const Model model = Model::parse(tf::placeholder("x", {2}) + tf::node("z", "Neg", {"x"}) +
                                   tf::node("m", "Square", {"z"}) + tf::node("a", "Neg", {"m"}) +
                                   tf::node("y", "Abs", {"a"}));
  const auto pair = [](float first, float second) {
    return Tensor::from<float>({2}, {first, second});
  };
  VerifyOptions options{{{"x", pair(2, 3)}}, {{"z", pair(-2, -3)}, {"y:0", pair(4, 9)}}};
  EXPECT_FALSE(verify(model, quick_options(), options).fault);

  options.expected = {
      {"z", pair(-2, -3)}, {"m", pair(4, 6)}, {"a", pair(-4, -6)}, {"y", pair(4, 6)}};
  const Fault fault = verify(model, quick_options(), options).fault.value();
  EXPECT_EQ(fault.cause, Cause::import);
  EXPECT_EQ(fault.nodes, Sources{"m"});
  EXPECT_THAT(error_of([&] { verify(build(model, quick_options()), options); }),
              HasSubstr("the engine has no output 'a'"));
}

/// Two dense layers, for inputs from -1 to 1.
Engine int8_engine(std::unique_ptr<Backend> backend) {
  const Model model =
      Model::parse(tf::placeholder("x", {-1, 16}) + weights("a", {16, 16}) +
                   weights("b", {16, 16}) + tf::node("first", "MatMul", {"x", "a"}) +
                   tf::node("relu", "Relu", {"first"}) + tf::node("y", "MatMul", {"relu", "b"}));
  const Graph graph = optimised(model).graph;
  const Node* const second = graph.outputs().front().value.node;
  const Node* const first = second->operands[0].operand(0).node;
  const LayerGrids grids{{first, Grid::over(-1, 1).value()}, {second, Grid::over(0, 5).value()}};
  const auto core = std::make_shared<EngineCore>(Portable{quantized(graph, grids)},
                                                 std::move(backend), quick_options(), "");
  core->set_report({.precision = Precision::int8, .max_error = 0.03, .int8_layers = 2});
  return Internals::engine_of(core);
}

TEST(Verify, FindsThatAnInt8EngineSaturates) {
  const Engine engine = int8_engine(make_cpu_backend(1));
  EXPECT_FALSE(verify(engine, {.inputs = {{"x", random_tensor(DataType::f32, {8, 16}, 1)}}}).fault);
  for (const double beyond : {-2, 2}) {
    const VerifyOptions options{.inputs = {{"x", filled(DataType::f32, {8, 16}, beyond)}}};
    EXPECT_EQ(verify(engine, options).fault.value().cause, Cause::precision);
  }
}

TEST(Verify, NamesAWrongTacticForBytes) {
  const Engine engine = int8_engine(std::make_unique<FlawedCpu>(Flaw{"y"}));
  const VerifyOptions options{.inputs = {{"x", random_tensor(DataType::f32, {8, 16}, 1)}}};
  const Fault fault = verify(engine, options).fault.value();
  EXPECT_EQ(fault.cause, Cause::tactic);
  EXPECT_EQ(fault.nodes, Sources{"y"});
}

TEST(Verify, RunsTheFirstSampleIfItHasNoInputs) {
  BuildOptions options = quick_options();
  options.more_samples = {with_images(2).inputs};
  EXPECT_EQ(verify(convolutions(), options, {}).made_up_inputs, Sources{});
}

TEST(StoreChecks, FindEveryKernelsNodeWhateverItsLayout) {
  const auto backend = make_cpu_backend(1);
  const LoweredPlan plan = lower_plan(optimised(convolutions()), *backend, {{{2, 8, 6, 5}}}, {});
  const Selection general(plan.schedule.kernels.size(), std::string(general_tactic));
  Sources found;
  for (const StoreCheck& check :
       check_stores({plan, *backend, general, {with_images(2).inputs.at("x")}})) {
    EXPECT_LT(check.error, 1e-5);
    EXPECT_GT(check.largest, 0.9);
    found.push_back(check.node->sources.front());
  }
  EXPECT_THAT(found, ::testing::IsSupersetOf({"a", "b", "c", "d", "y"}));
}

TEST(RelativeError, WeighsRealsAndCountsIntegers) {
  const auto reals = [](double first, double second) {
    return Tensor::from<double>({2}, {first, second});
  };
  EXPECT_DOUBLE_EQ(relative_error(reals(3, 5), reals(3, 4)), 0.2);
  EXPECT_DOUBLE_EQ(relative_error(reals(3e300, 5e300), reals(3e300, 4e300)), 0.2);
  EXPECT_EQ(relative_error(reals(NAN, HUGE_VAL), reals(NAN, HUGE_VAL)), 0);
  EXPECT_EQ(relative_error(reals(NAN, 1), reals(1, 1)), HUGE_VAL);
  EXPECT_EQ(relative_error(reals(HUGE_VAL, 1), reals(-HUGE_VAL, 1)), HUGE_VAL);
  EXPECT_EQ(relative_error(reals(0, 1), reals(0, 0)), HUGE_VAL);
  EXPECT_EQ(relative_error(reals(1, 1), reals(1, 1).reshaped({1, 2})), HUGE_VAL);
  EXPECT_EQ(
      relative_error(Tensor::from<int>({2}, {1000000, 0}), Tensor::from<int>({2}, {1000000, 1})),
      0.5);
}

}  // namespace
}  // namespace tenon::testing
