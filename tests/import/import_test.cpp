// Choosing a model's inputs and outputs, and refusing what cannot be imported.
#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "support/temporary_folder.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

const std::string input = tf::placeholder("x", {2, 3});

/// The message, from the file's name on.
std::string refusal(const std::string& model, const BuildOptions& options = quick_options()) {
  const TemporaryFolder folder;
  const std::string message =
      error_of([&] { build(Model::load(folder.write("model.pbtxt", model)), options); });
  return message.starts_with(folder.path().string())
             ? message.substr(folder.path().string().size() + 1)
             : message;
}

TEST(Import, ListsAllUnsupportedOpsAtOnce) {
  const std::string model = input + tf::node("a", "Warp", {"x"}) + tf::node("b", "Weft", {"a"}) +
                            tf::node("c", "Warp", {"b"});
  EXPECT_EQ(refusal(model),
            "model.pbtxt: the outputs need 2 ops that Tenon does not support\n"
            "  note: Warp, in node 'a' and 1 more\n"
            "  note: Weft, in node 'b'\n"
            "  hint: supply what is missing as a plugin, or cut it off by naming other inputs or "
            "outputs (command line: --plugin, --input, --output)");
}

TEST(Import, CutsAModelAtNamedInputsAndOutputs) {
  const std::string model = input + tf::node("decoded", "Warp", {"x"}) +
                            tf::node("squares", "Square", {"decoded"}) +
                            tf::node("encoded", "Weft", {"squares"});
  BuildOptions options = quick_options();
  options.samples = {{"decoded:0", counting({3})}};
  options.outputs = {"squares"};
  EXPECT_EQ(build(Model::parse(model), options).run(options.samples).at("squares"),
            Tensor::from<float>({3}, {0, 1, 4}));
}

TEST(Import, CutsAtOneResultOfANodeAndKeepsItsOthers) {
  const std::string model = input + tf::node("rows", "Unpack", {"x"}, {{"num", "i: 2"}}) +
                            tf::node("y", "Sub", {"rows:1", "rows:0"});
  BuildOptions options = quick_options();
  options.samples = {{"x", counting({2, 3})}, {"rows:1", Tensor::from<float>({3}, {9, 9, 9})}};
  EXPECT_EQ(build(Model::parse(model), options).run(options.samples).at("y"),
            Tensor::from<float>({3}, {9, 8, 7}));
}

TEST(Import, FeedsAPlaceholderWithADefaultOnlyIfItIsNamed) {
  const Model model = Model::parse(input + tf::reals("usual", {}, {2}) +
                                   tf::node("gain", "PlaceholderWithDefault", {"usual"},
                                            {{"dtype", "type: DT_FLOAT"}, {"shape", "shape {}"}}) +
                                   tf::node("y", "Mul", {"x", "gain"}));
  BuildOptions options = quick_options();
  const NamedTensors inputs{{"x", counting({2, 3})}, {"gain", Tensor::from<double>({}, {10})}};
  EXPECT_THAT(error_of([&] { build(model, options).run(inputs); }),
              HasSubstr("give it a sample or a shape when the engine is built"));
  options.samples = inputs;
  EXPECT_EQ(build(model, options).run(inputs).at("y"),
            Tensor::from<float>({2, 3}, {0, 10, 20, 30, 40, 50}));
}

TEST(Import, DeducesNoOutputFromANodeThatIsOnlyWaitedFor) {
  const std::string model =
      input + tf::node("check", "Warp", {"x"}) + tf::node("y", "Neg", {"x", "^check"});
  const NamedTensors outputs =
      build(Model::parse(model), quick_options()).run({{"x", counting({2, 3})}});
  EXPECT_EQ(outputs.size(), 1);
  EXPECT_TRUE(outputs.contains("y"));
}

TEST(Import, TakesNodesInAnyOrderAndRepeatsAConstantsLastValue) {
  const std::string model =
      tf::node("y", "Mul", {"x", "scale"}) + tf::reals("scale", {3}, {1, 10}) + input;
  EXPECT_EQ(build(Model::parse(model), quick_options()).run({{"x", counting({2, 3})}}).at("y"),
            Tensor::from<float>({2, 3}, {0, 10, 20, 3, 40, 50}));
}

TEST(Import, NamesTheFileTheNodeAndTheCause) {
  EXPECT_THAT(
      refusal(input + tf::integers("shape", {4}) + tf::node("r", "Reshape", {"x", "shape"})),
      StartsWith("model.pbtxt: node 'r' (Reshape): cannot reshape [2, 3] to [4]"));
  EXPECT_EQ(refusal(input + tf::node("y", "Abs", {"lost"})),
            "model.pbtxt: node 'y' (Abs): the input 'lost' is not in the model");
  EXPECT_EQ(refusal(input + tf::node("y", "Unpack", {"x"})),
            "model.pbtxt: node 'y' (Unpack): it lacks the attribute 'num'");
  EXPECT_THAT(refusal(input + tf::node("y", "Unpack", {"x"}, {{"num", "s: 'two'"}})),
              ::testing::AllOf(StartsWith("model.pbtxt: node 'y' (Unpack): "), HasSubstr("'num'")));
}

TEST(Import, NamesTheNodeWhoseShapesTurnOutNotToFit) {
  const std::string model = tf::placeholder("x", {-1, 3}) + tf::integers("shape", {6}) +
                            tf::node("r", "Reshape", {"x", "shape"});
  BuildOptions options = quick_options();
  options.shapes = {{"x", {5, 3}}};
  EXPECT_THAT(refusal(model, options), StartsWith("model.pbtxt: node 'r'"));
  EXPECT_THAT(refusal(model, options), HasSubstr("cannot reshape"));
}

TEST(Import, RefusesACycle) {
  const std::string model = input + tf::node("a", "AddV2", {"x", "b"}) +
                            tf::node("b", "Abs", {"a"}) + tf::node("y", "Abs", {"b"});
  EXPECT_EQ(refusal(model), "model.pbtxt: node 'b' (Abs): it is part of a cycle");
}

TEST(Import, RefusesAnOutputThatTheModelLacks) {
  BuildOptions options = quick_options();
  options.outputs = {"z"};
  EXPECT_EQ(refusal(input + tf::node("y", "Abs", {"x"}), options),
            "model.pbtxt: the output 'z' is not in the model");
}

TEST(Import, TakesAChainTooLongToRecurseOver) {
  constexpr int length = 5001;
  std::string model = tf::placeholder("0", {1});
  for (int number = 1; number <= length; ++number) {
    model += tf::node(std::to_string(number), "Neg", {std::to_string(number - 1)});
  }
  const NamedTensors outputs =
      build(Model::parse(model), quick_options()).run({{"0", Tensor::from<float>({1}, {7})}});
  EXPECT_EQ(outputs.at(std::to_string(length)), Tensor::from<float>({1}, {-7}));
}

}  // namespace
}  // namespace tenon::testing
