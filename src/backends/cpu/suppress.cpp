#include <algorithm>
#include <cstring>

#include "backends/cpu/line_routine.h"
#include "backends/cpu/ranking.h"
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

/// The candidates in their turns: sorted by their first scores, and in a heap once those have
/// decayed.
class Queue {
 public:
  Queue(std::span<const float> scores, std::span<const Ranked> fresh, Candidate* heap)
      : scores_(scores), fresh_(fresh), heap_(heap), heap_end_(heap) {}

  bool empty() const { return fresh_.empty() && heap_ == heap_end_; }

  Candidate pop() {
    if (!fresh_.empty()) {
      const Candidate next{scores_[fresh_.front().position], fresh_.front().position, 0};
      if (heap_ == heap_end_ || *heap_ < next) {
        fresh_ = fresh_.subspan(1);
        return next;
      }
    }
    std::pop_heap(heap_, heap_end_);
    return *--heap_end_;
  }

  void push(const Candidate& candidate) {
    *heap_end_++ = candidate;
    std::push_heap(heap_, heap_end_);
  }

 private:
  std::span<const float> scores_;
  std::span<const Ranked> fresh_;
  Candidate* heap_;
  Candidate* heap_end_;
};

/// A candidate is compared with the chosen boxes only when its turn comes.
class SuppressRoutine : public LineRoutine {
 public:
  SuppressRoutine(const Job& job, const Suppression& problem)
      : LineRoutine(job, problem.gives_scores ? DataType::f32 : DataType::i32),
        gives_scores_(problem.gives_scores),
        overlaps_any_(job.simd.overlaps_any),
        rows_per_set_(job.kernel.result.shape[1] / job.kernel.operands[1].shape[0]),
        boxes_(job.kernel.operands[1]),
        rules_(job.kernel.operands[2]),
        ranked_(reserve(2 * length() * int64_t{sizeof(Ranked)})),
        results_(reserve(result_length() * int64_t{sizeof(float)})),
        waiting_(reserve(length() * int64_t{sizeof(Candidate)})),
        chosen_(reserve(ceil_div(result_length(), BoxGroup::size) * int64_t{sizeof(BoxGroup)})) {}

 private:
  void transform(const Line& line) const override {
    SuppressionRule rule{};
    std::memcpy(&rule, rules_.row(line.buffers, line.row), sizeof(rule));
    Queue queue = queue_of(line, rule.min_score);
    auto* const chosen = reinterpret_cast<BoxGroup*>(line.scratch + chosen_);
    const int64_t set = line.row / rows_per_set_;
    std::int32_t count = 0;
    while (count < result_length() && !queue.empty()) {
      const Candidate best = queue.pop();
      const auto* const corners =
          reinterpret_cast<const float*>(boxes_.row(line.buffers, set, best.position));
      const Box box = Box::between(corners[0], corners[1], corners[2], corners[3]);
      const float score = rescored(best, box, chosen, count, rule);
      if (score == best.score) {
        append(chosen, count, box);
        write(line, count++, best);
      } else if (score > rule.min_score) {
        queue.push({score, best.position, count});
      }
    }
    for (; count < result_length(); ++count) {
      write(line, count, {0, -1, 0});
    }
    std::memcpy(line.elements, line.scratch + results_, result_length() * sizeof(float));
  }

  Queue queue_of(const Line& line, float min_score) const {
    const std::span scores = line.operand<float>(length());
    auto* const ranked = reinterpret_cast<Ranked*>(line.scratch + ranked_);
    Ranked* end = ranked;
    for (std::int32_t position = 0; position < length(); ++position) {
      if (scores[position] > min_score) {
        *end++ = {~key_of(scores[position]), position};
      }
    }
    return {scores, sort_by_key({ranked, end}, end),
            reinterpret_cast<Candidate*>(line.scratch + waiting_)};
  }

  float rescored(const Candidate& candidate, const Box& box, const BoxGroup* chosen, int count,
                 const SuppressionRule& rule) const {
    if (!rule.is_soft()) {
      const bool dropped =
          overlaps_any_(box, chosen, ceil_div(count, BoxGroup::size), rule.max_overlap);
      return dropped ? rule.min_score : candidate.score;
    }
    float score = candidate.score;
    for (int other = candidate.compared; other < count; ++other) {
      const float overlap = box.overlap(chosen[other / BoxGroup::size][other % BoxGroup::size]);
      score *= overlap > 0 ? rule.decay(overlap) : 1;
    }
    return score;
  }

  static void append(BoxGroup* groups, int count, const Box& box) {
    BoxGroup& group = groups[count / BoxGroup::size];
    const int place = count % BoxGroup::size;
    if (place == 0) {
      group = {};
    }
    group.top[place] = box.top;
    group.left[place] = box.left;
    group.bottom[place] = box.bottom;
    group.right[place] = box.right;
    group.area[place] = box.area;
  }

  void write(const Line& line, int64_t rank, const Candidate& candidate) const {
    const void* const field =
        gives_scores_ ? static_cast<const void*>(&candidate.score) : &candidate.position;
    std::memcpy(line.scratch + results_ + rank * sizeof(float), field, sizeof(float));
  }

  bool gives_scores_;
  decltype(Simd::overlaps_any) overlaps_any_;
  int64_t rows_per_set_;
  Table boxes_;
  Table rules_;
  int64_t ranked_;
  int64_t results_;
  int64_t waiting_;
  int64_t chosen_;
};

}  // namespace

std::unique_ptr<Routine> make_suppress_routine(const Job& job, const Suppression& problem) {
  return std::make_unique<SuppressRoutine>(job, problem);
}

}  // namespace tenon::cpu
