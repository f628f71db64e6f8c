#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/line_routine.h"

namespace tenon::cpu {
namespace {

/// An element's key, then its position: no two are equal, so any sort is stable.
using Ranked = unsigned __int128;

/// An unsigned number that is ordered as scalar::sorts_below orders `value`.
template <typename T>
std::uint64_t key_of(T value) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63;
  if constexpr (std::is_unsigned_v<T>) {
    return value;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<std::uint64_t>(int64_t{value}) ^ sign;
  } else {
    // Adding zero makes the two zeros one.
    const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(value) + 0.0);
    const std::uint64_t ordered = (bits & sign) != 0 ? ~bits : bits | sign;
    return std::isnan(value) ? ~std::uint64_t{0} : ordered;
  }
}

class SortRoutine : public LineRoutine {
 public:
  SortRoutine(const Job& job, const Sorting& problem)
      : LineRoutine(job, DataType::i32),
        type_(job.kernel.operands[0].type()),
        descending_(problem.descending),
        ranked_(reserve(length() * int64_t{sizeof(Ranked)})) {}

 private:
  void transform(const Line& line) const override {
    const std::span ranked(reinterpret_cast<Ranked*>(line.scratch + ranked_), length());
    if (type_ == DataType::boolean) {
      partition(line.operand<bool>(length()), ranked);
    } else {
      sort(line, ranked);
    }
    std::ranges::transform(ranked.first(result_length()), reinterpret_cast<std::int32_t*>(line.elements),
                           [](Ranked element) { return static_cast<std::int32_t>(element); });
  }

  void partition(std::span<const bool> truths, std::span<Ranked> ranked) const {
    int64_t front = 0;
    int64_t back = std::ranges::count(truths, descending_);
    for (int64_t position = 0; position < length(); ++position) {
      const bool leads = truths[position] == descending_;
      ranked[leads ? front : back] = position;
      front += leads ? 1 : 0;
      back += leads ? 0 : 1;
    }
  }

  void sort(const Line& line, std::span<Ranked> ranked) const {
    const std::uint64_t flip = descending_ ? ~std::uint64_t{0} : 0;
    with_element_type(type_, [&]<typename T>(T) {
      if constexpr (std::is_arithmetic_v<T>) {
        const std::span keys = line.operand<T>(length());
        for (std::size_t position = 0; position < keys.size(); ++position) {
          ranked[position] = Ranked{key_of(keys[position]) ^ flip} << 64 | position;
        }
      }
    });
    const auto end = ranked.begin() + result_length();
    // A heap of the few best turns most elements away with one comparison.
    if (result_length() * 32 < length()) {
      std::partial_sort(ranked.begin(), end, ranked.end());
    } else {
      std::nth_element(ranked.begin(), end, ranked.end());
      std::sort(ranked.begin(), end);
    }
  }

  DataType type_;
  bool descending_;
  int64_t ranked_;
};

}  // namespace

std::unique_ptr<Routine> make_sort_routine(const Job& job, const Sorting& problem) {
  return std::make_unique<SortRoutine>(job, problem);
}

}  // namespace tenon::cpu
