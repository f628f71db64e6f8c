// TensorFlow's ranks, scatters, filters and box ops, on small examples such as its documentation
// has.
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
