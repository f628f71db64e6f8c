// TensorFlow's functions, conditionals, checkpoints and composed ops.
#include <array>

#include "formats/tensorflow/table.h"
#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

/// The tensor "y", when "x" counts from 0.
std::vector<float> result_of(const Extents& shape, const std::string& nodes) {
  BuildOptions options = quick_options();
  options.samples = {{"x", counting(shape)}};
  const Engine engine = build(Model::parse(tf::placeholder("x", shape) + nodes), options);
  return engine.run(options.samples).at("y").to_vector<float>();
}

TEST(TensorFlow, IgnoresABranchThatIsNeverTaken) {
  const std::string nodes =
      tf::integer("one", 1) + tf::node("no", "Less", {"one", "one"}) +
      tf::node("fork", "Switch", {"x", "no"}) + tf::node("noisy", "Warp", {"fork:1"}) +
      tf::node("plain", "Neg", {"fork:0"}) + tf::node("y", "Merge", {"noisy", "plain"});
  EXPECT_EQ(result_of({3}, nodes), (std::vector<float>{0, -1, -2}));
}

TEST(TensorFlow, InlinesACall) {
  const std::string library = R"(library { function {
    signature { name: 'square' input_arg { name: 'a' } output_arg { name: 'b' } }
    node_def { name: 'product' op: 'Mul' input: ['a', 'a'] }
    ret { key: 'b' value: 'product:z:0' } } })";
  const std::string call =
      tf::node("y", "PartitionedCall", {"x"}, {{"f", "func { name: 'square' }"}});
  EXPECT_EQ(result_of({3}, call + library), (std::vector<float>{0, 1, 4}));
}

TEST(TensorFlow, ContractsAndTakesDiagonals) {
  EXPECT_EQ(
      result_of({2, 2}, tf::node("y", "Einsum", {"x", "x"}, {{"equation", "s: 'ij,jk->ki'"}})),
      (std::vector<float>{2, 6, 3, 11}));
  EXPECT_EQ(result_of({2, 2}, tf::node("y", "Einsum", {"x"}, {{"equation", "s: 'ii->i'"}})),
            (std::vector<float>{0, 3}));
}

TEST(TensorFlow, ResizesBetweenPixelCentres) {
  const std::string resize =
      tf::node("y", "ResizeBilinear", {"x", "size"}, {{"half_pixel_centers", "b: true"}});
  EXPECT_EQ(result_of({1, 1, 2, 1}, tf::integers("size", {1, 4}) + resize),
            (std::vector<float>{0, 0.25, 0.75, 1}));
}

TEST(TensorFlow, GathersAtCoordinatesAndByBatch) {
  const std::string positions = tf::integers("at", {1, 0}) + tf::integer("axis", 1);
  EXPECT_EQ(result_of({2, 3}, positions + tf::node("y", "GatherNd", {"x", "at"})),
            std::vector<float>{3});
  const std::string batched =
      tf::node("y", "GatherV2", {"x", "at", "axis"}, {{"batch_dims", "i: 1"}});
  EXPECT_EQ(result_of({2, 3}, positions + batched), (std::vector<float>{1, 3}));
}

TEST(TensorFlow, RoundsToTheLevelsOfAFakeQuantisation) {
  const tf::Attributes levels{{"min", "f: 0"}, {"max", "f: 9"}, {"num_bits", "i: 2"}};
  EXPECT_EQ(result_of({6}, tf::node("y", "FakeQuantWithMinMaxArgs", {"x"}, levels)),
            (std::vector<float>{0, 0, 3, 3, 3, 6}));
}

TEST(TensorFlow, PoolsWithThePositionOfTheFirstGreatest) {
  const std::string nodes = tf::reals("ties", {1, 2, 4, 1}, {5, 5, -1, -1, 1, 5, -1, -1}) +
                            tf::node("pool", "MaxPoolWithArgmax", {"ties"},
                                     {{"ksize", "list { i: [1, 2, 3, 1] }"},
                                      {"strides", "list { i: [1, 2, 3, 1] }"},
                                      {"padding", "s: 'SAME'"}}) +
                            tf::node("y", "Identity", {"pool:1"});
  EXPECT_EQ(result_of({1}, nodes), (std::vector<float>{0, 2}));
}

TEST(TensorFlow, PoolsOverRunsOfChannels) {
  const std::string nodes =
      tf::integers("window", {1, 1, 1, 3}) +
      tf::node("y", "MaxPoolV2", {"x", "window", "window"}, {{"padding", "s: 'VALID'"}});
  EXPECT_EQ(result_of({1, 1, 2, 6}, nodes), (std::vector<float>{2, 5, 8, 11}));
}

TEST(TensorFlow, GroupsAConvolutionWhoseChannelsAreNotDeclared) {
  BuildOptions options = quick_options();
  options.samples = {{"x", counting({1, 1, 1, 2})}};
  const Model model =
      Model::parse(tf::placeholder("x", {1, 1, 1, -1}) + tf::reals("filter", {1, 1, 1, 2}, {5, 7}) +
                   tf::conv2d("y", "x", "filter"));
  EXPECT_EQ(build(model, options).run(options.samples).at("y").to_vector<float>(),
            (std::vector<float>{0, 7}));
}

TEST(TensorFlow, DrawsUniformNumbers) {
  constexpr int count = 1 << 16;
  const std::vector<float> drawn =
      result_of({1}, tf::integers("shape", {count}) +
                         tf::node("y", "RandomUniform", {"shape"}, {{"dtype", "type: DT_FLOAT"}}));
  // Neighbours, taken as points, fill the cells of a square evenly.
  std::array<int, 16> cells{};
  for (std::size_t number = 0; number < drawn.size(); number += 2) {
    ++cells.at(static_cast<int>(drawn[number] * 4) * 4 + static_cast<int>(drawn[number + 1] * 4));
  }
  for (const int points : cells) {
    EXPECT_NEAR(points, count / 32.0, 180) << "four standard deviations";
  }
}

TEST(Checkpoint, HasTheStandardChecksum) {
  // The check value of CRC-32C is 0xe3069283.
  EXPECT_EQ(masked_checksum("123456789"), std::rotr(0xe3069283U, 15) + 0xa282ead8U);
}

TEST(Checkpoint, IsNamedForWhatItIs) {
  const std::string index = std::string(40, '\x7f') + "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
  EXPECT_THAT(error_of([&] { Model::parse(index); }),
              HasSubstr("the index of a TensorFlow checkpoint"));
  EXPECT_THAT(error_of([&] { read_table(index); }), HasSubstr("damaged"));
}

}  // namespace
}  // namespace tenon::testing
