#pragma once

#include "ir/graph.h"
#include "support/random.h"

namespace tenon::testing {

/// Nested loops and branches over a few counters, rows and arrays, which they read, write and swap.
Graph random_control_graph(Random& random);

}  // namespace tenon::testing
