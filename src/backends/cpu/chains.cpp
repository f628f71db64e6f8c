// Joins a tile program's commonest runs of steps into one, so that they take one pass over a tile.
#include <algorithm>

#include "backends/cpu/tile_program.h"

namespace tenon::cpu {

/// Each step takes in the chain that ends at one of its operands, if nothing else reads that.
class TileProgram::ChainFinder {
 public:
  ChainFinder(const Simd& simd, std::vector<Step>& steps)
      : simd_(simd), steps_(steps), uses_(steps.size()) {
    for (const Step& step : steps) {
      for (const int operand : step.instruction.operands) {
        ++uses_[operand];
      }
    }
  }

  /// Before any other chain is found, since those would take parts of it.
  void find_gelu(Step& step) {
    Factors outer;
    if (!is_float_function(step) || !expand(step, outer) || outer.values.size() != 2) {
      return;
    }
    for (const int side : {0, 1}) {
      const int value = outer.values[side];
      Factors whole = outer;
      const std::optional<Factors> inner = argument_of_erfc(outer.values[1 - side], whole);
      if (!inner || inner->values != std::vector{value} || !std::isnormal(inner->constant) ||
          !std::isnormal(whole.constant)) {
        continue;
      }
      whole.steps.insert(whole.steps.end(), inner->steps.begin(), inner->steps.end());
      for (const int part : whole.steps) {
        absorb(part);
      }
      --uses_[value];
      step.chain = Chain{.end = Chain::End::gelu, .slope = inner->constant, .gain = whole.constant};
      step.instruction.operands = {value};
      return;
    }
  }

  void visit(Step& step) {
    if (step.is_selection()) {
      take_comparison(step);
      return;
    }
    if (step.chain) {
      take_start(step);
      return;
    }
    if (!is_float_function(step) || step.instruction.operands.size() != 2) {
      return;
    }
    const int left = step.instruction.operands[0];
    const int right = step.instruction.operands[1];
    const std::optional<Link> on_left = link_onto(step, left, right);
    const std::optional<Link> on_right = link_onto(step, right, left);
    // A gate could also take the value that it gates as one more factor, but in a pass of its own.
    if (on_right && (!on_left || on_right->other == Link::Other::function_of_value)) {
      become(step, *on_right, absorb(right), left);
    } else if (on_left) {
      become(step, *on_left, absorb(left), right);
    } else {
      start(step, left, right);
    }
  }

 private:
  static bool is_float_function(const Step& step) {
    return step.instruction.kind == Instruction::Kind::apply && step.type == DataType::f32 &&
           !step.by_row;
  }

  /// Packing truth values into bytes and out again takes longer than comparing and selecting.
  void take_comparison(Step& selection) {
    std::vector<int>& operands = selection.instruction.operands;
    const Step& test = steps_[operands.front()];
    if (test.instruction.kind != Instruction::Kind::apply || test.by_row ||
        uses_[operands.front()] != 1 || size_of(selection.type) != sizeof(float) ||
        steps_[test.instruction.operands.front()].type != DataType::f32) {
      return;
    }
    if (const PlaneLoop loop = simd_.choice_loop(test.instruction.function)) {
      selection.function = PlaneFunction(loop);
      selection.instruction.function = test.instruction.function;
      const std::vector<int> compared = absorb(operands.front());
      operands = {compared[0], compared[1], operands[1], operands[2]};
    }
  }

  /// A product taken apart, and the steps that only serve to make it.
  struct Factors {
    float constant = 1;
    std::vector<int> values;
    std::vector<int> steps;
  };

  /// Adds the factors of a step, and returns whether it is a product at all.
  bool expand(const Step& step, Factors& factors) const {
    const std::vector<int>& operands = step.instruction.operands;
    const ScalarFunction function = step.instruction.function;
    const std::optional<float> divisor =
        function == ScalarFunction::div ? constant_at(operands[1]) : std::nullopt;
    if (step.chain || step.is_absorbed ||
        (function != ScalarFunction::mul && function != ScalarFunction::neg && !divisor)) {
      return false;
    }
    factors.constant /= function == ScalarFunction::neg ? -1 : divisor.value_or(1);
    collect(operands[0], factors);
    if (function == ScalarFunction::mul) {
      collect(operands[1], factors);
    }
    return true;
  }

  void collect(int number, Factors& factors) const {
    const Step& step = steps_[number];
    if (const std::optional<float> constant = constant_at(number)) {
      factors.constant *= *constant;
    } else if (uses_[number] == 1 && is_float_function(step) && expand(step, factors)) {
      factors.steps.push_back(number);
    } else {
      factors.values.push_back(number);
    }
  }

  /// If a step is a multiple of an erfc, adds that multiple and the steps on the way to `whole`.
  /// `1 + erf(x)` is `erfc(-x)`.
  std::optional<Factors> argument_of_erfc(int number, Factors& whole) const {
    Factors argument;
    whole.steps.push_back(number);
    if (const Instruction* const erfc = sole(number, ScalarFunction::erfc)) {
      collect(erfc->operands[0], argument);
      return argument;
    }
    const Instruction* const sum = sole(number, ScalarFunction::add);
    for (int side = 0; sum != nullptr && side < 2; ++side) {
      Factors term;
      collect(sum->operands[side], term);
      const Instruction* const erf =
          term.values.size() == 1 ? sole(term.values[0], ScalarFunction::erf) : nullptr;
      if (erf != nullptr && constant_at(sum->operands[1 - side]) == term.constant) {
        whole.constant *= term.constant;
        argument = {.constant = -1, .steps = term.steps};
        argument.steps.push_back(term.values[0]);
        collect(erf->operands[0], argument);
        return argument;
      }
    }
    return std::nullopt;
  }

  /// A GELU takes in the scale and the sums before it.
  void take_start(Step& gelu) {
    const int value = gelu.instruction.operands.front();
    const std::optional<Chain>& before = steps_[value].chain;
    if (gelu.chain && before && before->is_open() && uses_[value] == 1) {
      gelu.chain->scales = before->scales;
      gelu.chain->addends = before->addends;
      gelu.instruction.operands = absorb(value);
    }
  }

  /// A chain with one more link.
  struct Link {
    Chain chain;
    /// What becomes of the link's other operand.
    enum class Other : std::uint8_t { operand, constant, function_of_value } other;
  };

  /// The step, if it is this function of floats and has no other reader.
  const Instruction* sole(int number, ScalarFunction function) const {
    const Step& step = steps_[number];
    const bool matches = is_float_function(step) && step.instruction.function == function;
    return matches && uses_[number] == 1 ? &step.instruction : nullptr;
  }

  std::optional<float> constant_at(int number) const {
    const Instruction& step = steps_[number].instruction;
    const bool is_number = step.kind == Instruction::Kind::constant && !std::isnan(step.value);
    return is_number ? std::optional(static_cast<float>(step.value)) : std::nullopt;
  }

  /// The constant that a step multiplies `value` by, if that makes no NaN of a number.
  std::optional<float> slope_of(int number, int value) const {
    const Instruction* const product = sole(number, ScalarFunction::mul);
    const Chain own = steps_[number].chain.value_or(Chain{});
    // A product that has taken in an earlier chain is more than its two operands.
    if (product == nullptr || !own.scales || !own.is_open() ||
        std::ranges::count(product->operands, value) != 1) {
      return std::nullopt;
    }
    const std::optional<float> slope =
        constant_at(product->operands[product->operands[0] == value ? 1 : 0]);
    return slope && std::isnormal(*slope) ? slope : std::nullopt;
  }

  /// `chain` with a gate at its end, if a step clamps `value` and has no other operand but
  /// constants.
  std::optional<Chain> gated_by(Chain chain, int number, int value) const {
    const Step& step = steps_[number];
    if (!step.chain || step.chain->end != Chain::End::clamp || step.chain->addends != 1 ||
        step.chain->last_factors > 1 || uses_[number] != 1) {
      return std::nullopt;
    }
    std::vector<int> operands = step.instruction.operands;
    if (operands[1] == value) {
      std::swap(operands[0], operands[1]);
    }
    std::vector<float> constants;
    for (const int operand : std::span(operands).subspan(1)) {
      if (const std::optional<float> constant = constant_at(operand)) {
        constants.push_back(*constant);
      }
    }
    if (operands[0] != value || constants.size() + 1 != operands.size()) {
      return std::nullopt;
    }
    chain.end = Chain::End::gate;
    chain.low = step.chain->low;
    chain.high = step.chain->high;
    chain.slope = step.chain->scales ? constants[0] : 1;
    chain.shift = constants[step.chain->scales ? 1 : 0];
    chain.gain = step.chain->last_factors > 0 ? constants.back() : 1;
    return chain;
  }

  /// What `chain` becomes if `function` of its result, `value`, and of `other` follows it.
  std::optional<Link> followed(Chain chain, ScalarFunction function, int value, int other) const {
    const bool is_open = chain.is_open();
    if (function == ScalarFunction::add && is_open && chain.addends < 2) {
      ++chain.addends;
      return Link{chain, Link::Other::operand};
    }
    const Instruction* const gate = sole(other, ScalarFunction::sigmoid);
    if (function == ScalarFunction::mul && is_open && gate != nullptr &&
        gate->operands[0] == value) {
      chain.end = Chain::End::swish;
      return Link{chain, Link::Other::function_of_value};
    }
    const std::optional<float> slope = slope_of(other, value);
    if (function == ScalarFunction::max && is_open && slope) {
      chain.end = Chain::End::leak;
      chain.slope = *slope;
      return Link{chain, Link::Other::function_of_value};
    }
    if (function == ScalarFunction::mul && is_open) {
      if (const std::optional<Chain> gated = gated_by(chain, other, value)) {
        return Link{*gated, Link::Other::function_of_value};
      }
    }
    if (function == ScalarFunction::mul && chain.last_factors < 2) {
      ++chain.last_factors;
      return Link{chain, Link::Other::operand};
    }
    const std::optional<float> bound = constant_at(other);
    const bool can_clamp = is_open || (chain.end == Chain::End::clamp && chain.last_factors == 0);
    if ((function != ScalarFunction::min && function != ScalarFunction::max) || !bound ||
        !can_clamp) {
      return std::nullopt;
    }
    for (float* const end : {&chain.low, &chain.high}) {
      *end = function == ScalarFunction::min ? std::min(*end, *bound) : std::max(*end, *bound);
    }
    chain.end = Chain::End::clamp;
    return Link{chain, Link::Other::constant};
  }

  void become(Step& step, const Link& link, std::vector<int> operands, int other) {
    if (link.other == Link::Other::operand) {
      operands.push_back(other);
    } else if (link.other == Link::Other::function_of_value) {
      absorb(other);
    }
    step.chain = link.chain;
    step.instruction.operands = std::move(operands);
  }

  std::vector<int> absorb(int number) {
    steps_[number].is_absorbed = true;
    return std::exchange(steps_[number].instruction.operands, {});
  }

  /// How a step would go on from the chain that ends at `value`.
  std::optional<Link> link_onto(const Step& step, int value, int other) const {
    const std::optional<Chain>& before = steps_[value].chain;
    const auto link =
        before ? followed(*before, step.instruction.function, value, other) : std::nullopt;
    if (!link || uses_[value] != (link->other == Link::Other::function_of_value ? 2 : 1)) {
      return std::nullopt;
    }
    return link;
  }

  void start(Step& step, int left, int right) {
    for (const auto& [value, other] : {std::pair(left, right), std::pair(right, left)}) {
      const auto link = followed({}, step.instruction.function, value, other);
      if (link && link->chain.last_factors == 0) {
        become(step, *link, {value}, other);
        return;
      }
    }
    if (step.instruction.function == ScalarFunction::mul) {
      step.chain = Chain{.scales = true};
    }
  }

  const Simd& simd_;
  std::vector<Step>& steps_;
  std::vector<int> uses_;
};

void TileProgram::find_chains(const Simd& simd) {
  ChainFinder finder(simd, steps_);
  for (Step& step : steps_) {
    finder.find_gelu(step);
  }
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
  if (chain.scales || chain.last_factors > 0 || chain.end > Chain::End::clamp ||
      !is(terms[0], Kind::accumulator) ||
      !std::all_of(terms.begin() + 1, terms.end(), lies_in_memory)) {
    return;
  }
  ending_ = Ending{.addend_count = chain.addends, .low = chain.low, .high = chain.high};
  ending_steps_ = terms;
  ending_steps_.front() = count_of(steps_) - 1;
}

bool TileProgram::ends_alike_in_rows() const {
  return ending_ && std::all_of(ending_steps_.begin() + 1, ending_steps_.end(),
                                [&](int step) { return steps_[step].offset.is_same_in_rows(); });
}

std::optional<Ending> TileProgram::as_ending(const Tile& tile, Addresses buffers) const {
  std::optional<Ending> ending = ending_;
  for (int number = 0; ending && number < count_of(ending_steps_); ++number) {
    const Step& access = steps_[ending_steps_[number]];
    auto* const start = reinterpret_cast<float*>(buffers[access.instruction.buffer]);
    Plane& plane = number == 0 ? ending->result : ending->addends.at(number - 1);
    plane = {start + access.offset.at_row(tile, 0), access.offset.row_stride()};
  }
  return ending;
}

}  // namespace tenon::cpu
