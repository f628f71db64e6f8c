// Reading, editing and writing models.
#include "tenon/model.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "interpreter.h"
#include "tenon/error.h"
#include "tenon/tensorrt.h"

namespace tenon::python {
namespace {

using Path = std::filesystem::path;
using Names = std::vector<std::string>;

/// An attribute that Python has no form for, and can only hand back.
struct Opaque {
  Model::Attribute attribute;
};

/// How each kind of attribute is named, and how its values cross.
template <typename T>
struct Kind {
  static constexpr const char* number = std::is_integral_v<T> ? "int" : "float";
  static constexpr const char* name = std::is_same_v<T, bool> ? "bool" : number;
  static nb::object give(T value) { return nb::cast(value); }
  static T take(nb::handle value) { return nb::cast<T>(value); }
};

template <>
struct Kind<std::string> {
  static constexpr const char* name = "string";
  static nb::object give(const std::string& value) { return nb::bytes(value.data(), value.size()); }
  static std::string take(nb::handle value) {
    const auto bytes = nb::cast<nb::bytes>(value);
    return {bytes.c_str(), bytes.size()};
  }
};

template <>
struct Kind<DataType> {
  static constexpr const char* name = "type";
  static nb::object give(DataType value) { return nb::str(numpy_name(value)); }
  static DataType take(nb::handle value) { return type_named(name_from(value)); }
};

template <>
struct Kind<Model::Shape> {
  static constexpr const char* name = "shape";
  static nb::object give(const Model::Shape& value) { return nb::cast(value.extents); }
  static Model::Shape take(nb::handle value) { return {nb::cast<std::optional<Extents>>(value)}; }
};

template <>
struct Kind<Tensor> {
  static constexpr const char* name = "tensor";
  /// A copy, since the model's own elements are shared with its copies and its engines.
  static nb::object give(const Tensor& value) {
    return to_numpy(Tensor::from_bytes(value.type(), value.shape(), value.bytes()));
  }
  static Tensor take(nb::handle value) { return copy_to_tensor(value); }
};

struct Describer {
  template <typename T>
  nb::tuple operator()(const T& value) const {
    return nb::make_tuple(Kind<T>::name, false, nb::make_tuple(Kind<T>::give(value)));
  }

  template <typename T>
  nb::tuple operator()(const std::vector<T>& values) const {
    nb::list given;
    for (const T& value : values) {
      given.append(Kind<T>::give(value));
    }
    return nb::make_tuple(Kind<T>::name, true, given);
  }

  nb::tuple operator()(const Model::Opaque& value) const { return opaque(value); }

  static nb::tuple opaque(const Model::Attribute& attribute) {
    return nb::make_tuple("opaque", false, nb::make_tuple(Opaque{attribute}));
  }
};

using AttributeParts = std::tuple<std::string, bool, std::vector<nb::object>>;
using NodeParts = std::tuple<std::string, std::string, Names, std::map<std::string, AttributeParts>,
                             Names, Names>;

template <typename T, typename... Others>
Model::Attribute attribute_among(const AttributeParts& parts) {
  const auto& [kind, is_list, objects] = parts;
  if (kind == Kind<T>::name) {
    std::vector<T> values;
    values.reserve(objects.size());
    for (const nb::object& object : objects) {
      values.push_back(Kind<T>::take(object));
    }
    return is_list ? Model::Attribute(std::move(values)) : Model::Attribute(T(values.at(0)));
  }
  if constexpr (sizeof...(Others) > 0) {
    return attribute_among<Others...>(parts);
  } else {
    return nb::cast<Opaque>(objects.at(0)).attribute;
  }
}

Model::Node node_from(const NodeParts& parts) {
  const auto& [name, op, inputs, attributes, outputs, controls] = parts;
  Model::Node node{name, op, inputs, {}, outputs, controls};
  for (const auto& [key, attribute] : attributes) {
    node.attributes[key] =
        attribute_among<std::int64_t, double, bool, std::string, DataType, Model::Shape, Tensor>(
            attribute);
  }
  return node;
}

nb::tuple describe_node(const Model& model, const std::string& name) {
  const Model::Node node = model.node(name);
  nb::dict attributes;
  for (const auto& [key, attribute] : node.attributes) {
    // numpy would widen it, and an edit of the node would then change its type.
    const auto* const tensor = std::get_if<Tensor>(&attribute);
    const bool is_bfloat = tensor != nullptr && tensor->type() == DataType::bf16;
    attributes[text_of(key)] =
        is_bfloat ? Describer::opaque(attribute) : describe_attribute(attribute);
  }
  return nb::make_tuple(node.name, node.op, node.inputs, attributes, node.outputs, node.controls);
}

ModelFormat format_named(const std::string& extension) {
  if (const std::optional<ModelFormat> format = format_of("model." + extension)) {
    return *format;
  }
  throw Error("there is no format '" + extension + "'").hint("use pb, pbtxt, uff, uff.txt or onnx");
}

void register_inputs(Model& model, const std::vector<std::tuple<std::string, Extents, bool>>& all,
                     std::int64_t max_batch) {
  std::vector<UffInput> inputs;
  inputs.reserve(all.size());
  for (const auto& [name, extents, is_nhwc] : all) {
    inputs.push_back({name, extents, is_nhwc});
  }
  register_uff_inputs(model, inputs, max_batch);
}

// The calls that let other threads run take a copy of the model, since those may edit it.
void bind_files(nb::class_<Model>& model) {
  model
      .def_static(
          "load",
          [](const Path& path, const std::string& signature, const Names& tags,
             const Path& checkpoint) {
            return unlocked([&] { return Model::load(path, {signature, tags, checkpoint}); });
          })
      .def_static("parse",
                  [](const nb::bytes& bytes) {
                    const std::string_view text(bytes.c_str(), bytes.size());
                    return unlocked([&] { return Model::parse(text); });
                  })
      .def("serialize",
           [](const Model& self, const std::string& format, const BuildOptions& options) {
             const std::string bytes = unlocked(
                 [&, copy = self] { return copy.serialize(format_named(format), options); });
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("save",
           [](const Model& self, const Path& path, const std::string& format,
              const BuildOptions& options) {
             const auto chosen =
                 format.empty() ? std::nullopt : std::optional(format_named(format));
             unlocked([&, copy = self] { copy.save(path, chosen, options); });
           })
      .def("infer", [](const Model& self, const BuildOptions& options) {
        const auto ends = unlocked([&, copy = self] { return copy.infer(options); });
        return nb::make_tuple(describe_tensors(ends.inputs), describe_tensors(ends.outputs));
      });
}

}  // namespace

nb::tuple describe_attribute(const Model::Attribute& attribute) {
  return std::visit(Describer{}, attribute);
}

void bind_model(nb::module_& module) {
  nb::class_<Opaque>(module, "Opaque");  // NOLINT(bugprone-unused-raii): it registers the class
  nb::class_<Model> model(module, "Model");
  bind_files(model);
  model.def(nb::init<>())
      .def("copy", [](const Model& self) { return self; })
      .def("node_names", &Model::node_names)
      .def("contains", &Model::contains)
      .def("node", describe_node)
      .def("find_by_op", &Model::find_by_op)
      .def("find_by_name", &Model::find_by_name)
      .def("readers_of", &Model::readers_of)
      .def("inputs", &Model::inputs)
      .def("outputs", &Model::outputs)
      .def("add", [](Model& self, const NodeParts& node) { self.add(node_from(node)); })
      .def("replace", [](Model& self, const NodeParts& node) { self.replace(node_from(node)); })
      .def("remove", &Model::remove)
      .def("bypass", &Model::bypass)
      .def("rename", &Model::rename)
      .def("rewire", &Model::rewire)
      .def("collapse", [](Model& self, const Names& scopes,
                          const NodeParts& node) { return self.collapse(scopes, node_from(node)); })
      .def("set_input",
           [](Model& self, const std::string& tensor, std::string_view type, const Extents& shape) {
             self.set_input(tensor, type_named(type), shape);
           })
      .def("pin", [](Model& self, const std::string& tensor,
                     nb::handle value) { self.pin(tensor, copy_to_tensor(value)); })
      .def("free_batch", &Model::free_batch)
      .def("set_outputs", &Model::set_outputs)
      .def("prune", &Model::prune)
      .def("select_uff_nodes", select_uff_nodes)
      .def("register_uff_inputs", register_inputs);
}

}  // namespace tenon::python
