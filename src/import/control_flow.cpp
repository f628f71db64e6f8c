// The part of Scope that imports conditionals and loops.
#include <algorithm>
#include <set>

#include "compose/sizes.h"
#include "compose/views.h"
#include "import/scope.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// How many of a model's nodes a loop that has to be unrolled at import may expand to.
constexpr int64_t max_unrolled_nodes = int64_t{1} << 18;
/// The same if it may stop early, since the steps after that are wasted.
constexpr int64_t max_speculated_nodes = int64_t{1} << 15;

std::optional<int64_t> known_integer(const Outcome& outcome) {
  if (outcome.failed() || element_count(outcome.value.shape()) != 1) {
    return std::nullopt;
  }
  const std::optional<Tensor> known = constant_value(outcome.value);
  return known ? std::optional(known->to_vector<int64_t>().front()) : std::nullopt;
}

bool is_known_false(Value condition) {
  const auto* const op = condition.produced_by<Elementwise>();
  if (op != nullptr && op->function == ScalarFunction::logical_and) {
    // A loop's own flags chain from step to step, so only constants beside them are looked at.
    return std::ranges::any_of(condition.node->operands,
                               [](Value part) { return uniform_value(part) == 0; });
  }
  return uniform_value(condition) == 0;
}

/// Whether an extent changes at large values of its symbols, and so at nearly all. Requiring it to
/// stay would then only put the failure off until shapes are bound.
bool changes_in_general(const Expr& before, const Expr& after) {
  Symbols earlier;
  Symbols later;
  collect_symbols(before, earlier);
  collect_symbols(after, later);
  Bindings large;
  for (const std::string& symbol : earlier) {
    large[symbol] = 5040;
  }
  return earlier == later && with_bindings(before, large) != with_bindings(after, large);
}

/// Gives each involved extent a symbol of its own, or the expressions could double with each step.
Value with_short_extents(Builder& builder, Value value) {
  constexpr int max_complexity = 3;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (const Expr extent = value.shape()[axis]; extent.complexity() > max_complexity) {
      value =
          prefix_of(builder, value, axis, builder.extent(dimension_value(builder, extent), extent));
    }
  }
  return value;
}

/// A place at which an unrolled loop ends, unless `goes_on` holds.
struct Stop {
  Value goes_on;
  Outcomes state;
};

/// The state at the first stop that ends the loop, or else `last`.
Outcomes state_at_first(Builder& builder, const Frame& frame, const std::vector<Stop>& stops,
                        Outcomes last) {
  std::set<int> wanted;
  for (const auto& [exit, variable] : frame.exits) {
    if (!last[variable].failed()) {
      wanted.insert(variable);
    }
  }
  Formula number(builder, builder.scalar(DataType::i32, count_of(stops)));
  std::vector<Branch> branches(stops.size() + 1);
  for (int stop = count_of(stops); stop >= 0; --stop) {
    const bool is_last = stop == count_of(stops);
    for (const int variable : wanted) {
      const Value value = (is_last ? last : stops[stop].state)[variable].value;
      branches[stop].results.push_back(branches[stop].closure.capture(value));
    }
    number = is_last ? number : where({builder, stops[stop].goes_on}, number, number.number(stop));
  }
  const Values results =
      wanted.empty() ? Values{} : choose_branch(builder, number, std::move(branches));
  auto result = results.begin();
  for (const int variable : wanted) {
    last[variable] = {*result++};
  }
  return last;
}

}  // namespace

std::optional<int> Scope::known_branch(const Guard& guard) {
  const std::optional<int64_t> selector = known_integer(outcomes_.at(guard.selector));
  if (!selector) {
    return std::nullopt;
  }
  const bool in_range = *selector >= 0 && *selector < guard.branch_count;
  return in_range ? static_cast<int>(*selector) : guard.branch_count - 1;
}

bool Scope::rules_out(const Guards& guards) {
  return std::ranges::any_of(guards, [&](const Guard& guard) {
    import(guard.selector);
    return known_branch(guard).value_or(guard.branch) != guard.branch;
  });
}

void Scope::import_merge(int merge) {
  const References inputs = inputs_of(merge);
  std::vector<int> live;
  for (int number = 0; number < count_of(inputs); ++number) {
    if (flow_op(job_.model.nodes[inputs[number].node]) == "NextIteration") {
      throw error("it changes with each step of a loop, so it has no one value outside it");
    }
    bool is_live = true;
    for (const Guard& guard : job_.regions.guards_of(inputs[number])) {
      if (!job_.regions.guards_of(merge).contains(guard) && have({guard.selector})) {
        is_live &= known_branch(guard).value_or(guard.branch) == guard.branch;
      }
    }
    if (is_live) {
      live.push_back(number);
    }
  }
  if (!missing_.empty()) {
    return;
  }
  if (live.size() == 1) {
    if (have({inputs[live.front()]})) {
      outcomes_[{merge, 0}] = outcomes_.at(inputs[live.front()]);
      outcomes_[{merge, 1}] = {builder_.scalar(DataType::i32, live.front())};
    }
    return;
  }
  const Conditional* const conditional = job_.regions.conditional_of(merge);
  if (live.empty() || conditional == nullptr) {
    throw Error(live.empty() ? "it lies in a branch that is never taken"
                             : "its inputs are not the branches of one conditional");
  }
  if (have(conditional->reads)) {
    builder_.set_sources({job_.model.nodes[merge].name});
    import_conditional(*conditional);
  }
}

void Scope::import_conditional(const Conditional& conditional) {
  const Sources sources = builder_.sources();
  Outcomes outcomes{outcomes_.at(conditional.selector)};
  std::vector<Branch> branches;
  for (int number = 0; number < conditional.branch_count; ++number) {
    Branch& branch = branches.emplace_back(Branch{Closure(fold_small)});
    Scope scope(*this, &branch.closure,
                Guard{conditional.selector, number, conditional.branch_count});
    for (const auto& [merge, inputs] : conditional.merges) {
      outcomes.push_back(scope.import(inputs_of(merge)[inputs[number]]));
      branch.results.push_back(outcomes.back().value);
    }
  }
  if (const std::optional<Outcome> failed = job_.failures.among(outcomes)) {
    for (const auto& entry : conditional.merges) {
      outcomes_[{entry.first, 0}] = outcomes_[{entry.first, 1}] = *failed;
    }
    return;
  }
  // Each Merge also tells which of its inputs it took. Where nothing asks, that is pruned.
  for (int number = 0; number < conditional.branch_count; ++number) {
    for (const auto& entry : conditional.merges) {
      Branch& branch = branches[number];
      branch.results.push_back(
          branch.closure.builder().scalar(DataType::i32, entry.second[number]));
    }
  }
  builder_.set_sources(sources);
  const Value selector = reshape(builder_, outcomes.front().value, {});
  const Values results = choose_branch(builder_, selector, std::move(branches));
  auto result = results.begin();
  for (const int port : {0, 1}) {
    for (const auto& entry : conditional.merges) {
      outcomes_[{entry.first, port}] = {*result++};
    }
  }
}

void Scope::import_frame(const Frame& frame) {
  if (!have(frame.reads)) {
    return;
  }
  Outcomes initial;
  for (const LoopVariable& variable : frame.variables) {
    initial.push_back(outcomes_.at(variable.initial));
  }
  Outcomes results = import_as_loop(frame, initial);
  const auto fails = [&](const auto& exit) { return results[exit.second].failed(); };
  if (std::ranges::any_of(frame.exits, fails)) {
    results = import_unrolled(frame, initial).value_or(results);
  }
  for (const auto& [exit, variable] : frame.exits) {
    outcomes_[{exit, 0}] = results[variable];
  }
}

/// The next value of each variable, in the scope of a loop's body.
Outcomes Scope::import_step(const Frame& frame) {
  Outcomes next;
  for (const LoopVariable& variable : frame.variables) {
    next.push_back(import(variable.next.value_or(TensorReference{variable.merge, 0})));
  }
  return next;
}

Outcomes Scope::import_as_loop(const Frame& frame, Outcomes state) {
  std::vector<int> changing;
  Closure closure(fold_small);
  Scope body(*this, &closure, std::nullopt);
  for (int number = 0; number < count_of(state); ++number) {
    if (frame.variables[number].next && !state[number].failed()) {
      changing.push_back(number);
      body.outcomes_[{frame.variables[number].merge, 0}] = {closure.parameter(state[number].value)};
    }
  }
  for (int number = 0; number < count_of(state); ++number) {
    if (const TensorReference merge{frame.variables[number].merge, 0};
        !body.outcomes_.contains(merge)) {
      body.outcomes_[merge] = body.capture(state[number]);
    }
  }
  Outcomes needed{body.import(frame.condition)};
  const Outcomes next = body.import_step(frame);

  // An array takes its type from the first write, and then the body must be imported again.
  bool learned = false;
  for (const int number : changing) {
    const Outcome& written = needed.emplace_back(next[number]);
    if (!written.failed() && is_blank(state[number].value) && !is_blank(written.value) &&
        written.value.rank() > 0 && !is_local_to(closure.graph(), written.value.shape())) {
      const Value blank =
          blank_array(builder_, written.value.element(), state[number].value.shape().front());
      state[number] = {with_slice_shape(builder_, blank, slice_shape(written.value))};
      learned = true;
    }
  }
  if (learned) {
    return import_as_loop(frame, state);
  }
  const ModelNode* blamed = &job_.model.nodes[frame.condition.node];
  const Sources sources{blamed->name};
  std::optional<Outcome> failed = job_.failures.among(needed);
  try {
    Values handed_on;
    for (const int number : failed ? std::vector<int>{} : changing) {
      const Value before = state[number].value;
      const Value after = next[number].value;
      blamed = &job_.model.nodes[frame.variables[number].merge];
      const auto failure = [&] {
        const Error reason = is_blank(before)
                                 ? error("the shape of an array's elements depends on the step")
                                 : error("a step of its loop turns {} into {}", before, after);
        return Error(reason).note(
            "shapes may change from step to step only if the number of steps has a modest limit "
            "that is known when the engine is built");
      };
      // Sizes that a step computes may well grow, which only unrolling can follow.
      if (is_local_to(closure.graph(), after.shape()) ||
          !std::ranges::equal(before.shape(), after.shape(), std::not_fn(changes_in_general))) {
        throw failure();
      }
      handed_on.push_back(conformed(closure.builder(), after, before.type(), failure));
    }
    if (!handed_on.empty()) {
      builder_.set_sources(sources);
      const Value condition = reshape(closure.builder(), needed.front().value, {});
      const Values results = repeat_while(builder_, closure, condition, handed_on);
      for (std::size_t number = 0; number < changing.size(); ++number) {
        state[changing[number]] = {results[number]};
      }
    }
  } catch (Error& failure) {
    failed = job_.failures.refuse(failure.in(location_of(*blamed)));
  }
  return failed ? Outcomes(state.size(), *failed) : state;
}

/// For the loops that no Loop can stand for, such as those whose shapes follow the step. One that
/// may stop early takes all the steps that it could, and then picks the state at which it should
/// have.
std::optional<Outcomes> Scope::import_unrolled(const Frame& frame, Outcomes state) {
  std::vector<Stop> stops;
  for (int64_t nodes = 0; nodes < (stops.empty() ? max_unrolled_nodes : max_speculated_nodes);
       nodes += frame.node_count) {
    Scope body(*this, nullptr, std::nullopt);
    for (std::size_t number = 0; number < state.size(); ++number) {
      body.outcomes_[{frame.variables[number].merge, 0}] = state[number];
    }
    const Outcome goes_on = body.import(frame.condition);
    if (goes_on.failed() || goes_on.value.rank() != 0) {
      break;
    }
    if (is_known_false(goes_on.value)) {
      builder_.set_sources({job_.model.nodes[frame.condition.node].name});
      return stops.empty() ? state : state_at_first(builder_, frame, stops, state);
    }
    if (!is_constant(goes_on.value)) {
      stops.push_back({goes_on.value, state});
    }
    const Outcomes next = body.import_step(frame);
    for (std::size_t number = 0; number < state.size(); ++number) {
      if (next[number].failed() && !state[number].failed()) {
        return Outcomes(state.size(), job_.failures.among(next).value_or(next[number]));
      }
    }
    state = next;
    for (Outcome& variable : state) {
      variable =
          variable.failed() ? variable : Outcome{with_short_extents(builder_, variable.value)};
    }
  }
  return std::nullopt;
}

}  // namespace tenon
