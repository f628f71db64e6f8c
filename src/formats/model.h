#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/element.h"

namespace tenon {

/// An extent as a model declares it. An unknown one is negative, and may have a name.
struct DeclaredExtent {
  int64_t extent = -1;
  std::string name;
};

struct DeclaredShape {
  bool has_rank = false;
  std::vector<DeclaredExtent> axes;
};

/// A tensor whose last listed element repeats to the end of `shape`, as TensorFlow stores them.
struct StoredTensor {
  Tensor listed;
  Extents shape;

  /// With every element spelled out.
  Tensor whole() const;
};

/// A value that Tenon cannot use. That is an error only if an output needs it.
struct Unreadable {
  std::string reason;
  /// The AttrValue that a GraphDef had, so that it can be written again.
  std::string original;
};

using AttributeValue =
    std::variant<int64_t, double, bool, std::string, DataType, DeclaredShape, StoredTensor, Extents,
                 std::vector<double>, std::vector<bool>, std::vector<std::string>,
                 std::vector<DataType>, std::vector<DeclaredShape>, std::vector<StoredTensor>,
                 Unreadable>;

/// Runs `read`, and turns its refusal into an Unreadable.
template <typename Read>
AttributeValue read_or_defer(const Read& read) {
  try {
    return read();
  } catch (const Error& failure) {
    return Unreadable{failure.what()};
  }
}

/// In every dialect a graph input is a `Placeholder` with `dtype` and `shape`, and stored data is
/// a `Const` with `value`.
struct ModelNode {
  std::string name;
  std::string op;
  /// Tensor names. An empty one is an optional input that is left out.
  std::vector<std::string> inputs;
  /// ONNX names each result. TensorFlow does not: its results are `name:port`.
  std::vector<std::string> outputs;
  std::map<std::string, AttributeValue, std::less<>> attributes;
  /// The nodes that run before this one, though it reads nothing of them.
  std::vector<std::string> controls;
  /// Whether it is a copy of a node of a function.
  bool is_inlined = false;

  /// Null unless the node has the attribute, with this type.
  template <typename T>
  const T* find_attribute(std::string_view attribute) const {
    const auto found = attributes.find(attribute);
    return found != attributes.end() ? std::get_if<T>(&found->second) : nullptr;
  }
};

// Attributes that the readers add.
/// The elements of a constant of strings.
constexpr const char* string_elements = "tenon.strings";
/// Marks a constant that was a variable.
constexpr const char* restored_variable = "tenon.restored";

/// Marks a custom node of a UFF file whose readers do not say which of its results they want.
constexpr const char* lost_ports = "tenon.lost_ports";
/// Marks an input whose declared shape gives way to the user's. It holds a remark on how that shape
/// was read, or nothing.
constexpr const char* loose_shape = "tenon.loose_shape";

enum class Dialect : std::uint8_t { tensorflow, onnx };

/// A model as its file has it: named nodes, op strings and typed attributes, in any order.
struct ModelGraph {
  Dialect dialect = Dialect::tensorflow;
  /// The ONNX operator set.
  int64_t opset = 0;
  std::vector<ModelNode> nodes;
  /// The outputs that the file declares, if it does.
  std::vector<std::string> outputs;
  /// The files that it was read from, its weights' included.
  std::vector<std::filesystem::path> files;
  /// The tensor that each key of a signature stands for. Keys come before the names of tensors.
  std::map<std::string, std::string> input_keys;
  std::map<std::string, std::string> output_keys;
};

struct TensorReference {
  int node;
  int port;

  auto operator<=>(const TensorReference&) const = default;
};

/// Finds tensors by name.
class TensorIndex {
 public:
  /// Throws Error if a name is defined twice.
  explicit TensorIndex(const ModelGraph& model);

  std::optional<TensorReference> find(const std::string& name) const;

 private:
  Dialect dialect_;
  std::unordered_map<std::string, TensorReference> tensors_;
};

/// The tensor that `name` is a copy of, past TensorFlow's identities.
std::optional<TensorReference> origin_of(const ModelGraph& model, const TensorIndex& index,
                                         const std::string& name);

/// A tensor's name without the `:0` that TensorFlow prints and users may leave out.
std::string without_default_port(const std::string& name);

}  // namespace tenon
