// The entry point for libFuzzer. TENON_FUZZ_TARGET names the reader; scripts/fuzz.py runs each.
#include <cstdint>
#include <cstdlib>

#include "support/fuzz_targets.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const char* const target = std::getenv("TENON_FUZZ_TARGET");
  tenon::testing::feed_reader(target != nullptr ? target : "graph_def",
                              {reinterpret_cast<const char*>(data), size});
  return 0;
}
