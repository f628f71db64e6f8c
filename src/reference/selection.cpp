#include "reference/selection.h"

#include <algorithm>
#include <array>

#include "base/selection_math.h"

namespace tenon {
namespace {

template <typename Key>
Tensor sort_as(const Sort& op, const Tensor& keys, const Extents& shape) {
  const auto values = keys.to_vector<Key>();
  const int64_t length = keys.shape()[op.axis];
  const int64_t step = product(std::span(shape).subspan(op.axis + 1));
  Tensor result(DataType::i32, shape);
  for_each_position({product(std::span(shape).first(op.axis)), step}, [&](const Extents& line) {
    const auto key = [&](int position) {
      return values[(line[0] * length + position) * step + line[1]];
    };
    std::vector<int> order = first_integers(static_cast<int>(length));
    std::ranges::stable_sort(order, [&](int left, int right) {
      return op.descending ? scalar::sorts_below(key(right), key(left))
                           : scalar::sorts_below(key(left), key(right));
    });
    for (int64_t rank = 0; rank < shape[op.axis]; ++rank) {
      result.values<std::int32_t>()[(line[0] * shape[op.axis] + rank) * step + line[1]] =
          order[rank];
    }
  });
  return result;
}

struct Candidate {
  int position;
  float score;
  /// How many of the chosen boxes its score accounts for.
  std::size_t compared = 0;
};

/// A score is brought up to date when it comes first, and its box is chosen if that leaves it as it
/// is.
std::vector<Candidate> choose(std::span<const float> scores, std::span<const float> corners,
                              const scalar::SuppressionRule& rule, int64_t limit) {
  const auto box = [&](const Candidate& candidate) {
    const std::span own = corners.subspan(4 * candidate.position, 4);
    return scalar::Box::between(own[0], own[1], own[2], own[3]);
  };
  std::vector<Candidate> waiting;
  for (int position = 0; position < count_of(scores); ++position) {
    if (scores[position] > rule.min_score) {
      waiting.push_back({position, scores[position]});
    }
  }
  std::vector<Candidate> chosen;
  while (count_of(chosen) < limit && !waiting.empty()) {
    const auto best = std::ranges::max_element(waiting, {}, &Candidate::score);
    const float before = best->score;
    bool dropped = false;
    for (; best->compared < chosen.size(); ++best->compared) {
      const float overlap = box(*best).overlap(box(chosen[best->compared]));
      best->score *= rule.is_soft() ? rule.decay(overlap) : 1;
      dropped |= rule.is_soft() ? !(best->score > rule.min_score) : overlap > rule.max_overlap;
    }
    if (!dropped && best->score != before) {
      continue;
    }
    if (!dropped) {
      chosen.push_back(*best);
    }
    waiting.erase(best);
  }
  return chosen;
}

}  // namespace

Tensor sorted_positions(const Sort& op, const Tensor& keys, const Extents& shape) {
  if (is_real(keys.type())) {
    return sort_as<double>(op, keys, shape);
  }
  return keys.type() == DataType::u64 ? sort_as<std::uint64_t>(op, keys, shape)
                                      : sort_as<int64_t>(op, keys, shape);
}

Tensor scattered(const Scatter& op, const Tensor& data, const Tensor& rows, const Tensor& updates) {
  const DataType type = compute_type(data.type());
  Tensor result = Tensor::from_bytes(type, data.shape(), data.cast(type).bytes());
  const Tensor terms = updates.cast(type);
  const int64_t columns = data.shape()[2];
  const std::size_t row_bytes = columns * size_of(type);
  for (int64_t update = 0; update < rows.size(); ++update) {
    const int64_t row = rows.values<int64_t>()[update];
    if (row < 0 || row >= data.shape()[1]) {
      continue;
    }
    const int64_t group = update / rows.shape()[1];
    std::byte* const target = result.data() + (group * data.shape()[1] + row) * row_bytes;
    const std::byte* const term = terms.data() + update * row_bytes;
    if (op.combine == Scatter::replace) {
      std::copy_n(term, row_bytes, target);
    } else {
      scalar_loop(op.combine, type)(std::array<const void*, 2>{target, term}.data(), target,
                                    columns);
    }
  }
  return result;
}

Tensor suppressed(const Suppress& op, const Tensor& scores, const Tensor& boxes,
                  const Tensor& rules) {
  const int64_t problems = scores.shape()[0];
  const int64_t count = scores.shape()[1];
  const int64_t limit = op.limit.constant();
  std::vector<double> results;
  for (int64_t problem = 0; problem < problems; ++problem) {
    const int64_t set = problem / (problems / boxes.shape()[0]);
    const std::span rule = rules.values<float>().subspan(3 * problem, 3);
    for (const Candidate& chosen : choose(scores.values<float>().subspan(problem * count, count),
                                          boxes.values<float>().subspan(4 * set * count, 4 * count),
                                          {rule[0], rule[1], rule[2]}, limit)) {
      results.push_back(op.gives_scores ? double{chosen.score} : chosen.position);
    }
    results.resize((problem + 1) * limit, op.gives_scores ? 0 : -1);
  }
  return Tensor::from({problems, limit}, results);
}

}  // namespace tenon
