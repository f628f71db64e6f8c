#include <algorithm>
#include <cstring>

#include "backends/cpu/line_routine.h"
#include "base/selection_math.h"

namespace tenon::cpu {
namespace {

using scalar::Box;
using scalar::SuppressionRule;

struct Candidate {
  float score;
  std::int32_t position;
  /// How many of the chosen boxes its score accounts for.
  std::int32_t compared;

  /// Whether its turn comes after the other's.
  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && position > other.position);
  }
};

/// The candidates wait in a heap, and only one that comes to the top is compared with the chosen.
class SuppressRoutine : public LineRoutine {
 public:
  SuppressRoutine(const Job& job, const Suppression& problem)
      : LineRoutine(job, problem.gives_scores ? DataType::f32 : DataType::i32),
        gives_scores_(problem.gives_scores),
        boxes_(job.kernel.operands[1]),
        rules_(job.kernel.operands[2]),
        waiting_(reserve(length() * int64_t{sizeof(Candidate)})),
        chosen_(reserve(result_length() * int64_t{sizeof(Box)})) {}

 private:
  void transform(const Line& line) const override {
    SuppressionRule rule{};
    std::memcpy(&rule, rules_.row(line.buffers, line.row), sizeof(rule));
    auto* const waiting = reinterpret_cast<Candidate*>(line.scratch + waiting_);
    Candidate* end = waiting;
    const std::span scores = line.operand<float>(length());
    for (std::int32_t position = 0; position < length(); ++position) {
      *end = {scores[position], position, 0};
      end += scores[position] > rule.min_score ? 1 : 0;
    }
    std::make_heap(waiting, end);

    auto* const chosen = reinterpret_cast<Box*>(line.scratch + chosen_);
    std::int32_t count = 0;
    while (count < result_length() && end != waiting) {
      std::pop_heap(waiting, end);
      Candidate& best = *--end;
      const auto* const corners = reinterpret_cast<const float*>(boxes_.row(line.buffers, line.row, best.position));
      const Box box = Box::between(corners[0], corners[1], corners[2], corners[3]);
      const float score = rescored(best.score, box, {chosen + best.compared, chosen + count}, rule);
      if (score == best.score) {
        chosen[count] = box;
        write(line, count++, best);
      } else if (score > rule.min_score) {
        best = {score, best.position, count};
        std::push_heap(waiting, ++end);
      }
    }
    for (; count < result_length(); ++count) {
      write(line, count, {0, -1, 0});
    }
  }

  static float rescored(float score, const Box& box, std::span<const Box> chosen, const SuppressionRule& rule) {
    for (const Box& other : chosen) {
      const float overlap = box.overlap(other);
      if (rule.is_soft()) {
        score *= overlap > 0 ? rule.decay(overlap) : 1;
      } else if (overlap > rule.max_overlap) {
        return rule.min_score;
      }
    }
    return score;
  }

  void write(const Line& line, int64_t rank, const Candidate& candidate) const {
    const void* const field = gives_scores_ ? static_cast<const void*>(&candidate.score) : &candidate.position;
    std::memcpy(line.elements + rank * sizeof(float), field, sizeof(float));
  }

  bool gives_scores_;
  Table boxes_;
  Table rules_;
  int64_t waiting_;
  int64_t chosen_;
};

}  // namespace

std::unique_ptr<Routine> make_suppress_routine(const Job& job, const Suppression& problem) {
  return std::make_unique<SuppressRoutine>(job, problem);
}

}  // namespace tenon::cpu
