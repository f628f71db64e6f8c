#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "tenon/engine.h"

namespace tenon::python {

namespace nb = nanobind;

void bind_model(nb::module_& module);
void bind_network(nb::module_& module);
void bind_plugins(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_reports(nb::module_& module);

/// Copies of arrays on the host.
NamedTensors tensors_of(const nb::dict& arrays);

/// As the tuples that `tenon.TensorInfo` is made of.
nb::list describe_tensors(const std::vector<TensorInfo>& tensors);

/// As the triple that `tenon._attributes` reads: its kind, whether it is a list, and its values.
nb::tuple describe_attribute(const Model::Attribute& attribute);

}  // namespace tenon::python
