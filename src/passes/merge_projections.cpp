#include <map>
#include <unordered_map>

#include "compose/math.h"
#include "compose/views.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "reference/fold.h"

namespace tenon {
namespace {

/// A product with constant weights, and the sum with its bias if it has one.
struct Projection {
  const Node* last;
  Value input;
  Sources sources;
  Tensor weights;
  std::optional<Tensor> bias;
};

using Siblings = std::vector<Projection>;

/// An einsum splits its result into heads before the bias is added.
std::optional<Value> add_bias_before_view(Builder& builder, const Node& node) {
  const auto* const op = node.as<Elementwise>();
  if (op == nullptr || op->function != ScalarFunction::add) {
    return std::nullopt;
  }
  const auto* const view = node.operands[0].produced_by<View>();
  const auto* const bias = node.operands[1].produced_by<View>();
  if (view == nullptr || bias == nullptr || !is_constant(node.operands[1]) ||
      !node.operands[0].has_one_use() || !has_constant_weights(*node.operands[0].operand(0).node)) {
    return std::nullopt;
  }
  const Value product = node.operands[0].operand(0);
  const std::optional<IndexMap> inverse = view->map.inverse(product.shape());
  if (!inverse) {
    return std::nullopt;
  }
  const Value moved =
      builder.view(node.operands[1].operand(0), inverse->then(bias->map), bias->fill);
  if (!per_channel(moved, product.rank() - 1)) {
    return std::nullopt;
  }
  return builder.view(Formula(builder, product) + moved, view->map);
}

std::optional<Projection> match_projection(Node& node) {
  // Other widths would leave the later slices unaligned.
  if (!has_constant_weights(node) || node.shape().back() % 8 != 0) {
    return std::nullopt;
  }
  return Projection{&node, node.operands[0], node.sources,
                    node.operands[1].produced_by<Constant>()->value};
}

/// The projections of a graph, in its order.
std::vector<Projection> find_projections(const Graph& graph) {
  std::vector<Projection> projections;
  std::unordered_map<const Node*, std::size_t> places;
  for (const auto& node : graph.nodes()) {
    if (std::optional<Projection> projection = match_projection(*node)) {
      places[node.get()] = projections.size();
      projections.push_back(std::move(*projection));
    } else if (is_function(node->value(), ScalarFunction::add) &&
               places.contains(node->operands[0].node) && node->operands[0].has_one_use()) {
      Projection& biased = projections[places.at(node->operands[0].node)];
      biased.bias = per_channel(node->operands[1], node->type().rank() - 1);
      if (biased.bias) {
        biased.last = node.get();
        merge_sources(biased.sources, node->sources);
      }
    }
  }
  return projections;
}

/// A pair without biases is a gated unit, whose one product better finishes in the other's kernel.
bool is_worth_merging(const Siblings& siblings) {
  return siblings.size() > 2 || (siblings.size() == 2 && siblings[0].bias && siblings[1].bias);
}

/// A slice of one wide projection for each sibling.
std::vector<Value> project_together(Builder& builder, Value input, const Siblings& siblings) {
  Sources sources;
  std::vector<Value> matrices;
  std::vector<Value> biases;
  Shape widths;
  for (const Projection& projection : siblings) {
    merge_sources(sources, projection.sources);
    matrices.push_back(builder.constant(projection.weights));
    const int64_t width = projection.weights.shape().back();
    // Adding minus zero changes nothing, not even a minus zero.
    biases.push_back(
        builder.constant(projection.bias.value_or(filled(input.element(), {width}, -0.0))));
    widths.emplace_back(width);
  }
  builder.set_sources(sources);
  const Formula product(builder, builder.add(MatMul{}, {input, concatenate(builder, matrices, 1)}));
  return split(builder, product + concatenate(builder, biases, 0), input.rank() - 1, widths);
}

}  // namespace

void merge_projections(Graph& graph) {
  rewrite(graph, {add_bias_before_view});
  std::map<std::pair<const Node*, int>, Siblings> by_input;
  std::unordered_map<const Node*, const Siblings*> families;
  for (Projection& projection : find_projections(graph)) {
    Siblings& siblings = by_input[{projection.input.node, projection.input.port}];
    families[projection.last] = &siblings;
    siblings.push_back(std::move(projection));
  }
  std::unordered_map<const Node*, Value> slices;
  Builder builder(graph, fold_constants);
  graph.replace_nodes([&](Node& node) -> std::optional<Value> {
    const auto family = families.find(&node);
    if (family == families.end() || !is_worth_merging(*family->second)) {
      return std::nullopt;
    }
    const Siblings& siblings = *family->second;
    if (!slices.contains(&node)) {
      // The input that the projection recorded may have been replaced since.
      const Value input =
          node.as<MatMul>() != nullptr ? node.operands[0] : node.operands[0].operand(0);
      const std::vector<Value> parts = project_together(builder, input, siblings);
      for (std::size_t number = 0; number < parts.size(); ++number) {
        slices[siblings[number].last] = parts[number];
      }
    }
    return slices.at(&node);
  });
}

}  // namespace tenon
