#include "backends/cpu/ranking.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace tenon::cpu {

// By digits, since the branches of a comparison sort cannot be predicted.
std::span<Ranked> sort_by_key(std::span<Ranked> elements, Ranked* spare) {
  constexpr std::size_t min_radix_elements = 64;
  if (elements.size() < min_radix_elements) {
    std::ranges::sort(elements);
    return elements;
  }
  std::uint64_t varying_bits = 0;
  for (const Ranked& element : elements) {
    varying_bits |= element.key ^ elements.front().key;
  }
  for (int shift = 0; shift < 64; shift += 8) {
    const auto digit = [shift](std::uint64_t key) {
      return static_cast<std::uint8_t>(key >> shift);
    };
    if (digit(varying_bits) == 0) {
      continue;
    }
    std::array<std::uint32_t, 256> places{};
    for (const Ranked& element : elements) {
      ++places[digit(element.key)];
    }
    std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
    for (const Ranked& element : elements) {
      spare[places[digit(element.key)]++] = element;
    }
    elements = {std::exchange(spare, elements.data()), elements.size()};
  }
  return elements;
}

}  // namespace tenon::cpu
