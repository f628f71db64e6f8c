// TensorFlow's conditionals and loops, in both of their spellings.
#include <fmt/format.h>

#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

using Reals = std::vector<float>;

/// "x" is a vector, "n" an integer, and "zero", "one" and "three" are what they say.
const std::string common =
    tf::placeholder("x", {3}) +
    tf::node("n", "Placeholder", {}, {{"dtype", "type: DT_INT32"}, {"shape", "shape {}"}}) +
    tf::integer("zero", 0) + tf::integer("one", 1) + tf::integer("three", 3);

BuildOptions options_for(int n) {
  BuildOptions options = quick_options();
  options.samples = {{"x", Tensor::from<float>({3}, {1, 2, 3})}, {"n", Tensor::from<int>({}, {n})}};
  options.outputs = {"y"};
  return options;
}

Reals result_of(const std::string& nodes, int n = 0) {
  const BuildOptions options = options_for(n);
  return build(Model::parse(common + nodes), options)
      .run(options.samples)
      .at("y")
      .to_vector<float>();
}

/// A variable of the loop whose condition is "go". The body reads "NAME/now" and defines
/// "NAME/new", and the last value is "NAME/last".
std::string variable(const std::string& name, const std::string& initial) {
  return tf::node(name + "/enter", "Enter", {initial}) +
         tf::node(name, "Merge", {name + "/enter", name + "/next"}) +
         tf::node(name + "/fork", "Switch", {name, "go"}) +
         tf::node(name + "/now", "Identity", {name + "/fork:1"}) +
         tf::node(name + "/next", "NextIteration", {name + "/new"}) +
         tf::node(name + "/last", "Exit", {name + "/fork"});
}

/// Counts "i" up to `limit`, with "x" as "x/in".
std::string loop_to(const std::string& limit) {
  return variable("i", "zero") + tf::node("limit", "Enter", {limit}) +
         tf::node("x/in", "Enter", {"x"}) + tf::node("more", "Less", {"i", "limit"}) +
         tf::node("go", "LoopCond", {"more"}) + tf::node("i/new", "AddV2", {"i/now", "one"});
}

/// "x" as "fork:1" if "n" is positive, and as "fork:0" if not.
const std::string fork =
    tf::node("positive", "Greater", {"n", "zero"}) + tf::node("fork", "Switch", {"x", "positive"});

TEST(Conditional, ChoosesAtRunTimeAndTellsWhich) {
  const std::string nodes = fork + tf::node("plain", "Neg", {"fork:0"}) +
                            tf::node("joined", "Merge", {"fork:1", "plain"});
  EXPECT_EQ(result_of(nodes + tf::node("y", "Identity", {"joined"}), 1), (Reals{1, 2, 3}));
  EXPECT_EQ(result_of(nodes + tf::node("y", "Identity", {"joined"}), 0), (Reals{-1, -2, -3}));
  EXPECT_EQ(result_of(nodes + tf::node("y", "Identity", {"joined:1"}), 0), Reals{1});
}

TEST(Conditional, MayFollowAnotherOnTheSameCondition) {
  const std::string nodes =
      fork + tf::node("a", "Square", {"fork:1"}) + tf::node("first", "Merge", {"fork", "a"}) +
      tf::node("again", "Switch", {"first", "positive"}) + tf::node("b", "Neg", {"again:1"}) +
      tf::node("y", "Merge", {"again", "b"});
  EXPECT_EQ(result_of(nodes, 1), (Reals{-1, -4, -9}));
}

TEST(Conditional, MayGiveShapesThatDiffer) {
  const std::string nodes = fork + tf::node("twice", "ConcatV2", {"fork:1", "fork:1", "zero"}) +
                            tf::node("y", "Merge", {"fork", "twice"});
  EXPECT_EQ(result_of(nodes, 0), (Reals{1, 2, 3}));
  EXPECT_EQ(result_of(nodes, 1), (Reals{1, 2, 3, 1, 2, 3}));
}

TEST(Conditional, MayGiveASizeThatABranchFindsInItsData) {
  const std::string nodes =
      fork + tf::reals("limit", {}, {1.5}) + tf::node("large", "Greater", {"fork:1", "limit"}) +
      tf::node("places", "Where", {"large"}) + tf::node("kept", "GatherNd", {"fork:1", "places"}) +
      tf::node("y", "Merge", {"fork", "kept"});
  EXPECT_EQ(result_of(nodes, 0), (Reals{1, 2, 3}));
  EXPECT_EQ(result_of(nodes, 1), (Reals{2, 3}));
}

TEST(Frame, ReportsASliceThatSomeStepTakesOutOfRange) {
  const std::string nodes = loop_to("n") + variable("total", "x") + tf::integers("ones", {1}) +
                            tf::node("at", "Pack", {"i/now"}) +
                            tf::node("part", "Slice", {"x/in", "at", "ones"}) +
                            tf::node("total/new", "Mul", {"total/now", "part"}) +
                            tf::node("y", "Identity", {"total/last"});
  EXPECT_THAT(error_of([&] { result_of(nodes, 4); }), HasSubstr("node 'part'"));
}

TEST(Conditional, KeepsShapesFromABranchThatTheyDoNotFit) {
  const std::string model =
      tf::placeholder("x", {-1}) + tf::integer("four", 4) + tf::integers("square", {2, 2}) +
      tf::integer("zero", 0) + tf::node("size", "Size", {"x"}) +
      tf::node("fits", "Equal", {"size", "four"}) + tf::node("fork", "Switch", {"x", "fits"}) +
      tf::node("matrix", "Reshape", {"fork:1", "square"}) +
      tf::node("sums", "Sum", {"matrix", "zero"}) + tf::node("a", "Prod", {"sums", "zero"}) +
      tf::node("b", "Max", {"fork", "zero"}) + tf::node("y", "Merge", {"a", "b"});
  const Engine engine = build(Model::parse(model), quick_options());
  EXPECT_EQ(engine.run({{"x", counting({4})}}).at("y").to_vector<float>(), Reals{8});
  EXPECT_EQ(engine.run({{"x", counting({7})}}).at("y").to_vector<float>(), Reals{6});
}

TEST(Conditional, KeepsShapesInARangeFromABranchThatTheyDoNotFit) {
  const std::string model =
      tf::placeholder("x", {-1}) + tf::integer("three", 3) + tf::integers("from", {0}) +
      tf::integers("to", {3}) + tf::integers("step", {1}) + tf::reals("bias", {3}, {10, 20, 30}) +
      tf::node("size", "Size", {"x"}) + tf::node("long", "GreaterEqual", {"size", "three"}) +
      tf::node("fork", "Switch", {"x", "long"}) +
      tf::node("start", "StridedSlice", {"fork:1", "from", "to", "step"}) +
      tf::node("sum", "AddV2", {"start", "bias"}) + tf::node("y", "Merge", {"fork", "sum"});
  BuildOptions options = quick_options();
  options.shapes = {{"x", {1}, {8}}};
  const Engine engine = build(Model::parse(model), options);
  EXPECT_EQ(engine.run({{"x", counting({5})}}).at("y").to_vector<float>(), (Reals{10, 21, 32}));
  EXPECT_EQ(engine.run({{"x", counting({2})}}).at("y").to_vector<float>(), (Reals{0, 1}));
}

TEST(Conditional, IsRefusedIfABranchReadsItsResult) {
  const std::string nodes =
      fork + tf::node("a", "AddV2", {"fork", "y"}) + tf::node("y", "Merge", {"a", "fork:1"});
  EXPECT_THAT(error_of([&] { result_of(nodes); }), HasSubstr("cycle"));
}

TEST(Conditional, ListsTheUnsupportedOpsOfBothBranches) {
  const std::string nodes = fork + tf::node("a", "Warp", {"fork"}) +
                            tf::node("b", "Weft", {"fork:1"}) + tf::node("y", "Merge", {"a", "b"});
  EXPECT_THAT(error_of([&] { result_of(nodes); }),
              ::testing::AllOf(HasSubstr("Warp"), HasSubstr("Weft")));
}

TEST(Frame, MayGrowAStateWhoseExtentIsOpen) {
  const std::string model = tf::placeholder("x", {-1}) + tf::integer("zero", 0) +
                            tf::integer("one", 1) + tf::integer("two", 2) + loop_to("two") +
                            variable("total", "x") +
                            tf::node("total/new", "ConcatV2", {"total/now", "total/now", "zero"}) +
                            tf::node("y", "Identity", {"total/last"});
  BuildOptions options = quick_options();
  options.outputs = {"y"};
  options.shapes = {{"x", {1}, {3}}};
  EXPECT_EQ(
      build(Model::parse(model), options).run({{"x", counting({2})}}).at("y").to_vector<float>(),
      (Reals{0, 1, 0, 1, 0, 1, 0, 1}));
}

TEST(Frame, IndexesByItsCounter) {
  const std::string nodes = loop_to("n") + variable("total", "x") + tf::integers("ones", {1}) +
                            tf::node("at", "Pack", {"i/now"}) + tf::node("end", "Pack", {"i/new"}) +
                            tf::node("total/new", "Mul", {"total/now", "part"}) +
                            tf::node("y", "Identity", {"total/last"});
  for (const std::string& part : {tf::node("part", "StridedSlice", {"x/in", "at", "end", "ones"},
                                           {{"shrink_axis_mask", "i: 1"}}),
                                  tf::node("part", "Slice", {"x/in", "at", "ones"})}) {
    EXPECT_EQ(result_of(nodes + part, 0), (Reals{1, 2, 3}));
    EXPECT_EQ(result_of(nodes + part, 3), (Reals{6, 12, 18}));
  }
}

TEST(Frame, MayChangeShapeOnlyOverAKnownNumberOfSteps) {
  const std::string nodes = variable("all", "x") +
                            tf::node("all/new", "ConcatV2", {"all/now", "x/in", "zero"}) +
                            tf::node("y", "Identity", {"all/last"});
  EXPECT_EQ(result_of(loop_to("three") + nodes).size(), 12);
  EXPECT_THAT(error_of([&] { result_of(loop_to("n") + nodes); }),
              HasSubstr("node 'all' (Merge): a step of its loop turns f32[3] into f32[6]"));
}

TEST(Frame, MayChangeShapeUntilItStopsShortOfAKnownLimit) {
  const std::string nodes =
      variable("i", "zero") + variable("all", "x") + tf::node("x/in", "Enter", {"x"}) +
      tf::node("n/in", "Enter", {"n"}) + tf::node("wanted", "Less", {"i", "n/in"}) +
      tf::node("allowed", "Less", {"i", "three"}) +
      tf::node("more", "LogicalAnd", {"wanted", "allowed"}) + tf::node("go", "LoopCond", {"more"}) +
      tf::node("i/new", "AddV2", {"i/now", "one"}) + tf::node("minus", "Neg", {"x/in"}) +
      tf::node("all/new", "ConcatV2", {"all/now", "minus", "zero"}) +
      tf::node("y", "Identity", {"all/last"});
  EXPECT_EQ(result_of(nodes, 0), (Reals{1, 2, 3}));
  EXPECT_EQ(result_of(nodes, 1), (Reals{1, 2, 3, -1, -2, -3}));
  EXPECT_EQ(result_of(nodes, 7).size(), 12);
}

TEST(Frame, FillsAnArrayOfAKnownSizeOrOfOneThatDependsOnData) {
  const auto squares = [](const std::string& size, const std::string& limit, const char* grows) {
    return loop_to(limit) +
           tf::node("array", "TensorArrayV3", {size},
                    {{"dtype", "type: DT_INT32"}, {"dynamic_size", grows}}) +
           variable("flow", "array:1") + tf::node("handle", "Enter", {"array"}) +
           tf::node("square", "Square", {"i/new"}) +
           tf::node("flow/new", "TensorArrayWriteV3", {"handle", "i/now", "square", "flow/now"}) +
           tf::node("size", "TensorArraySizeV3", {"array", "flow/last"}) +
           tf::node("all", "Range", {"zero", "size", "one"}) +
           tf::node("y", "TensorArrayGatherV3", {"array", "all", "flow/last"});
  };
  EXPECT_EQ(result_of(squares("three", "n", "b: false"), 2), (Reals{1, 4, 0}));
  EXPECT_EQ(result_of(squares("n", "n", "b: false"), 11),
            (Reals{1, 4, 9, 16, 25, 36, 49, 64, 81, 100, 121}));
  EXPECT_EQ(result_of(squares("zero", "three", "b: true")), (Reals{1, 4, 9}));
}

TEST(Frame, HasNoOutputsInside) {
  EXPECT_THAT(error_of([&] { result_of(loop_to("n") + tf::node("y", "Neg", {"i/now"})); }),
              HasSubstr("node 'y' (Neg): it lies inside a loop"));
}

/// A function of a counter "i" and a vector "v".
std::string function(const std::string& name, const std::string& nodes,
                     const std::vector<std::string>& results) {
  std::string outputs;
  std::string returned;
  for (std::size_t number = 0; number < results.size(); ++number) {
    outputs += fmt::format("output_arg {{ name: 'r{}' }} ", number);
    returned += fmt::format("ret {{ key: 'r{}' value: '{}' }} ", number, results[number]);
  }
  return fmt::format(
      "function {{ signature {{ name: '{}' input_arg {{ name: 'i' }} input_arg {{ name: 'v' }} {} "
      "}} {} {} }}",
      name, outputs, nodes, returned);
}

const std::string library =
    "library { " + function("keep", "", {"v"}) + function("test", "", {"i"}) +
    function("twice", "node_def { name: 'w' op: 'AddV2' input: ['v', 'v'] }", {"w:z:0"}) +
    function("step", R"(
      node_def { name: 'one' op: 'OnesLike' input: 'i' }
      node_def { name: 'j' op: 'Sub' input: ['i', 'one:y:0'] }
      node_def { name: 'w' op: 'If' input: ['j:z:0', 'i', 'v']
                 attr { key: 'then_branch' value { func { name: 'twice' } } }
                 attr { key: 'else_branch' value { func { name: 'keep' } } } })",
             {"j:z:0", "w:output:0"}) +
    " }";

TEST(Functions, NestAnIfInAWhile) {
  const std::string nodes =
      tf::node("loop", "While", {"n", "x"},
               {{"cond", "func { name: 'test' }"}, {"body", "func { name: 'step' }"}}) +
      tf::node("y", "Identity", {"loop:1"}) + library;
  EXPECT_EQ(result_of(nodes, 0), (Reals{1, 2, 3}));
  EXPECT_EQ(result_of(nodes, 4), (Reals{8, 16, 24}));
}

TEST(Functions, TakeTheLastCaseForANumberOutOfRange) {
  const std::string nodes =
      tf::node("y", "Case", {"n", "n", "x"},
               {{"branches",
                 "list { func { name: 'keep' } func { name: 'keep' } func { name: 'twice' } }"}}) +
      library;
  for (const int n : {-1, 1, 2, 9}) {
    EXPECT_EQ(result_of(nodes, n).front(), n == 1 ? 1 : 2) << n;
  }
}

}  // namespace
}  // namespace tenon::testing
