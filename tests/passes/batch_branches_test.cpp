// A detector's branches for each class, through unfilter_suppressions and batch_branches.
#include <cmath>

#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/suppression.h"
#include "passes/passes.h"
#include "reference/evaluate.h"
#include "support/device_test.h"
#include "support/engines.h"
#include "support/random.h"

namespace tenon::testing {
namespace {

using F = ScalarFunction;

struct Detector {
  int classes = 4;
  /// Each makes the branches depart from the usual pattern.
  bool scores_depend_on_each_other = false;
  bool limits_differ = false;
  bool thresholds_differ = false;
  bool gives_positions = false;
};

Graph make_graph(const Detector& detector) {
  constexpr int64_t count = 40;
  Graph graph;
  Builder builder(graph);
  const Value all_boxes = builder.add(Input{"boxes", {DataType::f32, {count, 4}}});
  const Value all_scores = builder.add(Input{"scores", {DataType::f32, {count, detector.classes}}});
  const auto column = [&](Value matrix, int number) {
    return Formula(builder, squeeze(builder, slice(builder, matrix, 1, {number, 1}), {1}));
  };
  const auto number = [&](double value) { return builder.scalar(DataType::f32, value); };
  std::vector<Value> chosen_boxes;
  std::vector<Value> chosen_scores;
  std::vector<Value> chosen_positions;
  for (int label = 0; label < detector.classes; ++label) {
    Formula boxes(builder, all_boxes);
    Formula scores = column(all_scores, label);
    const auto keep = [&](Value positions) {
      boxes = {builder, builder.add(Gather{0}, {boxes, positions})};
      scores = {builder, builder.add(Gather{0}, {scores, positions})};
    };
    keep(true_positions(builder,
                        scores.number(detector.thresholds_differ ? 0.3 * label : -0.5) < scores));
    boxes = clamp(boxes, -0.5, 0.75);
    if (detector.scores_depend_on_each_other) {
      scores = {builder, scan(builder, F::min, scores, 0)};
    }
    keep(true_positions(builder, column(boxes, 0) < column(boxes, 2)));

    const Expr most = detector.limits_differ ? 3 + label : 5;
    const Survivors survivors =
        suppress(builder, unsqueeze(builder, scores, {0}), unsqueeze(builder, boxes, {0}), most,
                 {number(0.2), number(-HUGE_VAL), number(0)});
    const Value positions = squeeze(builder, survivors.positions, {0});
    const Expr length = builder.extent(count_true(builder, is_survivor(builder, positions)), most);
    keep(chosen_positions.emplace_back(prefix_of(builder, positions, 0, length)));
    chosen_boxes.push_back(boxes);
    chosen_scores.push_back(scores);
  }
  graph.add_output("boxes", concatenate(builder, chosen_boxes, 0));
  graph.add_output("scores", concatenate(builder, chosen_scores, 0));
  if (detector.gives_positions) {
    graph.add_output("positions", concatenate(builder, chosen_positions, 0));
  }
  return graph;
}

Graph static_graph(const Detector& detector) {
  Graph graph = make_graph(detector);
  optimize(graph, {});
  make_static(graph, {}, {});
  return graph;
}

template <typename T>
std::ptrdiff_t count_ops(const Graph& graph) {
  return std::ranges::count_if(
      graph.nodes(), [](const auto& node) { return std::holds_alternative<T>(node->op); });
}

TEST(BatchBranches, LeavesOneSuppressionAndNoFilters) {
  const Graph graph = static_graph({.classes = 30});
  EXPECT_EQ(count_ops<Suppress>(graph), 1);
  // That one closes the gaps between the classes' results.
  EXPECT_EQ(count_ops<Sort>(graph), 1);
  EXPECT_EQ(graph.nodes().size(), static_graph({.classes = 5}).nodes().size());
}

TEST(BatchBranches, BatchesFiltersThatMustStay) {
  EXPECT_EQ(count_ops<Suppress>(
                static_graph({.scores_depend_on_each_other = true, .thresholds_differ = true})),
            1);
}

TEST(BatchBranches, KeepsTheResultsHoweverTheBranchesDiffer) {
  for_each_seed(test_device().kind == Device::Kind::cpu ? 40 : 3, [](Random& random) {
    const Graph graph = make_graph({random.between(1, 5), random.one_in(3), random.one_in(3),
                                    random.one_in(3), random.one_in(3)});
    const std::vector<Tensor> inputs = random_inputs(graph, random.seed());
    EXPECT_EQ(build_and_run(graph, inputs, test_device()), evaluate(graph, inputs));
  });
}

}  // namespace
}  // namespace tenon::testing
