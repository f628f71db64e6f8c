#pragma once

#include "backends/cuda/kernels/elements.cuh"

namespace tenon {

struct ScatterConfig {
  Index groups;
  Index rows;
  Index columns;
  Index updates;
  int threads;
};

/// As a `Combine`, lets the last update win.
struct Replace {};

/// A thread for each result, which searches the sorted rows for its own updates.
template <ScatterConfig config, typename Combine, typename Data, typename Rows, typename Updates,
          typename Result>
void scatter(const Parameters& parameters) {
  Index group = static_cast<Index>(blockIdx.x) * config.threads + static_cast<Index>(threadIdx.x);
  const Index column = take_digit(group, config.columns);
  const Index row = take_digit(group, config.rows);
  await_operands(parameters);
  if (group >= config.groups) {
    return;
  }
  const auto first_update_from = [&](Index wanted) {
    return count_leading(config.updates, [&](Index update) {
      return element_of<Rows>(parameters, group, update) < wanted;
    });
  };
  const Index first = first_update_from(row);
  const Index end = first_update_from(row + 1);
  auto total = element_of<Data>(parameters, group, row, column);
  if constexpr (same_type<Combine, Replace>) {
    total = first < end ? element_of<Updates>(parameters, group, end - 1, column) : total;
  } else {
    for (Index update = first; update < end; ++update) {
      total = Combine::apply(total, element_of<Updates>(parameters, group, update, column));
    }
  }
  give_result<Result>(parameters, group, row, column, total);
}

}  // namespace tenon
