// Adds ONNX nodes to a graph, each distinct one once.
#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "formats/onnx/onnx_model.pb.h"
#include "ir/graph.h"

namespace tenon {

/// A tensor of the ONNX model.
struct OnnxTensor {
  std::string name;
  DataType type = DataType::f32;
};

using OnnxTensors = std::vector<OnnxTensor>;

/// A tensor that is yet to be broadcast, which ONNX's elementwise ops do by themselves.
struct Compact {
  OnnxTensor tensor;
  /// It may lack leading axes. An extent that is not known is -1.
  Shape shape;
};

using Compacts = std::vector<Compact>;

struct OnnxAttribute {
  std::string name;
  std::variant<int64_t, double, std::string, Extents, const onnx::GraphMessage*> value;
};

using OnnxAttributes = std::vector<OnnxAttribute>;

/// What all graphs of one model share.
struct OnnxModelState {
  std::unordered_set<std::string> names;
  /// The source node that the next nodes are named after.
  std::string source;
  std::map<std::string, Tensor> constants;
  /// The constants, by their type and shape and by their bytes or where those lie.
  std::unordered_map<std::string, std::string> constant_names;
  std::unordered_set<std::string> read_names;

  std::string unused_name(std::string_view role);
};

class OnnxWriter {
 public:
  /// A nested graph sees the tensors and symbols of `outer`.
  OnnxWriter(OnnxModelState& model, onnx::GraphMessage& graph, const OnnxWriter* outer = nullptr)
      : model_(model), graph_(graph), outer_(outer) {}

  OnnxModelState& model() const { return model_; }

  OnnxTensor add_input(const TensorType& type, const std::string& name = "");
  void add_output(const OnnxTensor& value, const Shape& shape, const std::string& name = "");

  OnnxTensors add_all(const std::vector<DataType>& results, const std::string& op,
                      const OnnxTensors& inputs, const OnnxAttributes& attributes = {});
  /// The result has the first input's type.
  OnnxTensor add(const std::string& op, const OnnxTensors& inputs,
                 const OnnxAttributes& attributes = {});
  /// The result is a truth value.
  OnnxTensor test(const std::string& op, const OnnxTensors& inputs);

  OnnxTensor constant(const Tensor& value);
  OnnxTensor scalar(DataType type, double value) { return constant(filled(type, {}, value)); }
  /// The elements, if it is a constant.
  const Tensor* known(const OnnxTensor& tensor) const;

  void define(const std::string& symbol, const OnnxTensor& value) { symbols_[symbol] = value; }
  /// Defines a symbol as an extent of a tensor, which is looked up only if it is needed.
  void define_as_extent(const std::string& symbol, const OnnxTensor& tensor, int axis);
  /// Notes what the graph requires, and tells whether that makes two dimensions equal.
  void assume(const Requirement& requirement) { zeros_.insert(requirement.zero); }
  bool are_equal(const Expr& left, const Expr& right) const {
    return left == right || zeros_.contains(left - right);
  }
  /// An expression over the positions of a tensor with `rank` axes.
  OnnxTensor evaluate(const Expr& value, int rank = 0);
  /// A vector of dimensions.
  OnnxTensor list(const Shape& values);

  // These work on every element type, in the wider one that ONNX Runtime has a kernel for.
  OnnxTensor cast(const OnnxTensor& input, DataType type);
  OnnxTensor where(const OnnxTensor& condition, const OnnxTensor& chosen,
                   const OnnxTensor& otherwise);
  OnnxTensor pad(const OnnxTensor& input, Shape before, const Shape& after, double fill);
  OnnxTensor expand(const Compact& input, const Shape& shape);

  OnnxTensor reshape(const OnnxTensor& input, const Shape& shape);
  OnnxTensor unsqueeze(const OnnxTensor& input, const Extents& axes);
  OnnxTensor transpose(const OnnxTensor& input, const AxisOrder& order);
  OnnxTensor slice(const OnnxTensor& input, int axis, const Expr& first, const Expr& end,
                   int64_t step = 1);
  /// Gathers along `axis` where `condition` holds, and gives `fill` elsewhere.
  OnnxTensor gather_or(const Compact& table, int axis, const OnnxTensor& positions,
                       const OnnxTensor& condition, double fill);

 private:
  OnnxTensor evaluate(const Atom& atom, int rank);
  OnnxTensor symbol(const std::string& name);

  OnnxModelState& model_;
  onnx::GraphMessage& graph_;
  const OnnxWriter* outer_;
  std::unordered_map<std::string, OnnxTensors> results_;
  std::set<Expr> zeros_;
  std::map<std::string, OnnxTensor> symbols_;
  std::map<std::string, std::pair<OnnxTensor, int>> extents_;
};

/// The type in which to compute, since runtimes lack kernels for the narrow ones.
DataType carrier_type(DataType type);

/// The outputs of a graph whose inputs are `arguments`.
Compacts write_graph(OnnxWriter& writer, const Graph& graph, const Compacts& arguments);
/// A view of a tensor that has all of `source.shape`.
Compact write_view(OnnxWriter& writer, const View& view, const Compact& source);
/// A scalar function of operands that broadcast.
OnnxTensor write_function(OnnxWriter& writer, ScalarFunction function, const OnnxTensors& operands);

}  // namespace tenon
