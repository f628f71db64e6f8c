// Each op of a graph in ONNX's ops.
#include <algorithm>
#include <cmath>
#include <set>

#include "export/onnx_writer.h"
#include "ir/nested.h"
#include "ir/plugin.h"
#include "reference/fold.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// Truth values are combined as integers.
F numeric(F combine) {
  if (combine == F::logical_or || combine == F::logical_and) {
    return combine == F::logical_or ? F::max : F::min;
  }
  return combine;
}

/// The axes of a tensor in the order that ONNX wants: two by their roles, then the spatial ones.
AxisOrder onnx_order(const AxisRoles& roles, char first, char second) {
  AxisOrder order = roles.spatial_axes();
  order.insert(order.begin(), {roles.axis_of(first), roles.axis_of(second)});
  return order;
}

AxisOrder inverse_of(const AxisOrder& order) {
  AxisOrder inverse(order.size());
  for (int axis = 0; axis < count_of(order); ++axis) {
    inverse[order[axis]] = axis;
  }
  return inverse;
}

/// Whether the rules of a Suppress, which are one row that is broadcast, visibly have no decay.
bool is_hard(Value rules) {
  const Value row = rules.produced_by<View>() != nullptr ? rules.operand(0) : rules;
  if (const std::optional<Tensor> known = constant_value(row)) {
    return known->size() == 3 && !(known->to_vector<double>().back() > 0);
  }
  return row.produced_by<Concat>() != nullptr && row.shape() == Shape{3} &&
         uniform_value(row.node->operands.back()) == 0;
}

/// The results of one node.
struct NodeWriter {
  OnnxWriter& writer;
  const Node& node;
  const Compacts& operands;

  const Shape& shape_of(int number) const { return node.operands[number].shape(); }
  OnnxTensor whole(int number) const { return writer.expand(operands[number], shape_of(number)); }
  OnnxTensor carried(int number) const {
    return writer.cast(whole(number), carrier_type(node.operands[number].element()));
  }
  OnnxTensor as_i64(int number) const { return writer.cast(whole(number), DataType::i64); }

  Compacts result(const OnnxTensor& tensor) const {
    return {{writer.cast(tensor, node.type().element), node.shape()}};
  }

  OnnxTensor is_within(const OnnxTensor& places, const Expr& end) const {
    return writer.test("And", {writer.test("GreaterOrEqual", {places, writer.evaluate(0)}),
                               writer.test("Less", {places, writer.evaluate(end)})});
  }

  Compacts operator()(const Constant& op) const { return result(writer.constant(op.value)); }

  Compacts operator()(const Dims& op) const {
    if (node.shape().empty()) {
      return result(writer.evaluate(op.values.front()));
    }
    const OnnxTensor list = writer.list(op.values);
    return result(node.type().rank() == 1 ? list : writer.reshape(list, node.shape()));
  }

  Compacts operator()(const Iota& op) const {
    const Expr& value = op.map.source.front();
    Shape shape;
    for (int axis = 0; axis < node.type().rank(); ++axis) {
      if (value.depends_on(axis) || !shape.empty()) {
        shape.push_back(value.depends_on(axis) ? node.shape()[axis] : 1);
      }
    }
    return {{writer.evaluate(value, node.type().rank()), shape}};
  }

  Compacts operator()(const View& op) const {
    return {write_view(writer, op, {whole(0), shape_of(0)})};
  }

  Compacts operator()(const Cast& op) const {
    return {{writer.cast(operands[0].tensor, op.to), operands[0].shape}};
  }

  Compacts operator()(const Elementwise& op) const {
    OnnxTensors tensors;
    Shape shape;
    for (const auto& [tensor, own] : operands) {
      tensors.push_back(tensor);
      shape.insert(shape.begin(), std::max(count_of(own) - count_of(shape), 0), 1);
      for (int back = 1; back <= count_of(own); ++back) {
        Expr& extent = shape.end()[-back];
        const Expr& full = node.shape().end()[-back];
        if (own.end()[-back] != 1 && extent != full) {
          extent = own.end()[-back] == full ? full : -1;
        }
      }
    }
    return {{write_function(writer, op.function, tensors), shape}};
  }

  Compacts operator()(const Concat& op) const {
    OnnxTensors parts;
    for (int number = 0; number < count_of(operands); ++number) {
      parts.push_back(whole(number));
    }
    return result(writer.add("Concat", parts, {{"axis", op.axis}}));
  }

  Compacts operator()(const Gather& op) const {
    const Expr& extent = shape_of(0)[op.axis];
    const std::optional<Tensor> known = constant_value(node.operands[1]);
    const auto is_inside = [&](int64_t place) { return place >= 0 && place < extent.bounds().low; };
    if (known && std::ranges::all_of(known->to_vector<int64_t>(), is_inside)) {
      return result(writer.add("Gather", {whole(0), as_i64(1)}, {{"axis", op.axis}}));
    }
    return result(writer.gather_or({whole(0), shape_of(0)}, op.axis, as_i64(1),
                                   is_within(as_i64(1), extent), 0));
  }

  /// Applies an op with windows to the first operand, which it gets channels-first. Padding that
  /// the op cannot take, because it crops, is not known or is not below `limits`, is done before.
  OnnxTensor windowed(const std::string& op, OnnxTensors inputs, const AxisRoles& roles,
                      const Window& window, const Shape& limits, double fill,
                      OnnxAttributes attributes) const {
    const AxisOrder order = onnx_order(roles, 'N', 'C');
    Extents pads;
    std::array<Shape, 2> ahead{Shape(2), Shape(2)};
    for (const int side : {0, 1}) {
      for (std::size_t axis = 0; axis < limits.size(); ++axis) {
        const Expr& amount = (side == 0 ? window.before : window.after)[axis];
        const bool fits = amount.is_constant() && amount.constant() >= 0 &&
                          provably_nonnegative(limits[axis] - 1 - amount);
        pads.push_back(fits ? amount.constant() : 0);
        ahead.at(side).push_back(amount - pads.back());
      }
    }
    inputs[0] = writer.pad(writer.transpose(inputs[0], order), ahead[0], ahead[1], fill);
    attributes.insert(
        attributes.end(),
        {{"strides", window.strides}, {"dilations", window.dilations}, {"pads", pads}});
    return writer.transpose(writer.add(op, inputs, attributes), inverse_of(order));
  }

  Compacts operator()(const Conv& op) const {
    if (!is_real(node.type().element)) {
      throw error("ONNX has no convolution of {}", node.type().element);
    }
    const OnnxTensor filter = writer.transpose(carried(1), onnx_order(op.filter_axes, 'O', 'I'));
    const Shape limits(op.window.strides.size(), std::numeric_limits<int>::max());
    return result(windowed("Conv", {carried(0), filter}, op.image_axes, op.window, limits, 0,
                           {{"group", op.groups}}));
  }

  Compacts operator()(const Pool& op) const {
    const DataType type = node.type().element;
    const bool adds = op.combine == F::add;
    if ((!adds && op.combine != F::max) || (!is_real(type) && (adds || size_of(type) > 4))) {
      throw error("ONNX cannot pool {} with {}", type, name_of(op.combine));
    }
    const DataType exact = size_of(type) <= 2 ? DataType::f32 : DataType::f64;
    const OnnxTensor image = is_real(type) ? carried(0) : writer.cast(whole(0), exact);
    OnnxAttributes attributes{{"kernel_shape", op.sizes}};
    if (adds) {
      attributes.push_back({"count_include_pad", 1});
    }
    const OnnxTensor pooled =
        windowed(adds ? "AveragePool" : "MaxPool", {image}, op.image_axes, op.window,
                 to_shape(op.sizes), identity_of(op.combine, type), attributes);
    const auto count = static_cast<double>(product(op.sizes));
    return result(adds && count > 1 ? writer.add("Mul", {pooled, writer.scalar(image.type, count)})
                                    : pooled);
  }

  Compacts operator()(const MatMul& /*op*/) const {
    return result(writer.add("MatMul", {carried(0), carried(1)}));
  }

  Compacts operator()(const Reduce& op) const {
    static const std::map<F, std::string> ops{{F::add, "ReduceSum"},
                                              {F::mul, "ReduceProd"},
                                              {F::min, "ReduceMin"},
                                              {F::max, "ReduceMax"}};
    const auto reduced = [&](F combine, const OnnxTensor& terms) {
      return writer.add(ops.at(combine), {terms, writer.list({op.axes.begin(), op.axes.end()})},
                        {{"noop_with_empty_axes", 1}});
    };
    // The maximum of no truth values is the lowest integer.
    const auto is_positive = [&](const OnnxTensor& total) {
      return writer.test("Greater", {total, writer.scalar(total.type, 0)});
    };
    const DataType type = node.type().element;
    const bool compares = op.combine == F::min || op.combine == F::max;
    const OnnxTensor total =
        reduced(numeric(op.combine), type == DataType::u64 && !compares ? as_i64(0) : carried(0));
    if (!compares || !is_real(type)) {
      return result(type == DataType::boolean ? is_positive(total) : total);
    }
    // ONNX leaves open whether NaN wins.
    const OnnxTensor marks = writer.cast(writer.test("IsNaN", {carried(0)}), DataType::i32);
    return result(
        writer.where(is_positive(reduced(F::max, marks)), writer.scalar(total.type, NAN), total));
  }

  Compacts operator()(const Normalize& op) const {
    if (op.kind != NormalizeKind::standardize) {
      return result(writer.add(op.kind == NormalizeKind::softmax ? "Softmax" : "LogSoftmax",
                               {carried(0)}, {{"axis", op.axis}}));
    }
    AxisOrder order = first_integers(node.type().rank());
    std::swap(order[op.axis], order.back());
    const OnnxTensor lines = writer.transpose(carried(0), order);
    const OnnxTensor ones =
        writer.expand({writer.scalar(lines.type, 1), {}}, {node.shape()[op.axis]});
    return result(writer.transpose(
        writer.add("LayerNormalization", {lines, ones}, {{"epsilon", op.epsilon}}), order));
  }

  Compacts operator()(const Scan& op) const {
    if (op.combine == F::add) {
      return result(writer.add("CumSum", {carried(0), writer.evaluate(op.axis)}));
    }
    const DataType type = node.type().element;
    Shape slice = node.shape();
    slice.erase(slice.begin() + op.axis);
    onnx::GraphMessage graph;
    OnnxWriter body(writer.model(), graph, &writer);
    const OnnxTensor before = body.add_input({type, slice});
    const OnnxTensor total =
        write_function(body, op.combine, {before, body.add_input({type, slice})});
    body.add_output(total, slice);
    body.add_output(total, slice);
    // One more step, since runtimes refuse a scan that has none.
    const double identity = identity_of(op.combine, type);
    Shape after(node.shape().size());
    after[op.axis] = 1;
    const OnnxTensors inputs{writer.expand({writer.scalar(type, identity), {}}, slice),
                             writer.pad(whole(0), Shape(after.size()), after, identity)};
    const OnnxTensors totals = writer.add_all({type, type}, "Scan", inputs,
                                              {{"body", &graph},
                                               {"num_scan_inputs", 1},
                                               {"scan_input_axes", Extents{op.axis}},
                                               {"scan_output_axes", Extents{op.axis}}});
    return result(writer.slice(totals.back(), op.axis, 0, -1));
  }

  Compacts operator()(const Sort& op) const {
    OnnxTensor keys = carried(0);
    if (is_real(keys.type)) {
      keys = writer.where(writer.test("IsNaN", {keys}), writer.scalar(keys.type, HUGE_VAL), keys);
    }
    return result(writer
                      .add_all({keys.type, DataType::i64}, "TopK", {keys, writer.list({op.count})},
                               {{"axis", op.axis}, {"largest", op.descending ? 1 : 0}})
                      .back());
  }

  /// Updates that do not count go to a further row, which is then dropped.
  Compacts operator()(const Scatter& op) const {
    const Expr& count = node.shape()[1];
    const OnnxTensor rows = as_i64(1);
    OnnxTensor counts = is_within(rows, count);
    const bool replaces = op.combine == Scatter::replace;
    if (replaces) {
      // ONNX leaves open which of several updates to a row wins. They lie side by side.
      const OnnxTensor next =
          writer.slice(writer.pad(rows, {0, 0}, {0, 1}, -1), 1, 1, shape_of(1)[1] + 1);
      counts = writer.test("And", {counts, write_function(writer, F::not_equal, {rows, next})});
    }
    const OnnxTensor targets =
        writer.unsqueeze(writer.where(counts, rows, writer.evaluate(count)), {2});
    const auto wide = [&](int number) {
      return writer.cast(whole(number), carrier_type(compute_type(node.type().element)));
    };
    const OnnxTensor updated =
        writer.add("ScatterElements",
                   {writer.pad(wide(0), Shape(3), {0, 1, 0}, 0),
                    writer.expand({targets, {}}, shape_of(2)), wide(2)},
                   {{"axis", 1},
                    {"reduction", std::string(replaces ? "none" : name_of(numeric(op.combine)))}});
    return result(writer.slice(updated, 1, 0, -1));
  }

  /// ONNX lists the chosen boxes of all problems one after another.
  Compacts operator()(const Suppress& op) const {
    if (op.gives_scores || !is_hard(node.operands[2])) {
      throw error("ONNX has no soft non-maximum suppression");
    }
    const Expr& problems = shape_of(0)[0];
    const Expr sharers = problems / shape_of(1)[0];
    const OnnxTensor rule = writer.reshape(operands[2].tensor, {3});
    const OnnxTensors inputs{
        whole(1), writer.reshape(whole(0), {shape_of(1)[0], sharers, shape_of(0)[1]}),
        writer.list({op.limit}), writer.slice(rule, 0, 0, 1), writer.slice(rule, 0, 1, 2)};
    const OnnxTensor chosen = writer.add_all({DataType::i64}, "NonMaxSuppression", inputs).front();
    const auto column = [&](int number) {
      return writer.add("Gather", {chosen, writer.evaluate(number)}, {{"axis", 1}});
    };
    const OnnxTensor owners =
        writer.add("Add", {writer.add("Mul", {column(0), writer.evaluate(sharers)}), column(1)});
    const OnnxTensor ones =
        writer.add("Expand", {writer.evaluate(1), writer.add("Shape", {owners})});
    const OnnxTensor counts = writer.unsqueeze(
        writer.add("ScatterElements",
                   {writer.expand({writer.evaluate(0), {}}, {problems}), owners, ones},
                   {{"reduction", "add"}}),
        {1});
    const OnnxTensor starts =
        writer.add("CumSum", {counts, writer.evaluate(0)}, {{"exclusive", 1}});
    const OnnxTensor ranks = writer.evaluate(Expr::index(0, op.limit), 1);
    // The position -1 names the -1 that follows the list.
    const OnnxTensor places = writer.where(writer.test("Less", {ranks, counts}),
                                           writer.add("Add", {starts, ranks}), writer.evaluate(-1));
    return result(writer.add("Gather", {writer.pad(column(2), {0}, {1}, -1), places}));
  }

  Compacts operator()(const Extent& op) const {
    OnnxTensor count = as_i64(0);
    if (op.bound != Extent::unbounded) {
      count = writer.add("Min", {count, writer.evaluate(op.bound)});
    }
    count = writer.add("Max", {count, writer.evaluate(0)});
    writer.define(op.symbol, count);
    return result(count);
  }

  Compacts operator()(const Update& /*op*/) const {
    const OnnxTensor slots = writer.evaluate(Expr::index(0, node.shape()[0]), node.type().rank());
    return result(
        writer.where(writer.test("Equal", {slots, as_i64(1)}), operands[2].tensor, whole(0)));
  }

  static void add_outputs(OnnxWriter& inner, const Compacts& results, const Values& like) {
    for (std::size_t number = 0; number < results.size(); ++number) {
      inner.add_output(inner.expand(results[number], like[number].shape()), like[number].shape());
    }
  }

  Compacts operator()(const If& op) const {
    const std::string source = writer.model().source;
    const auto branch = [&](const Graph& graph) {
      onnx::GraphMessage message;
      OnnxWriter inner(writer.model(), message, &writer);
      add_outputs(inner, write_graph(inner, graph, {operands.begin() + 1, operands.end()}),
                  graph.output_values());
      return message;
    };
    const onnx::GraphMessage then_branch = branch(*op.then_branch);
    const onnx::GraphMessage else_branch = branch(*op.else_branch);
    writer.model().source = source;
    std::vector<DataType> types;
    for (const TensorType& type : node.results) {
      types.push_back(type.element);
    }
    Compacts results;
    for (const OnnxTensor& tensor :
         writer.add_all(types, "If", {whole(0)},
                        {{"then_branch", &then_branch}, {"else_branch", &else_branch}})) {
      results.push_back({tensor, node.results[results.size()].shape});
    }
    return results;
  }

  /// The condition is written twice: before the loop, and at the end of its body. The body reads
  /// the invariants from outside.
  Compacts operator()(const Loop& op) const {
    const std::string source = writer.model().source;
    const std::vector<bool> invariant = invariants_of(op);
    if (!std::ranges::contains(invariant, false)) {
      return operands;
    }
    onnx::GraphMessage graph;
    OnnxWriter body(writer.model(), graph, &writer);
    body.add_input({DataType::i64});
    body.add_input({DataType::boolean});
    OnnxTensors inputs{{}, write_graph(writer, *op.condition, operands).front().tensor};
    std::vector<DataType> types;
    Compacts state = operands;
    for (int number = 0; number < count_of(state); ++number) {
      if (!invariant[number]) {
        inputs.push_back(whole(number));
        types.push_back(inputs.back().type);
        state[number] = {body.add_input(node.results[number]), shape_of(number)};
      }
    }
    const Compacts next = write_graph(body, *op.body, state);
    body.add_output(write_graph(body, *op.condition, next).front().tensor, {});
    for (int number = 0; number < count_of(state); ++number) {
      if (!invariant[number]) {
        add_outputs(body, {next[number]}, {node.operands[number]});
      }
    }
    writer.model().source = source;
    const OnnxTensors last = writer.add_all(types, "Loop", inputs, {{"body", &graph}});
    auto tensor = last.begin();
    for (std::size_t number = 0; number < state.size(); ++number) {
      state[number].tensor = invariant[number] ? state[number].tensor : *tensor++;
    }
    return state;
  }

  Compacts operator()(const Plugin& op) const {
    throw error("the plugin {} is code of its own, which ONNX cannot hold",
                op.instance->spec().name);
  }

  Compacts operator()(const Input& /*op*/) const { fail_invariant("inputs have their arguments"); }
};

/// ONNX has no assertions, so a requirement on the data is a gather that is out of range if it
/// fails, named by its message. Those on the inputs' shapes are left to the ops that need them.
OnnxTensor with_requirements(OnnxWriter& writer, const Graph& graph, const OnnxTensor& result) {
  Symbols from_data;
  for (const auto& node : graph.nodes()) {
    if (const auto* const extent = node->as<Extent>()) {
      from_data.insert(extent->symbol);
    }
  }
  const std::string source = writer.model().source;
  std::set<Expr> checked;
  OnnxTensors zeros;
  for (const auto& [zero, failure] : graph.requirements()) {
    Symbols symbols;
    collect_symbols(zero, symbols);
    const auto is_from_data = [&](const std::string& name) { return from_data.contains(name); };
    if (std::ranges::any_of(symbols, is_from_data) && checked.insert(zero).second) {
      const OnnxTensor place = writer.add("Abs", {writer.evaluate(zero)});
      const OnnxTensor table = writer.list({0});
      writer.model().source = failure.substr(0, failure.find('\n'));
      zeros.push_back(writer.add("Gather", {table, place}));
      writer.model().source = source;
    }
  }
  if (zeros.empty()) {
    return result;
  }
  OnnxTensor shape = writer.add_all({DataType::i64}, "Shape", {result}).front();
  for (const OnnxTensor& zero : zeros) {
    shape = writer.add("Add", {shape, zero});
  }
  return writer.add("Reshape", {result, shape}, {{"allowzero", 1}});
}

}  // namespace

Compacts write_graph(OnnxWriter& writer, const Graph& graph, const Compacts& arguments) {
  std::unordered_map<const Node*, Compacts> results;
  const auto look_up = [&](const Values& values) {
    Compacts found;
    for (const Value value : values) {
      found.push_back(results.at(value.node)[value.port]);
    }
    return found;
  };
  for (const Requirement& requirement : graph.requirements()) {
    writer.assume(requirement);
  }
  auto argument = arguments.begin();
  for (const auto& node : graph.nodes()) {
    if (node->as<Input>() != nullptr) {
      results[node.get()] = {*argument++};
      continue;
    }
    if (!node->sources.empty()) {
      writer.model().source = node->sources.front();
    }
    const Compacts operands = look_up(node->operands);
    results[node.get()] = located(describe(node->sources), [&] {
      return std::visit(NodeWriter{writer, *node, operands}, node->op);
    });
  }
  Compacts outputs = look_up(graph.output_values());
  if (!outputs.empty()) {
    outputs.front().tensor = with_requirements(writer, graph, outputs.front().tensor);
  }
  return outputs;
}

}  // namespace tenon
