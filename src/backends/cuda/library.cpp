#include "backends/cuda/library.h"

namespace tenon::cuda {

Resource capture(const Device& device, const LibraryCall& call, const LibraryOperands& operands,
                 void* scratch) {
  // Libraries load their code and allocate on first use, which only this mode allows.
  constexpr int relaxed = 2;
  const Resource stream = device.make_stream();
  check(driver().begin_capture(stream.get(), relaxed), "record a library's call");
  Handle graph = nullptr;
  try {
    call.enqueue(operands, scratch, stream.get());
  } catch (const Error&) {
    if (driver().end_capture(stream.get(), &graph) == 0) {
      driver().destroy_graph(graph);
    }
    throw;
  }
  check(driver().end_capture(stream.get(), &graph), "record a library's call");
  return device.own(graph, driver().destroy_graph);
}

}  // namespace tenon::cuda
