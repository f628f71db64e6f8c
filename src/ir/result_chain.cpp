#include "ir/result_chain.h"

#include <algorithm>
#include <cmath>

namespace tenon {

using Kind = Instruction::Kind;

ResultChain::ResultChain(const Schedule& schedule, const Program& result)
    : schedule_(schedule), result_(result) {
  const std::vector<Instruction>& steps = result.instructions;
  if (std::ranges::count(steps, Kind::accumulator, &Instruction::kind) == 1) {
    const auto found = std::ranges::find(steps, Kind::accumulator, &Instruction::kind);
    position_ = static_cast<int>(found - steps.begin());
  }
}

const Instruction* ResultChain::take(ScalarFunction function, const Test& test) {
  const int user = sole_user();
  if (user < 0) {
    return nullptr;
  }
  const Instruction& step = result_.instructions[user];
  if (step.kind != Kind::apply || step.function != function) {
    return nullptr;
  }
  const bool is_first = step.operands[0] == position_;
  const bool commutes = function == ScalarFunction::add || function == ScalarFunction::mul ||
                        function == ScalarFunction::max;
  const Instruction& other = result_.instructions[step.operands[is_first ? 1 : 0]];
  if (!(is_first || commutes) || !test(other)) {
    return nullptr;
  }
  position_ = user;
  return &other;
}

double ResultChain::take_factor() {
  const auto take_number = [&](ScalarFunction function) {
    const Instruction* const number = take(function, [](const Instruction& step) {
      // Within these bounds, the factor of two such numbers is an ordinary float too.
      return step.kind == Kind::constant && std::abs(step.value) > 1e-18 &&
             std::abs(step.value) < 1e18;
    });
    return number == nullptr ? 1 : number->value;
  };
  const double divisor = take_number(ScalarFunction::div);
  return take_number(ScalarFunction::mul) / divisor;
}

std::optional<Program> ResultChain::take_per_column(ScalarFunction function) {
  const Instruction* const load = take(function, [&](const Instruction& step) {
    return step.kind == Kind::load && step.guards.empty() && !step.offset.depends_on(0) &&
           !step.offset.depends_on(1) &&
           schedule_.buffers[step.buffer].role == Buffer::Role::constant;
  });
  if (load == nullptr) {
    return std::nullopt;
  }
  const int64_t columns = result_.shape.back();
  return Program{result_.shape, {*load}}.reindexed({{columns}, {0, 0, Expr::index(0, columns)}});
}

bool ResultChain::is_at_end() const {
  const int user = sole_user();
  return user >= 0 && result_.instructions[user].kind == Kind::store &&
         std::ranges::count(result_.instructions, Kind::store, &Instruction::kind) == 1;
}

int ResultChain::sole_user() const {
  int user = -1;
  int64_t uses = 0;
  for (int number = position_ + 1; number < count_of(result_.instructions); ++number) {
    const int64_t here = std::ranges::count(result_.instructions[number].operands, position_);
    user = here > 0 ? number : user;
    uses += here;
  }
  return uses == 1 ? user : -1;
}

}  // namespace tenon
