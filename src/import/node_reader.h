#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compose/math.h"
#include "formats/query.h"
#include "ir/builder.h"

namespace tenon {

/// A source node as its importer sees it: imported inputs and checked attributes.
class NodeReader {
 public:
  NodeReader(Builder& builder, const ModelNode& node, std::vector<std::optional<Value>> inputs,
             int64_t opset)
      : builder_(builder), node_(node), inputs_(std::move(inputs)), opset_(opset) {}

  const ModelNode& source() const { return node_; }
  int64_t opset() const { return opset_; }
  int input_count() const { return count_of(inputs_); }
  int output_count() const { return count_of(node_.outputs); }

  bool has_input(int number) const { return number < input_count() && inputs_[number]; }
  Value input(int number) const;
  Formula operator[](int number) const { return {builder_, input(number)}; }
  /// The inputs from `first` up to, but without, `end`.
  std::vector<Value> inputs(int first, int end) const;
  std::vector<Value> inputs() const { return inputs(0, input_count()); }

  /// An input's elements as dimensions. Those that depend on data get symbols.
  Shape dimensions(int number) const;
  /// The same for elements that must not be negative, whose expressions are simpler.
  Shape sizes(int number) const;
  Expr size(int number) const;
  /// An input whose elements must be known at import as numbers, if need be from the samples.
  Extents integers(int number) const;
  int64_t integer(int number) const;
  /// Lists that ONNX has moved from an attribute to an input between opsets.
  Shape dimensions(std::string_view name, int number) const;
  std::optional<Extents> attribute_or_input(std::string_view name, int number) const;
  double real(int number) const;

  bool has_attribute(std::string_view name) const { return node_.attributes.contains(name); }

  template <typename T>
  const T& attribute(std::string_view name) const {
    return required_attribute<T>(node_, name);
  }

  template <typename T>
  T attribute_or(std::string_view name, const T& otherwise) const {
    return tenon::attribute_or(node_, name, otherwise);
  }

  /// A truth value, which ONNX stores as an integer.
  bool flag(std::string_view name, bool otherwise = false) const;

 private:
  Error not_known_at_import(int number) const;

  Builder& builder_;
  const ModelNode& node_;
  std::vector<std::optional<Value>> inputs_;
  int64_t opset_;
};

/// What an importer returns: one value, or one for each of the node's results.
struct Imported {
  std::vector<Value> values;

  // NOLINTBEGIN(google-explicit-constructor)
  Imported(Value value) : values{value} {}
  Imported(Formula value) : values{value} {}
  Imported(std::vector<Value> results) : values(std::move(results)) {}
  // NOLINTEND(google-explicit-constructor)
};

/// Translates a node's meaning, and never optimises.
using Importer = std::function<Imported(Builder&, const NodeReader&)>;
using ImporterTable = std::map<std::string, Importer, std::less<>>;

/// Importers that both dialects need.
Importer elementwise(ScalarFunction function);
/// With the two operands swapped: `a > b` is `b < a`.
Importer mirrored(ScalarFunction function);
/// Folds any number of inputs with a function of two.
Importer chained(ScalarFunction function);
/// Running totals along the axis that the second input names.
Importer cumulative(ScalarFunction combine);
Importer unary(Formula (*formula)(Formula));
Value import_identity(Builder& builder, const NodeReader& node);
Formula import_range(Builder& builder, const NodeReader& node);
Value import_stored(Builder& builder, const NodeReader& node);

}  // namespace tenon
