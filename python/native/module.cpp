// The extension holds what must be quick or must be C++. The package adds types and documentation.
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "tenon/engine.h"

NB_MODULE(_native, module) {  // NOLINT: the macro's own code
  // Engines that are still alive at exit, such as those of daemon threads, are no leaks.
  nanobind::set_leak_warnings(false);
  module.def("version", tenon::version);
  tenon::python::bind_model(module);
  tenon::python::bind_engine(module);
}
