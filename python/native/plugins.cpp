// Plugins that are written in Python. `tenon.plugin` adapts the user's class to these calls.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "interpreter.h"
#include "tenon/plugin_registry.h"

namespace tenon::python {
namespace {

using plugin::Dim;

/// An object that any thread may let go of, also once the interpreter has ended.
using Held = std::shared_ptr<PyObject>;

Held hold(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (nb::is_alive()) {
              const nb::gil_scoped_acquire acquired;
              nb::handle(held).dec_ref();
            }
          }};
}

/// Only an exception's text crosses a plugin's boundary.
template <typename Action>
auto in_python(const Action& action) {
  const nb::gil_scoped_acquire acquired;
  try {
    return action();
  } catch (const nb::python_error& failure) {
    const nb::object format = nb::module_::import_("traceback").attr("format_exception");
    const auto text = nb::cast<std::string>(nb::str("").attr("join")(format(failure.value())));
    if (failure.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();
    }
    throw std::runtime_error(text);
  }
}

Tensor tensor_of(const plugin::TensorView& view) {
  return {view.type(), {view.shape().begin(), view.shape().end()}, view.data(), nullptr};
}

/// `Given` is the plugin interface's type for an attribute, and `Kept` is the model's.
template <typename Given, typename Kept = Given, typename Convert = std::identity>
Model::Attribute read(const plugin::Attributes& attributes, const TenonAttribute& raw,
                      Convert convert = {}) {
  std::vector<Kept> values;
  for (const auto& value : attributes.list<Given>(raw.name)) {
    values.push_back(Kept{convert(Given(value))});
  }
  return raw.is_list != 0 ? Model::Attribute(values) : Model::Attribute(Kept(values.at(0)));
}

Model::Attribute attribute_of(const plugin::Attributes& attributes, const TenonAttribute& raw) {
  switch (raw.kind) {
    case TENON_ATTRIBUTE_INTEGER:
      return read<std::int64_t>(attributes, raw);
    case TENON_ATTRIBUTE_BOOL:
      return read<bool>(attributes, raw);
    case TENON_ATTRIBUTE_TYPE:
      return read<DataType>(attributes, raw);
    case TENON_ATTRIBUTE_REAL:
      return read<double>(attributes, raw);
    case TENON_ATTRIBUTE_STRING:
      return read<std::string>(attributes, raw);
    case TENON_ATTRIBUTE_SHAPE:
      return read<plugin::ShapeAttribute, Model::Shape>(attributes, raw);
    default:
      return read<plugin::TensorView, Tensor>(attributes, raw, tensor_of);
  }
}

nb::dict describe_attributes(const plugin::Attributes& attributes) {
  nb::dict described;
  for (const TenonAttribute& raw : attributes.all()) {
    described[text_of(raw.name)] = describe_attribute(attribute_of(attributes, raw));
  }
  return described;
}

nb::tuple describe_type(const plugin::TensorType& type) {
  nb::list shape;
  Extents known;
  for (const Dim extent : type.shape) {
    shape.append(nb::cast(extent));
    known.push_back(extent.known().value_or(0));
  }
  const nb::object constant =
      type.constant == nullptr
          ? nb::none()
          : to_numpy({type.type, known, type.constant, nullptr}).attr("copy")();
  return nb::make_tuple(numpy_name(type.type), shape, constant);
}

nb::tuple describe_view(const plugin::TensorView& view) {
  return nb::make_tuple(reinterpret_cast<std::uintptr_t>(view.data()), numpy_name(view.type()),
                        Extents(view.shape().begin(), view.shape().end()));
}

class PythonNode {
 public:
  PythonNode(const Held& make, const plugin::Attributes& attributes)
      : node_(in_python(
            [&] { return hold(nb::handle(make.get())(describe_attributes(attributes))); })) {}

  std::vector<plugin::TensorType> infer(const std::vector<plugin::TensorType>& inputs) const {
    return in_python([&] {
      nb::list given;
      for (const plugin::TensorType& input : inputs) {
        given.append(describe_type(input));
      }
      std::vector<plugin::TensorType> outputs;
      for (const nb::handle output : method("infer")(given)) {
        outputs.push_back(
            {type_named(name_from(output[0])), nb::cast<std::vector<Dim>>(output[1])});
      }
      return outputs;
    });
  }

  void run_cpu(const plugin::Call& call) const { run("run_cpu", call); }
  void run_cuda(const plugin::Call& call) const { run("run_cuda", call); }

 private:
  nb::object method(const char* name) const { return nb::handle(node_.get()).attr(name); }

  void run(const char* name, const plugin::Call& call) const {
    in_python([&] {
      nb::list inputs;
      nb::list outputs;
      for (int number = 0; number < call.input_count(); ++number) {
        inputs.append(describe_view(call.input(number)));
      }
      for (int number = 0; number < call.output_count(); ++number) {
        outputs.append(describe_view(call.output(number)));
      }
      method(name)(inputs, outputs, reinterpret_cast<std::uintptr_t>(call.stream()));
    });
  }

  Held node_;
};

void register_class(const std::string& name, const std::string& version, nb::object make,
                    bool has_cpu, bool has_cuda) {
  TenonPlugin definition = plugin::define(name.c_str(), version.c_str(),
                                          [held = hold(std::move(make))](const auto& attributes) {
                                            return PythonNode(held, attributes);
                                          });
  definition.run_cpu = has_cpu ? definition.run_cpu : nullptr;
  definition.run_cuda = has_cuda ? definition.run_cuda : nullptr;
  unlocked([&] { register_plugin(definition); });
}

void register_subgraph(const std::string& name, const std::string& version, nb::object function) {
  using Operands = std::vector<Network::Operand>;
  const SubgraphPlugin expand = [held = hold(std::move(function))](
                                    Network& network, const Operands& inputs,
                                    const plugin::Attributes& attributes) {
    const nb::gil_scoped_acquire acquired;
    return nb::cast<Operands>(nb::handle(held.get())(nb::cast(&network, nb::rv_policy::reference),
                                                     inputs, describe_attributes(attributes)));
  };
  unlocked([&] { register_plugin(name, version, expand); });
}

nb::list describe_plugins(const std::vector<PluginInfo>& plugins) {
  nb::list described;
  for (const auto& [name, version, has_cpu, has_cuda, is_subgraph] : plugins) {
    described.append(
        nb::make_tuple(text_of(name), text_of(version), has_cpu, has_cuda, is_subgraph));
  }
  return described;
}

}  // namespace

void bind_plugins(nb::module_& module) {
  nb::class_<Dim>(module, "Dim")
      .def(nb::init<std::int64_t>())
      .def("known", [](Dim self) { return self.known() ? nb::cast(*self.known()) : nb::none(); })
      .def("add", [](Dim left, Dim right) { return left + right; })
      .def("subtract", [](Dim left, Dim right) { return left - right; })
      .def("multiply", [](Dim left, Dim right) { return left * right; })
      .def("divide", [](Dim left, Dim right) { return left / right; })
      .def("modulo", [](Dim left, Dim right) { return left % right; })
      .def("min", [](Dim left, Dim right) { return min(left, right); })
      .def("max", [](Dim left, Dim right) { return max(left, right); });

  module.def("register_class", register_class);
  module.def("register_subgraph", register_subgraph);
  module.def("load_plugins", [](const std::filesystem::path& library) {
    return describe_plugins(unlocked([&] { return load_plugins(library); }));
  });
  module.def("unregister_plugin", [](const std::string& name, const std::string& version) {
    return unlocked([&] { return unregister_plugin(name, version); });
  });
  module.def("registered_plugins", [] { return describe_plugins(unlocked(registered_plugins)); });
}

}  // namespace tenon::python
