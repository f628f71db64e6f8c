#pragma once

#include <string>
#include <vector>

#include "backends/cuda/launch.h"
#include "base/disk_cache.h"

namespace tenon::cuda {

/// Compiles kernels with NVRTC, which needs no GPU, through the disk cache.
class Compiler {
 public:
  /// A `portable` binary is PTX, which later architectures can load too.
  Compiler(const Target& target, bool portable, DiskCache cache);

  /// Names a binary: a digest of the source, the headers and the options.
  std::string key_of(const std::string& source) const;

  /// Compiles, on all cores, the sources that `binaries` lacks. NVRTC is opened only if some do.
  void complete(const std::vector<Launch>& launches, Binaries& binaries) const;

 private:
  std::string compile(const std::string& source) const;

  std::vector<std::string> options_;
  bool portable_;
  bool has_old_driver_;
  DiskCache cache_;
};

}  // namespace tenon::cuda
