#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace tenon {

class Builder;

/// Returns a value that can stand for the node, built with the builder if need be, or nothing.
using Rule = std::optional<Value> (*)(Builder&, const Node&);

/// Appends nodes to a graph on behalf of a source node.
class Builder {
 public:
  /// `fold` is offered each new node, so that shape arithmetic is known as soon as it is written.
  explicit Builder(Graph& graph, Rule fold = nullptr) : graph_(graph), fold_(fold) {}

  /// Names the model's nodes that the next ops come from.
  void set_sources(Sources sources) { sources_ = std::move(sources); }
  const Sources& sources() const { return sources_; }

  Value add(Op op, std::vector<Value> operands = {});
  Value constant(Tensor value) { return add(Constant{std::move(value)}); }
  Value scalar(DataType type, double value) { return constant(filled(type, {}, value)); }
  /// An integer tensor of dimensions: a constant if they are all known.
  Value dims(DataType type, const Extents& shape, std::vector<Expr> values);
  /// A view, or `source` itself if the map changes nothing.
  Value view(Value source, IndexMap map, double fill = 0);

  /// A new symbol for a scalar integer, clamped as Extent does.
  Expr extent(Value count, const Expr& bound = Extent::unbounded, std::string_view role = "");
  /// Keeps this builder's symbols apart from another's, since their graphs may later be joined.
  void number_symbols_with(const Builder& other) { extent_count_ = other.extent_count_; }
  /// The same for one element of an integer tensor, or for its negation. Asking again gives the
  /// same symbol, so that shapes which share a size are seen to.
  Expr element_extent(Value integers, int64_t element, bool negated);

  /// What the user has shown an input to hold, for where an axis or a rank depends on it.
  void set_sample(Value input, Tensor sample) { samples_[input.node] = std::move(sample); }
  const std::map<const Node*, Tensor>& samples() const { return samples_; }

  /// Demands that two dimensions be equal: now if that can be decided, else when shapes are bound.
  void require_equal(const Expr& left, const Expr& right, const std::function<Error()>& failure);
  void add_requirement(Requirement requirement) { graph_.add_requirement(std::move(requirement)); }

 private:
  Graph& graph_;
  Rule fold_;
  Sources sources_;
  std::map<const Node*, Tensor> samples_;
  std::shared_ptr<int> extent_count_ = std::make_shared<int>(0);
  std::map<std::tuple<const Node*, int, int64_t, bool>, Expr> element_extents_;
};

}  // namespace tenon
