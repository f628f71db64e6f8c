#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tenon/options.h"
#include "tenon/tensor.h"

namespace tenon {

struct ModelGraph;
class Engine;

/// An input or an output, with the model author's axis order. Unknown extents are -1.
struct TensorInfo {
  std::string name;
  DataType type;
  Extents shape;
};

/// What to take from a SavedModel or a meta graph.
struct LoadOptions {
  /// By default the only one, or else "serving_default".
  std::string signature;
  /// All the tags of a graph. By default the only graph, or else the one tagged "serve".
  std::vector<std::string> tags;
  /// The checkpoint's path without ".index". By default the one that lies beside the graph.
  std::filesystem::path checkpoint;

  bool operator==(const LoadOptions&) const = default;
};

enum class ModelFormat : std::uint8_t { graph_def, graph_def_text, uff, uff_text, onnx };

/// The format of a file named *.pb, *.pbtxt, *.uff, *.uff.txt, *.uff.pbtxt or *.onnx.
std::optional<ModelFormat> format_of(const std::filesystem::path& path);

/// A TensorFlow GraphDef, SavedModel or meta graph, a UFF file or an ONNX model, as named nodes.
/// The format is told by the content, and UFF's nodes are read as TensorFlow's.
///
/// It is a value: an edit changes no copy, and an edit that throws changes nothing. A *tensor* is
/// named `node` or `node:1` in TensorFlow, and by an entry of `Node::outputs` in ONNX.
class Model {
 public:
  /// A shape as a model declares it. An unknown extent is -1, and an unknown rank has no extents.
  struct Shape {
    std::optional<Extents> extents;

    bool operator==(const Shape&) const = default;
  };

  /// A value of another kind, such as a nested graph. It can only be copied.
  struct Opaque {
    std::shared_ptr<const void> value;

    bool operator==(const Opaque&) const = default;
  };

  using Attribute = std::variant<std::int64_t, double, bool, std::string, DataType, Shape, Tensor,
                                 std::vector<std::int64_t>, std::vector<double>, std::vector<bool>,
                                 std::vector<std::string>, std::vector<DataType>,
                                 std::vector<Shape>, std::vector<Tensor>, Opaque>;

  /// In every format an input is a `Placeholder` with `dtype` and `shape`, and stored data is a
  /// `Const` with `value`.
  struct Node {
    std::string name;
    std::string op;
    std::vector<std::string> inputs;
    /// Tensors share their elements with the model: to change one, put another in its place.
    std::map<std::string, Attribute> attributes;
    /// ONNX's names for its results; by default the node's own name. Empty in TensorFlow.
    std::vector<std::string> outputs;
    /// The nodes that run before it, though it reads nothing of them.
    std::vector<std::string> controls;

    bool operator==(const Node&) const = default;
  };

  struct Interface {
    std::vector<TensorInfo> inputs;
    std::vector<TensorInfo> outputs;
  };

  /// A TensorFlow graph with no nodes.
  Model();

  /// A SavedModel is named by its folder or by its saved_model.pb.
  static Model load(const std::filesystem::path& path, const LoadOptions& options = {});
  /// Reads a model from memory. It cannot have external data or variables.
  static Model parse(std::string_view bytes);

  /// Writes what the outputs need; a GraphDef with no marked outputs keeps all its nodes. Only
  /// ONNX is made from the imported graph, and so uses `options`.
  std::string serialize(ModelFormat format, const BuildOptions& options = {}) const;
  /// The format is by default that of the extension. Replaces `path` only once the file is whole.
  void save(const std::filesystem::path& path, std::optional<ModelFormat> format = {},
            const BuildOptions& options = {}) const;

  /// The files that it was read from, those of its weights included.
  const std::vector<std::filesystem::path>& files() const;
  /// Whether its ops are ONNX's, rather than TensorFlow's.
  bool is_onnx() const;

  // Looking. Names come in the order of the file.

  std::vector<std::string> node_names() const;
  bool contains(const std::string& name) const;
  /// A copy of a node. Throws Error if there is none.
  Node node(const std::string& name) const;
  std::vector<std::string> find_by_op(std::string_view op) const;
  /// The nodes whose whole name matches a pattern of the shell's kind, such as "conv?/*".
  std::vector<std::string> find_by_name(const std::string& pattern) const;
  /// The nodes that read a result of this one.
  std::vector<std::string> readers_of(const std::string& name) const;

  /// The placeholders.
  std::vector<std::string> inputs() const;
  /// The tensors that are marked as outputs, or else those that nothing reads.
  std::vector<std::string> outputs() const;
  /// The types and shapes that an engine built with `options` would have. Nothing is compiled.
  Interface infer(const BuildOptions& options = {}) const;

  // Editing.

  /// Its name must be new. Its inputs need not exist yet.
  void add(const Node& node);
  /// Puts a node in the place of the one with its name.
  void replace(const Node& node);
  /// Deletes nodes, and with them the inputs of others that name them.
  void remove(const std::vector<std::string>& names);
  /// Deletes a node, whose readers then read its first input.
  void bypass(const std::string& name);
  /// The node's readers and the marked outputs follow it.
  void rename(const std::string& name, const std::string& new_name);
  /// Makes the readers of the tensor `from` read `to`, but for those that `to` is computed from.
  /// So it also inserts a new node after a tensor. Marked outputs stay as they are.
  void rewire(const std::string& from, const std::string& to);
  /// Replaces the nodes named `scope` or `scope/...`, for each of `scopes`, by one. Unless it lists
  /// inputs or is a placeholder, it reads what they read from outside. Its results stand for the
  /// tensors that were read from outside or marked, which are returned in that order.
  std::vector<std::string> collapse(const std::vector<std::string>& scopes, const Node& node);
  /// Makes a tensor an input of this type and shape, whether or not it is one already.
  void set_input(const std::string& tensor, DataType type, const Extents& shape);
  /// Makes a tensor, such as a placeholder, a constant. A placeholder's type is kept.
  void pin(const std::string& tensor, const Tensor& value);
  /// Opens the inputs' first extent, and the targets of the reshapes that spell it out.
  void free_batch();
  /// A node's name without a port marks all its results. An empty list removes the marks.
  void set_outputs(const std::vector<std::string>& tensors);
  /// Deletes the nodes that `outputs()` do not need.
  void prune();

 private:
  friend Engine build(const Model& model, const BuildOptions& options);
  friend struct Internals;

  Model(std::shared_ptr<ModelGraph> graph, std::string origin);

  /// The graph, which no copy shares any longer.
  ModelGraph& own_graph();

  std::shared_ptr<ModelGraph> graph_;
  /// The file, for messages.
  std::string origin_;
};

}  // namespace tenon
