// The edges that random numbers miss. scripts/stock_plugins.py checks the rest.
#include "support/engines.h"
#include "support/errors.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

using Fields = std::map<std::string, Model::Attribute>;
using Reals = std::vector<float>;

NamedTensors run(const std::string& op, const Fields& fields, const std::vector<Tensor>& operands) {
  Model model;
  Model::Node plugin{"y", op, {}, fields};
  NamedTensors inputs;
  for (const Tensor& operand : operands) {
    const std::string& name = plugin.inputs.emplace_back("x" + std::to_string(inputs.size()));
    model.add({name,
               "Placeholder",
               {},
               {{"dtype", operand.type()}, {"shape", Model::Shape{operand.shape()}}}});
    inputs[name] = operand;
  }
  model.add(plugin);
  return build(model, quick_options()).run(inputs);
}

/// The first two overlap by exactly a half, and the third lies apart.
const Tensor boxes = Tensor::from<float>({1, 3, 4}, {0, 0, 1, 1, 0, 0, 1, 2, 5, 5, 6, 6});
const Tensor scores = Tensor::from<float>({1, 3, 1}, {1, 0.75, 0.25});

Fields batched_fields(int64_t classes) {
  return {{"shareLocation", true},  {"backgroundLabelId", int64_t{-1}},
          {"numClasses", classes},  {"topK", int64_t{4}},
          {"keepTopK", int64_t{4}}, {"isNormalized", true},
          {"scoreThreshold", 0.25}, {"iouThreshold", 0.5},
          {"clipBoxes", false}};
}

TEST(StockPlugins, OnlyEfficientNmsCountsAValueAtItsThreshold) {
  EXPECT_EQ(run("BatchedNMS_TRT", batched_fields(1), {boxes, scores}).at("y:2").to_vector<float>(),
            (Reals{1, 0.75, 0, 0}));
  const Fields fields{
      {"score_threshold", 0.25}, {"iou_threshold", 0.5}, {"max_output_boxes", int64_t{3}}};
  for (const DataType type : {DataType::f32, DataType::f16}) {
    EXPECT_EQ(run("EfficientNMS_TRT", fields, {boxes.cast(type), scores.cast(type)}).at("y:2"),
              Tensor::from<float>({1, 3}, {1, 0.25, 0}).cast(type));
  }
}

TEST(StockPlugins, TiesGoToTheLowerClassAndThenToTheEarlierBox) {
  const Tensor tied = Tensor::from<float>({1, 3, 2}, {0, 1, NAN, 1, 1, 1});
  const NamedTensors chosen = run("BatchedNMS_TRT", batched_fields(2), {boxes, tied});
  EXPECT_EQ(chosen.at("y:3").to_vector<float>(), (Reals{0, 1, 1, 1}));
  EXPECT_EQ(chosen.at("y:1").to_vector<float>(),
            (Reals{5, 5, 6, 6, 0, 0, 1, 1, 0, 0, 1, 2, 5, 5, 6, 6}));
}

TEST(StockPlugins, RefuseWhatTheyCannotDo) {
  const auto refusal = [](const std::string& op, const Fields& fields) {
    return error_of([&] { run(op, fields, {boxes, scores}); });
  };
  EXPECT_THAT(refusal("LReLU_TRT", {}),
              HasSubstr("node 'y' (LReLU_TRT): it lacks the attribute 'negSlope'"));
  EXPECT_THAT(refusal("BatchedNMS_TRT", batched_fields(0)), HasSubstr("'numClasses' cannot be 0"));
  EXPECT_THAT(refusal("BatchedNMS_TRT", batched_fields(3)), HasSubstr("do not fit the scores"));
  EXPECT_THAT(refusal("PriorBox_TRT", {}), HasSubstr("is not built in"));
}

}  // namespace
}  // namespace tenon::testing
