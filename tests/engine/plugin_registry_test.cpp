#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "support/temporary_folder.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

using plugin::TensorType;
using Inspect = std::function<void(const plugin::Attributes&)>;
using Infer = std::function<std::vector<TensorType>(const std::vector<TensorType>&)>;

/// Fills its results with one number.
struct Filler {
  float value;
  Infer shapes;

  std::vector<TensorType> infer(const std::vector<TensorType>& inputs) const {
    return shapes ? shapes(inputs) : inputs;
  }

  void run_cpu(const plugin::Call& call) const {
    plugin::require(value >= 0, "it dislikes negative numbers");
    for (int output = 0; output < call.output_count(); ++output) {
      std::fill_n(call.output(output).data<float>(), call.output(output).size(), value);
    }
  }
};

class Registry : public ::testing::Test {
 protected:
  void TearDown() override {
    for (const PluginInfo& plugin : registered_plugins()) {
      unregister_plugin(plugin.name, plugin.version);
    }
  }

  static void define(const char* name, const char* version, const Filler& filler,
                     const Inspect& inspect = {}) {
    register_plugin(plugin::define(name, version, [=](const plugin::Attributes& attributes) {
      if (inspect) {
        inspect(attributes);
      }
      return filler;
    }));
  }

  static Model model(const std::string& op = "Mine", const tf::Attributes& attributes = {}) {
    return Model::parse(tf::placeholder("x", {-1, 2}) + tf::node("y", op, {"x"}, attributes));
  }

  static std::vector<float> result_of(const Engine& engine) {
    return engine.run({{"x", counting({1, 2})}}).at("y").to_vector<float>();
  }

  static std::vector<float> result_of(const Model& model) {
    return result_of(build(model, quick_options()));
  }
};

TEST_F(Registry, AttributesArriveTypedFromEveryFormatAndFromAnEngine) {
  int inspections = 0;
  define("Mine", "1", {1}, [&](const plugin::Attributes& given) {
    ++inspections;
    EXPECT_EQ(given.get<int>("num_split"), 3);
    EXPECT_EQ(given.get<double>("num_split"), 3.0);
    EXPECT_EQ(given.get<int>("suffixed"), -4);
    EXPECT_EQ(given.get<float>("rate"), 0.1F);
    EXPECT_TRUE(given.get<bool>("flag"));
    EXPECT_EQ(given.get<std::string>("text"), std::string("b'a\0\"'", 6));
    EXPECT_EQ(given.get<DataType>("type"), DataType::u8);
    EXPECT_EQ(given.get<plugin::ShapeAttribute>("size"), (Extents{-1, 2}));
    EXPECT_EQ(given.get<plugin::TensorView>("table").data<float>()[2], 7);
    EXPECT_EQ(given.list<int>("integers"), (std::vector{1, 2}));
    EXPECT_EQ(given.list<float>("reals"), (std::vector{0.5F, HUGE_VALF}));
    EXPECT_EQ(given.list<bool>("flags"), (std::vector{true, false}));
    EXPECT_EQ(given.list<std::string>("texts"), (std::vector<std::string>{"a", ""}));
    EXPECT_EQ(given.list<DataType>("types"), (std::vector{DataType::f32, DataType::boolean}));
    EXPECT_EQ(given.list<plugin::ShapeAttribute>("sizes"),
              (std::vector<plugin::ShapeAttribute>{Extents{}, std::nullopt}));
    EXPECT_EQ(given.list<plugin::TensorView>("tables").at(0).type(), DataType::i64);
    EXPECT_TRUE(given.list<std::string>("empty").empty());
    EXPECT_EQ(given.get("absent", 5), 5);
    EXPECT_THROW(given.get<int>("rate"), std::invalid_argument);
    EXPECT_THROW(given.get<unsigned>("suffixed"), std::invalid_argument);
  });
  const Model original = model(
      "Mine",
      {{"num_split", "i: 3"},
       {"suffixed_u_int", "i: -4"},
       {"rate", "f: 0.1"},
       {"flag", "b: true"},
       {"text", R"(s: "b'a\000\"'")"},
       {"type", "type: DT_UINT8"},
       {"size", "shape { dim { size: -1 } dim { size: 2 } }"},
       {"table", "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 3 } } float_val: [1, 7] }"},
       {"integers", "list { i: [1, 2] }"},
       {"reals", "list { f: [0.5, inf] }"},
       {"flags", "list { b: [true, false] }"},
       {"texts", "list { s: ['a', ''] }"},
       {"types", "list { type: [DT_FLOAT, DT_BOOL] }"},
       {"sizes", "list { shape {} shape { unknown_rank: true } }"},
       {"tables", "list { tensor { dtype: DT_INT64 int64_val: 5 } }"},
       {"empty", "list {}"}});
  const TemporaryFolder folder;
  build(original, quick_options()).save(folder / "engine");
  Engine::load(folder / "engine", quick_options());
  for (const ModelFormat format : {ModelFormat::graph_def, ModelFormat::graph_def_text,
                                   ModelFormat::uff, ModelFormat::uff_text}) {
    Model::parse(original.serialize(format)).infer();
  }
  EXPECT_EQ(inspections, 6);
}

TEST_F(Registry, AShapeFunctionWorksOnSymbols) {
  define("Mine", "1", {1, [](const std::vector<TensorType>& inputs) {
                         const plugin::Dim rows = inputs[0].shape[0];
                         return std::vector<TensorType>{
                             {DataType::f32, {max((rows * 3 + 1) / 2, 3), rows % 4, rows - rows}},
                             {DataType::f32, {min(inputs[0].shape[1], 9)}}};
                       }});
  const std::vector<TensorInfo> outputs = model().infer().outputs;
  ASSERT_EQ(outputs.size(), 2);
  EXPECT_EQ(outputs[0].shape, (Extents{-1, -1, 0}));
  EXPECT_EQ(outputs[1].name, "y:1");
  const Engine engine = build(model(), quick_options());
  EXPECT_EQ(engine.run({{"x", counting({7, 2})}}).at("y").shape(), (Extents{11, 3, 0}));
}

TEST_F(Registry, AVersionIsTheNamedOneOrElseTheFirstOrTheOnly) {
  define("Mine", "2", {2});
  EXPECT_EQ(result_of(model()), (std::vector{2.0F, 2.0F}));
  define("Mine", "1", {1});
  EXPECT_EQ(result_of(model())[0], 1);
  EXPECT_EQ(result_of(model("Mine", {{"plugin_version", "s: '2'"}}))[0], 2);
  EXPECT_THAT(error_of([] { result_of(model("Mine", {{"plugin_version", "s: '3'"}})); }),
              HasSubstr("version 3 of the plugin 'Mine'"));
}

TEST_F(Registry, APluginComesBeforeAStockOneAndBeforeTensorFlowsOp) {
  for (const char* const op : {"Neg", "Clip_TRT"}) {
    define(op, "1", {9});
    EXPECT_EQ(result_of(model(op))[1], 9);
  }
}

TEST_F(Registry, AnEngineKeepsItsPluginButItsFileOnlyNamesIt) {
  auto captured = std::make_shared<int>();
  const std::weak_ptr<int> watcher = captured;
  define("Mine", "1", {4}, [kept = std::move(captured)](const plugin::Attributes&) {});
  const TemporaryFolder folder;
  {
    const Engine engine = build(model(), quick_options());
    engine.save(folder / "engine");
    EXPECT_TRUE(unregister_plugin("Mine"));
    EXPECT_EQ(engine.run({{"x", counting({5, 2})}}).at("y").values<float>()[9], 4);
  }
  EXPECT_TRUE(watcher.expired());
  EXPECT_THAT(error_of([&] { Engine::load(folder / "engine", quick_options()); }),
              HasSubstr("engine: it needs version 1 of the plugin 'Mine', which is not loaded"));
  define("Mine", "1", {6});
  EXPECT_EQ(result_of(Engine::load(folder / "engine", quick_options()))[0], 6);
}

TEST_F(Registry, ASubgraphDissolvesIntoTheEngine) {
  register_plugin("Mine", "1",
                  [](Network& network, const std::vector<Network::Operand>& inputs,
                     const plugin::Attributes& attributes) {
                    const Tensor added = Tensor::from<float>({}, {attributes.get<float>("added")});
                    return std::vector{network.apply("add", {inputs[0], network.constant(added)})};
                  });
  EXPECT_THAT(error_of([] { result_of(model()); }),
              HasSubstr("node 'y' (Mine): the plugin 'Mine': it lacks the attribute 'added'"));
  const TemporaryFolder folder;
  build(model("Mine", {{"added", "i: 2"}}), quick_options()).save(folder / "engine");
  unregister_plugin("Mine");
  EXPECT_EQ(result_of(Engine::load(folder / "engine", quick_options())), (std::vector{2.0F, 3.0F}));
}

TEST_F(Registry, APluginsFailuresNameItAndItsNode) {
  const auto failure_of = [](const Filler& filler) {
    define("Mine", "1", filler);
    return error_of([] { result_of(model()); });
  };
  const auto giving = [](const std::vector<TensorType>& types) -> Infer {
    return [=](const auto&) { return types; };
  };
  EXPECT_THAT(failure_of({-1}), HasSubstr("node 'y': the plugin 'Mine': it dislikes negative"));
  EXPECT_THAT(failure_of({1, giving({})}), HasSubstr("gives no output"));
  EXPECT_THAT(failure_of({1, giving({{DataType::f32, {-2}}})}), HasSubstr("the extent -2"));
  EXPECT_THAT(failure_of({1, giving({{DataType::i8, {2}}})}), HasSubstr("another element type"));
  EXPECT_THAT(failure_of({1,
                          [](std::vector<TensorType> types) {
                            types[0].shape[0] = types[0].shape[0] / 0;
                            return types;
                          }}),
              HasSubstr("divides by 0"));
}

TEST_F(Registry, RefusesWhatIsNoPluginForThisDevice) {
  const auto make = [](const plugin::Attributes&) { return Filler{}; };
  TenonPlugin for_gpus = plugin::define("Mine", "1", make);
  std::swap(for_gpus.run_cpu, for_gpus.run_cuda);
  register_plugin(for_gpus);
  EXPECT_THAT(error_of([] { result_of(model()); }), HasSubstr("'Mine' has no CPU function"));
  EXPECT_THAT(error_of([] { register_plugin({.abi_version = 99}); }), HasSubstr("version 99"));
  EXPECT_THAT(error_of([] { load_plugins("libabsent.so"); }), HasSubstr("cannot load it"));
  EXPECT_THAT(error_of([] { load_plugins("libm.so.6"); }), HasSubstr("no tenon_get_plugin"));
}

}  // namespace
}  // namespace tenon::testing
