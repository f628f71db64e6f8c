#pragma once

#include <dlfcn.h>

#include <initializer_list>

#include "base/error.h"
#include "tenon/gpu.h"

namespace tenon::cuda {

/// A vendor library that is opened at run time and stays open, so that one binary serves machines
/// with and without it.
class SharedLibrary {
 public:
  /// Opens the first of `names` that exists, or throws `if_absent`.
  SharedLibrary(std::initializer_list<const char*> names, const Error& if_absent) {
    for (const char* const name : names) {
      if (handle_ == nullptr) {
        handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
      }
    }
    if (handle_ == nullptr) {
      throw DeviceError(if_absent);
    }
  }

  /// Stands for a symbol until it is assigned to a function pointer.
  struct Symbol {
    void* address;

    template <typename Function>
    operator Function*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Function*>(address);
    }
  };

  Symbol operator[](const char* name) const {
    void* const address = dlsym(handle_, name);
    if (address == nullptr) {
      throw DeviceError(error("the installed CUDA is too old: it lacks {}", name)
                            .hint("Tenon needs a driver and NVRTC of CUDA 12.3 or later"));
    }
    return {address};
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace tenon::cuda
