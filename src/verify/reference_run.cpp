#include "verify/reference_run.h"

#include <cmath>

#include "engine/sizes.h"
#include "ir/rearrange.h"
#include "reference/evaluate.h"

namespace tenon {
namespace {

double share_that_differs(const Tensor& found, const Tensor& right) {
  const auto ours = found.to_vector<int64_t>();
  const auto theirs = right.to_vector<int64_t>();
  const double different = std::transform_reduce(ours.begin(), ours.end(), theirs.begin(), 0.0,
                                                 std::plus{}, std::not_equal_to{});
  return different == 0 ? 0 : different / static_cast<double>(right.size());
}

}  // namespace

double relative_error(const Tensor& found, const Tensor& right) {
  if (found.shape() != right.shape()) {
    return HUGE_VAL;
  }
  if (!is_real(found.type()) && !is_real(right.type())) {
    return share_that_differs(found, right);
  }
  const auto ours = found.to_vector<double>();
  const auto theirs = right.to_vector<double>();
  // The squares of doubles would overflow a double.
  long double squared_error = 0;
  long double squared_size = 0;
  for (std::size_t at = 0; at < ours.size(); ++at) {
    const long double one = ours[at];
    const long double other = theirs[at];
    if (std::isfinite(one) && std::isfinite(other)) {
      squared_error += (one - other) * (one - other);
      squared_size += other * other;
    } else if (one != other && !(std::isnan(one) && std::isnan(other))) {
      return HUGE_VAL;
    }
  }
  return squared_error == 0 ? 0 : static_cast<double>(std::sqrt(squared_error / squared_size));
}

double error_without_padding(const Tensor& found, const Tensor& right) {
  const bool fits = std::ranges::equal(right.shape(), found.shape(), std::less_equal{});
  return fits ? relative_error(trimmed(found, right.shape()), right) : HUGE_VAL;
}

Graph bound_to(const Graph& graph, const std::vector<Tensor>& inputs) {
  Bindings bindings;
  auto given = inputs.begin();
  for (const Value input : graph.inputs()) {
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (const Atom* const symbol = input.shape()[axis].as_atom()) {
        bindings[symbol->name] = given->shape()[axis];
      }
    }
    ++given;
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
