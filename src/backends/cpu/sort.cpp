#include <algorithm>
#include <ranges>

#include "backends/cpu/line_routine.h"
#include "backends/cpu/ranking.h"

namespace tenon::cpu {
namespace {

class SortRoutine : public LineRoutine {
 public:
  SortRoutine(const Job& job, const Sorting& problem)
      : LineRoutine(job, DataType::i32),
        type_(job.kernel.operands[0].type()),
        flip_(problem.descending ? ~std::uint64_t{0} : 0),
        ranked_(reserve(2 * length() * int64_t{sizeof(Ranked)})) {}

 private:
  static constexpr int64_t max_inserted = 24;

  /// Keeps the best so far in order. Most elements are no better than the last of them.
  template <typename Rank>
  void insert_best(std::span<Ranked> best, const Rank& rank) const {
    std::size_t kept = 0;
    for (std::int32_t position = 0, end = static_cast<std::int32_t>(length()); position < end;
         ++position) {
      const Ranked next = rank(position);
      if (kept == best.size() && next.key >= best.back().key) {
        continue;
      }
      kept = std::min(kept + 1, best.size());
      std::size_t place = kept - 1;
      for (; place > 0 && next.key < best[place - 1].key; --place) {
        best[place] = best[place - 1];
      }
      best[place] = next;
    }
  }

  void transform(const Line& line) const override {
    std::span ranked(reinterpret_cast<Ranked*>(line.scratch + ranked_), length());
    const bool wants_few = result_length() <= max_inserted;
    with_element_type(type_, [&]<typename T>(T) {
      if constexpr (std::is_arithmetic_v<T>) {
        const std::span keys = line.operand<T>(length());
        const auto rank = [&, flip = flip_](std::int32_t position) {
          return Ranked{key_of(keys[position]) ^ flip, position};
        };
        if (wants_few) {
          insert_best(ranked.first(result_length()), rank);
        } else {
          std::ranges::transform(std::views::iota(0, count_of(keys)), ranked.begin(), rank);
        }
      }
    });
    // A heap of the few best turns most elements away with one comparison.
    if (!wants_few && result_length() * 64 < length()) {
      std::partial_sort(ranked.begin(), ranked.begin() + result_length(), ranked.end());
    } else if (!wants_few) {
      ranked = sort_by_key(ranked, ranked.data() + length());
    }
    std::ranges::transform(ranked.first(result_length()),
                           reinterpret_cast<std::int32_t*>(line.elements), &Ranked::position);
  }

  DataType type_;
  std::uint64_t flip_;
  int64_t ranked_;
};

}  // namespace

std::unique_ptr<Routine> make_sort_routine(const Job& job, const Sorting& problem) {
  return std::make_unique<SortRoutine>(job, problem);
}

}  // namespace tenon::cpu
