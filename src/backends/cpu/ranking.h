// The stable sort behind the routines that sort and suppress.
#pragma once

#include <bit>
#include <cmath>
#include <compare>
#include <cstdint>
#include <span>
#include <type_traits>

namespace tenon::cpu {

/// An element's key and its position. No two are equal, so any sort of them is stable.
struct Ranked {
  std::uint64_t key;
  std::int32_t position;

  auto operator<=>(const Ranked&) const = default;
};

/// An unsigned number that is ordered as scalar::sorts_below orders `value`.
template <typename T>
std::uint64_t key_of(T value) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  constexpr Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);
  if constexpr (std::is_unsigned_v<T>) {
    return value;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<Bits>(std::int64_t{value}) ^ sign;
  } else {
    // Adding zero makes the two zeros one.
    const auto bits = std::bit_cast<Bits>(value + 0);
    const Bits ordered = (bits & sign) != 0 ? ~bits : bits | sign;
    return std::isnan(value) ? ~Bits{0} : ordered;
  }
}

/// Sorts elements that come in the order of their positions. The result lies either where they do
/// or in `spare`, which must have room for as many.
std::span<Ranked> sort_by_key(std::span<Ranked> elements, Ranked* spare);

}  // namespace tenon::cpu
