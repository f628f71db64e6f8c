#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "ir/graph.h"

namespace tenon::testing {

/// Reals in [-1, 1), integers in [0, 8) and truth values, the same for the same seed.
Tensor random_tensor(DataType type, const Extents& shape, std::uint32_t seed);

/// A random tensor for each input of a graph whose shapes are bound.
std::vector<Tensor> random_inputs(const Graph& graph, std::uint32_t seed = 1);

/// Types and shapes are equal, and no element is further off than `tolerance` times the largest
/// finite expected one. Infinities and NaN must be where they are expected.
::testing::AssertionResult is_close(const Tensor& found, const Tensor& expected, double tolerance);

/// For the results of random graphs. Values near 1 may cancel and leave their rounding errors in a
/// much smaller result, so errors are measured against at least 1.
void expect_all_close(const std::vector<Tensor>& found, const std::vector<Tensor>& expected);

}  // namespace tenon::testing
