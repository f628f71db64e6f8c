#include "engine/sizes.h"

#include <algorithm>
#include <bit>

#include "compose/views.h"
#include "ir/rearrange.h"

namespace tenon {
namespace {

/// Powers of two keep the number of plans small.
int64_t capacity_for(int64_t size) {
  return static_cast<int64_t>(
      std::bit_ceil<std::uint64_t>(std::clamp(size, first_capacity, 2 * max_extent)));
}

}  // namespace

std::variant<std::vector<Extents>, Capacities> read_sizes(const SizeReport& report,
                                                          std::span<const int64_t> values,
                                                          bool may_shrink) {
  if (values.size() != report.sizes.size()) {
    throw error("the plan reports {} sizes, but {} are given", report.sizes.size(), values.size());
  }
  int first_spoiled = std::numeric_limits<int>::max();
  bool all_fit = true;
  Bindings known;
  Capacities capacities;
  for (std::size_t number = 0; number < values.size(); ++number) {
    const SizeReport::Size& size = report.sizes[number];
    const bool is_meaningful = size.place < first_spoiled;
    if (is_meaningful) {
      known[size.symbol] = values[number];
    }
    if (!size.capacity) {
      continue;
    }
    const bool overflows = is_meaningful && values[number] > *size.capacity;
    const bool is_wasteful = is_meaningful && may_shrink && values[number] < *size.capacity / 16;
    capacities[size.symbol] =
        overflows || is_wasteful ? capacity_for(values[number]) : *size.capacity;
    if (overflows) {
      all_fit = false;
      first_spoiled = std::min(first_spoiled, size.first_spoiled);
    }
  }
  with_bindings(report.requirements, known);
  if (!all_fit) {
    return capacities;
  }
  std::vector<Extents> shapes;
  for (const Shape& shape : report.output_shapes) {
    checked_element_count(shapes.emplace_back(to_extents(with_bindings(shape, known))));
  }
  return shapes;
}

Tensor trimmed(const Tensor& padded, const Extents& shape) {
  ensure(std::ranges::equal(shape, padded.shape(), std::less_equal{}),
         "a size stays within its bound");
  return shape == padded.shape()
             ? padded
             : rearrange(padded, IndexMap::identity(to_shape(shape)), 0, padded.type());
}

}  // namespace tenon
