#pragma once

#include <memory>
#include <string>

#include "backends/cuda/driver_api.h"
#include "backends/cuda/target.h"

namespace tenon::cuda {

/// The driver, opened and initialised on first use. Throws Error if there is none.
const DriverApi& driver();

/// Throws Error, with the driver's words, unless `status` is success.
void check(Status status, std::string_view action);

/// A driver object that is released with its last copy.
using Resource = std::shared_ptr<void>;

/// A GPU, through its primary context, which it shares with the CUDA runtime and with frameworks.
class Device {
 public:
  /// Throws Error if there is no such GPU, or if it is too old.
  explicit Device(int ordinal);

  const std::string& name() const { return name_; }
  const Target& target() const { return target_; }
  Handle context() const { return context_; }
  /// The highest clock, and the memory's rated speed.
  double megahertz() const { return megahertz_; }
  double bytes_per_microsecond() const { return bytes_per_microsecond_; }

  /// Makes the context current on this thread, and then restores the caller's.
  class Scope {
   public:
    explicit Scope(const Device& device);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();
  };

  // These need a Scope.
  Resource allocate(std::size_t bytes) const;
  Resource allocate_pinned(std::size_t bytes) const;
  Resource make_stream() const;
  Resource make_event() const;
  /// Takes over a handle that `release` frees.
  Resource own(Handle handle, Status (*release)(Handle)) const;

 private:
  Handle context_ = nullptr;
  std::string name_;
  Target target_;
  double megahertz_ = 0;
  double bytes_per_microsecond_ = 0;
};

}  // namespace tenon::cuda
