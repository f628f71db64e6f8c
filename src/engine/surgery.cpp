// Looking at a model's nodes, and editing them.
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/overloaded.h"
#include "formats/edit.h"
#include "formats/free_batch.h"
#include "tenon/model.h"

namespace tenon {
namespace {

template <typename T, typename Convert>
auto each(const std::vector<T>& items, const Convert& convert) {
  std::vector<decltype(convert(items.front()))> converted;
  converted.reserve(items.size());
  std::ranges::transform(items, std::back_inserter(converted), convert);
  return converted;
}

Model::Shape shown_shape(const DeclaredShape& shape) {
  const Extents extents =
      each(shape.axes, [](const auto& axis) { return std::max<int64_t>(axis.extent, -1); });
  return {shape.has_rank ? std::optional(extents) : std::nullopt};
}

Model::Attribute shown(const AttributeValue& value) {
  using Shown = Model::Attribute;
  return std::visit(
      Overloaded{[](const DeclaredShape& shape) -> Shown { return shown_shape(shape); },
                 [](const StoredTensor& tensor) -> Shown { return tensor.whole(); },
                 [](const std::vector<DeclaredShape>& shapes) -> Shown {
                   return each(shapes, shown_shape);
                 },
                 [](const std::vector<StoredTensor>& tensors) -> Shown {
                   return each(tensors, std::mem_fn(&StoredTensor::whole));
                 },
                 [&]<typename T>(const T& same) -> Shown {
                   if constexpr (std::is_constructible_v<Shown, std::in_place_type_t<T>, T>) {
                     return same;
                   } else {
                     return Model::Opaque{std::make_shared<const AttributeValue>(value)};
                   }
                 }},
      value);
}

/// A copy, since the model must not change if the caller's tensor does.
StoredTensor stored_tensor(const Tensor& tensor) {
  return {Tensor::from_bytes(tensor.type(), tensor.shape(), tensor.bytes()), tensor.shape()};
}

DeclaredShape stored_shape(const Model::Shape& shape) { return declared_shape(shape.extents); }

AttributeValue stored(const Model::Attribute& value) {
  using Stored = AttributeValue;
  return std::visit(
      Overloaded{
          [](const Model::Shape& shape) -> Stored { return stored_shape(shape); },
          [](const Tensor& tensor) -> Stored { return stored_tensor(tensor); },
          [](const std::vector<Model::Shape>& shapes) -> Stored {
            return each(shapes, stored_shape);
          },
          [](const std::vector<Tensor>& tensors) -> Stored { return each(tensors, stored_tensor); },
          [](const Model::Opaque& opaque) -> Stored {
            return opaque.value != nullptr ? *static_cast<const Stored*>(opaque.value.get())
                                           : Unreadable{"it is empty"};
          },
          [](const auto& same) -> Stored { return same; }},
      value);
}

ModelNode stored(const Model::Node& node, Dialect dialect) {
  if (node.name.empty() || node.op.empty()) {
    throw error("a node needs a name and an op");
  }
  if (dialect == Dialect::tensorflow && !node.outputs.empty()) {
    throw error("only ONNX names a node's results").in(fmt::format("node '{}'", node.name));
  }
  ModelNode result{node.name, node.op, node.inputs, node.outputs, {}, node.controls};
  if (dialect == Dialect::onnx && result.outputs.empty()) {
    result.outputs = {node.name};
  }
  for (const auto& [name, value] : node.attributes) {
    result.attributes[name] = stored(value);
  }
  return result;
}

int place_of(const ModelGraph& model, const std::string& name) {
  const auto found = std::ranges::find(model.nodes, name, &ModelNode::name);
  if (found == model.nodes.end()) {
    throw error("the node '{}' is not in the model", name);
  }
  return static_cast<int>(found - model.nodes.begin());
}

/// `replaced` is the place of a node that does not count.
void require_new_names(const ModelGraph& model, const ModelNode& node, int replaced = -1) {
  for (int number = 0; number < count_of(model.nodes); ++number) {
    const ModelNode& other = model.nodes[number];
    const auto clash = std::ranges::find_first_of(node.outputs, other.outputs);
    const bool shares_result = clash != node.outputs.end() && !clash->empty();
    if (number != replaced && (other.name == node.name || shares_result)) {
      throw error("the model already has the name '{}'", shares_result ? *clash : node.name);
    }
  }
}

template <typename Chosen>
Names names_where(const ModelGraph& model, const Chosen& chosen) {
  Names names;
  for (const ModelNode& node : model.nodes) {
    if (chosen(node)) {
      names.push_back(node.name);
    }
  }
  return names;
}

bool lies_in(const std::string& name, std::string_view scope) {
  scope.remove_suffix(scope.ends_with('/') ? 1 : 0);
  return name.starts_with(scope) && (name.size() == scope.size() || name[scope.size()] == '/');
}

/// Has a node without inputs give a tensor. It takes the place of the tensor's node if it can take
/// its name too, and otherwise stands beside it.
void make_source(ModelGraph& model, const std::string& name, ModelNode source) {
  const TensorIndex index(model);
  const TensorReference tensor = find_tensor(model, index, name);
  ModelNode& old = model.nodes[tensor.node];
  bool has_other_results = tensor.port > 0 || old.outputs.size() > 1;
  for_each_use(model, true, [&](const std::string& use) {
    const std::optional<TensorReference> used = index.find(use);
    has_other_results |= used && used->node == tensor.node && used->port > 0;
  });
  if (!has_other_results) {
    source.name = model.dialect == Dialect::onnx ? old.outputs.front() : old.name;
    source.outputs = old.outputs;
    old = std::move(source);
    return;
  }
  NodeMaker maker(model);
  if (model.dialect == Dialect::onnx) {
    source.name = std::exchange(old.outputs[tensor.port], maker.unused_name(name));
    source.outputs = {source.name};
    old.name = old.name == source.name ? old.outputs[tensor.port] : old.name;
  } else {
    source.name = maker.unused_name(fmt::format("{}_{}", old.name, tensor.port));
    for_each_use(model, true,
                 [&](std::string& use) { use = index.find(use) == tensor ? source.name : use; });
  }
  model.nodes.push_back(std::move(source));
}

}  // namespace

ModelGraph& Model::own_graph() {
  if (graph_.use_count() > 1) {
    graph_ = std::make_shared<ModelGraph>(*graph_);
  }
  return *graph_;
}

bool Model::is_onnx() const { return graph_->dialect == Dialect::onnx; }

Names Model::node_names() const {
  return names_where(*graph_, [](const ModelNode&) { return true; });
}

bool Model::contains(const std::string& name) const {
  return std::ranges::contains(graph_->nodes, name, &ModelNode::name);
}

Model::Node Model::node(const std::string& name) const {
  const ModelNode& node = graph_->nodes[place_of(*graph_, name)];
  Node result{node.name, node.op, node.inputs, {}, node.outputs, node.controls};
  for (const auto& [attribute, value] : node.attributes) {
    result.attributes[attribute] = shown(value);
  }
  return result;
}

Names Model::find_by_op(std::string_view op) const {
  return names_where(*graph_, [&](const ModelNode& node) { return node.op == op; });
}

Names Model::find_by_name(const std::string& pattern) const {
  return names_where(*graph_, [&](const ModelNode& node) {
    return node.name == pattern || fnmatch(pattern.c_str(), node.name.c_str(), 0) == 0;
  });
}

Names Model::readers_of(const std::string& name) const {
  const int place = place_of(*graph_, name);
  return each(tenon::readers_of(*graph_, TensorIndex(*graph_))[place],
              [&](int reader) { return graph_->nodes[reader].name; });
}

Names Model::inputs() const { return find_by_op("Placeholder"); }

void Model::add(const Node& node) {
  ModelNode added = stored(node, graph_->dialect);
  require_new_names(*graph_, added);
  own_graph().nodes.push_back(std::move(added));
}

void Model::replace(const Node& node) {
  const int place = place_of(*graph_, node.name);
  ModelNode replacement = stored(node, graph_->dialect);
  const ModelNode& old = graph_->nodes[place];
  replacement.outputs = node.outputs.empty() ? old.outputs : node.outputs;
  replacement.is_inlined = old.is_inlined;
  // ONNX's names for unknown extents are not shown, and must not be lost for that.
  if (declared_extents(old) && declared_extents(old) == declared_extents(replacement)) {
    replacement.attributes["shape"] = old.attributes.at("shape");
  }
  require_new_names(*graph_, replacement, place);
  own_graph().nodes[place] = std::move(replacement);
}

void Model::remove(const Names& names) {
  const std::set<std::string> removed(names.begin(), names.end());
  std::set<std::string> unknown = removed;
  std::vector<bool> kept;
  for (const ModelNode& node : graph_->nodes) {
    kept.push_back(!removed.contains(node.name));
    unknown.erase(node.name);
  }
  if (!unknown.empty()) {
    throw error("the node '{}' is not in the model", *unknown.begin());
  }
  const TensorIndex index(*graph_);
  for (ModelNode& node : own_graph().nodes) {
    std::erase_if(node.inputs, [&](const std::string& input) {
      const std::optional<TensorReference> tensor = index.find(input);
      return tensor && !kept[tensor->node];
    });
  }
  keep_nodes(own_graph(), kept);
}

void Model::bypass(const std::string& name) {
  const int place = place_of(*graph_, name);
  const TensorIndex index(*graph_);
  ModelGraph edited = *graph_;
  const Names inputs = edited.nodes[place].inputs;
  if (inputs.empty()) {
    throw error("it has no input to take its place").in(location_of(edited.nodes[place]));
  }
  // What it waits for may be all that keeps its readers within a branch or a loop.
  const Names controls = edited.nodes[place].controls;
  const std::vector<std::vector<int>> readers = tenon::readers_of(edited, index);
  for (const int reader : readers[place]) {
    std::ranges::copy(controls, std::back_inserter(edited.nodes[reader].controls));
  }
  for_each_use(edited, true, [&](std::string& use) {
    const std::optional<TensorReference> tensor = index.find(use);
    if (tensor && tensor->node == place && tensor->port > 0) {
      throw error("its result '{}' is in use", use).in(location_of(edited.nodes[place]));
    }
    use = tensor && tensor->node == place ? inputs.front() : use;
  });
  edited.nodes.erase(edited.nodes.begin() + place);
  graph_ = std::make_shared<ModelGraph>(std::move(edited));
}

void Model::rename(const std::string& name, const std::string& new_name) {
  const int place = place_of(*graph_, name);
  require_new_names(*graph_, stored(Node{new_name, graph_->nodes[place].op}, graph_->dialect),
                    place);
  rename_node(own_graph(), place, new_name);
}

void Model::rewire(const std::string& from, const std::string& to) {
  const TensorIndex index(*graph_);
  const TensorReference old_source = find_tensor(*graph_, index, from);
  const std::string new_source = name_of(*graph_, find_tensor(*graph_, index, to));
  const std::vector<bool> comes_before = needed_for(*graph_, index, {to}, false);
  std::vector<ModelNode>& nodes = own_graph().nodes;
  for (std::size_t number = 0; number < nodes.size(); ++number) {
    for (std::string& input : nodes[number].inputs) {
      if (!comes_before[number] && index.find(input) == old_source) {
        input = new_source;
      }
    }
  }
}

Names Model::collapse(const Names& scopes, const Node& node) {
  const TensorIndex index(*graph_);
  ModelGraph edited = *graph_;
  std::vector<bool> kept(edited.nodes.size(), true);
  for (const std::string& scope : scopes) {
    bool captures = false;
    for (std::size_t number = 0; number < kept.size(); ++number) {
      if (lies_in(edited.nodes[number].name, scope)) {
        captures = true;
        kept[number] = false;
      }
    }
    if (!captures) {
      throw error("the model has no node in the scope '{}'", scope);
    }
  }

  ModelNode replacement = stored(node, edited.dialect);
  const bool inherits = node.inputs.empty() && node.op != "Placeholder" && node.op != "Const";
  std::set<TensorReference> inherited;
  for (std::size_t number = 0; number < kept.size(); ++number) {
    if (kept[number]) {
      continue;
    }
    for (const std::string& input : std::exchange(edited.nodes[number].inputs, {})) {
      const std::optional<TensorReference> tensor = index.find(input);
      if (inherits && tensor && kept[tensor->node] && inherited.insert(*tensor).second) {
        replacement.inputs.push_back(input);
      }
    }
  }

  // Waiting for a node is no use of its results.
  const auto is_captured = [&](const std::string& name) {
    const std::optional<TensorReference> tensor = index.find(name);
    return tensor && !kept[tensor->node];
  };
  for (ModelNode& other : edited.nodes) {
    std::erase_if(other.controls, is_captured);
  }
  std::map<TensorReference, int> ports;
  for_each_use(edited, true, [&](const std::string& use) {
    if (is_captured(use)) {
      ports.emplace(*index.find(use), 0);
    }
  });
  Names results;
  for (auto& [tensor, port] : ports) {
    port = count_of(results);
    results.push_back(name_of(edited, tensor));
  }
  const bool names_results = edited.dialect == Dialect::onnx && node.outputs.empty();
  if (names_results && node.op != "Placeholder" && !results.empty()) {
    replacement.outputs = results;
  } else if (edited.dialect == Dialect::onnx && replacement.outputs.size() < results.size()) {
    throw error("the node needs a result for each of {}", results);
  }
  const int place = count_of(edited.nodes);
  edited.nodes.push_back(std::move(replacement));
  for_each_use(edited, true, [&](std::string& use) {
    if (is_captured(use) && ports.contains(*index.find(use))) {
      use = name_of(edited, {place, ports.at(*index.find(use))});
    }
  });
  kept.push_back(true);
  keep_nodes(edited, kept);
  require_new_names(edited, edited.nodes.back(), count_of(edited.nodes) - 1);
  graph_ = std::make_shared<ModelGraph>(std::move(edited));
  return results;
}

void Model::set_input(const std::string& tensor, DataType type, const Extents& shape) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < -1; })) {
    throw error("{} is no shape", shape);
  }
  make_source(
      own_graph(), tensor,
      {.op = "Placeholder", .attributes{{"dtype", type}, {"shape", declared_shape(shape)}}});
}

void Model::pin(const std::string& tensor, const Tensor& value) {
  const ModelNode& old = graph_->nodes[find_tensor(*graph_, TensorIndex(*graph_), tensor).node];
  const auto* const type =
      old.op.starts_with("Placeholder") ? old.find_attribute<DataType>("dtype") : nullptr;
  const Tensor converted = value.cast(type != nullptr ? *type : value.type());
  if (!is_real(converted.type()) && converted.to_vector<double>() != value.to_vector<double>()) {
    throw error("it is {}, and the {} values given do not convert exactly", converted.type(),
                value.type())
        .in(location_of(old));
  }
  make_source(own_graph(), tensor,
              {.op = "Const", .attributes{{"value", stored_tensor(converted)}}});
  own_graph().input_keys.erase(tensor);
}

void Model::free_batch() {
  ModelGraph edited = *graph_;
  located(origin_, [&] { tenon::free_batch(edited); });
  graph_ = std::make_shared<ModelGraph>(std::move(edited));
}

void Model::set_outputs(const Names& tensors) {
  const TensorIndex index(*graph_);
  Names outputs;
  for (const std::string& name : tensors) {
    located(origin_, [&] { find_tensor(*graph_, index, name); });
    if (!std::ranges::contains(outputs, name)) {
      outputs.push_back(name);
    }
  }
  own_graph().outputs = std::move(outputs);
}

void Model::prune() {
  const std::vector<bool> needed = needed_for(*graph_, TensorIndex(*graph_), outputs(), true);
  keep_nodes(own_graph(), needed);
}

}  // namespace tenon
