#include "ir/text.h"

#include <cmath>
#include <set>

#include "ir/builder.h"
#include "support/errors.h"
#include "support/random_graph.h"
#include "support/tensors.h"
#include "tenon/plugin_registry.h"

namespace tenon::testing {
namespace {

constexpr std::string_view every_op =
    R"(%0 = input {label="image", type=f32[$n, 4, 4, 2]} : f32[$n, 4, 4, 2]
%1 = constant {value=f32[1, 1, 1, 2] [0.1, -2]} : f32[1, 1, 1, 2]
%2 = conv %0, %1 {image_axes=NHWC, filter_axes=HWIO, window={strides=[2, 1], dilations=[1, 3], before=[0, -1], after=[1, 0]}, groups=2} : f32[$n, 3, 3, 2] from "conv", "bias"
%3 = pool %2 {combine=max, image_axes=NHWC, sizes=[2, 2], window={strides=[1, 1], dilations=[1, 1], before=[0, 0], after=[0, 0]}} : f32[$n, 2, 2, 2]
%4 = matmul %3, %3 {} : f32[$n, 2, 2, 2]
%5 = reduce %4 {combine=add, axes=[1, 2]} : f32[$n, 1, 1, 2]
%6 = normalize %5 {kind=standardize, axis=3, epsilon=1e-05} : f32[$n, 1, 1, 2]
%7 = view %6 {map=(i0 < $n, i1 < 3) -> (i0, 0, 0, i1 - 1) if (i1 - 1), fill=-inf} : f32[$n, 3]
%8 = dims {type=i64[2], values=[2 * $n + 1, 3]} : i64[2]
%9 = iota {map=(i0 < 4) -> (i0 % 3)} : i64[4]
%10 = concat %8, %9 {axis=0} : i64[6]
%11 = gather %7, %10 {axis=1} : f32[$n, 6]
%12 = cast %11 {to=f16} : f16[$n, 6]
%13 = input {label="flag", type=bool[]} : bool[]
%14 = if %13, %13 {then={
  %0 = input {label="", type=bool[]} : bool[]
  %1 = loop %0 {condition={
    %0 = input {label="", type=bool[]} : bool[]
    return %0
  }, body={
    %0 = input {label="", type=bool[]} : bool[]
    %1 = elementwise %0 {function=logical_not} : bool[]
    return %1
  }} : bool[]
  return %0, %1
}, else={
  %0 = input {label="", type=bool[]} : bool[]
  return %0, %0
}} : bool[], bool[]
%15 = scan %7 {combine=add, axis=1} : f32[$n, 3]
%16 = sort %15 {axis=0, descending=true, count=min($n, 2), run=1} : i32[min($n, 2), 3]
%17 = input {label="boxes", type=f32[$n, 3, 4]} : f32[$n, 3, 4]
%18 = suppress %7, %17, %15 {limit=3, gives_scores=false} : i32[$n, 3]
%19 = cast %18 {to=i64} : i64[$n, 3]
%20 = scatter %17, %19, %17 {combine=max} : f32[$n, 3, 4]
%21 = input {label="count", type=i32[]} : i32[]
%22 = extent %21 {symbol="k", bound=$n} : i64[]
%23 = view %7 {map=(i0 < 3) -> (0, i0)} : f32[3]
%24 = update %7, %21, %23 {} : f32[$n, 3]
%25 = plugin %7, %21 {instance={name="Echo", version="1", fields=[{name="rate", kind=3, is_list=false, integers=[], reals=[0.5], tensors=[]}], constant_places=[], constants=[]}, rooms=[]} : f32[$n, 3], i32[]
require $n % 2 else "the batch must be even"
return %12 as "scores", %14.1 as "flag"
)";

std::string parse_error(std::string_view text) {
  return error_of([&] { parse_graph(text); });
}

Tensor reread(const Tensor& tensor) {
  Graph graph;
  graph.add_output("", Builder(graph).constant(tensor));
  return parse_graph(print_graph(graph)).nodes().front()->as<Constant>()->value;
}

struct Echo {
  static auto infer(const std::vector<plugin::TensorType>& inputs) { return inputs; }
  static void run_cpu(const plugin::Call& /*call*/) {}
};

TEST(TextForm, RoundTripsEveryOp) {
  register_plugin(plugin::define("Echo", "1", [](const plugin::Attributes&) { return Echo{}; }));
  const Graph graph = parse_graph(every_op);
  unregister_plugin("Echo");
  verify(graph);
  EXPECT_EQ(print_graph(graph), every_op);

  // Elementwise and Loop lie within the If.
  std::set<std::string_view> ops{Elementwise::name, Loop::name};
  for (const auto& node : graph.nodes()) {
    ops.insert(name_of(node->op));
  }
  EXPECT_EQ(ops.size(), std::variant_size_v<Op>) << "add the new op to this test";
}

TEST(TextForm, RoundTripsRandomGraphs) {
  for_each_seed(50, [](Random& random) {
    const std::string text = print_graph(random_graph(random));
    EXPECT_EQ(print_graph(parse_graph(text)), text);
  });
}

TEST(TextForm, KeepsAnyBytesInNames) {
  using std::string_literals::operator""s;
  for (const std::string& name : {"a/b:0"s, R"(say "hi" \22)"s, "two\nlines\0\t"s, "größe\xff"s,
                                  "min"s, "7"s, "n - 1"s, "%0 }"s}) {
    Graph graph;
    const TensorType type{DataType::f32, {Expr::symbol(name)}};
    graph.add_output(name, graph.append(Input{name, type}, {}, {name}).value());

    const Graph parsed = parse_graph(print_graph(graph));
    const Node& input = *parsed.nodes().front();
    EXPECT_EQ(input.as<Input>()->label, name);
    EXPECT_EQ(input.type(), type);
    EXPECT_EQ(input.sources, Sources{name});
    EXPECT_EQ(parsed.outputs().front().label, name);
  }
}

template <typename T>
Tensor extremes() {
  using Limits = std::numeric_limits<T>;
  return Tensor::from<T>({5}, {Limits::lowest(), Limits::max(), Limits::denorm_min(),
                               Limits::infinity(), Limits::quiet_NaN()});
}

TEST(TextForm, KeepsEveryBitOfExtremeConstants) {
  const Tensor reals = Tensor::from<float>({4}, {-0.0F, -INFINITY, 1.0F / 3, 6e-8F});
  for (const Tensor& tensor :
       {extremes<float>(), extremes<double>(), extremes<int64_t>(), extremes<std::uint64_t>(),
        extremes<std::int8_t>(), reals, reals.cast(DataType::f16), reals.cast(DataType::bf16),
        reals.cast(DataType::boolean), Tensor(DataType::i32, {2, 0})}) {
    EXPECT_TRUE(reread(tensor) == tensor) << name_of(tensor.type());
  }
}

TEST(TextForm, KeepsAFillOfNaNOrMinusZero) {
  const auto reread_fill = [](std::string_view fill) {
    const Graph graph = parse_graph(fmt::format(R"(
      %x = input {{type=f32[1]}}
      %y = view %x {{map=(i < 2) -> (i) if (-i), fill={}}}
      return %y)",
                                                fill));
    return parse_graph(print_graph(graph)).nodes().back()->as<View>()->fill;
  };
  EXPECT_TRUE(std::isnan(reread_fill("nan")));
  EXPECT_TRUE(std::signbit(reread_fill("-0")));
}

TEST(TextForm, CanKeepWeightsApart) {
  const Graph graph = parse_graph("%w = constant {value=i32[2] [4, 5]} return %w");
  std::vector<Tensor> weights;
  const std::string text = print_graph(graph, &weights);
  EXPECT_EQ(text, "%0 = constant {value=#0} : i32[2]\nreturn %0\n");
  EXPECT_EQ(print_graph(parse_graph(text, weights)), print_graph(graph));
  EXPECT_EQ(parse_error(text), "line 1: there is no weight #0");
}

TEST(TextForm, NamesTheLineAndTheCauseOfAMistake) {
  const auto second_line_error = [](const std::string& line) {
    return parse_error("%x = input {type=f32[2]}\n" + line + " return %x");
  };
  EXPECT_EQ(second_line_error("%y = fourier %x {}"), "line 2: there is no op 'fourier'");
  EXPECT_EQ(second_line_error("%y = cast %z {to=i32}"), "line 2: result 0 of %z is not defined");
  EXPECT_EQ(second_line_error("%y = cast %x.1 {to=i32}"), "line 2: result 1 of %x is not defined");
  EXPECT_EQ(second_line_error("%x = cast %x {to=i32}"), "line 2: %x is defined twice");
  EXPECT_EQ(second_line_error("%y = cast %x {into=i32}"), "line 2: there is no attribute 'into'");
  EXPECT_EQ(second_line_error("%y = cast %x {to=i3}"), "line 2: expected an element type");
  EXPECT_EQ(second_line_error("%y = view %x {map=(i < 2) -> (j)}"),
            "line 2: 'j' is not an index variable here");
  EXPECT_THAT(second_line_error("%y = cast %x {to=i32} : i32[3]"), HasSubstr("the result is"));
  EXPECT_EQ(second_line_error("%y = input {label=\"y}"), "line 2: a string is not closed");
  EXPECT_EQ(second_line_error("return %x"), "line 2: expected the end of the graph");
}

TEST(TextForm, RefusesTextThatIsCutShort) {
  for (std::size_t length = 0; length < every_op.rfind("return"); ++length) {
    EXPECT_THROW(parse_graph(every_op.substr(0, length)), Error) << length;
  }
}

TEST(TextForm, RefusesEndlessNesting) {
  EXPECT_THAT(parse_error("%x = input {type=f32[" + std::string(100000, '(')), HasSubstr("nested"));
}

}  // namespace
}  // namespace tenon::testing
