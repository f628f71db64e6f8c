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

}  // namespace tenon
