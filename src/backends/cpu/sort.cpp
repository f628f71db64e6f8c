#include <algorithm>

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
  void transform(const Line& line) const override {
    std::span ranked(reinterpret_cast<Ranked*>(line.scratch + ranked_), length());
    with_element_type(type_, [&]<typename T>(T) {
      if constexpr (std::is_arithmetic_v<T>) {
        const std::span keys = line.operand<T>(length());
        for (std::int32_t position = 0; position < length(); ++position) {
          ranked[position] = {key_of(keys[position]) ^ flip_, position};
        }
      }
    });
    // A heap of the few best turns most elements away with one comparison.
    if (result_length() * 64 < length()) {
      std::partial_sort(ranked.begin(), ranked.begin() + result_length(), ranked.end());
    } else {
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
