// TensorFlow's ranks, scatters, filters and box ops, on small examples such as its documentation
// has.
#include <cmath>

#include "support/engines.h"
#include "support/errors.h"
#include "support/graph_def_text.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

using Reals = std::vector<float>;

/// The first `count` results of the node "y", when "x" is fed.
std::vector<Reals> results_of(const Extents& shape, const Reals& x, const std::string& nodes,
                              int count = 1) {
  BuildOptions options = quick_options();
  for (int port = 0; port < count; ++port) {
    options.outputs.push_back("y:" + std::to_string(port));
  }
  const Engine engine = build(Model::parse(tf::placeholder("x", shape) + nodes), options);
  std::vector<Reals> results;
  for (const auto& output : engine.run({{"x", Tensor::from(shape, x)}})) {
    results.push_back(output.second.to_vector<float>());
  }
  return results;
}

TEST(TensorFlowSelection, AccumulatesBackwardWithoutEachElement) {
  const std::string nodes =
      tf::integer("axis", 0) +
      tf::node("y", "Cumprod", {"x", "axis"}, {{"exclusive", "b: true"}, {"reverse", "b: true"}});
  EXPECT_EQ(results_of({3}, {2, 3, 5}, nodes).front(), (Reals{15, 5, 1}));
}

TEST(TensorFlowSelection, PrefersTheEarlierOfEqualElements) {
  EXPECT_EQ(results_of({5}, {1, 7, 3, 7, 3},
                       tf::integer("k", 3) + tf::node("y", "TopKV2", {"x", "k"}), 2),
            (std::vector<Reals>{{7, 7, 3}, {1, 3, 2}}));
  EXPECT_THAT(error_of([] {
                results_of({2}, {1, 2}, tf::integer("k", 3) + tf::node("y", "TopKV2", {"x", "k"}));
              }),
              HasSubstr("cannot take 3 elements"));
}

TEST(TensorFlowSelection, ListsDistinctValuesInTheirFirstOrder) {
  EXPECT_EQ(
      results_of({9}, {4, 1, 4, 2, 1, 7, 8, 8, 4}, tf::node("y", "UniqueWithCounts", {"x"}), 3),
      (std::vector<Reals>{{4, 1, 2, 7, 8}, {0, 1, 0, 2, 1, 3, 4, 4, 0}, {3, 2, 1, 1, 2}}));
  EXPECT_EQ(
      results_of({6}, {1, 2, 3, 4, 5, 6},
                 tf::reals("odd", {3}, {1, 3, 5}) + tf::node("y", "ListDiff", {"x", "odd"}), 2),
      (std::vector<Reals>{{2, 4, 6}, {1, 3, 5}}));
}

TEST(TensorFlowSelection, ReducesSegments) {
  const std::string ids =
      tf::integers("ids", {0, 0, 2}) + tf::integers("loose", {2, -1, 2}) + tf::integer("count", 3);
  EXPECT_EQ(results_of({3}, {-4, -2, 5}, ids + tf::node("y", "SegmentMax", {"x", "ids"})).front(),
            (Reals{-2, 0, 5}));
  EXPECT_EQ(results_of({3}, {-4, -2, 5},
                       ids + tf::node("y", "UnsortedSegmentProd", {"x", "loose", "count"}))
                .front(),
            (Reals{1, 1, -20}));
}

TEST(TensorFlowSelection, CountsEachRowByItself) {
  const std::string inputs =
      tf::node("bins", "Cast", {"x"}, {{"DstT", "type: DT_INT32"}}) + tf::integer("size", 3) +
      tf::reals("weights", {2, 3}, {2, 3, 4, 5, 6, 7}) + tf::reals("none", {0}, {});
  const Reals bins{1, 1, 5, 0, 2, 1};
  const std::string weighted = tf::node("y", "DenseBincount", {"bins", "size", "weights"});
  EXPECT_EQ(results_of({2, 3}, bins, inputs + weighted).front(), (Reals{0, 5, 0, 5, 7, 6}));
  const std::string binary =
      tf::node("y", "DenseBincount", {"bins", "size", "none"}, {{"binary_output", "b: true"}});
  EXPECT_EQ(results_of({2, 3}, bins, inputs + binary).front(), (Reals{0, 1, 0, 1, 1, 1}));
}

TEST(TensorFlowSelection, PutsABoundaryInTheBucketAboveIt) {
  const std::string nodes =
      tf::node("y", "Bucketize", {"x"}, {{"boundaries", "list { f: [0, 2, 2, 5] }"}});
  EXPECT_EQ(results_of({5}, {-1, 2, 3, 9, NAN}, nodes).front(), (Reals{0, 3, 3, 4, 4}));
}

TEST(TensorFlowSelection, SearchesSortedRows) {
  const auto points = [](const std::string& op) {
    const std::string nodes =
        tf::reals("sorted", {2, 3}, {1, 3, 3, 0, 2, 4}) + tf::node("y", op, {"sorted", "x"});
    return results_of({2, 2}, {3, 9, NAN, 0}, nodes).front();
  };
  EXPECT_EQ(points("LowerBound"), (Reals{1, 3, 0, 0}));
  EXPECT_EQ(points("UpperBound"), (Reals{3, 3, 3, 1}));
}

TEST(TensorFlowSelection, FillsAroundSparseValues) {
  const std::string nodes = tf::integers("places", {3, 1}) + tf::integers("shape", {5}) +
                            tf::reals("fill", {}, {-1}) +
                            tf::node("y", "SparseToDense", {"places", "shape", "x", "fill"},
                                     {{"validate_indices", "b: false"}});
  EXPECT_EQ(results_of({2}, {7, 8}, nodes).front(), (Reals{-1, 8, -1, 7, -1}));
}

TEST(TensorFlowSelection, ScalesAndTranslatesWithEachKernel) {
  // The first sample lies outside the image.
  const std::map<std::string, Reals> expected{
      {"box", {0, 5, 5.666667F}},
      {"gaussian", {0, 4.514154F, 5.675404F}},
      {"keyscubic", {0, 4.403077F, 5.859477F}},
      {"lanczos1", {0, 4.549316F, 6.222731F}},
      {"lanczos3", {0, 4.399303F, 5.818604F}},
      {"lanczos5", {0, 4.401988F, 5.842781F}},
      {"mitchellcubic", {0, 4.443773F, 5.735561F}},
      {"triangle", {0, 4.333333F, 5.916667F}},
  };
  for (const auto& [kernel, samples] : expected) {
    const std::string nodes = tf::integers("size", {1, 3}) + tf::reals("scale", {2}, {1, 0.4F}) +
                              tf::reals("shift", {2}, {0, 0.7F}) +
                              tf::node("y", "ScaleAndTranslate", {"x", "size", "scale", "shift"},
                                       {{"kernel_type", "s: '" + kernel + "'"}});
    EXPECT_THAT(results_of({1, 1, 6, 1}, {1, 8, 2, 5, 9, 3}, nodes).front(),
                ::testing::Pointwise(::testing::FloatNear(1e-4F), samples))
        << kernel;
  }
}

TEST(TensorFlowSelection, SuppressesAndPads) {
  // The second box covers four fifths of the first, and has its corners swapped.
  const std::string nodes =
      tf::reals("boxes", {3, 4}, {0, 0, 1, 5, 1, 4, 0, 0, 2, 2, 3, 3}) + tf::integer("most", 4) +
      tf::reals("half", {}, {0.5}) +
      tf::node("y", "NonMaxSuppressionV4", {"boxes", "x", "most", "half", "half"},
               {{"pad_to_max_output_size", "b: true"}});
  EXPECT_EQ(results_of({3}, {2, 3, 1}, nodes, 2), (std::vector<Reals>{{1, 2, 0, 0}, {2}}));
}

TEST(TensorFlowSelection, CropsBeyondTheEdge) {
  const std::string nodes = tf::reals("boxes", {1, 4}, {0, 0.5, 1, 1.5}) +
                            tf::integers("owners", {0}) + tf::integers("size", {1, 3}) +
                            tf::node("y", "CropAndResize", {"x", "boxes", "owners", "size"},
                                     {{"extrapolation_value", "f: 9"}});
  EXPECT_EQ(results_of({1, 2, 2, 1}, {1, 2, 3, 4}, nodes).front(), (Reals{2.5, 3, 9}));
}

}  // namespace
}  // namespace tenon::testing
