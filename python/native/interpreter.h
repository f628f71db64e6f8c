// How the library's errors, logs and waiting meet the interpreter.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "tenon/error.h"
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

/// Names an input or an output in the errors of `action`.
template <typename Action>
decltype(auto) within(const char* role, const std::string& name, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (Error& failure) {
    failure.in(role + (" '" + name + "'"));
    throw;
  }
}

/// For a call that may wait for the interpreter's lock. At exit, Python before 3.14 ends a daemon
/// thread there by unwinding it, which would abort the process. So it sleeps until the end instead.
template <typename Action>
decltype(auto) surviving_exit(Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (const abi::__forced_unwind&) {
    while (true) {
      pause();
    }
  }
}

/// Lets other threads run meanwhile. That is also needed for any call that takes one of the
/// library's locks, since the lock's holder may be waiting to log.
template <typename Action>
decltype(auto) unlocked(Action&& action) {
  const auto lock_again = [](PyThreadState* state) {
    surviving_exit([&] { PyEval_RestoreThread(state); });
  };
  const std::unique_ptr<PyThreadState, decltype(lock_again)> released(PyEval_SaveThread(),
                                                                      lock_again);
  return std::forward<Action>(action)();
}

/// Writes to the logger "tenon", at the level that it has now, and lets Ctrl-C end a build.
Logger python_logger();

}  // namespace tenon::python
