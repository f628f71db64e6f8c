#include <ranges>
#include <unordered_set>

#include "base/hash.h"
#include "base/log.h"
#include "engine/lowered_plan.h"
#include "ir/source_index.h"
#include "passes/passes.h"
#include "passes/watch.h"
#include "reference/evaluate.h"
#include "verify/blame.h"
#include "verify/reference_run.h"

namespace tenon {
namespace {

using Nodes = std::unordered_set<const Node*>;

/// The check of the precision has made it, before the engine got its graph.
constexpr std::string_view quantizing = "quantize-layers";

void repeat_passes(const Mismatch& mismatch, const PassWatch::Observer& observer) {
  const PassWatch watch(observer);
  const Portable& portable = mismatch.core.portable();
  if (&mismatch.origin != &portable.graph) {
    Graph copy = with_bindings(mismatch.origin, {});
    optimize(copy, {});
    if (mismatch.core.report().int8_layers > 0) {
      copy = with_bindings(portable.graph, {});
      PassWatch::show(quantizing, copy);
    }
  }
  lower_plan(portable, mismatch.core.backend(), mismatch.plan.record, {});
}

/// The graph after `count` passes. Repeating them takes less than keeping a copy for each.
Graph graph_after(const Mismatch& mismatch, int count) {
  Graph found = bound_to(mismatch.origin, mismatch.inputs);
  repeat_passes(mismatch, [&](std::string_view /*pass*/, const Graph& graph) {
    if (--count == 0) {
      found = bound_to(graph, mismatch.inputs);
    }
  });
  return found;
}

bool is_right_after(const Mismatch& mismatch, int count) {
  const Graph graph = graph_after(mismatch, count);
  const Tensor output = evaluate(graph, fitted_to(graph, mismatch.inputs))[mismatch.output];
  return error_without_padding(output, mismatch.right) <= mismatch.max_error;
}

/// The nodes of `before` whose values `after` still computes: with the very same bits, or closely
/// and for the same source node.
Nodes surviving(const Graph& before, const Graph& after, const Mismatch& mismatch) {
  const Trace right = trace(before, mismatch.inputs);
  const SourceIndex index(before);
  Nodes kept;
  std::unordered_set<std::uint64_t> checksums;
  const auto is_close = [&](const Tensor& found, const Tensor& wanted) {
    return error_without_padding(found, wanted) <= mismatch.max_error;
  };
  evaluate(after, fitted_to(after, mismatch.inputs),
           [&](const Node& node, const std::vector<Tensor>& results) {
             checksums.insert(checksum(results.front().bytes()));
             for (const Node* const old : index.sharing(node.sources)) {
               if (!kept.contains(old) && std::ranges::equal(results, right.at(old), is_close)) {
                 kept.insert(old);
               }
             }
           });
  for (const auto& [node, results] : right) {
    if (results.size() == 1 && checksums.contains(checksum(results.front().bytes()))) {
      kept.insert(node);
    }
  }
  return kept;
}

/// A right rewrite also loses the values within it, but it ends in one that is kept. So the fault
/// lies at the first of the lost values that reach the output through lost values alone.
const Node& first_lost(const Graph& graph, const Nodes& kept, int output) {
  Nodes varying;
  for (const auto& node : graph.nodes()) {
    const auto varies = [&](Value operand) { return varying.contains(operand.node); };
    if (node->as<Input>() != nullptr || std::ranges::any_of(node->operands, varies)) {
      varying.insert(node.get());
    }
  }
  const Node* first = graph.outputs()[output].value.node;
  Nodes suspects{first};
  for (const auto& node : graph.nodes() | std::views::reverse) {
    if (!suspects.contains(node.get())) {
      continue;
    }
    first = node.get();
    for (const Value operand : node->operands) {
      if (varying.contains(operand.node) && !kept.contains(operand.node)) {
        suspects.insert(operand.node);
      }
    }
  }
  return *first;
}

}  // namespace

std::optional<Fault> blame_pass(const Mismatch& mismatch) {
  std::vector<std::string> passes;
  repeat_passes(mismatch,
                [&](std::string_view pass, const Graph& /*graph*/) { passes.emplace_back(pass); });
  int right = 0;
  int wrong = count_of(passes);
  if (is_right_after(mismatch, wrong)) {
    return std::nullopt;
  }
  while (wrong - right > 1) {
    const int middle = std::midpoint(right, wrong);
    (is_right_after(mismatch, middle) ? right : wrong) = middle;
  }
  const Graph before = graph_after(mismatch, right);
  const Nodes kept = surviving(before, graph_after(mismatch, wrong), mismatch);
  const Sources& sources = first_lost(before, kept, mismatch.output).sources;
  if (passes[right] == quantizing) {
    return Fault{Fault::Cause::precision, passes[right], sources,
                 "its value changes by the rounding or the calibrated range of int8"};
  }
  return Fault{Fault::Cause::pass, passes[right], sources,
               fmt::format("the pass '{}', number {} of {}, changes its value", passes[right],
                           wrong, passes.size())};
}

}  // namespace tenon
