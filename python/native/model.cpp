#include "tenon/model.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "interpreter.h"

namespace tenon::python {
namespace {

template <typename Action>
decltype(auto) on_model(Action&& action) {
  return raising("ModelError", [&] { return unlocked(std::forward<Action>(action)); });
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static(
          "load",
          [](const std::filesystem::path& path, const std::string& signature,
             const std::vector<std::string>& tags, const std::filesystem::path& checkpoint) {
            return on_model([&] { return Model::load(path, {signature, tags, checkpoint}); });
          })
      .def_static("parse", [](const nb::bytes& bytes) {
        const std::string_view text(bytes.c_str(), bytes.size());
        return on_model([&] { return Model::parse(text); });
      });
}

}  // namespace tenon::python
