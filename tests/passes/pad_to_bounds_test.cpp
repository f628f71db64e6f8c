#include "passes/pad_to_bounds.h"

#include <cmath>

#include "compose/selection.h"
#include "compose/sizes.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "reference/evaluate.h"
#include "support/device_test.h"
#include "support/engines.h"
#include "support/random.h"

namespace tenon::testing {
namespace {

using F = ScalarFunction;

/// A chain of random steps on tensors of three axes, whose extents are fed or filtered.
class DynamicGraphMaker {
 public:
  explicit DynamicGraphMaker(Random& random) : random_(random) {}

  Graph make() {
    Value value = image();
    for (int steps = random_.between(1, 4); steps > 0; --steps) {
      value = step(value, random_.below(rank));
    }
    graph_.add_output("y", value);
    return std::move(graph_);
  }

  const std::vector<Tensor>& inputs() const { return inputs_; }

 private:
  static constexpr int rank = 3;

  Value input(const Tensor& value) {
    inputs_.push_back(value);
    return builder_.add(
        Input{fmt::format("x{}", inputs_.size()), {value.type(), to_shape(value.shape())}});
  }

  Value weights(const Extents& shape) {
    return builder_.constant(random_tensor(DataType::f32, shape, random_.seed()));
  }

  Expr fed_size(int size, const Expr& bound) {
    return builder_.extent(input(filled(DataType::i32, {}, size)), bound);
  }

  /// The corner of an input that holds NaN elsewhere.
  Value image() {
    const Extents whole = random_.shape(rank, 6);
    Extents used = whole;
    Shape shape = to_shape(whole);
    for (int axis = 0; axis < rank; ++axis) {
      if (!random_.one_in(3)) {
        used[axis] = random_.between(random_.one_in(8) ? 0 : 1, whole[axis]);
        shape[axis] = fed_size(static_cast<int>(used[axis]), whole[axis]);
      }
    }
    Tensor elements = random_tensor(DataType::f32, whole, random_.seed());
    float* next = elements.values<float>().data();
    for_each_position(whole, [&](const Extents& position) {
      *next = std::ranges::equal(position, used, std::less{}) ? *next : NAN;
      ++next;
    });
    return builder_.view(input(elements), IndexMap::identity(shape));
  }

  Value step(Value value, int axis) {
    using G = DynamicGraphMaker;
    const auto chosen = random_.pick<Value (G::*)(Value, int)>(
        {&G::slid, &G::slid, &G::multiplied, &G::reduced, &G::normalized, &G::joined, &G::reshaped,
         &G::moved, &G::moved, &G::filtered, &G::ranked, &G::scanned, &G::indexed});
    return (this->*chosen)(value, axis);
  }

  Value slid(Value value, int /*axis*/) {
    const AxisRoles roles{random_.one_in(2) ? "NWC" : "NCW"};
    const int64_t size = random_.between(1, 4);
    Window window = Window::dense(1);
    window.strides[0] = random_.between(1, 3);
    pad_to_same(window, spatial_shape(value, roles), {size}, OddPadding::after);
    if (random_.one_in(3)) {
      const Pool pool{random_.pick<F>({F::max, F::add}), roles, {size}, window};
      return pool.combine == F::max ? builder_.add(pool, {value})
                                    : average_pool(builder_, pool, value, {0}, {0});
    }
    const Shape shape{size, value.shape()[roles.axis_of('C')], 2};
    const Value filter = builder_.view(weights({24}), {shape, {row_major_offset(shape) % 24}});
    return builder_.add(Conv{roles, {"WIO"}, window}, {value, filter});
  }

  Value multiplied(Value value, int /*axis*/) {
    const Value products = builder_.add(MatMul{}, {value, swap_last_axes(builder_, value)});
    return (Formula(builder_, products) * 0.125).call(F::tanh);
  }

  Value reduced(Value value, int axis) {
    const Value total =
        reduce(builder_, random_.pick<F>({F::add, F::max, F::min}), value, {axis}, true);
    return Formula(builder_, total).call(F::tanh) + value;
  }

  Value normalized(Value value, int axis) {
    const auto kind = random_.pick<NormalizeKind>(
        {NormalizeKind::softmax, NormalizeKind::log_softmax, NormalizeKind::standardize});
    return builder_.add(Normalize{kind, axis, 0.25}, {value});
  }

  Value joined(Value value, int axis) {
    std::vector<Value> parts{value, filtered(value, axis)};
    if (random_.one_in(2)) {
      parts.push_back(Formula(builder_, value).call(F::neg));
    }
    return concatenate(builder_, parts, axis);
  }

  Value reshaped(Value value, int axis) {
    const Shape& from = value.shape();
    const std::vector<Shape> shapes{{from[0] * from[1], 1, from[2]},
                                    {from[0], from[2], from[1]},
                                    {1, from[0], from[1] * from[2]}};
    return reshape(builder_, value, shapes[axis]);
  }

  Value moved(Value value, int axis) {
    Shape amounts(rank, 0);
    // The larger amounts outgrow the first capacity.
    amounts[axis] = fed_size(random_.pick<int>({0, 1, 2, 11}), Extent::unbounded);
    switch (random_.below(3)) {
      case 0:
        return transpose(builder_, value, random_.permutation(rank));
      case 1:
        return slice(builder_, value, axis,
                     python_range(value.shape()[axis], amounts[axis] - 1, {},
                                  random_.pick<int>({1, 2, -1})));
      default:
        return pad(builder_, value, amounts, Shape(rank, 1), PadMode::constant, 0.5);
    }
  }

  Value filtered(Value value, int axis) {
    const Formula places(builder_, positions_along(builder_, {value.shape()[axis]}, 0));
    const Value mask = builder_.add(
        Gather{0},
        {input(random_tensor(DataType::boolean, {5}, random_.seed())), places.call(F::rem, 5.0)});
    return builder_.add(Gather{axis}, {value, true_positions(builder_, mask)});
  }

  Value ranked(Value value, int axis) {
    return top_elements(builder_, value, axis, min(value.shape()[axis], random_.between(1, 6)),
                        random_.one_in(2))
        .values;
  }

  Value scanned(Value value, int axis) {
    const Value totals =
        scan(builder_, F::add, value, axis, {random_.one_in(2), random_.one_in(2)});
    return Formula(builder_, totals).call(F::tanh);
  }

  /// Some positions lie beyond the real extent, but within the padding.
  Value indexed(Value value, int axis) {
    const Formula places(builder_, positions_along(builder_, {value.shape()[0]}, 0));
    const Value positions = (places * 3.0).call(F::rem, 5.0);
    return random_.one_in(2) ? builder_.add(Gather{axis}, {value, positions})
                             : scatter_rows(builder_, random_.pick<F>({F::add, Scatter::replace}),
                                            value, positions, value);
  }

  Random& random_;
  Graph graph_;
  Builder builder_{graph_};
  std::vector<Tensor> inputs_;
};

TEST(PadToBounds, GivesTheReferenceResultsForRandomGraphs) {
  for_each_seed(test_device().kind == Device::Kind::cpu ? 300 : 6, [](Random& random) {
    DynamicGraphMaker maker(random);
    const Graph graph = maker.make();
    SCOPED_TRACE(print_graph(graph));
    expect_all_close(build_and_run(graph, maker.inputs(), test_device()),
                     evaluate(graph, maker.inputs()));
  });
}

TEST(PadToBounds, AddsNoWorkForALeadingAxis) {
  Graph graph = parse_graph(R"(
    %x = input {type=f32[$n, 6, 6, 2]}
    %batch = input {type=i64[]}
    %n = extent %batch {symbol="n", bound=64}
    %w = input {type=f32[3, 3, 2, 4]}
    %c = conv %x, %w {image_axes=NHWC, filter_axes=HWIO,
                      window={strides=[2, 2], dilations=[1, 1], before=[0, 0], after=[1, 1]}}
    %rows = view %c {map=(i < 9 * $n, j < 4) -> (i / 9, i / 3 % 3, i % 3, j)}
    %y = normalize %rows {kind=softmax, axis=1}
    return %y)");
  const SizeReport report = pad_to_bounds(graph, {});
  EXPECT_EQ(print_graph(graph), print_graph(parse_graph(R"(
    %x = input {type=f32[64, 6, 6, 2]}
    %batch = input {type=i64[]}
    %w = input {type=f32[3, 3, 2, 4]}
    %c = conv %x, %w {image_axes=NHWC, filter_axes=HWIO,
                      window={strides=[2, 2], dilations=[1, 1], before=[0, 0], after=[1, 1]}}
    %rows = view %c {map=(i < 576, j < 4) -> (i / 9, i / 3 % 3, i % 3, j)}
    %y = normalize %rows {kind=softmax, axis=1}
    return %y)")));
  EXPECT_TRUE(report.sizes.empty());
  EXPECT_EQ(report.output_shapes, (std::vector<Shape>{{9 * Expr::symbol("n"), 4}}));
}

TEST(PadToBounds, KeepsTheBoundsOfStridedLayersTight) {
  Graph graph;
  Builder builder(graph);
  const Expr width = builder.extent(builder.add(Input{"width", {DataType::i32, {}}}), 224);
  Value image = builder.add(Input{"x", {DataType::f32, {1, width, 1}}});
  for (const int64_t size : {7, 3, 1, 3, 2}) {
    Pool pool{F::max, {"NWC"}, {size}, {{2}, {1}, {0}, {0}}};
    pad_to_same(pool.window, {image.shape()[1]}, {size}, OddPadding::after);
    image = builder.add(pool, {image});
  }
  graph.add_output("y", image);
  pad_to_bounds(graph, {});
  EXPECT_EQ(graph.output_values().front().shape(), (Shape{1, 7, 1}));
}

TEST(PadToBounds, BroadcastsAlongAChainOfSizesThatMayBeOne) {
  for_each_seed(4, [](Random& random) {
    Graph graph;
    Builder builder(graph);
    const int common = random.below(4);
    std::vector<Tensor> inputs;
    Formula total(builder, builder.scalar(DataType::i64, 0));
    Extents expected(common, 0);
    for (int term = 0; term < 20; ++term) {
      const int length = term == 7 || random.one_in(2) ? common : 1;
      inputs.push_back(filled(DataType::i32, {}, length));
      const Expr extent =
          builder.extent(builder.add(Input{fmt::format("n{}", term), {DataType::i32, {}}}), 5);
      total = total + positions_along(builder, {extent}, 0);
      for (int position = 0; position < common && length == common; ++position) {
        expected[position] += position;
      }
    }
    graph.add_output("y", total);
    EXPECT_EQ(build_and_run(graph, inputs).front(), Tensor::from({common}, expected));
  });
}

TEST(PadToBounds, GrowsTheCapacityOfASizeWithinALoop) {
  // Adds up the range below each step's number, until the total reaches the limit.
  const Graph graph = parse_graph(R"(
    %limit = input {label="limit", type=i64[]}
    %zero = constant {value=i64[] [0]}
    %all = loop %zero, %zero, %limit {condition={
      %step = input {type=i64[]}
      %total = input {type=i64[]}
      %limit = input {type=i64[]}
      %below = elementwise %total, %limit {function=less}
      return %below
    }, body={
      %step = input {type=i64[]}
      %total = input {type=i64[]}
      %limit = input {type=i64[]}
      %n = extent %step {symbol="n"}
      %range = iota {map=(i < $n) -> (i)}
      %sums = reduce %range {combine=add, axes=[0]}
      %sum = view %sums {map=() -> (0)}
      %more = elementwise %total, %sum {function=add}
      %one = constant {value=i64[] [1]}
      %next = elementwise %step, %one {function=add}
      return %next, %more, %limit
    }}
    return %all.1 as "total")");
  // The totals are the tetrahedral numbers, of which this is the 38th.
  EXPECT_EQ(build_and_run(graph, {filled(DataType::i64, {}, 9500)}, test_device()).front(),
            filled(DataType::i64, {}, 9880));
}

TEST(Extent, LivesAsLongAsItsSymbolIsUsed) {
  Graph graph = parse_graph(R"(
    %k = input {type=i32[]}
    %used = extent %k {symbol="n", bound=4}
    %unused = extent %k {symbol="m"}
    %y = iota {map=(i < $n) -> (i)}
    return %y)");
  optimize(graph, {});
  EXPECT_EQ(graph.nodes().size(), 3);
  EXPECT_EQ(evaluate(graph, {filled(DataType::i32, {}, 9)}).front(),
            Tensor::from<int64_t>({4}, {0, 1, 2, 3}));
}

}  // namespace
}  // namespace tenon::testing
