#pragma once

#include <unistd.h>

#include <cstdint>
#include <fstream>

namespace tenon::testing {

/// How much of this process lies in physical memory.
inline int64_t resident_bytes() {
  int64_t all = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> all >> resident;
  return resident * getpagesize();
}

}  // namespace tenon::testing
