// Inspecting and verifying. The reports cross as JSON.
#include <nanobind/stl/optional.h>

#include "bindings.h"
#include "interpreter.h"
#include "runner.h"
#include "tenon/inspect.h"
#include "tenon/verify.h"

namespace tenon::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

template <typename Report>
nb::class_<Report> bind_report(nb::module_& module, const char* name) {
  return nb::class_<Report>(module, name)
      .def("text", [](const Report& self) { return text_of(self.text()); })
      .def("json", [](const Report& self) { return text_of(self.json()); });
}

VerifyOptions verify_options(const nb::dict& inputs, const nb::dict& expected,
                             std::optional<double> max_error) {
  return raising("InputError", [&] {
    return VerifyOptions{tensors_of(inputs), tensors_of(expected), max_error};
  });
}

}  // namespace

void bind_reports(nb::module_& module) {
  bind_report<Inspection>(module, "Inspection").def("html", [](const Inspection& self) {
    return text_of(self.html());
  });
  bind_report<Verification>(module, "Verification");
  nb::class_<VerifyOptions>(module, "VerifyOptions")
      .def(nb::new_(&verify_options), "inputs"_a, "expected"_a, "max_error"_a.none());

  // Copies of the models, since another thread may edit them meanwhile.
  module.def("inspect_model", [](const Model& model, const BuildOptions& options) {
    return unlocked([&, copy = model] { return inspect(copy, options); });
  });
  module.def("verify_model", [](const Model& model, const BuildOptions& build_options,
                                const VerifyOptions& options) {
    return unlocked([&, copy = model] { return verify(copy, build_options, options); });
  });
  module.def("inspect_engine", [](const Runner& runner, const nb::dict& inputs) {
    return raising("InputError", [&] {
      const NamedTensors tensors = tensors_of(inputs);
      return unlocked([&] { return inspect(runner.engine(), tensors); });
    });
  });
  module.def("verify_engine", [](const Runner& runner, const VerifyOptions& options) {
    return raising("InputError",
                   [&] { return unlocked([&] { return verify(runner.engine(), options); }); });
  });
}

}  // namespace tenon::python
