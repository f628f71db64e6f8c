// Networks that are defined op by op. `_native.pyi` has the documentation.
#include "tenon/network.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"

namespace tenon::python {
namespace {

using Operand = Network::Operand;
using namespace nb::literals;  // NOLINT(google-build-using-namespace)

void bind_layers(nb::class_<Network>& network) {
  network
      .def("convolution", &Network::convolution, "image"_a, "filter"_a,
           "window"_a = WindowOptions{}, "filter_axes"_a = "HWIO", "groups"_a = 1)
      .def("max_pool", &Network::max_pool, "image"_a, "sizes"_a, "window"_a = WindowOptions{})
      .def("average_pool", &Network::average_pool, "image"_a, "sizes"_a,
           "window"_a = WindowOptions{})
      .def("matmul", &Network::matmul, "left"_a, "right"_a)
      .def("reduce", &Network::reduce, "function"_a, "input"_a, "axes"_a, "keep_axes"_a = false)
      .def("softmax", &Network::softmax, "input"_a, "axis"_a = -1)
      .def("standardize", &Network::standardize, "input"_a, "axis"_a, "epsilon"_a)
      .def("reshape", &Network::reshape, "input"_a, "shape"_a)
      .def("transpose", &Network::transpose, "input"_a, "permutation"_a)
      .def("slice", &Network::slice, "input"_a, "axis"_a, "start"_a, "stop"_a, "step"_a = 1)
      .def("pad", &Network::pad, "input"_a, "before"_a, "after"_a, "fill"_a = 0)
      .def("concat", &Network::concat, "inputs"_a, "axis"_a)
      .def("gather", &Network::gather, "source"_a, "positions"_a, "axis"_a = 0)
      .def("apply", &Network::apply, "function"_a, "operands"_a)
      .def("relu", &Network::relu, "input"_a);
}

}  // namespace

void bind_network(nb::module_& module) {
  nb::class_<Operand>(module, "Operand")
      .def_prop_ro("shape", [](const Operand& self) { return tuple_of(self.shape()); })
      .def_prop_ro("dtype", [](const Operand& self) { return numpy_name(self.type()); });

  nb::class_<WindowOptions>(module, "Window")
      .def(nb::init<std::string, Extents, Extents, Extents, Extents, bool>(),
           "image_axes"_a = "NHWC", "strides"_a = Extents{}, "dilations"_a = Extents{},
           "padding_before"_a = Extents{}, "padding_after"_a = Extents{}, "same_padding"_a = false);

  nb::class_<Network> network(module, "Network");
  network.def(nb::init<>())
      .def(
          "input",
          [](Network& self, const std::string& name, std::string_view type, const Extents& shape) {
            return self.input(name, type_named(type), shape);
          },
          "name"_a, "dtype"_a, "shape"_a)
      .def(
          "constant",
          [](Network& self, nb::handle value, std::string_view type) {
            const Tensor tensor = copy_to_tensor(value);
            return self.constant(type.empty() ? tensor : tensor.cast(type_named(type)));
          },
          "value"_a, "dtype"_a = "")
      .def(
          "cast",
          [](Network& self, const Operand& input, std::string_view type) {
            return self.cast(input, type_named(type));
          },
          "input"_a, "dtype"_a)
      .def("output", &Network::output, "name"_a, "operand"_a)
      .def("set_name", &Network::set_name, "name"_a);
  bind_layers(network);
}

}  // namespace tenon::python
