#include "verify/reference_run.h"

#include <cmath>

#include "engine/inputs.h"
#include "engine/sizes.h"
#include "ir/rearrange.h"
#include "reference/evaluate.h"

namespace tenon {

double error_without_padding(const Tensor& found, const Tensor& right) {
  const bool fits = std::ranges::equal(right.shape(), found.shape(), std::less_equal{});
  return fits ? relative_error(trimmed(found, right.shape()), right) : HUGE_VAL;
}

Graph bound_to(const Graph& graph, const std::vector<Tensor>& inputs) {
  Bindings bindings;
  auto given = inputs.begin();
  for (const Value input : graph.inputs()) {
    learn_extents(input.shape(), given++->shape(), bindings);
  }
  Graph bound = with_bindings(graph, bindings);
  bound.remove_dead_nodes();
  return bound;
}

std::vector<Tensor> fitted_to(const Graph& graph, std::vector<Tensor> inputs) {
  const std::vector<Value> rooms = graph.inputs();
  inputs.resize(rooms.size());
  for (std::size_t number = 0; number < rooms.size(); ++number) {
    IndexMap corner = IndexMap::identity(rooms[number].shape());
    corner.require_within(to_shape(inputs[number].shape()));
    inputs[number] = rearrange(inputs[number], corner, 0, inputs[number].type());
  }
  return inputs;
}

Trace trace(const Graph& graph, const std::vector<Tensor>& inputs) {
  Trace results;
  evaluate(graph, fitted_to(graph, inputs),
           [&](const Node& node, const std::vector<Tensor>& own) { results[&node] = own; });
  return results;
}

}  // namespace tenon
