#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "support/temporary_folder.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

using Names = std::vector<std::string>;
using Reals = std::vector<float>;

/// y = (x + x) * -(x + x), and z = x squared.
Model small_model() {
  return Model::parse(tf::placeholder("x", {-1}) + tf::node("block/twice", "Add", {"x", "x"}) +
                      tf::node("block/minus", "Neg", {"block/twice"}) +
                      tf::node("block_1", "Square", {"x"}) +
                      tf::node("y", "Mul", {"block/twice", "block/minus", "^block/minus"}) +
                      tf::node("z", "Identity", {"block_1:0"}));
}

Tensor result_of(const Model& model, const std::string& output, const NamedTensors& inputs) {
  BuildOptions options = quick_options();
  options.outputs = {output};
  options.samples = inputs;
  return build(model, options).run(inputs).at(output);
}

Reals values_of(const Model& model, const std::string& output = "y",
                const std::string& input = "x") {
  return result_of(model, output, {{input, Tensor::from<float>({2}, {1, 3})}}).to_vector<float>();
}

TEST(Surgery, FindsNodes) {
  const Model model = small_model();
  EXPECT_EQ(model.find_by_op("Neg"), Names{"block/minus"});
  EXPECT_EQ(model.find_by_name("block/*"), (Names{"block/twice", "block/minus"}));
  EXPECT_EQ(model.readers_of("x"), (Names{"block/twice", "block_1"}));
  EXPECT_EQ(model.inputs(), Names{"x"});
  EXPECT_EQ(model.outputs(), (Names{"y", "z"}));
  EXPECT_EQ(model.node("x"),
            (Model::Node{"x",
                         "Placeholder",
                         {},
                         {{"dtype", DataType::f32}, {"shape", Model::Shape{Extents{-1}}}}}));
  EXPECT_EQ(model.node("y").controls, Names{"block/minus"});
  EXPECT_THAT(error_of([&] { model.node("w"); }), HasSubstr("'w' is not in the model"));
}

TEST(Surgery, ANodeThatIsOnlyWaitedForIsNoOutput) {
  const Model model = Model::parse(tf::placeholder("x", {1}) + tf::node("check", "Abs", {"x"}) +
                                   tf::node("y", "Neg", {"x", "^check"}));
  EXPECT_EQ(model.outputs(), Names{"y"});
}

TEST(Surgery, AnEditChangesNoCopyAndAFailedOneNothing) {
  const Model original = small_model();
  Model model = original;
  Model::Node node = model.node("y");
  node.op = "Sub";
  model.replace(node);
  EXPECT_THROW(model.add({"z", "Neg", {"x"}}), Error);
  EXPECT_THROW(model.remove({"z", "absent"}), Error);
  EXPECT_THROW(model.collapse({"block"}, {"z", "Neg"}), Error);
  EXPECT_THROW(model.rename("y", "z"), Error);
  EXPECT_EQ(model.node_names(), original.node_names());
  EXPECT_EQ(values_of(model), (Reals{4, 12}));
  EXPECT_EQ(values_of(original), (Reals{-4, -36}));
}

TEST(Surgery, InsertsBypassesRenamesAndRemoves) {
  Model model = small_model();
  model.add({"one", "Const", {}, {{"value", Tensor::from<float>({}, {1})}}});
  model.add({"shifted", "Add", {"x", "one"}});
  model.rewire("x:0", "shifted");
  EXPECT_EQ(values_of(model), (Reals{-16, -64}));
  model.bypass("block/minus");
  model.rename("block_1", "squared");
  EXPECT_EQ(model.node("z").inputs, Names{"squared:0"});
  EXPECT_EQ(values_of(model), (Reals{16, 64}));
  model.remove({"z"});
  EXPECT_EQ(model.outputs(), (Names{"squared", "y"}));
  model.set_outputs({"squared"});
  model.prune();
  EXPECT_EQ(model.node_names(), (Names{"x", "squared", "one", "shifted"}));
}

TEST(Surgery, TheReadersOfABypassedNodeStayInItsBranch) {
  Model model = Model::parse(
      tf::placeholder("x", {2}) + tf::reals("zero", {}, {0}) + tf::integer("axis", 0) +
      tf::node("sum", "Sum", {"x", "axis"}) + tf::node("is_low", "Less", {"sum", "zero"}) +
      tf::node("fork", "Switch", {"x", "is_low"}) + tf::node("pivot", "Identity", {"fork:1"}) +
      tf::node("guarded", "Identity", {"x", "^pivot"}) + tf::node("low", "Neg", {"guarded"}) +
      tf::node("high", "Square", {"fork"}) + tf::node("y", "Merge", {"low", "high"}));
  model.bypass("guarded");
  EXPECT_EQ(values_of(model), (Reals{1, 9}));
}

TEST(Surgery, CollapsesAScopeWithAPortForEachTensorThatLeavesIt) {
  Model model = small_model();
  EXPECT_EQ(model.collapse({"block/"}, {"both", "Unpack", {}, {{"num", int64_t{2}}}}),
            (Names{"block/twice", "block/minus"}));
  EXPECT_EQ(model.node_names(), (Names{"x", "block_1", "y", "z", "both"}));
  EXPECT_EQ(model.node("both").inputs, Names{"x"});
  EXPECT_EQ(model.node("y").inputs, (Names{"both", "both:1"}));
  EXPECT_EQ(values_of(model), Reals{3});
}

TEST(Surgery, CutsAtATensorOrPinsIt) {
  Model cut = small_model();
  cut.set_input("block/twice", DataType::f32, {2});
  EXPECT_EQ(values_of(cut, "y", "block/twice"), (Reals{-1, -9}));

  Model pinned = small_model();
  pinned.pin("x", Tensor::from<double>({1}, {5}));
  EXPECT_EQ(result_of(pinned, "z", {}), Tensor::from<float>({1}, {25}));

  Model parted = Model::parse(tf::placeholder("x", {2}) +
                              tf::node("parts", "Unpack", {"x"}, {{"num", "i: 2"}}) +
                              tf::node("y", "Sub", {"parts", "parts:1"}));
  parted.pin("parts:1", Tensor::from<float>({}, {10}));
  EXPECT_EQ(values_of(parted), Reals{-9});
}

TEST(Surgery, PinningAFlagDropsTheBranchThatItRulesOut) {
  Model model = Model::parse(
      tf::placeholder("x", {2}) +
      tf::node("training", "Placeholder", {}, {{"dtype", "type: DT_BOOL"}}) +
      tf::node("fork", "Switch", {"x", "training"}) + tf::node("noisy", "Unheard", {"fork:1"}) +
      tf::node("plain", "Neg", {"fork"}) + tf::node("y", "Merge", {"plain", "noisy"}));
  EXPECT_THROW(model.pin("training", Tensor::from<int>({}, {2})), Error);
  model.pin("training", Tensor::from<int>({}, {0}));
  EXPECT_EQ(values_of(model), (Reals{-1, -3}));
}

TEST(Surgery, FreesABatchThatReshapesSpellOut) {
  for (const int64_t batch : {1, 2}) {
    // Rows of 3 are summed. The weights' reshape starts with the batch only by chance.
    Model model =
        Model::parse(tf::placeholder("x", {batch, 2, 3}) + tf::integers("as_rows", {2 * batch, 3}) +
                     tf::node("rows", "Reshape", {"x", "as_rows"}) +
                     tf::reals("ones", {3 * batch}, {1}) + tf::integers("as_matrix", {batch, 3}) +
                     tf::node("weights", "Reshape", {"ones", "as_matrix"}) +
                     tf::node("sums", "MatMul", {"rows", "weights"}, {{"transpose_b", "b: true"}}) +
                     tf::integer("batch", batch) + tf::integer("rest", -1) +
                     tf::node("packed", "Pack", {"batch", "rest"}) +
                     tf::node("y", "Reshape", {"sums", "packed"}));
    model.free_batch();
    const Tensor found = result_of(model, "y", {{"x", counting({3, 2, 3})}});
    ASSERT_EQ(found.shape(), (Extents{3, 2 * batch}));
    for (int64_t at = 0; at < found.size(); ++at) {
      EXPECT_EQ(found.values<float>()[at], 3 + 9 * (at / batch));
    }
  }
}

TEST(Surgery, LeavesAReshapeThatAlreadyServesEveryBatch) {
  Model model = Model::parse(tf::placeholder("x", {-1, 6}) + tf::integers("thirds", {3, -1}) +
                             tf::node("y", "Reshape", {"x", "thirds"}));
  model.free_batch();
  EXPECT_EQ(result_of(model, "y", {{"x", counting({2, 6})}}).shape(), (Extents{3, 4}));
}

TEST(Surgery, FollowsTheBatchThroughATransposeOrSaysThatItCannot) {
  const auto time_major = [](const Extents& target) {
    return Model::parse(tf::placeholder("x", {1, 2, 4}) + tf::integers("order", {1, 0, 2}) +
                        tf::node("steps", "Transpose", {"x", "order"}) +
                        tf::integers("target", target) +
                        tf::node("y", "Reshape", {"steps", "target"}));
  };
  Model model = time_major({2, 1, 2, 2});
  model.free_batch();
  EXPECT_EQ(result_of(model, "y", {{"x", counting({3, 2, 4})}}).shape(), (Extents{2, 3, 2, 2}));
  EXPECT_THAT(error_of([&] { time_major({2, 4}).free_batch(); }),
              HasSubstr("node 'y' (Reshape): cannot tell where the batch lies"));
}

TEST(Surgery, FreesABatchThatSlicesSpellOut) {
  for (const int64_t batch : {1, 2}) {
    Model model = Model::parse(tf::placeholder("x", {batch, 3}) + tf::integers("from", {0, 1}) +
                               tf::integers("to", {batch, 2}) + tf::integers("by", {1, 1}) +
                               tf::node("middle", "StridedSlice", {"x", "from", "to", "by"}) +
                               tf::node("last_two", "Slice", {"x", "from", "to"}) +
                               tf::node("y", "Add", {"middle", "last_two"}));
    model.free_batch();
    EXPECT_EQ(result_of(model, "y", {{"x", counting({3, 3})}}),
              Tensor::from<float>({3, 2}, {2, 3, 8, 9, 14, 15}));
  }
}

TEST(Surgery, RefusesAFreedBatchWhoseExamplesWouldMix) {
  const std::string start = tf::placeholder("x", {1, 6}) + tf::integers("both", {0, 1});
  const std::string first_row = tf::integer("zero", 0) + tf::node("first", "Gather", {"x", "zero"});
  for (const std::string& body :
       {tf::node("mean", "Mean", {"x", "both"}) + tf::node("y", "Sub", {"x", "mean"}),
        first_row + tf::node("y", "Add", {"x", "first"}),
        first_row + tf::node("y", "Neg", {"first"}),
        tf::node("y", "MatMul", {"x", "x"}, {{"transpose_a", "b: true"}}),
        tf::node("least", "Min", {"x", "both"}) + tf::node("sign", "Sign", {"least"}) +
            tf::node("y", "Mul", {"x", "sign"}),
        tf::integers("pairs", {3, 2}) + tf::node("rows", "Reshape", {"x", "pairs"}) +
            tf::integer("axis", 0) + tf::node("y", "Cumsum", {"rows", "axis"})}) {
    Model model = Model::parse(start + body);
    model.set_outputs({"y"});
    model.free_batch();
    for (const Model& copy : {model, Model::parse(model.serialize(ModelFormat::uff)),
                              Model::parse(model.serialize(ModelFormat::graph_def))}) {
      EXPECT_THAT(error_of([&] { build(copy, quick_options()); }),
                  HasSubstr("the output 'y' would mix or drop examples"))
          << body;
    }
    EXPECT_THROW(model.serialize(ModelFormat::onnx), Error);
    // Only the outputs that are asked for count.
    model.add({"z", "Neg", {"x"}});
    EXPECT_EQ(result_of(model, "z", {{"x", counting({3, 6})}}).shape(), (Extents{3, 6}));
  }
}

TEST(Surgery, ASavedModelHasTheEditsAndKeepsWhatTenonCannotRead) {
  Model model =
      Model::parse(tf::placeholder("x", {2}) +
                   tf::node("words", "Const", {},
                            {{"value", "tensor { dtype: DT_STRING string_val: 'kept' }"}}) +
                   tf::node("y", "Neg", {"x", "^words"}));
  model.replace(model.node("words"));
  model.rename("y", "minus");
  const TemporaryFolder folder;
  for (const char* const name : {"m.pb", "m.pbtxt", "m.uff", "m.uff.txt"}) {
    model.save(folder / name);
    EXPECT_EQ(values_of(Model::load(folder / name), "minus"), (Reals{-1, -3})) << name;
  }
  EXPECT_THAT(folder.read("m.pbtxt"), HasSubstr("string_val: \"kept\""));
  EXPECT_THAT(error_of([&] { model.save(folder / "m.bin"); }), HasSubstr("names no format"));
}

}  // namespace
}  // namespace tenon::testing
