#pragma once

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace tenon {

/// Finds a graph's nodes by the model's nodes that they were made from.
class SourceIndex {
 public:
  explicit SourceIndex(const Graph& graph) : graph_(graph) {
    for (int place = 0; place < count_of(graph.nodes()); ++place) {
      for (const std::string& source : graph.nodes()[place]->sources) {
        places_.emplace(source, place);
      }
    }
  }

  /// The nodes that have one of these sources, last first.
  std::vector<Node*> sharing(const Sources& sources) const {
    std::set<int, std::greater<>> places;
    for (const std::string& source : sources) {
      for (auto [entry, end] = places_.equal_range(source); entry != end; ++entry) {
        places.insert(entry->second);
      }
    }
    std::vector<Node*> nodes(places.size());
    std::ranges::transform(places, nodes.begin(),
                           [&](int place) { return graph_.nodes()[place].get(); });
    return nodes;
  }

 private:
  const Graph& graph_;
  std::unordered_multimap<std::string_view, int> places_;
};

}  // namespace tenon
