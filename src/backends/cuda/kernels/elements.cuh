// For kernels whose programs take one element at a time, wherever the data leads.
#pragma once

#include "backends/cuda/kernels/basics.cuh"

namespace tenon {

template <typename Program, typename... Coordinates>
auto element_of(const Parameters& parameters, Coordinates... coordinates) {
  const Point<sizeof...(Coordinates)> at{{static_cast<Index>(coordinates)...}};
  return evaluate<Program>(parameters, at).lane[0];
}

template <typename Result, typename T>
void give_result(const Parameters& parameters, Index group, Index row, Index column, T value) {
  typename Result::Accumulator accumulator;
  accumulator.lane[0] = value;
  evaluate<Result>(parameters, Point<3>{{group, row, column}}, accumulator);
}

/// How many of the places below `count` pass a test that the first ones pass and the others fail.
template <typename Test>
Index count_leading(Index count, const Test& passes) {
  Index low = 0;
  for (Index high = count; low < high;) {
    const Index middle = low + (high - low) / 2;
    const bool passed = passes(middle);
    low = passed ? middle + 1 : low;
    high = passed ? high : middle;
  }
  return low;
}

}  // namespace tenon
