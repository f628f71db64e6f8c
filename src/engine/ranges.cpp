#include "engine/ranges.h"

#include <algorithm>
#include <cmath>

#include "compose/views.h"
#include "engine/inputs.h"
#include "ir/nested.h"
#include "lowering/batch.h"

namespace tenon {
namespace {

/// Each rung is compiled, tuned and loaded, so there are few.
constexpr int max_batch_steps = 7;
constexpr int max_other_steps = 5;
/// Beside other open extents the batch has wide steps, since kernels leave out what it lacks.
constexpr int max_batch_steps_among_others = 1;

struct Span {
  int64_t lowest;
  int64_t highest;
  /// Whether it is only ever the first axis of an input.
  bool is_batch = true;
};

using Spans = std::map<std::string, Span>;

Spans spans_of(const Portable& portable) {
  Spans spans;
  for (const Value input : portable.graph.inputs()) {
    const auto range =
        std::ranges::find(portable.ranges, input.produced_by<Input>()->label, &InputShape::name);
    for (int axis = 0; range != portable.ranges.end() && axis < input.rank(); ++axis) {
      if (const Atom* const symbol = input.shape()[axis].as_atom()) {
        const Span given{range->lowest.at(axis), range->highest.at(axis)};
        Span& span = spans.try_emplace(symbol->name, given).first->second;
        span = {std::max(span.lowest, given.lowest), std::min(span.highest, given.highest),
                span.is_batch && axis == 0};
      }
    }
  }
  return spans;
}

/// The bounds of the batches, or of all other extents together, in steps that about halve the work.
std::vector<Bindings> descend(const Spans& spans, bool batches, int max_steps) {
  const auto fall_of = [](const Span& span) {
    return static_cast<double>(span.highest) /
           static_cast<double>(std::max<int64_t>(span.lowest, 1));
  };
  double halvings = 0;
  for (const auto& [symbol, span] : spans) {
    if (span.is_batch == batches && span.lowest < span.highest) {
      // The inputs' batches rise and fall together, while the sides of an image multiply.
      halvings = batches ? std::max(halvings, std::log2(fall_of(span)))
                         : halvings + std::log2(fall_of(span));
    }
  }
  const int steps = std::min(static_cast<int>(std::ceil(halvings - 0.25)), max_steps);
  // With too few steps to reach the bottom, a rung at the very lowest shape would be wasted.
  const int parts = steps < halvings - 0.25 ? steps + 1 : std::max(steps, 1);
  std::vector<Bindings> levels(steps + 1);
  for (int step = 0; step <= steps; ++step) {
    for (const auto& [symbol, span] : spans) {
      if (span.is_batch == batches && span.lowest < span.highest) {
        const double fall = std::pow(fall_of(span), static_cast<double>(step) / parts);
        const int64_t bound = std::llround(static_cast<double>(span.highest) / fall);
        levels[step][symbol] = std::clamp(bound, span.lowest, span.highest);
      }
    }
  }
  return levels;
}

int64_t value_of(const Expr& value, const Bindings& bindings) {
  return with_bindings(value, bindings).constant();
}

}  // namespace

std::vector<std::vector<Extents>> ladder_for(const Portable& portable,
                                             const std::vector<Extents>& highest) {
  const Spans spans = spans_of(portable);
  const Bindings top = bind_inputs(portable, highest);
  const std::vector<Bindings> others = descend(spans, false, max_other_steps);
  const std::vector<Bindings> batches =
      descend(spans, true, others.size() > 1 ? max_batch_steps_among_others : max_batch_steps);
  std::vector<std::vector<Extents>> ladder;
  for (const Bindings& other : others) {
    for (Bindings bounds : batches) {
      bounds.insert(other.begin(), other.end());
      bounds.insert(top.begin(), top.end());
      std::vector<Extents> shapes;
      for (const Value input : portable.graph.inputs()) {
        shapes.push_back(to_extents(with_bindings(input.shape(), bounds)));
      }
      if (!std::ranges::contains(ladder, shapes)) {
        ladder.push_back(std::move(shapes));
      }
    }
  }
  return ladder;
}

Bindings open_symbols(const Portable& portable, const std::vector<Extents>& bounds) {
  const Spans spans = spans_of(portable);
  Bindings open = bind_inputs(portable, bounds);
  std::erase_if(open, [&](const auto& entry) {
    const auto span = spans.find(entry.first);
    return span == spans.end() || span->second.lowest == entry.second.constant();
  });
  return open;
}

Graph with_open_extents(const Portable& portable, const std::vector<Extents>& bounds,
                        const Bindings& open) {
  Bindings fixed = bind_inputs(portable, bounds);
  std::erase_if(fixed, [&](const auto& entry) { return open.contains(entry.first); });
  const Graph source = with_bindings(portable.graph, fixed);

  Graph graph;
  Builder builder(graph);
  Values inputs;
  for (const Value input : source.inputs()) {
    inputs.push_back(graph.append(input.node->op, {}, input.node->sources).value());
  }
  const Value extents = builder.add(Input{"tenon:extents", {DataType::i64, {count_of(open)}}});
  int64_t place = 0;
  for (const auto& [symbol, bound] : open) {
    builder.add(Extent{symbol, bound}, {builder.view(extents, {{}, {place++}})});
  }
  const Values results = inline_graph(builder, source, inputs);
  for (std::size_t number = 0; number < results.size(); ++number) {
    graph.add_output(source.outputs()[number].label, results[number]);
  }
  return graph;
}

Extents extents_input(const Bindings& open, const Bindings& values) {
  Extents extents;
  for (const auto& entry : open) {
    extents.push_back(values.at(entry.first).constant());
  }
  return extents;
}

Expr follow_batch(Schedule& schedule, const SizeReport& sizes, const Bindings& open) {
  const auto is_batch = [&](const Shape& shape) {
    return !shape.empty() && !shape.front().is_constant() &&
           with_bindings(shape.front(), open).is_constant();
  };
  const auto first = std::ranges::find_if(sizes.output_shapes, is_batch);
  if (first == sizes.output_shapes.end()) {
    return 1;
  }
  std::vector<int> outputs;
  for (int number = 0; number < count_of(sizes.output_shapes); ++number) {
    const Shape& shape = sizes.output_shapes[number];
    if (is_batch(shape) && shape.front() == first->front() &&
        schedule.output_shapes[number].front() == value_of(first->front(), open)) {
      outputs.push_back(schedule.input_count + number);
    }
  }
  mark_batch_followers(schedule, value_of(first->front(), open), outputs);
  return first->front();
}

bool has_room(const Portable& portable, const EnginePlan& rung, const Bindings& values) {
  return std::ranges::all_of(
      bind_inputs(portable, rung.record.input_shapes), [&](const auto& bound) {
        const int64_t spare = value_of(bound.second - values.at(bound.first), {});
        return spare == 0 || (spare > 0 && rung.open.contains(bound.first));
      });
}

EnginePlan narrowed(const Portable& portable, const EnginePlan& rung,
                    const std::vector<Extents>& shapes) {
  const Bindings values = bind_inputs(portable, shapes);
  // The rung's kernels trust the extents, so every op checks its operands here.
  with_bindings(portable.graph, values);

  EnginePlan plan{.info = rung.info, .plan = rung.plan, .sizes = rung.sizes};
  plan.record = {.input_shapes = rung.record.input_shapes,
                 .capacities = rung.record.capacities,
                 .is_rung = true};
  plan.info.serves_smaller = false;
  plan.sizes.requirements = with_bindings(rung.sizes.requirements, values);
  Portion& portion = plan.portion.emplace();
  portion.extents = extents_input(rung.open, values);
  const int64_t room = std::max<int64_t>(value_of(rung.batch, rung.open), 1);
  portion.share = {std::clamp<int64_t>(value_of(rung.batch, values), 1, room), room};
  for (TensorInfo& input : plan.info.inputs) {
    const Extents& shape = shapes[portion.inputs.size()];
    portion.inputs.emplace_back(input.type, shape, std::exchange(input.shape, shape));
  }
  for (TensorInfo& output : plan.info.outputs) {
    const Extents padded = output.shape;
    if (portion.outputs.size() < plan.sizes.output_shapes.size()) {
      Shape& shape = plan.sizes.output_shapes[portion.outputs.size()];
      shape = with_bindings(shape, values);
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        output.shape[axis] = shape[axis].is_constant() ? shape[axis].constant() : padded[axis];
      }
    }
    ensure(std::ranges::equal(output.shape, padded, std::less_equal{}), "an output fits its rung");
    portion.outputs.emplace_back(output.type, output.shape, padded);
  }
  return plan;
}

}  // namespace tenon
