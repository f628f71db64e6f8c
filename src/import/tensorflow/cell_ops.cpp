// TensorFlow's fused recurrent cells.
#include "compose/control.h"
#include "compose/views.h"
#include "import/importers.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// The affine map of an input beside a state, cut into `count` equal gates.
std::vector<Formula> gates(Builder& builder, Value input, Value state, Value weights, Value bias,
                           int count) {
  const Formula product(builder, matmul(builder, concatenate(builder, {input, state}, 1), weights));
  const Value sums = product + bias;
  const int axis = normalize_axis(1, sums.rank());
  std::vector<Formula> parts;
  for (const Value part : split(builder, sums, axis, Shape(count, sums.shape()[axis] / count))) {
    parts.emplace_back(builder, part);
  }
  return parts;
}

/// The first versions of the ops and the second differ in these.
struct LstmVersion {
  /// Whether the forget gate comes before the candidate in the weights.
  bool forgets_second;
  double forget_bias;
  double cell_clip;
};

constexpr LstmVersion first_lstm{.forgets_second = false, .forget_bias = 1, .cell_clip = 3};
constexpr LstmVersion second_lstm{.forgets_second = true, .forget_bias = 0, .cell_clip = 0};

/// The operands are those of LSTMBlockCell: input, state, output, weights, three peepholes and
/// bias.
Values lstm_step(Builder& builder, const NodeReader& node, const Values& operands,
                 const LstmVersion& version) {
  std::vector<Formula> sums = gates(builder, operands[0], operands[2], operands[3], operands[7], 4);
  if (version.forgets_second) {
    std::swap(sums[1], sums[2]);
  }
  const auto gate = [&](Formula sum, Formula state, int peephole) {
    return (node.flag("use_peephole") ? sum + state * operands[peephole] : sum).call(F::sigmoid);
  };
  const Formula last_state(builder, operands[1]);
  const Formula input_gate = gate(sums[0], last_state, 4);
  const Formula candidate = sums[1].call(F::tanh);
  const Formula forget_gate =
      gate(sums[2] + node.attribute_or("forget_bias", version.forget_bias), last_state, 5);
  const Formula unclipped = candidate * input_gate + last_state * forget_gate;
  const double limit = node.attribute_or("cell_clip", version.cell_clip);
  const Formula state = limit > 0 ? clamp(unclipped, -limit, limit) : unclipped;
  const Formula output_gate = gate(sums[3], state, 6);
  const Formula squashed = state.call(F::tanh);
  return {input_gate, state, forget_gate, output_gate, candidate, squashed, squashed * output_gate};
}

Values import_lstm_cell(Builder& builder, const NodeReader& node) {
  return lstm_step(builder, node, node.inputs(0, 8), first_lstm);
}

/// A loop over the cell. Its inputs are the number of steps, and then the cell's.
Importer block_lstm(const LstmVersion& version) {
  return [version](Builder& builder, const NodeReader& node) {
    constexpr int result_count = 7;
    const Value sequence = node.input(1);
    if (sequence.rank() != 3) {
      throw error("expected a sequence with 3 axes, found {}", sequence);
    }
    const Formula length(builder, builder.dims(DataType::i64, {}, {sequence.shape().front()}));
    const Value zeros = with_slice_shape(
        builder, blank_array(builder, sequence.element(), sequence.shape().front()),
        node.input(2).shape());
    const auto add_step = [&](Closure& body, Value step, const Values& state) {
      Values operands{read_slice(body.builder(), body.capture(sequence), step), state[0], state[1]};
      for (const Value parameter : node.inputs(4, 9)) {
        operands.push_back(body.capture(parameter));
      }
      const Values results = lstm_step(body.builder(), node, operands, version);
      return Recurrence{{results[1], results.back()}, results};
    };
    const Recurrence initial{node.inputs(2, 4), Values(result_count, zeros)};
    return recur(builder, length.call(F::min, node[0]), initial, add_step).outputs;
  };
}

std::vector<Value> import_gru_cell(Builder& builder, const NodeReader& node) {
  const std::vector<Formula> sums = gates(builder, node[0], node[1], node[2], node[4], 2);
  const Formula reset = sums[0].call(F::sigmoid);
  const Formula update = sums[1].call(F::sigmoid);
  const Formula candidate =
      gates(builder, node[0], node[1] * reset, node[3], node[5], 1).front().call(F::tanh);
  return {reset, update, candidate, update * (node[1] - candidate) + candidate};
}

}  // namespace

ImporterTable tensorflow_cell_importers() {
  return {
      {"BlockLSTM", block_lstm(first_lstm)},
      {"BlockLSTMV2", block_lstm(second_lstm)},
      {"GRUBlockCell", import_gru_cell},
      {"LSTMBlockCell", import_lstm_cell},
  };
}

}  // namespace tenon
