// Joins a tile program's commonest runs of steps into one, so that they take one pass over a tile.
#include <algorithm>

#include "backends/cpu/tile_program.h"

namespace tenon::cpu {

/// Each step takes in the chain that ends at one of its operands, if nothing else reads that.
class TileProgram::ChainFinder {
 public:
  explicit ChainFinder(std::vector<Step>& steps) : steps_(steps), uses_(steps.size()) {
    for (const Step& step : steps) {
      for (const int operand : step.instruction.operands) {
        ++uses_[operand];
      }
    }
  }

  void visit(Step& step) {
    if (!is_float_function(step) || step.instruction.operands.size() != 2) {
      return;
    }
    const int left = step.instruction.operands[0];
    const int right = step.instruction.operands[1];
    if (!extend(step, left, right) && !extend(step, right, left)) {
      start(step, left, right);
    }
  }

 private:
  static bool is_float_function(const Step& step) {
    return step.instruction.kind == Instruction::Kind::apply && step.type == DataType::f32 &&
           !step.by_row;
  }

  bool is_sigmoid_of(int sigmoid, int value) const {
    const Step& step = steps_[sigmoid];
    return is_float_function(step) && step.instruction.function == ScalarFunction::sigmoid &&
           step.instruction.operands.front() == value && uses_[sigmoid] == 1;
  }

  /// What `chain` becomes if `function` of its result and `other` follows it.
  std::optional<Chain> followed(Chain chain, ScalarFunction function, int value, int other) const {
    const bool is_open = chain.end == Chain::End::none && chain.last_factors == 0;
    if (function == ScalarFunction::add && is_open && chain.addends < 2) {
      ++chain.addends;
      return chain;
    }
    if (function == ScalarFunction::mul && is_open && is_sigmoid_of(other, value)) {
      chain.end = Chain::End::swish;
      return chain;
    }
    if (function == ScalarFunction::mul && chain.last_factors < 2) {
      ++chain.last_factors;
      return chain;
    }
    const Instruction& limit = steps_[other].instruction;
    const auto bound = static_cast<float>(limit.value);
    if ((function != ScalarFunction::min && function != ScalarFunction::max) ||
        limit.kind != Instruction::Kind::constant || std::isnan(bound) ||
        chain.end == Chain::End::swish || chain.last_factors > 0) {
      return std::nullopt;
    }
    for (float* const end : {&chain.low, &chain.high}) {
      *end = function == ScalarFunction::min ? std::min(*end, bound) : std::max(*end, bound);
    }
    chain.end = Chain::End::clamp;
    return chain;
  }

  void become(Step& step, const Chain& chain, std::vector<int> operands, int other) {
    if (chain.end == Chain::End::none || chain.last_factors > 0) {
      operands.push_back(other);
    } else if (chain.end == Chain::End::swish) {
      absorb(other);
    }
    step.chain = chain;
    step.instruction.operands = std::move(operands);
  }

  std::vector<int> absorb(int number) {
    steps_[number].is_absorbed = true;
    return std::exchange(steps_[number].instruction.operands, {});
  }

  bool extend(Step& step, int value, int other) {
    const std::optional<Chain>& before = steps_[value].chain;
    const auto chain =
        before ? followed(*before, step.instruction.function, value, other) : std::nullopt;
    if (!chain ||
        uses_[value] != (chain->end == Chain::End::swish && chain->last_factors == 0 ? 2 : 1)) {
      return false;
    }
    become(step, *chain, absorb(value), other);
    return true;
  }

  void start(Step& step, int left, int right) {
    for (const auto& [value, other] : {std::pair(left, right), std::pair(right, left)}) {
      const auto chain = followed({}, step.instruction.function, value, other);
      if (chain && chain->last_factors == 0) {
        become(step, *chain, {value}, other);
        return;
      }
    }
    if (step.instruction.function == ScalarFunction::mul) {
      step.chain = Chain{.scales = true};
    }
  }

  std::vector<Step>& steps_;
  std::vector<int> uses_;
};

void TileProgram::find_chains() {
  ChainFinder finder(steps_);
  for (Step& step : steps_) {
    finder.visit(step);
  }
}

void TileProgram::find_ending() {
  using Kind = Instruction::Kind;
  const auto is = [&](int step, Kind kind) { return steps_[step].instruction.kind == kind; };
  const Step& store = steps_.back();
  const auto stores = std::ranges::count(steps_, Kind::store,
                                         [](const Step& step) { return step.instruction.kind; });
  if (stores != 1 || store.instruction.kind != Kind::store || !store.in_place ||
      store.type != DataType::f32) {
    return;
  }
  const int stored = store.instruction.operands.front();
  const Chain chain = steps_[stored].chain.value_or(Chain{});
  std::vector<int> terms =
      steps_[stored].chain ? steps_[stored].instruction.operands : std::vector{stored};
  if (terms.size() > 1 && is(terms[1], Kind::accumulator)) {
    std::swap(terms[0], terms[1]);
  }
  // The result's place holds partial sums for a while, so it cannot be an addend's too.
  const auto lies_in_memory = [&](int term) {
    return is(term, Kind::load) && steps_[term].in_place &&
           steps_[term].instruction.buffer != store.instruction.buffer;
  };
  if (chain.scales || chain.last_factors > 0 || chain.end == Chain::End::swish ||
      !is(terms[0], Kind::accumulator) ||
      !std::all_of(terms.begin() + 1, terms.end(), lies_in_memory)) {
    return;
  }
  ending_ = Ending{.addend_count = chain.addends, .low = chain.low, .high = chain.high};
  ending_steps_ = terms;
  ending_steps_.front() = count_of(steps_) - 1;
}

std::optional<Ending> TileProgram::as_ending(const Tile& tile, Addresses buffers) const {
  std::optional<Ending> ending = ending_;
  for (int number = 0; ending && number < count_of(ending_steps_); ++number) {
    const Step& access = steps_[ending_steps_[number]];
    auto* const start = reinterpret_cast<float*>(buffers[access.instruction.buffer]);
    (number == 0 ? ending->result : ending->addends.at(number - 1)) = {
        start + access.offset.at_row(tile, 0), access.offset.row_stride()};
  }
  return ending;
}

}  // namespace tenon::cpu
