// The check of a reduced precision, through whole builds. The reference evaluator has the right
// values.
#include <gmock/gmock.h>

#include "base/relative_error.h"
#include "compose/views.h"
#include "engine/builder.h"
#include "engine/internals.h"
#include "passes/quantize.h"
#include "reference/evaluate.h"
#include "support/device_test.h"
#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

using ::testing::Contains;
using ::testing::Field;
using ::testing::HasSubstr;

constexpr int64_t rows = 24;
constexpr int64_t width = 32;

/// Dense layers from "x" to "y".
class CheckedPrecision : public ::testing::Test {
 protected:
  CheckedPrecision() {
    options_.device = test_device();
    options_.cache.reset();
    options_.samples = {{"x", random_tensor(DataType::f32, {rows, width}, 1)}};
    builder_.set_sources({"x"});
    value_ = {builder_, builder_.add(Input{"x", {DataType::f32, {Expr::symbol("rows"), width}}})};
  }

  void add_layer(const std::string& name, double gain = 1) {
    builder_.set_sources({name});
    const Formula weights(builder_,
                          builder_.constant(random_tensor(DataType::f32, {width, width}, ++seed_)));
    value_ = {builder_, matmul(builder_, value_, weights * (gain * std::sqrt(3.0 / width)))};
  }

  Engine build_in(Precision precision) {
    if (graph_.outputs().empty()) {
      graph_.add_output("y", value_);
    }
    options_.precision = precision;
    return Internals::engine_of(build_core(with_bindings(graph_, {}), options_, ""));
  }

  double error_of(const Engine& engine, std::uint32_t seed = 1) const {
    const Tensor x = random_tensor(DataType::f32, {rows, width}, seed);
    return relative_error(engine.run({{"x", x}}).at("y"),
                          evaluate(with_bindings(graph_, {{"rows", rows}}), {x}).front());
  }

  static bool has_halves() { return test_device().kind == Device::Kind::cuda; }

  Graph graph_;
  Builder builder_{graph_};
  Formula value_{builder_, {}};
  BuildOptions options_ = quick_options();
  std::uint32_t seed_ = 10;
};

class Int8Ranges : public CheckedPrecision {
 protected:
  void SetUp() override {
    if (!open_backend(options_)->lowering_target({}).multiplies_bytes) {
      GTEST_SKIP() << "this device has no INT8";
    }
  }
};

auto widens(const std::string& node, const std::string& reason) {
  return Contains(
      AllOf(Field(&WidenedLayer::node, node), Field(&WidenedLayer::reason, HasSubstr(reason))));
}

TEST_F(CheckedPrecision, WidensOnlyTheLayerWhoseInputComesNearOverflow) {
  add_layer("first");
  add_layer("up", 2e4);
  add_layer("down", 1e-3);
  const Engine engine = build_in(Precision::fp16);
  const PrecisionReport& report = engine.precision_report();
  EXPECT_LT(error_of(engine), 0.01);
  if (!has_halves()) {
    EXPECT_THAT(report.text(), HasSubstr("gains nothing from fp16"));
    return;
  }
  EXPECT_THAT(report.widened, widens("down", "FP16 ends at 65504"));
  EXPECT_EQ(report.widened.size(), 1);
  EXPECT_NEAR(report.errors.at("y"), error_of(engine), 1e-5);
  EXPECT_EQ(engine.plans().front().kernels.front().precision, Precision::fp16);

  const TemporaryFolder folder;
  engine.save(folder.path() / "saved.tenon");
  const Engine loaded = Engine::load(folder.path() / "saved.tenon", options_);
  EXPECT_EQ(loaded.precision_report().text(), report.text());
  EXPECT_EQ(error_of(loaded), error_of(engine));
}

TEST_F(CheckedPrecision, FindsTheLayerThatCancelsALargeOffset) {
  add_layer("first");
  add_layer("second");
  value_ = value_ + 3000.0;
  builder_.set_sources({"difference"});
  Tensor differences(DataType::f32, {width, width});
  for (int64_t column = 0; column < width; ++column) {
    differences.values<float>()[column * width + column] = 1;
    differences.values<float>()[(column + 1) % width * width + column] = -1;
  }
  value_ = {builder_, matmul(builder_, value_, builder_.constant(differences))};
  for (const Precision precision : {Precision::fp16, Precision::int8}) {
    const Engine engine = build_in(precision);
    EXPECT_LT(error_of(engine), default_max_error(precision));
    if (has_halves()) {
      EXPECT_THAT(engine.precision_report().widened,
                  widens("difference", "in fp16 it alone gives"));
      EXPECT_NE(engine.plans().front().kernels.front().precision, Precision::fp32);
    }
  }
}

TEST_F(CheckedPrecision, ABudgetOfZeroEndsInFp32) {
  add_layer("only");
  options_.max_error = 0;
  EXPECT_LT(error_of(build_in(Precision::bf16)), 1e-6);
}

TEST_F(CheckedPrecision, SaysWhenItsInputIsSynthetic) {
  add_layer("only");
  options_.samples.clear();
  const PrecisionReport report = build_in(Precision::fp16).precision_report();
  EXPECT_EQ(report.text().contains("with synthetic input for x"), has_halves());
}

TEST_F(CheckedPrecision, EverySampleCounts) {
  add_layer("up", 100);
  add_layer("down", 0.01);
  options_.more_samples = {{{"x", filled(DataType::f32, {3, width}, 1000)}}};
  const Engine engine = build_in(Precision::fp16);
  EXPECT_EQ(engine.precision_report().widened.size(), has_halves() ? 1 : 0);
  EXPECT_EQ(engine.plans().size(), 1);
}

TEST_F(CheckedPrecision, ReportsTheErrorOnASampleThatHasNoPlan) {
  add_layer("only");
  options_.max_error = 1;
  options_.samples = {{"x", filled(DataType::f32, {rows, width}, 0)}};
  const Tensor x = random_tensor(DataType::f32, {3, width}, 1);
  options_.more_samples = {{{"x", x}}};
  const Engine engine = build_in(Precision::int8);
  const Tensor right = evaluate(with_bindings(graph_, {{"rows", 3}}), {x}).front();
  EXPECT_NEAR(engine.precision_report().errors.at("y"),
              relative_error(engine.run({{"x", x}}).at("y"), right), 1e-5);
}

TEST_F(CheckedPrecision, NamesTheSampleThatDoesNotFit) {
  const Model model = Model::parse(tf::placeholder("x", {-1, width}) + tf::node("y", "Neg", {"x"}));
  options_.precision = Precision::int8;
  options_.more_samples = {{{"x", filled(DataType::f32, {3, width}, 0)}},
                           {{"x", filled(DataType::f32, {3, 5}, 0)}}};
  EXPECT_THAT(testing::error_of([&] { build(model, options_); }),
              HasSubstr("sample 3 of 3: input 'x': the model takes the shape [?, 32]"));
}

TEST_F(Int8Ranges, NoiseGivesInt8NoRanges) {
  builder_.set_sources({"z"});
  value_ = value_ + builder_.add(Input{"z", Value(value_).type()});
  add_layer("only");
  EXPECT_THAT(testing::error_of([&] { build_in(Precision::int8); }),
              HasSubstr("give a sample of every input"));
}

TEST_F(Int8Ranges, TheRangeOfWideIntegersIsMeasured) {
  builder_.set_sources({"recording"});
  value_ = (value_ * 300.0).as(DataType::i16).as(DataType::f32);
  add_layer("only");
  EXPECT_NEAR(build_in(Precision::int8).precision_report().calibration.at("recording"), 300, 5);
}

TEST_F(Int8Ranges, ALayersOwnNameIsNotThatOfItsInput) {
  builder_.set_sources({"first"});
  value_ = {builder_, pad(builder_, value_, {1, 0}, {0, 0}, PadMode::constant, 0)};
  add_layer("first", 10);
  add_layer("second");
  const Calibration measured = build_in(Precision::int8).precision_report().calibration;
  EXPECT_NEAR(measured.at("x"), 1, 0.02);
  EXPECT_GT(measured.at("first"), 10);

  options_.calibration = {{"x", 1.5}, {"first", 30}};
  const Calibration given = build_in(Precision::int8).precision_report().calibration;
  EXPECT_NEAR(given.at("x"), 1.5, 0.01);
  EXPECT_NEAR(given.at("first"), 30, 0.2);
}

TEST_F(Int8Ranges, ANameOfSeveralInputsGetsTheWidestRange) {
  std::vector<Value> results;
  const Formula x = value_;
  for (const double factor : {5.0, 0.5}) {
    builder_.set_sources({"parts"});
    value_ = (x * factor).call(ScalarFunction::abs);
    add_layer(fmt::format("layer {}", factor));
    results.push_back(value_);
  }
  value_ = {builder_, concatenate(builder_, results, 1)};
  EXPECT_NEAR(build_in(Precision::int8).precision_report().calibration.at("parts"), 5, 0.1);
}

TEST_F(CheckedPrecision, Int8MeetsItsBudgetOnOtherInputs) {
  for (const char* const name : {"first", "second", "third"}) {
    add_layer(name);
    value_ = relu(value_);
  }
  for (std::uint32_t seed = 2; seed < 8; ++seed) {
    options_.more_samples.push_back({{"x", random_tensor(DataType::f32, {rows, width}, seed)}});
  }
  EXPECT_LT(error_of(build_in(Precision::int8), 99), 0.03);
}

}  // namespace
}  // namespace tenon::testing
