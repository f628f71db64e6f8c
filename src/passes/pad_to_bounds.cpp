#include "passes/pad_to_bounds.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "compose/selection.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "passes/pad_nested.h"
#include "passes/padding.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// The padded form of one node. Each case may give more or less padding than `shape` has.
struct PaddedNode {
  Builder& builder;
  Padding& padding;
  const Node& node;
  const std::vector<Value>& operands;
  Shape shape;

  const Shape& extents(int operand) const { return node.operands[operand].shape(); }

  /// An operand padded to `to`, with `fill` in the padding of these axes.
  Value masked(int operand, const Shape& to, const std::vector<int>& axes, double fill) const {
    return padding.masked(padding.fitted(operands[operand], to), extents(operand), axes, fill);
  }

  Value masked(int operand, const std::vector<int>& axes, double fill) const {
    return masked(operand, operands[operand].shape(), axes, fill);
  }

  Value operator()(const Input& op) const {
    return builder.add(Input{op.label, {op.type.element, shape}});
  }

  Value operator()(const Constant& op) const { return builder.add(op); }

  Value operator()(const Extent& op) const {
    return padding.define(op, node.operands[0], operands[0]);
  }

  Value operator()(const Dims& op) const {
    std::vector<Value> elements;
    elements.reserve(op.values.size());
    for (const Expr& value : op.values) {
      elements.push_back(unsqueeze(builder, padding.scalar(value), {0}));
    }
    return cast(builder, reshape(builder, concatenate(builder, elements, 0), shape),
                op.type.element);
  }

  Value operator()(const Iota& op) const {
    return broadcast_to(builder, padding.over(shape, op.map.source.front()), shape);
  }

  Value operator()(const View& op) const {
    return padding.viewed(operands[0], op.map, shape, op.fill);
  }

  Value operator()(const Cast& op) const { return builder.add(op, operands); }

  Value operator()(const Scan& op) const { return builder.add(op, operands); }

  Value operator()(const Elementwise& op) const {
    std::vector<Value> fitted = operands;
    for (Value& operand : fitted) {
      operand = padding.fitted(operand, shape);
    }
    return builder.add(op, fitted);
  }

  Value operator()(const Concat& op) const {
    std::vector<Value> parts;
    Shape lengths;
    Extents rooms;
    for (int part = 0; part < count_of(operands); ++part) {
      Shape own = shape;
      lengths.push_back(extents(part)[op.axis]);
      own[op.axis] = rooms.emplace_back(padding.bound(lengths.back()));
      parts.push_back(padding.fitted(operands[part], own));
    }
    const Value joined = builder.add(op, parts);
    if (std::all_of(lengths.begin(), lengths.end() - 1,
                    [&](const Expr& length) { return padding.is_full(length); })) {
      return joined;
    }
    return builder.add(Gather{op.axis}, {joined, real_positions(lengths, rooms, shape[op.axis])});
  }

  /// Where the first `count` real elements lie in parts that have been joined with their padding.
  Value real_positions(const Shape& lengths, const Extents& rooms, const Expr& count) const {
    if (lengths.size() == 2) {
      const Formula positions(builder, positions_along(builder, {count}, 0));
      return where(positions < padding.scalar(lengths[0]), positions,
                   positions + padding.scalar(rooms[0] - lengths[0]));
    }
    Extents owners;
    Extents places;
    std::vector<Value> listed;
    for (int part = 0; part < count_of(rooms); ++part) {
      listed.push_back(unsqueeze(builder, padding.scalar(lengths[part]), {0}));
      for (int64_t place = 0; place < rooms[part]; ++place) {
        owners.push_back(part);
        places.push_back(place);
      }
    }
    const auto table = [&](const Extents& values) {
      return builder.constant(Tensor::from({std::ssize(values)}, values));
    };
    const Value ends = builder.add(Gather{0}, {concatenate(builder, listed, 0), table(owners)});
    return sorted_order(builder, Formula(builder, table(places)) < ends, 0, true);
  }

  Value operator()(const Gather& op) const {
    const Expr& extent = extents(0)[op.axis];
    if (padding.range(operands[0].shape()[op.axis] - extent).high <= 0) {
      return builder.add(op, operands);
    }
    // A position in the padding is out of range too.
    const Formula positions(builder, cast(builder, operands[1], DataType::i64));
    return builder.add(op, {operands[0], where(positions < padding.scalar(extent), positions,
                                               positions.number(-1))});
  }

  /// An image with `fill` wherever a window reaches beyond it. `window` becomes static.
  Value windowed(Value image, const AxisRoles& roles, const Shape& sizes, Window& window,
                 double fill) const {
    const std::vector<int> axes = roles.spatial_axes();
    IndexMap map = IndexMap::identity(image.shape());
    for (int number = 0; number < count_of(axes); ++number) {
      const int axis = axes[number];
      const Expr& extent = extents(0)[axis];
      const Expr span = window.span(number, sizes[number]);
      const Expr reach =
          (node.shape()[axis] - 1) * window.strides[number] + span - window.before[number];
      const Expr padded_reach = max(max(shape[axis] - 1, 0) * window.strides[number] + span, 1);
      if (const Interval before = padding.range(window.before[number]); before.is_point()) {
        window.before[number] = static_cast<int64_t>(before.low);
      } else {
        map.shape[axis] = padded_reach;
        map.source[axis] =
            Expr::index(axis, padded_reach) - std::exchange(window.before[number], 0);
        map.require(map.source[axis]);
      }
      if (padding.range(reach - extent).high > 0) {
        map.require(extent - 1 - map.source[axis]);
      }
      // Where it can, the window stays as the author wrote it.
      const Expr needed = padded_reach - map.shape[axis] - window.before[number];
      const Expr after = padding.settled(window.after[number]);
      window.after[number] =
          after.is_constant() && (after - needed) / window.strides[number] == 0 ? after : needed;
    }
    return padding.viewed(image, map, map.shape, fill);
  }

  Value operator()(Conv op) const {
    const int channel_axis = op.image_axes.axis_of('C');
    const int depth_axis = op.filter_axes.axis_of('I');
    const Shape& filter = operands[1].shape();
    std::vector<int> fixed_axes = op.filter_axes.spatial_axes();
    const Shape sizes = permuted(filter, fixed_axes);
    if (op.groups > 1) {
      fixed_axes = first_integers(count_of(filter));
    }
    if (!std::ranges::all_of(fixed_axes,
                             [&](int axis) { return padding.is_full(extents(1)[axis]); })) {
      throw error("the size of a filter's window or of its groups cannot depend on data, as in {}",
                  node.operands[1]);
    }
    Shape image_shape = operands[0].shape();
    image_shape[channel_axis] = filter[depth_axis] * op.groups;
    const Value image =
        windowed(masked(0, image_shape, {channel_axis}, 0), op.image_axes, sizes, op.window, 0);
    return builder.add(op, {image, masked(1, {depth_axis}, 0)});
  }

  Value operator()(Pool op) const {
    const double identity = identity_of(op.combine, node.type().element);
    const Value image =
        windowed(operands[0], op.image_axes, to_shape(op.sizes), op.window, identity);
    return builder.add(op, {image});
  }

  Value operator()(const MatMul& op) const {
    const int batch_rank = operands[1].rank() - 2;
    Shape right = operands[1].shape();
    std::copy_n(shape.begin(), batch_rank, right.begin());
    Shape left = shape;
    left.back() = right[batch_rank];
    // Both, since zero times NaN is not zero.
    return builder.add(
        op, {masked(0, left, {count_of(left) - 1}, 0), masked(1, right, {batch_rank}, 0)});
  }

  Value operator()(const Reduce& op) const {
    return builder.add(op, {masked(0, op.axes, identity_of(op.combine, node.type().element))});
  }

  Value operator()(const Normalize& op) const {
    const Expr& length = extents(0)[op.axis];
    if (op.kind != NormalizeKind::standardize ||
        padding.range(operands[0].shape()[op.axis] - length).high <= 0) {
      return builder.add(op, {masked(0, {op.axis}, -HUGE_VAL)});
    }
    const DataType wide = compute_type(node.type().element);
    const auto mean_of = [&](Value terms) {
      const Value total =
          reduce(builder, F::add, padding.masked(terms, extents(0), {op.axis}, 0), {op.axis}, true);
      return Formula(builder, total) / cast(builder, padding.scalar(length), wide);
    };
    const Formula values(builder, cast(builder, operands[0], wide));
    const Formula centred = values - mean_of(values);
    return cast(builder, centred * (mean_of(centred * centred) + op.epsilon).call(F::rsqrt),
                node.type().element);
  }

  Value operator()(Sort op) const {
    const double last = last_in_order(operands[0].element(), op.descending);
    op.count = min(shape[op.axis], operands[0].shape()[op.axis]);
    return builder.add(op, {masked(0, {op.axis}, last)});
  }

  Value operator()(const Scatter& op) const {
    const Expr& updates = operands[1].shape()[1];
    return builder.add(
        op, {padding.fitted(operands[0], shape), masked(1, {shape[0], updates}, {1}, HUGE_VAL),
             padding.fitted(operands[2], {shape[0], updates, shape[2]})});
  }

  Value operator()(Suppress op) const {
    const Expr& boxes = operands[0].shape()[1];
    const Expr& sets = extents(1)[0];
    const Expr sharers = padding.settled(extents(0)[0] / sets);
    if (!sharers.is_constant()) {
      throw error("the number of classes that share their boxes cannot depend on data, as in {}",
                  node.operands[0]);
    }
    op.limit = shape[1];
    return builder.add(op, {masked(0, {shape[0], boxes}, {1}, -HUGE_VAL),
                            padding.fitted(operands[1], {shape[0] / sharers, boxes, 4}),
                            padding.fitted(operands[2], {shape[0], 3})});
  }

  Value operator()(const Update& op) const {
    const Value slice = padding.fitted(operands[2], {shape.begin() + 1, shape.end()});
    return builder.add(op, {padding.fitted(operands[0], shape), operands[1], slice});
  }

  /// If, Loop and Plugin.
  template <typename Nesting>
  Value operator()(const Nesting& /*op*/) const {
    fail_invariant("ops with several results are padded by themselves");
  }
};

class Padder {
 public:
  explicit Padder(const Capacities& capacities) : padding_(builder_, capacities) {}

  SizeReport run(Graph& graph) {
    for (const auto& node : graph.nodes()) {
      if (const auto* const extent = node->as<Extent>()) {
        padding_.declare(*extent);
      }
    }
    for (const auto& node : graph.nodes()) {
      located(describe(node->sources), [&] { copy(*node); });
    }
    SizeReport report = add_outputs(graph);
    padded_.remove_dead_nodes();
    graph = std::move(padded_);
    return report;
  }

 private:
  Value copy_of(Value value) const { return copies_.at(value.node)[value.port]; }

  void copy(const Node& node) {
    std::vector<Value> operands;
    bool is_plain = is_bound(node.op) && node.as<Extent>() == nullptr;
    for (const Value operand : node.operands) {
      operands.push_back(copy_of(operand));
      is_plain &= is_static(operand.shape());
    }
    builder_.set_sources(node.sources);
    if (is_plain) {
      copies_[&node] = add_all(builder_, node.op, operands);
      return;
    }
    if (is_control(node)) {
      copies_[&node] = pad_nested(builder_, padding_, node, operands);
      return;
    }
    if (const auto* const plugin = node.as<Plugin>()) {
      copies_[&node] = pad_plugin(*plugin, node, operands);
      return;
    }
    const PaddedNode padded{builder_, padding_, node, operands, padding_.bounds(node.shape())};
    copies_[&node] = {padding_.fitted(std::visit(padded, node.op), padded.shape)};
  }

  /// The elements of `padded`, laid out anew. `from` and `to` are the shapes by which they are
  /// counted: one is the real shape, and the other that of its bounds.
  Value repacked(Value padded, const Shape& from, const Shape& to) {
    const Shape shape = padded.shape();
    if (shape.empty() || std::equal(from.begin() + 1, from.end(), to.begin() + 1)) {
      return padded;
    }
    const Expr offset = linearize(index_variables(shape), to);
    IndexMap map{shape, delinearize(offset, from)};
    map.require_within(shape);
    return padding_.viewed(padded, map, shape, 0);
  }

  /// A plugin knows nothing of padding, so it gets its real elements side by side.
  Values pad_plugin(Plugin op, const Node& node, Values operands) {
    Values extents;
    for (int number = 0; number < count_of(operands); ++number) {
      const Shape& real = node.operands[number].shape();
      const Shape room = padding_.bounds(real);
      operands[number] = repacked(padding_.fitted(operands[number], room), real, room);
      for (const Expr& extent : real) {
        extents.push_back(unsqueeze(builder_, padding_.scalar(extent), {0}));
      }
    }
    operands.push_back(concatenate(builder_, extents, 0));
    for (const TensorType& result : node.results) {
      op.rooms.push_back({result.element, padding_.bounds(result.shape)});
    }
    Values results = add_all(builder_, op, operands);
    for (int port = 0; port < count_of(results); ++port) {
      results[port] = repacked(results[port], op.rooms[port].shape, node.results[port].shape);
    }
    return results;
  }

  SizeReport add_outputs(const Graph& graph) {
    SizeReport report;
    Symbols wanted;
    for (const Output& output : graph.outputs()) {
      padded_.add_output(output.label, copy_of(output.value));
      Shape& shape = report.output_shapes.emplace_back();
      for (const Expr& extent : output.value.shape()) {
        collect_symbols(shape.emplace_back(padding_.settled(extent)), wanted);
      }
    }
    for (const Requirement& requirement : graph.requirements()) {
      const Interval range = padding_.range(requirement.zero);
      if (range.low != 0 || range.high != 0) {
        report.requirements.push_back({padding_.settled(requirement.zero), requirement.failure});
        collect_symbols(report.requirements.back().zero, wanted);
      }
    }
    for (const Value input : graph.inputs()) {
      for (const Expr& extent : input.shape()) {
        wanted.erase(extent.as_atom() != nullptr ? extent.as_atom()->name : "");
      }
    }
    report.sizes = padding_.sizes(wanted);
    std::vector<Value> values;
    values.reserve(report.sizes.size());
    builder_.set_sources({});
    for (const SizeReport::Size& size : report.sizes) {
      values.push_back(unsqueeze(builder_, padding_.scalar(Expr::symbol(size.symbol)), {0}));
    }
    if (!values.empty()) {
      padded_.add_output(std::string(sizes_label), concatenate(builder_, values, 0));
    }
    return report;
  }

  Graph padded_;
  Builder builder_{padded_, fold_small};
  Padding padding_;
  std::unordered_map<const Node*, Values> copies_;
};

}  // namespace

SizeReport pad_to_bounds(Graph& graph, const Capacities& capacities) {
  return Padder(capacities).run(graph);
}

}  // namespace tenon
