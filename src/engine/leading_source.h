#pragma once

#include "ir/schedule.h"
#include "ir/source_index.h"

namespace tenon {

/// A kernel's sources start with what it computes on the way in, such as a reshape. People know it
/// by its dominant op, so this puts those of that op first.
inline Sources sources_with_leader_first(const Kernel& kernel, const SourceIndex& nodes) {
  const auto is_fused = [&](const std::string& source) {
    return std::ranges::contains(kernel.sources, source);
  };
  const auto weight_of = [&](const Node* node) {
    if (!std::ranges::all_of(node->sources, is_fused)) {
      return 0;
    }
    if (node->as<Conv>() != nullptr || node->as<MatMul>() != nullptr) {
      return 2;
    }
    const bool combines = node->as<Pool>() != nullptr || node->as<Reduce>() != nullptr ||
                          node->as<Normalize>() != nullptr;
    return combines ? 1 : 0;
  };
  // The last of equals, since a view can bring along the sources of an earlier kernel's product.
  const std::vector<Node*> candidates = nodes.sharing(kernel.sources);
  const auto leader = std::ranges::max_element(candidates, {}, weight_of);
  Sources sources =
      leader != candidates.end() && weight_of(*leader) > 0 ? (*leader)->sources : Sources{};
  merge_sources(sources, kernel.sources);
  return sources;
}

}  // namespace tenon
