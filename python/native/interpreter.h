// How the library's errors, logs and waiting meet the interpreter.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <utility>

#include "tenon/logger.h"

namespace tenon::python {

namespace nb = nanobind;

/// Names in a model need not be UTF-8.
nb::str text_of(std::string_view bytes);

/// Throws Error unless `name` is a string.
std::string name_from(nb::handle name);

/// Makes one of Tenon's exceptions Python's current error, and throws any other on.
/// `kind` names the class of `tenon.errors` for an `Error` that says nothing more of itself.
void set_error(const std::exception_ptr& thrown, const char* kind);

template <typename Action>
decltype(auto) raising(const char* kind, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (...) {
    set_error(std::current_exception(), kind);
    throw nb::python_error();
  }
}

/// Lets other threads run meanwhile. That is also needed for any call that takes one of the
/// library's locks, since the lock's holder may be waiting to log.
template <typename Action>
decltype(auto) unlocked(Action&& action) {
  const nb::gil_scoped_release released;
  return std::forward<Action>(action)();
}

/// Writes to the logger "tenon", at the level that it has now, and lets Ctrl-C end a build.
Logger python_logger();

}  // namespace tenon::python
