// Sizes that depend on data, as the public API shows them.
#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "support/temporary_folder.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

std::string fed_integers(const std::string& name, const std::string& axes) {
  return tf::node(name, "Placeholder", {},
                  {{"dtype", "type: DT_INT32"}, {"shape", "shape {" + axes + "}"}});
}

Tensor integer(std::int32_t value) { return Tensor::from<std::int32_t>({}, {value}); }

Engine range_engine() {
  return build(
      Model::parse("versions { producer: 1000 }" + fed_integers("n", "") + tf::integer("zero", 0) +
                   tf::integer("one", 1) + tf::node("y", "Range", {"zero", "n", "one"})),
      quick_options());
}

TEST(Sizes, ComeWithTheOutputsOfARunOnRawMemory) {
  const Engine engine = build(
      Model::parse(tf::placeholder("x", {4}) + tf::node("y", "Where", {"x"})), quick_options());
  Context context = engine.make_context();
  EXPECT_EQ(engine.outputs().front().shape, (Extents{-1, 1}));
  ASSERT_EQ(context.plan().outputs.size(), 2);
  EXPECT_EQ(context.plan().outputs[0].shape, (Extents{4, 1}));

  const std::vector<float> x{0, 5, 0, 7};
  Extents y(4);
  Extents sizes(context.plan().outputs[1].shape.front());
  context.run(std::vector<const void*>{x.data()}, std::vector<void*>{y.data(), sizes.data()});
  EXPECT_EQ(context.output_shapes(sizes), (std::vector<Extents>{{2, 1}}));
  EXPECT_EQ(y[0], 1);
  EXPECT_EQ(y[1], 3);
}

TEST(Sizes, WithoutABoundGetALargerPlanOnlyWhenTheyNeedOne) {
  const Engine engine = range_engine();
  Context context = engine.make_context();
  for (const int count : {3, 0, 100, 5, 128}) {
    EXPECT_EQ(context.run({{"n", integer(count)}}).at("y"), counting({count}).cast(DataType::i32));
  }
  EXPECT_EQ(engine.plans().size(), 2);
}

TEST(Sizes, KeepTheirCapacitiesInAnEngineFile) {
  const TemporaryFolder folder;
  const Engine engine = range_engine();
  engine.run({{"n", integer(100)}});
  engine.save(folder / "range.tenon");
  const Engine loaded = Engine::load(folder / "range.tenon", quick_options());
  EXPECT_EQ(loaded.make_context().plan().outputs.front().shape, Extents{128});
}

TEST(Sizes, ThatBreakARuleAreErrorsThatNameTheNode) {
  const Engine engine =
      build(Model::parse(tf::placeholder("x", {2, 3}) + fed_integers("shape", "dim { size: 2 }") +
                         tf::node("y", "Reshape", {"x", "shape"})),
            quick_options());
  const auto run = [&](std::int32_t rows, std::int32_t columns) {
    return engine
        .run({{"x", counting({2, 3})}, {"shape", Tensor::from<std::int32_t>({2}, {rows, columns})}})
        .at("y");
  };
  EXPECT_EQ(run(-1, 2), counting({3, 2}));
  EXPECT_THAT(error_of([&] { run(4, 2); }), HasSubstr("node 'y': cannot reshape"));
  EXPECT_THAT(error_of([&] { run(1 << 30, 1 << 30); }), HasSubstr("cannot reshape"));
  EXPECT_THAT(error_of([&] { run(-2, -3); }), HasSubstr("a size is negative"));
}

TEST(Sizes, OfAFedAxisHoldOnlyForTheSampleThatTheEngineWasBuiltWith) {
  const Model model =
      Model::parse(tf::placeholder("x", {2, 2}) + fed_integers("axes", "dim { size: 1 }") +
                   tf::node("y", "Sum", {"x", "axes"}));
  BuildOptions options = quick_options();
  EXPECT_THAT(error_of([&] { build(model, options); }),
              HasSubstr("must be known when the engine is built"));

  NamedTensors inputs{{"x", counting({2, 2})}, {"axes", integer(-1).reshaped({1})}};
  options.samples = inputs;
  const Engine engine = build(model, options);
  EXPECT_EQ(engine.run(inputs).at("y"), Tensor::from<float>({2}, {1, 5}));
  inputs["axes"] = integer(0).reshaped({1});
  EXPECT_THAT(error_of([&] { engine.run(inputs); }), HasSubstr("the engine was built for [-1]"));
}

}  // namespace
}  // namespace tenon::testing
