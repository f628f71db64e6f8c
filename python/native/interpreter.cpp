#include "interpreter.h"

#include <nanobind/stl/string.h>

#include "tenon/gpu.h"

namespace tenon::python {
namespace {

nb::object logger() { return nb::module_::import_("logging").attr("getLogger")("tenon"); }

/// From `logging.DEBUG` to `logging.ERROR`.
int level_of(Severity severity) { return 10 * (static_cast<int>(severity) + 1); }

void raise_as(const char* kind, const std::exception& cause) {
  const nb::object type = nb::module_::import_("tenon.errors").attr(kind);
  // Ctrl-C within a Python plugin has come through as a failure of that plugin.
  if (PyErr_CheckSignals() == 0) {
    PyErr_SetObject(type.ptr(), text_of(cause.what()).ptr());
  }
}

}  // namespace

nb::str text_of(std::string_view bytes) {
  return nb::str(
      nb::bytes(bytes.begin(), bytes.size()).attr("decode")("utf-8", "backslashreplace"));
}

std::string name_from(nb::handle name) {
  std::string text;
  if (!nb::try_cast(name, text)) {
    throw Error(nb::repr(name).c_str() + std::string(" is no name"));
  }
  return text;
}

void set_error(const std::exception_ptr& thrown, const char* kind) {
  try {
    std::rethrow_exception(thrown);
  } catch (const DeviceError& failure) {
    raise_as("DeviceError", failure);
  } catch (const Error& failure) {
    raise_as(kind, failure);
  } catch (const InternalError& fault) {
    raise_as("InternalError", fault);
  }
}

Logger python_logger() {
  Logger bridge{.threshold = Severity::error};
  for (const Severity severity : {Severity::warning, Severity::info, Severity::debug}) {
    if (nb::cast<bool>(logger().attr("isEnabledFor")(level_of(severity)))) {
      bridge.threshold = severity;
    }
  }
  bridge.sink = [](Severity severity, std::string_view message) {
    const nb::gil_scoped_acquire acquired;
    logger().attr("log")(level_of(severity), "%s", text_of(message));
  };
  const auto main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  bridge.progress = [main_thread](std::string_view /*activity*/, double /*fraction*/) {
    // No other thread handles signals.
    if (PyThread_get_thread_ident() != main_thread) {
      return;
    }
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) {
      throw nb::python_error();
    }
  };
  return bridge;
}

}  // namespace tenon::python
