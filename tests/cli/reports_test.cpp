// `inspect`, with its page in a browser, and `verify`.
#include "base/json.h"
#include "support/command.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

/// 2 * (4 * 6 * 6) * (3 * 3 * 2) operations for each image, on 72 weights.
const std::string convolution = tf::placeholder("x", {-1, 2, 6, 6}) +
                                tf::reals("layer/filter", {3, 3, 2, 4}, {1}) +
                                tf::conv2d("layer/conv", "x", "layer/filter", "NCHW") +
                                tf::node("layer/relu", "Relu", {"layer/conv"});
constexpr double operations = 5184;

const std::string second_convolution =
    tf::reals("filter", {1, 1, 4, 4}, {2}) + tf::conv2d("y", "layer/relu", "filter", "NCHW");

TEST(Inspect, CountsAModel) {
  const Inspection report = inspect(Model::parse(convolution));
  EXPECT_EQ(report.failure, "");
  EXPECT_EQ(report.outputs.at(0).type, "f32[$x_0, 4, 6, 6]");
  EXPECT_EQ(report.op_counts.at("Conv2D"), 1);
  EXPECT_EQ(report.weights, 72);
  EXPECT_EQ(report.weight_bytes, 288);
  EXPECT_EQ(report.operations, operations);
  EXPECT_EQ(report.nodes.at(2).inputs, (std::vector{0, 1}));

  BuildOptions options = quick_options();
  options.shapes = {InputShape::parse("x=1..5x2x6x6")};
  EXPECT_EQ(inspect(Model::parse(convolution), options).operations, 5 * operations);
  const Model two = Model::parse(convolution + second_convolution);
  EXPECT_EQ(inspect(two).activation_bytes,
            build(two, quick_options()).plans().at(0).activation_bytes);
}

TEST(Inspect, GuessesNoExtentButTheBatch) {
  const Inspection report =
      inspect(Model::parse(tf::placeholder("x", {-1, -1}) + tf::node("y", "Neg", {"x"})));
  EXPECT_EQ(report.outputs.at(0).type, "f32[$x_0, $x_1]");
  EXPECT_FALSE(report.operations);
}

TEST(Inspect, TellsWhatItCanOfAModelThatCannotBeBuilt) {
  const Inspection report = inspect(
      Model::parse(convolution + tf::node("first", "Mystery", {"layer/relu"}) +
                   tf::node("y", "Riddle", {"first"}) + tf::node("z", "Neg", {"layer/relu"}) +
                   tf::node("unread", "Enigma", {})));
  EXPECT_THAT(report.failure, HasSubstr("2 ops that Tenon does not support"));
  EXPECT_EQ(report.operations, operations);
  EXPECT_THAT(report.text(), HasSubstr("outputs\n  y: unknown\n  z: f32[$x_0, 4, 6, 6]\n"));
  EXPECT_THAT(report.text(), HasSubstr("1 Enigma, as in 'unread' (the outputs do not need it)\n"
                                       "       1 Mystery, as in 'first'\n"
                                       "       1 Riddle, as in 'y'\n"));
}

TEST(Inspect, ShowsWhatAnEngineFused) {
  const Inspection report =
      inspect(build(Model::parse(convolution + second_convolution), quick_options()));
  const auto kernel = std::ranges::find(report.nodes, "layer/conv", &Inspection::Node::name);
  ASSERT_NE(kernel, report.nodes.end());
  EXPECT_EQ(kernel->sources, (std::vector<std::string>{"layer/conv", "layer/relu"}));
  EXPECT_EQ(kernel->types.at(0), "f32[1, 4, 6, 6]");
  EXPECT_EQ(kernel->layout, "axes 0,2,3,1");
  EXPECT_EQ(kernel->precision, "f32");
  EXPECT_GT(kernel->us, 0);
  const Inspection::Node& last = report.nodes[report.nodes.back().inputs.at(0)];
  EXPECT_EQ(last.layout, "row-major");
  EXPECT_THAT(last.inputs, ::testing::Contains(kernel - report.nodes.begin()));
}

TEST_F(Command, InspectsAModelAndAnEngine) {
  EXPECT_THAT(run_on_cpu("inspect model.pbtxt").output, HasSubstr("inputs\n  x: f32[$x_0, 3]\n"));
  ASSERT_EQ(run_on_cpu("build model.pbtxt -o model.tenon --tune 0").status, 0);
  const Json report = Json::parse(run_on_cpu("inspect model.tenon --json").output);
  EXPECT_EQ(report["nodes"][1]["sources"].size(), 2);
  expect_refusal("inspect model.pbtxt --html model.pbtxt",
                 "model.pbtxt: it is a file of the model");
  expect_refusal("inspect model.tenon --shape x=2x3", "model.tenon: --shape and --output apply");
}

TEST_F(Command, VerifyFailsOnAMismatch) {
  save_npy({{folder() / "y.npy", Tensor::from<float>({2, 3}, {0, 1, 4, 9, 16, 25})}});
  const std::string command = "verify model.pbtxt --tune 0 --input x=x.npy --expect ";
  EXPECT_EQ(run_on_cpu(command + "y=y.npy").status, 0);
  const Outcome outcome = run_on_cpu(command + "y=x.npy --json");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(Json::parse(outcome.output)["fault"]["nodes"][0], "y");
  EXPECT_EQ(run_on_cpu(command + "y=x.npy --max-error 100").status, 0);
  EXPECT_EQ(run_on_cpu(command + "y=x.npy --max-error nan").status, 2);
  expect_refusal(command + "nothing=x.npy",
                 "model.pbtxt: the output 'nothing' is not in the model");
}

class Page : public Command {
 protected:
  void SetUp() override {
    if (shell("command -v chromium >found") != 0) {
      GTEST_SKIP() << "Chromium is not installed";
    }
  }

  /// The document once its scripts have run.
  std::string drawn(const std::string& model, const std::string& search) {
    EXPECT_EQ(run_on_cpu("inspect " + model + " --html page.html").status, 0);
    EXPECT_EQ(shell("timeout 120 chromium --headless --no-sandbox --user-data-dir=profile "
                    "--disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND' "
                    "--enable-logging=stderr --dump-dom \"file://$PWD/page.html#" +
                    search + "\" >dom 2>log"),
              0);
    EXPECT_THAT(folder().read("log"), Not(HasSubstr("CONSOLE")));
    return folder().read("dom");
  }

  const std::string name_ = "</script><img src=x onerror=alert(1)><!--";
  const std::string shown_ = "&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;&lt;!--";

 private:
  int shell(const std::string& line) {
    return std::system(fmt::format("cd '{}' && {}", folder().path().string(), line).c_str());
  }
};

TEST_F(Page, NamesStayText) {
  folder().write("named.pbtxt", convolution + tf::node(name_, "Mystery", {"layer/relu"}));
  const std::string page = drawn("named.pbtxt", "myst");
  EXPECT_TRUE(page.contains(shown_ + "</text>"));
  EXPECT_TRUE(page.contains(">Conv2D f32[$x_0, 4, 6, 6]</text>"));
  EXPECT_TRUE(page.contains("<h2>1 found</h2>"));
  EXPECT_FALSE(page.contains("<img"));
}

TEST_F(Page, ShowsAnEnginesPrecisionReport) {
  folder().write("named.pbtxt", convolution + tf::node(name_, "Neg", {"layer/relu"}));
  ASSERT_EQ(run_on_cpu("build named.pbtxt -o named.tenon --tune 0 --precision int8").status, 0);
  const std::string page = drawn("named.tenon", "");
  EXPECT_TRUE(page.contains("\"report\">int8 was checked against fp32"));
  EXPECT_TRUE(page.contains(shown_ + ": error"));
  EXPECT_FALSE(page.contains("<img"));
}

}  // namespace
}  // namespace tenon::testing
