// The extension holds what must be quick or must be C++. The package adds types and documentation.
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "interpreter.h"

NB_MODULE(_native, module) {  // NOLINT: the macro's own code
  // Engines that are still alive at exit, such as those of daemon threads, are no leaks.
  nanobind::set_leak_warnings(false);
  module.def("version", tenon::version);
  // Most calls concern a model. The others name their own class of error.
  nanobind::register_exception_translator([](const std::exception_ptr& failure, void*) {
    tenon::python::set_error(failure, "ModelError");
  });
  tenon::python::bind_model(module);
  tenon::python::bind_network(module);
  tenon::python::bind_plugins(module);
  tenon::python::bind_engine(module);
  tenon::python::bind_reports(module);
}
