// These read the export back in. scripts/check_export.py holds it to ONNX's checker and runtime.
#include "export/onnx_export.h"

#include <cmath>

#include "formats/onnx/onnx_model.pb.h"
#include "ir/builder.h"
#include "ir/text.h"
#include "reference/evaluate.h"
#include "support/engines.h"
#include "support/errors.h"
#include "support/random_control.h"
#include "support/random_graph.h"
#include "support/temporary_folder.h"
#include "support/tensors.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

void expect_same_as_onnx(const Graph& graph, Random& random) {
  const std::vector<Tensor> inputs = random_inputs(graph, random.seed());
  expect_all_close(evaluate_as_onnx(graph, inputs), evaluate(graph, inputs));
}

TEST(OnnxExport, KeepsTheResultsOfRandomNetworks) {
  for_each_seed(150, [](Random& random) { expect_same_as_onnx(random_graph(random), random); });
}

TEST(OnnxExport, KeepsTheResultsOfRandomLoopsAndBranches) {
  for_each_seed(100,
                [](Random& random) { expect_same_as_onnx(random_control_graph(random), random); });
}

TEST(OnnxExport, KeepsNamesAndSymbolsAndWritesPlainOps) {
  onnx::ModelMessage model;
  ASSERT_TRUE(model.ParseFromString(export_onnx(parse_graph(R"(
    %x = input {label="scores:0", type=f32[$batch, 4]}
    %b = input {label="bias", type=f32[4]}
    %wide = view %b {map=(i < $batch, j < 4) -> (j)}
    %sum = elementwise %x, %wide {function=add}
    %y = view %sum {map=(i < 4, j < $batch) -> (j, i)}
    return %y as "columns")"))));
  const onnx::GraphMessage& graph = model.graph();
  EXPECT_EQ(graph.input(0).name(), "scores:0");
  EXPECT_EQ(graph.input(0).type().tensor_type().shape().dim(0).dim_param(), "batch");
  EXPECT_EQ(graph.output(0).name(), "columns");
  EXPECT_EQ(graph.output(0).type().tensor_type().shape().dim(1).dim_param(), "batch");
  std::vector<std::string> ops;
  for (const onnx::NodeMessage& node : graph.node()) {
    ops.push_back(node.op_type());
  }
  EXPECT_THAT(ops, ::testing::ElementsAre("Add", "Transpose", "Identity"));
}

// ONNX Runtime's optimiser can break a model that multiplies by 1.
TEST(OnnxExport, DoesNotScaleAPoolOfSinglePixels) {
  onnx::ModelMessage model;
  ASSERT_TRUE(model.ParseFromString(export_onnx(parse_graph(R"(
    %x = input {label="x", type=f32[1, 1, 8]}
    %y = pool %x {combine=add, image_axes=NCW, sizes=[1], window={strides=[3], dilations=[1], before=[0], after=[0]}}
    return %y as "y")"))));
  EXPECT_EQ(std::ranges::count(model.graph().node(), "Mul", &onnx::NodeMessage::op_type), 0);
}

TEST(OnnxExport, GathersZerosOutOfRange) {
  const Graph graph = parse_graph(R"(
    %x = input {label="x", type=f32[$n]}
    %at = input {label="at", type=i32[3]}
    %y = gather %x, %at {axis=0}
    return %y as "y")");
  const Tensor positions = Tensor::from<int>({3}, {-1, 1, 2});
  EXPECT_EQ(evaluate_as_onnx(graph, {Tensor::from<float>({2}, {5, 6}), positions})[0],
            Tensor::from<float>({3}, {0, 6, 0}));
}

TEST(OnnxExport, ReadsNoPositionForAnEmptyView) {
  const Graph graph = parse_graph(R"(
    %x = input {label="x", type=f32[2, $n]}
    %y = view %x {map=(i < $n, j < 2) -> (j, 0)}
    return %y as "y")");
  EXPECT_EQ(evaluate_as_onnx(graph, {counting({2, 0})})[0], counting({0, 2}));
  EXPECT_EQ(evaluate_as_onnx(graph, {counting({2, 2})})[0],
            Tensor::from<float>({2, 2}, {0, 2, 0, 2}));
}

TEST(OnnxExport, LetsNaNWinAMaximum) {
  const Graph graph = parse_graph(R"(
    %x = input {label="x", type=f32[2, 2]}
    %y = reduce %x {combine=max, axes=[1]}
    return %y as "y")");
  EXPECT_TRUE(is_close(evaluate_as_onnx(graph, {Tensor::from<float>({2, 2}, {1, NAN, 3, 2})})[0],
                       Tensor::from<float>({2, 1}, {NAN, 3}), 0));
}

TEST(OnnxExport, ChecksWhatTheDataMustHold) {
  Graph graph;
  Builder builder(graph);
  const Value count = builder.add(Input{"count", {DataType::i64, {}}});
  builder.require_equal(builder.extent(count), 2, [] { return Error("it must be two"); });
  graph.add_output("y", count);
  onnx::ModelMessage model;
  ASSERT_TRUE(model.ParseFromString(export_onnx(graph)));
  const auto& nodes = model.graph().node();
  const auto check = std::ranges::find(nodes, "Gather", &onnx::NodeMessage::op_type);
  ASSERT_NE(check, nodes.end());
  EXPECT_THAT(check->name(), HasSubstr("it must be two"));
}

TEST(OnnxExport, NamesTheNodeThatOnnxCannotSay) {
  const Graph graph = parse_graph(R"(
    %scores = input {label="scores", type=f32[1, 5]}
    %boxes = input {label="boxes", type=f32[1, 5, 4]}
    %rule = input {label="rule", type=f32[1, 3]}
    %y = suppress %scores, %boxes, %rule {limit=2, gives_scores=true} from "filter"
    return %y as "y")");
  EXPECT_THAT(error_of([&] { export_onnx(graph); }),
              HasSubstr("node 'filter': ONNX has no soft non-maximum suppression"));
}

TEST(OnnxExport, PutsWeightsThatDoNotFitBesideTheModel) {
  const std::vector weights{counting({1500}), counting({2000})};
  const Graph graph = parse_graph(R"(
    %a = constant {value=#0}
    %b = constant {value=#1}
    return %a as "a", %b as "b")",
                                  weights);
  constexpr std::size_t limit = 1000;
  EXPECT_THAT(error_of([&] { export_onnx(graph, {}, limit); }), HasSubstr("do not fit"));
  const TemporaryFolder folder;
  const std::string bytes = export_onnx(graph, folder / "model.onnx.data", limit);
  EXPECT_LE(bytes.size(), limit);
  const NamedTensors outputs =
      build(Model::load(folder.write("model.onnx", bytes)), quick_options()).run({});
  EXPECT_EQ(outputs.at("a"), weights[0]);
  EXPECT_EQ(outputs.at("b"), weights[1]);
}

}  // namespace
}  // namespace tenon::testing
