// Files as NVIDIA's converter wrote them, in text form, with results that are worked out by hand.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "support/recorded_log.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

using Names = std::vector<std::string>;
using Reals = std::vector<float>;
using Fields = std::map<std::string, std::string>;

const std::string nhwc = "0, 2, 2147483647, 1";
const std::string nchw = "0, 1, 2, 2147483647";
const std::string hwio = "2, 2147483647, 1, 0";

std::string node(const std::string& id, const std::string& op, const Names& inputs,
                 const Fields& fields = {}) {
  std::string text = fmt::format("nodes {{ id: '{}' operation: '{}'", id, op);
  for (const std::string& input : inputs) {
    text += fmt::format(" inputs: '{}'", input);
  }
  for (const auto& [key, value] : fields) {
    text += fmt::format(" fields {{ key: '{}' value {{ {} }} }}", key, value);
  }
  return text + " }\n";
}

std::string list(const Extents& values) { return fmt::format("i_list {{ val: {} }}", values); }

std::string orders(const Names& each) {
  return fmt::format("dim_orders_list {{ val {{ orders {{ key: -1 value {{ val: [{}] }} }} }} }}",
                     fmt::join(each, "] } } } val { orders { key: -1 value { val: ["));
}

std::string input(const Extents& shape = {}, const std::string& id = "x") {
  return node(id, "Input", {}, {{"shape", list(shape)}});
}

std::string constant(const std::string& id, const Tensor& value) {
  std::string blob;
  for (const std::byte byte : value.bytes()) {
    blob += fmt::format("\\{:03o}", static_cast<int>(byte));
  }
  return node(id, "Const", {},
              {{"dtype", value.type() == DataType::f32 ? "dtype: DT_FLOAT32" : "dtype: DT_INT32"},
               {"shape", list(value.shape())},
               {"values", "blob: '" + blob + "'"}});
}

std::string reals(const std::string& id, const Extents& shape, const Reals& values) {
  return constant(id, Tensor::from(shape, values));
}

std::string integers(const std::string& id, const Extents& shape, const std::vector<int>& values) {
  return constant(id, Tensor::from(shape, values));
}

std::string conv(const std::string& id, const std::string& image, Fields fields = {}) {
  fields.try_emplace("inputs_orders", orders({nhwc, hwio}));
  return node(id, "Conv", {image, "k"}, fields);
}

std::string mean(const std::string& id, const std::string& source, const Extents& axes) {
  return node(id, "Reduce", {source}, {{"func", "s: 'mean'"}, {"axes", list(axes)}});
}

Model uff(const std::string& nodes, const std::string& rest = "") {
  return Model::parse("version: 1\ndescriptor_core_version: 1\ngraphs { id: 'main'\n" + nodes +
                      node("MarkOutput_0", "MarkOutput", {"y"}) + "}\n" + rest);
}

NamedTensors run(const Model& model, const NamedTensors& inputs) {
  BuildOptions options = quick_options();
  options.samples = inputs;
  return build(model, options).run(inputs);
}

/// Also once Tenon has written the model again.
void expect_result(const std::string& nodes, const Tensor& x, const Extents& shape,
                   const Reals& expected) {
  const Model model = uff(input() + nodes);
  for (const Model& form : {model, Model::parse(model.serialize(ModelFormat::uff))}) {
    const Tensor y = run(form, {{"x", x}}).at("y");
    EXPECT_EQ(y.shape(), shape) << nodes;
    EXPECT_THAT(y.to_vector<float>(), ::testing::Pointwise(::testing::FloatNear(1e-5), expected))
        << nodes;
  }
}

std::string refusal_of(const std::string& nodes, const std::string& rest = "") {
  return error_of([&] { run(uff(input() + nodes, rest), {{"x", counting({2, 2})}}); });
}

TEST(Uff, ConvolutionsFollowTheirOrdersPaddingAndGroups) {
  expect_result(reals("k", {1, 2, 1, 1}, {1, 10}) +
                    conv("y", "x", {{"padding", list({0, 1})}, {"dilation", list({1, 2})}}),
                counting({1, 1, 3, 1}), {1, 1, 3, 1}, {10, 20, 1});
  // The kernel is [out, in, H, W].
  expect_result(reals("k", {2, 2, 1, 1}, {1, 10, 100, 1000}) +
                    conv("y", "x", {{"inputs_orders", orders({nchw, nchw})}}),
                counting({1, 2, 1, 2}), {1, 2, 1, 2}, {20, 31, 2000, 3100});
  const Tensor pixel = Tensor::from<float>({1, 1, 1, 2}, {1, 2});
  for (const Extents& depthwise_or_grouped : {Extents{1, 1, 2, 2}, Extents{1, 1, 1, 4}}) {
    expect_result(reals("k", depthwise_or_grouped, {1, 2, 3, 4}) +
                      conv("y", "x", {{"number_groups", "i: 2"}}),
                  pixel, {1, 1, 1, 4}, {1, 2, 6, 8});
  }
  expect_result(reals("k", {1, 2, 1, 1}, {1, 10}) + integers("size", {4}, {1, 1, 4, 1}) +
                    node("y", "ConvTranspose", {"x", "k", "size"},
                         {{"inputs_orders", orders({nhwc, "2, 2147483647, 0, 1"})},
                          {"strides", list({1, 2})},
                          {"implicit_padding", "s: 'same'"}}),
                pixel.reshaped({1, 1, 2, 1}), {1, 1, 4, 1}, {1, 10, 2, 20});
}

TEST(Uff, OnlyExplicitPaddingTakesPartInAPool) {
  const Tensor x = Tensor::from<float>({1, 1, 2, 1}, {-2, -4});
  const auto pool = [](const std::string& function, Fields fields) {
    fields.insert({{"func", "s: '" + function + "'"}, {"kernel", list({1, 2})}});
    return node("y", "Pool", {"x"}, fields);
  };
  expect_result(pool("avg", {{"implicit_padding", "s: 'same'"}}), x, {1, 1, 2, 1}, {-3, -4});
  expect_result(pool("avg", {{"padding", list({0, 1})}}), x, {1, 1, 3, 1}, {-1, -3, -2});
  expect_result(pool("max", {{"padding", list({0, 1})}}), x, {1, 1, 3, 1}, {0, -2, 0});
}

TEST(Uff, LayersHaveTensorFlowsMeaningWhateverTheirLabels) {
  const Tensor x = counting({2, 2});
  expect_result(reals("w", {1, 2}, {1, 10}) + node("y", "FullyConnected", {"x", "w"},
                                                   {{"inputs_orders", orders({"1, 0", "0, 1"})}}),
                x, {2, 1}, {20, 31});
  expect_result(node("y", "Softmax", {"x"}, {{"axis", "i: 0"}, {"inputs_orders", orders({nchw})}}),
                x, {2, 2}, {0.268941F, 0.731059F, 0.268941F, 0.731059F});
  expect_result(node("y", "LRN", {"x"},
                     {{"inputs_orders", orders({nchw})},
                      {"window_size", "i: 1"},
                      {"alpha", "d: 1"},
                      {"beta", "d: 1"},
                      {"k", "d: 1"}}),
                counting({1, 1, 1, 3}), {1, 1, 1, 3}, {0, 1.0F / 6, 2.0F / 6});
  const std::string norm =
      reals("two", {1}, {2}) + reals("four", {1}, {4}) + reals("none", {0}, {});
  expect_result(
      norm + node("y", "BatchNorm", {"x", "four", "two", "two", "four"}, {{"epsilon", "d: 0"}}),
      counting({1, 1, 2, 1}), {1, 1, 2, 1}, {-2, 0});
  expect_result(
      norm + node("y", "BatchNorm", {"x", "four", "two", "none", "none"}, {{"epsilon", "d: 0"}}),
      counting({1, 1, 2, 1}), {1, 1, 2, 1}, {-2, 6});
}

TEST(Uff, MovesElementsWithTheBatchAmongTheAxes) {
  const Tensor x = counting({2, 1, 2});
  expect_result(node("y", "Transpose", {"x"}, {{"permutation", list({2, 0, 1})}}), x, {2, 2, 1},
                {0, 2, 1, 3});
  expect_result(node("y", "Flatten", {"x", "a control input"}), x, {2, 2}, {0, 1, 2, 3});
  expect_result(integers("s", {2}, {0, -1}) + node("y", "Reshape", {"x", "s"}), x, {2, 2},
                {0, 1, 2, 3});
  expect_result(node("e", "ExpandDims", {"x"}, {{"axis", "i: -1"}}) +
                    node("y", "Squeeze", {"e"}, {{"axes", list({1})}}),
                x, {2, 2, 1}, {0, 1, 2, 3});
  expect_result(integers("i", {1}, {1}) + node("y", "GatherV2", {"x", "i"}, {{"axis", "i: 2"}}), x,
                {2, 1, 1}, {1, 3});
  expect_result(node("y", "ArgMin", {"x"}, {{"axis", "i: 0"}}), x, {1, 2}, {0, 0});
  expect_result(integers("p", {1, 2}, {1, 0}) + node("y", "Pad", {"x", "p"}), counting({2}), {3},
                {0, 0, 1});
}

TEST(Uff, AReductionThatDoesNotSayKeepsItsAxesOnlyForAReaderThatNeedsThem) {
  expect_result(mean("y", "x", {1}), counting({2, 2}), {2}, {0.5, 2.5});
  expect_result(mean("m", "x", {1}) + node("y", "Binary", {"x", "m"}, {{"func", "s: 'sub'"}}),
                counting({2, 2}), {2, 2}, {-0.5, 0.5, -0.5, 0.5});
  expect_result(mean("m", "x", {1, 2}) + reals("k", {1, 1, 1, 1}, {2}) + conv("y", "m"),
                counting({1, 2, 2, 1}), {1, 1, 1, 1}, {3});
}

TEST(Uff, ACustomOpIsTensorFlowsWithItsStringsUnquoted) {
  expect_result(
      reals("b", {2}, {10, 20}) +
          node("y", "_BiasAdd", {"x", "b"},
               {{"data_format", "s: \"b'NCHW'\""}, {"T", "dtype: 7"}, {"_output_shapes", ""}}),
      counting({1, 2, 2}), {1, 2, 2}, {10, 11, 22, 23});
}

TEST(Uff, SaysWhatTheConverterLost) {
  const std::string parts = node("parts", "_Unpack", {"x"}, {{"num", "i: 2"}});
  const std::string lost =
      refusal_of(parts + node("y", "Binary", {"parts", "parts"}, {{"func", "s: 'sub'"}}));
  EXPECT_THAT(lost, HasSubstr("node 'parts' (Unpack) has several results"));
  EXPECT_THAT(lost, HasSubstr("GraphDef"));
  EXPECT_THAT(refusal_of(parts + node("y", "Concat", {"parts", "parts"}, {{"axis", "i: 0"}})),
              HasSubstr("several results"));
  expect_result(parts + node("y", "Binary", {"parts:1", "parts"}, {{"func", "s: 'sub'"}}),
                counting({2, 2}), {2}, {2, 2});

  const auto with_constant = [](const std::string& type, const std::string& values,
                                const std::string& rest = "") {
    return refusal_of(
        node("c", "Const", {}, {{"dtype", type}, {"shape", list({0})}, {"values", values}}) +
            node("y", "_MatrixBandPart", {"x", "c", "c"}),
        rest);
  };
  EXPECT_THAT(with_constant("dtype: DT_INT64", "blob: ''"),
              HasSubstr("node 'c' (Const): attribute 'value': the converter lost the value"));
  EXPECT_THAT(with_constant("dtype: 7", "blob: ''"), HasSubstr("UFF has no bool"));
  EXPECT_THAT(with_constant("dtype: DT_INT32", "blob: '(...40 bytes skipped...)'"),
              HasSubstr("weights were elided"));
  EXPECT_THAT(with_constant("dtype: DT_INT32", "ref: 'w'"),
              HasSubstr("'w', which is not in the file"));
  EXPECT_THAT(with_constant("dtype: DT_INT32", "ref: 'w'",
                            "referenced_data { key: 'w' value { ref: 'w' } }"),
              HasSubstr("refers to itself"));
}

TEST(Uff, AMarkOnANodeExposesAllItsResults) {
  const Model model = uff(input({2, 2}) + node("y", "_Unpack", {"x"}, {{"num", "i: 2"}}));
  EXPECT_EQ(run(model, {{"x", counting({2, 2})}}).at("y:1").to_vector<float>(), (Reals{2, 3}));
  BuildOptions options;
  options.outputs = {"MarkOutput_0"};
  EXPECT_EQ(model.infer(options).outputs.size(), 1);
}

TEST(Uff, ADeclaredShapeIsReadAsTheFirstConvolutionNeedsIt) {
  for (const auto& [declared, expected] :
       std::vector<std::pair<Extents, Extents>>{{{1, 3, 6, 6}, {1, 6, 6, 3}},
                                                {{3, 6, 6}, {-1, 6, 6, 3}},
                                                {{1, 3, 6, 3}, {1, 3, 6, 3}}}) {
    RecordedLog log;
    BuildOptions options;
    options.logger = log.logger();
    const Model model = uff(input(declared) + reals("k", {1, 1, 3, 1}, {1, 1, 1}) + conv("y", "x"));
    EXPECT_EQ(model.infer(options).inputs.front().shape, expected);
    EXPECT_EQ(log[Severity::warning].empty(), declared == expected);
    EXPECT_EQ(run(model, {{"x", counting({2, 4, 5, 3})}}).at("y").shape(), (Extents{2, 4, 5, 1}));
  }
}

TEST(Uff, AnotherBatchThanAReshapeSpellsOutMustBeAskedFor) {
  Model model = uff(input({1, 2}) + integers("s", {2}, {1, -1}) + node("y", "Reshape", {"x", "s"}));
  const NamedTensors inputs{{"x", counting({3, 2})}};
  EXPECT_THAT(error_of([&] { run(model, inputs); }), HasSubstr("--free-batch"));
  model.free_batch();
  EXPECT_EQ(run(model, inputs).at("y"), counting({3, 2}));
}

TEST(Uff, AnotherBatchThanOneMustKeepItsExamplesApart) {
  const Model model =
      uff(input({1, 2}) +
          node("y", "Reduce", {"x"}, {{"func", "s: 'sum'"}, {"axes", "i_list { val: [0, 1] }"}}));
  EXPECT_EQ(run(model, {{"x", counting({1, 2})}}).at("y").to_vector<float>().front(), 1);
  EXPECT_THAT(error_of([&] { run(model, {{"x", counting({3, 2})}}); }), HasSubstr("would mix"));
}

TEST(Uff, AnImagePluginWorksOnTheAxesThatItsNeighboursHave) {
  const std::string identity = reals("k", {1, 1, 1, 1}, {1});
  const auto resize = [](const std::string& id, const std::string& image) {
    return node(id, "_ResizeNearest_TRT", {image}, {{"scale_u_float", "d: 2"}});
  };
  const Reals repeated{0, 0, 1, 1, 0, 0, 1, 1};
  expect_result(identity + conv("c", "x") + resize("y", "c"), counting({1, 1, 2, 1}), {1, 2, 4, 1},
                repeated);
  expect_result(identity + resize("r", "x") + conv("y", "r"), counting({1, 1, 2, 1}), {1, 2, 4, 1},
                repeated);
  expect_result(resize("y", "x"), counting({1, 1, 1, 2}), {1, 1, 2, 4}, repeated);
}

TEST(Uff, LayersAfterACropTakeItsRegionsAsTheirBatch) {
  // The two boxes are the corners of a 2x2 image, and each is one pixel.
  expect_result(reals("boxes", {1, 2, 4, 1}, {0, 0, 0, 0, 1, 1, 1, 1}) +
                    node("crops", "_CropAndResize", {"x", "boxes"},
                         {{"crop_height", "i: 1"}, {"crop_width", "i: 1"}}) +
                    reals("k", {1, 1, 1, 2}, {1, 2}) +
                    conv("c", "crops", {{"inputs_orders", orders({nchw, hwio})}}) +
                    reals("w", {2, 2}, {1, 0, 0, 1}) + node("dense", "FullyConnected", {"c", "w"}) +
                    node("y", "Softmax", {"dense"}),
                counting({1, 1, 2, 2}), {1, 2, 2, 1, 1}, {0.5, 0.5, 0.0474259F, 0.952574F});
}

TEST(Uff, AnchorsIgnoreTheirInputsAndAConcatJoinsAllTheirLayers) {
  const Model model =
      uff(node("anchors", "_GridAnchor_TRT", {"junk", "absent"},
               {{"numLayers_u_int", "i: 2"},
                {"featureMapShapes_u_ilist", list({2, 1})},
                {"aspectRatios_u_ilist", list({1, 2, 3})},
                {"variance_u_ilist", list({1, 1, 2, 2})}}) +
          node("junk", "_Unheard", {}) + node("y", "Concat", {"anchors"}, {{"axis", "i: 2"}}));
  for (const ModelFormat format : {ModelFormat::uff, ModelFormat::graph_def}) {
    EXPECT_EQ(Model::parse(model.serialize(format)).infer().outputs[0].shape,
              (Extents{1, 2, 4 * (12 + 4), 1}));
  }
}

TEST(Uff, WritingLosesNoPortTypeOrConstant) {
  const Model model = Model::parse(
      tf::node("x", "Placeholder", {}, {{"dtype", "type: DT_UINT8"}, {"shape", "shape {}"}}) +
      tf::node("c", "Const", {},
               {{"value",
                 "tensor { dtype: DT_DOUBLE tensor_shape { dim { size: 2 } dim { size: 5 } } "
                 "double_val: [0.1, 0.2] }"}}) +
      tf::node("wide", "Cast", {"x"}, {{"DstT", "type: DT_DOUBLE"}}) +
      tf::node("rows", "Unpack", {"c"}, {{"num", "i: 2"}}) +
      tf::node("y", "Mul", {"rows", "wide"}) + "versions { producer: 27 }");
  for (const ModelFormat format : {ModelFormat::uff, ModelFormat::uff_text}) {
    const Model again = Model::parse(model.serialize(format));
    EXPECT_EQ(again.infer().inputs.front().type, DataType::u8);
    EXPECT_EQ(run(again, {{"x", Tensor::from<std::uint8_t>({}, {2})}}).at("y"),
              Tensor::from<double>({5}, {0.2, 0.4, 0.4, 0.4, 0.4}));
  }
  EXPECT_THAT(model.serialize(ModelFormat::uff),
              StartsWith("\x08\x01\x10\x01\x1a\x18\x0a\x14tensorflow_extension"));
}

TEST(Uff, ADamagedFileIsRefusedOrRead) {
  const std::string whole = uff(input({1, 2, 2, 1}) + reals("k", {1, 1, 1, 1}, {2}) +
                                conv("c", "x") + mean("y", "c", {1}))
                                .serialize(ModelFormat::uff);
  int refused = 0;
  const auto try_bytes = [&](const std::string& bytes) {
    try {
      Model::parse(bytes).infer();
    } catch (const Error&) {
      ++refused;
    }
  };
  for (std::size_t at = 0; at < whole.size(); ++at) {
    try_bytes(whole.substr(0, at));
    for (const int bit : {1, 4, 64}) {
      std::string changed = whole;
      changed[at] = static_cast<char>(changed[at] ^ bit);
      try_bytes(changed);
    }
  }
  EXPECT_GT(refused, whole.size());
}

}  // namespace
}  // namespace tenon::testing
