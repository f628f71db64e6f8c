// ONNX's ops that carry a state along an axis: the recurrent layers, and LogCumSumExp.
#include <algorithm>
#include <cctype>
#include <cmath>

#include "compose/control.h"
#include "compose/indexing.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"
#include "import/onnx/common.h"

namespace tenon {
namespace {

using F = ScalarFunction;
using Activation = std::function<Formula(Formula)>;

struct ActivationKind {
  /// The defaults of its alpha and its beta, for as many of them as it takes.
  std::vector<double> parameters;
  Formula (*apply)(Formula x, double alpha, double beta);
};

ActivationKind activation_named(std::string name) {
  static const std::map<std::string, ActivationKind> kinds{
      {"affine", {{1, 0}, [](Formula x, double alpha, double beta) { return x * alpha + beta; }}},
      {"elu", {{1}, [](Formula x, double alpha, double) { return elu(x, alpha); }}},
      {"hardsigmoid", {{0.2, 0.5}, hard_sigmoid}},
      {"leakyrelu", {{0.01}, [](Formula x, double alpha, double) { return leaky_relu(x, alpha); }}},
      {"relu", {{}, [](Formula x, double, double) { return relu(x); }}},
      {"scaledtanh",
       {{1, 1},
        [](Formula x, double alpha, double beta) { return (x * beta).call(F::tanh) * alpha; }}},
      {"sigmoid", {{}, [](Formula x, double, double) { return x.call(F::sigmoid); }}},
      {"softplus", {{}, [](Formula x, double, double) { return softplus(x); }}},
      {"softsign", {{}, [](Formula x, double, double) { return softsign(x); }}},
      {"tanh", {{}, [](Formula x, double, double) { return x.call(F::tanh); }}},
      {"thresholdedrelu",
       {{1}, [](Formula x, double alpha, double) { return thresholded_relu(x, alpha); }}},
  };
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  if (!kinds.contains(name)) {
    throw error("there is no activation '{}'", name);
  }
  return kinds.at(name);
}

/// Those of all directions. Each takes the next alpha and the next beta, if it has a use for them.
std::vector<Activation> read_activations(const NodeReader& node,
                                         const std::vector<std::string>& defaults, int directions) {
  std::vector<std::string> names = defaults;
  names.insert(names.end(), defaults.begin(), directions == 2 ? defaults.end() : defaults.begin());
  const std::size_t count = names.size();
  names = node.attribute_or("activations", names);
  if (names.size() < count) {
    throw error("expected {} activations, found {}", count, names);
  }
  std::array listed{node.attribute_or<std::vector<double>>("activation_alpha", {}),
                    node.attribute_or<std::vector<double>>("activation_beta", {})};
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    const ActivationKind kind = activation_named(name);
    std::array<double, 2> values{};
    for (std::size_t number = 0; number < kind.parameters.size(); ++number) {
      std::vector<double>& rest = listed.at(number);
      values.at(number) = rest.empty() ? kind.parameters[number] : rest.front();
      rest.erase(rest.begin(), rest.begin() + (rest.empty() ? 0 : 1));
    }
    activations.emplace_back(
        [apply = kind.apply, values](Formula x) { return apply(x, values[0], values[1]); });
  }
  return activations;
}

/// What one step of one direction works with. Gates lie side by side on the last axis.
struct Cell {
  const NodeReader& node;
  Closure& body;
  std::span<const Activation> activations;
  Expr width;
  /// These three belong to the graph around the loop.
  Value recurrence;
  Value recurrent_bias;
  std::optional<Value> peepholes;

  Formula gates(Value all, int first, int count = 1) const {
    return {body.builder(),
            slice(body.builder(), all, all.rank() - 1, {width * first, width * count})};
  }

  /// The state's share of some gates.
  Formula recur(Value hidden, int first, int count) const {
    const Value weights = gates(body.capture(recurrence), first, count);
    return Formula(body.builder(), matmul(body.builder(), hidden, weights)) +
           gates(body.capture(recurrent_bias), first, count);
  }

  Formula activate(int number, Formula sum) const {
    const double limit = node.attribute_or("clip", 0.0);
    return activations[number](limit > 0 ? clamp(sum, -limit, limit) : sum);
  }
};

Values plain_step(const Cell& cell, Formula input, const Values& state) {
  return {cell.activate(0, input + cell.recur(state[0], 0, 1))};
}

Values gru_step(const Cell& cell, Formula input, const Values& state) {
  const bool resets_last = cell.node.flag("linear_before_reset");
  const Formula recurrent = cell.recur(state[0], 0, resets_last ? 3 : 2);
  const Formula update = cell.activate(0, cell.gates(input, 0) + cell.gates(recurrent, 0));
  const Formula reset = cell.activate(0, cell.gates(input, 1) + cell.gates(recurrent, 1));
  const Formula kept =
      resets_last ? reset * cell.gates(recurrent, 2) : cell.recur(reset * state[0], 2, 1);
  const Formula candidate = cell.activate(1, cell.gates(input, 2) + kept);
  return {(update.number(1) - update) * candidate + update * state[0]};
}

Values lstm_step(const Cell& cell, Formula input, const Values& state) {
  const Formula sums = input + cell.recur(state[0], 0, 4);
  const auto gate = [&](int number, Value memory) {
    const Formula sum = cell.gates(sums, number);
    return cell.activate(
        0, cell.peepholes ? sum + cell.gates(cell.body.capture(*cell.peepholes), number) * memory
                          : sum);
  };
  const Formula admit = gate(0, state[1]);
  const Formula keep = cell.node.flag("input_forget") ? admit.number(1) - admit : gate(2, state[1]);
  const Formula memory = keep * state[1] + admit * cell.activate(1, cell.gates(sums, 3));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

struct CellKind {
  int gate_count;
  int state_count;
  std::vector<std::string> activations;
  /// The next state, whose first part is the step's output.
  Values (*step)(const Cell& cell, Formula input, const Values& state);
};

class RecurrentLayer {
 public:
  RecurrentLayer(Builder& builder, const NodeReader& node, const CellKind& kind)
      : builder_(builder),
        node_(node),
        kind_(kind),
        batch_first_(node.flag("layout")),
        direction_(read_choice(node, "direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        activations_(read_activations(node, kind.activations, directions_)) {
    if (node.input(0).rank() != 3 || node.input(2).rank() != 3) {
      throw error("expected a sequence and weights with 3 axes, found {} and {}", node.input(0),
                  node.input(2));
    }
    sequence_ = move_axis(builder, node.input(0), batch_first_ ? 1 : 0, 0);
    width_ = node.input(2).shape()[2];
  }

  /// The outputs of all steps, and then the parts of the last state.
  Values run() {
    std::vector<Values> parts(1 + kind_.state_count);
    for (int direction = 0; direction < directions_; ++direction) {
      auto part = parts.begin();
      for (const Value result : run_direction(direction)) {
        part++->push_back(unsqueeze(builder_, result, {-3}));
      }
    }
    Values results;
    for (const Values& part : parts) {
      const Value joined = concatenate(builder_, part, -3);
      results.push_back(batch_first_ ? move_axis(builder_, joined, -2, 0) : joined);
    }
    return results;
  }

 private:
  /// One direction's share of an input, which is zero if it is left out.
  Value share_of(int input, int direction, const Shape& shape, int direction_axis = 0) {
    if (!node_.has_input(input)) {
      return broadcast_to(builder_, builder_.scalar(sequence_.element(), 0), shape);
    }
    TensorType expected{sequence_.element(), shape};
    expected.shape.insert(expected.shape.begin() + direction_axis, directions_);
    const Value all = conformed(builder_, node_.input(input), expected, [&] {
      return error("input {} is {}; expected {}", input, node_.input(input), expected);
    });
    return squeeze(builder_, slice(builder_, all, direction_axis, {direction, 1}),
                   {direction_axis});
  }

  Value in_order(Value steps, bool backward) {
    if (!backward) {
      return steps;
    }
    return node_.has_input(4) ? reverse_sequences(builder_, steps, node_.input(4), 0, 1)
                              : reversed(builder_, steps, 0);
  }

  Values run_direction(int direction) {
    const bool backward = direction == 1 || direction_ == "reverse";
    const Shape& shape = sequence_.shape();
    const Expr gates = width_ * kind_.gate_count;
    const Value weights = swap_last_axes(builder_, share_of(1, direction, {gates, shape[2]}));
    const Value recurrence = swap_last_axes(builder_, share_of(2, direction, {gates, width_}));
    const Values biases = split(builder_, share_of(3, direction, {2 * gates}), 0, {gates, gates});
    const std::optional<Value> peepholes =
        node_.has_input(7) ? std::optional(share_of(7, direction, {3 * width_})) : std::nullopt;
    const Value inputs =
        Formula(builder_, matmul(builder_, in_order(sequence_, backward), weights)) + biases[0];
    const Value zero = builder_.scalar(sequence_.element(), 0);
    Recurrence initial{.outputs{broadcast_to(builder_, zero, {shape[0], shape[1], width_})}};
    for (int part = 0; part < kind_.state_count; ++part) {
      initial.state.push_back(
          share_of(5 + part, direction, {shape[1], width_}, batch_first_ ? 1 : 0));
    }
    std::optional<Formula> lengths;
    if (node_.has_input(4)) {
      lengths.emplace(builder_,
                      along_axis(builder_, node_[4].as(DataType::i64), initial.state[0], 0));
    }
    const auto add_step = [&](Closure& body, Value step, const Values& state) {
      Builder& inner = body.builder();
      const std::span own = std::span(activations_).subspan(direction * kind_.activations.size());
      const Cell cell{node_, body, own, width_, recurrence, biases[1], peepholes};
      Values next = kind_.step(cell, {inner, read_slice(inner, body.capture(inputs), step)}, state);
      Value output = next.front();
      if (lengths) {
        const Formula goes_on = Formula(inner, step) < body.capture(*lengths);
        output = where(goes_on, output, body.capture(zero));
        for (std::size_t part = 0; part < next.size(); ++part) {
          next[part] = where(goes_on, next[part], state[part]);
        }
      }
      return Recurrence{next, {output}};
    };
    const auto [state, outputs] =
        recur(builder_, dimension_value(builder_, shape[0]), initial, add_step);
    Values results{in_order(outputs.front(), backward)};
    for (const Value part : state) {
      // As in ONNX Runtime, an empty sequence leaves zeros.
      results.push_back(lengths ? where(*lengths < 1.0, zero, part) : part);
    }
    return results;
  }

  Builder& builder_;
  const NodeReader& node_;
  const CellKind& kind_;
  bool batch_first_;
  std::string direction_;
  int directions_;
  std::vector<Activation> activations_;
  /// As [steps, batch, features].
  Value sequence_;
  Expr width_;
};

Importer recurrent(const CellKind& kind) {
  return [kind](Builder& builder, const NodeReader& node) {
    return RecurrentLayer(builder, node, kind).run();
  };
}

/// A step at a time, since no one shift keeps all the sums within range.
Value import_log_cumulative_sum_exp(Builder& builder, const NodeReader& node) {
  const int axis = read_axis(node, 0);
  const Formula terms(builder, move_axis(builder, widened(node[0]), axis, 0));
  const Recurrence initial{{broadcast_to(builder, terms.number(-HUGE_VAL), slice_shape(terms))},
                           {broadcast_to(builder, terms.number(0), terms.shape())}};
  const auto add_step = [&](Closure& body, Value step, const Values& state) {
    const Formula term(body.builder(), read_slice(body.builder(), body.capture(terms), step));
    // Equal infinities have no difference.
    const Formula gap =
        where(term.call(F::equal, state[0]), term.number(0), (term - state[0]).call(F::abs));
    const Value total = term.call(F::max, state[0]) + gap.call(F::neg).call(F::exp).call(F::log1p);
    return Recurrence{{total}, {total}};
  };
  const Value steps = dimension_value(builder, terms.shape().front());
  const Value totals = recur(builder, steps, initial, add_step).outputs.front();
  return move_axis(builder, cast(builder, totals, node[0].element()), 0, axis);
}

}  // namespace

ImporterTable onnx_recurrent_importers() {
  return {
      {"GRU", recurrent({3, 1, {"Sigmoid", "Tanh"}, gru_step})},
      {"LSTM", recurrent({4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step})},
      {"LogCumSumExp", import_log_cumulative_sum_exp},
      {"RNN", recurrent({1, 1, {"Tanh"}, plain_step})},
  };
}

}  // namespace tenon
