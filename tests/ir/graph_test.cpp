#include "ir/graph.h"

#include "ir/text.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

class Verifier : public ::testing::Test {
 protected:
  Node& node(int number) { return *graph_.nodes()[number]; }

  /// The broken invariant, or nothing.
  std::string fault() const {
    try {
      verify(graph_);
    } catch (const InternalError& failure) {
      return failure.what();
    }
    return "";
  }

 private:
  Graph graph_ = parse_graph(R"(
    %x = input {type=f32[2]}
    %negated = elementwise %x {function=neg} from "negate"
    %sum = elementwise %x, %negated {function=add}
    return %sum)");
};

TEST_F(Verifier, AcceptsASoundGraph) { EXPECT_EQ(fault(), ""); }

TEST_F(Verifier, FindsAUseBeforeItsDefinition) {
  node(1).operands[0] = node(2).value();
  EXPECT_THAT(fault(), HasSubstr("defined before it is used"));
}

TEST_F(Verifier, FindsAResultThatDoesNotExist) {
  node(1).operands[0].port = 1;
  EXPECT_THAT(fault(), HasSubstr("one of its node's results"));
}

TEST_F(Verifier, FindsAWrongUseCount) {
  ++node(0).uses;
  EXPECT_THAT(fault(), HasSubstr("use counts"));
}

TEST_F(Verifier, FindsAStaleType) {
  node(2).results[0].shape = {3};
  EXPECT_THAT(fault(), HasSubstr("the types it infers"));
}

TEST_F(Verifier, NamesANodeWhoseOperandsDoNotFit) {
  node(1).op = Elementwise{ScalarFunction::logical_not};
  EXPECT_THAT(fault(), HasSubstr("node 'negate' is invalid: logical_not is not defined for f32"));
}

TEST(Graph, DropsDeadNodesButKeepsItsInputs) {
  Graph graph = parse_graph(R"(
    %x = input {type=f32[2]}
    %unused = input {type=f32[2]}
    %dead = elementwise %x, %unused {function=add}
    %deader = elementwise %dead {function=neg}
    return %x)");
  graph.remove_dead_nodes();
  verify(graph);
  EXPECT_EQ(graph.nodes().size(), 2);
  EXPECT_EQ(graph.inputs().size(), 2);
}

TEST(Graph, ChecksWhatWasUnknownOnceShapesAreBound) {
  const Graph graph = parse_graph(R"(
    %x = input {type=f32[$n]}
    %y = input {type=f32[$m]}
    %sum = elementwise %x, %y {function=add} from "sum"
    require $n % 2 else "the length must be even"
    return %sum)");
  const auto bind = [&](int64_t n, int64_t m) {
    return with_bindings(graph, {{"n", n}, {"m", m}});
  };
  EXPECT_EQ(bind(4, 4).outputs()[0].value.shape(), Shape{4});
  EXPECT_EQ(error_of([&] { bind(3, 3); }), "the length must be even\n  note: here $n is 3");
  EXPECT_THAT(error_of([&] { bind(4, 2); }), StartsWith("node 'sum': the shapes of"));
}

TEST(TypeRules, RefuseOperandsThatDoNotFit) {
  const auto refusal = [](const Op& op, const std::vector<Shape>& shapes) {
    Types types;
    for (const Shape& shape : shapes) {
      types.push_back({DataType::f32, shape});
    }
    return error_of([&] { infer(op, types); });
  };
  const Conv conv{{"NHWC"}, {"HWIO"}, Window::dense(2)};
  EXPECT_THAT(refusal(conv, {{1, 8, 8, 3}, {3, 3, 4, 2}}), HasSubstr("expects 4 channels"));
  EXPECT_THAT(refusal(conv, {{1, 2, 2, 3}, {5, 5, 3, 2}}), HasSubstr("does not fit"));
  EXPECT_THAT(refusal(MatMul{}, {{2, 3}, {4, 5}}), HasSubstr("cannot multiply"));
  EXPECT_THAT(refusal(Concat{0}, {{2, 3}, {2, 4}}), HasSubstr("cannot join"));
  EXPECT_THAT(refusal(Gather{0}, {{2}, {2}}), HasSubstr("must be integers"));
  EXPECT_THAT(refusal(Reduce{ScalarFunction::sub, {0}}, {{2}}), HasSubstr("cannot reduce"));
  EXPECT_THAT(refusal(Normalize{.axis = 1}, {{2}}), HasSubstr("out of range"));
  EXPECT_THAT(refusal(If{}, {{2}}), HasSubstr("single truth value"));
}

}  // namespace
}  // namespace tenon::testing
