#include "compose/einsum.h"

#include <algorithm>
#include <cctype>

#include "compose/math.h"
#include "compose/views.h"

namespace tenon {
namespace {

/// A tensor with a character for each axis. The axes of an ellipsis count down to the character 1.
struct Labelled {
  Value value;
  std::string labels;
};

bool has(const std::string& labels, char label) { return labels.contains(label); }

/// The distinct labels that `others` has, or with `shared` false those that it lacks.
std::string among(const std::string& labels, const std::string& others, bool shared = true) {
  std::string chosen;
  for (const char label : labels) {
    if (has(others, label) == shared && !has(chosen, label)) {
      chosen += label;
    }
  }
  return chosen;
}

std::string expand_ellipsis(std::string term, int axes) {
  const std::size_t place = term.find("...");
  if (place != std::string::npos) {
    term.erase(place, 3);
  }
  if (!std::ranges::all_of(term, [](unsigned char letter) { return std::isalpha(letter) != 0; })) {
    throw error("'{}' is no list of axes", term);
  }
  for (int number = 1; place != std::string::npos && number <= axes; ++number) {
    term.insert(place, 1, static_cast<char>(number));
  }
  return term;
}

class Contractor {
 public:
  explicit Contractor(Builder& builder) : builder_(builder) {}

  void declare(const Labelled& term) {
    for (int axis = 0; axis < term.value.rank(); ++axis) {
      Expr& extent = extents_.try_emplace(term.labels[axis], 1).first->second;
      extent = broadcast_shapes(builder_, {extent}, {term.value.shape()[axis]}).front();
    }
  }

  /// Transposes, takes diagonals and broadcasts, so that the axes are `labels`.
  Value arrange(const Labelled& term, const std::string& labels) const {
    IndexMap map{.shape = shape_of(labels)};
    for (const char label : term.labels) {
      map.source.push_back(Expr::index(static_cast<int>(labels.find(label)), extents_.at(label)));
    }
    return builder_.view(broadcast_to(builder_, term.value, shape_of(term.labels)), map);
  }

  Labelled sum_all_but(const Labelled& term, const std::string& kept) const {
    const std::string left = among(term.labels, kept);
    const std::string summed = among(term.labels, kept, false);
    Extents axes(summed.size());
    std::ranges::iota(axes, count_of(left));
    return {reduce(builder_, ScalarFunction::add, arrange(term, left + summed), axes, false), left};
  }

  Labelled contract(Labelled left, Labelled right, const std::string& kept) const {
    left = sum_all_but(left, kept + right.labels);
    right = sum_all_but(right, kept + left.labels);
    const std::string batch = among(among(left.labels, right.labels), kept);
    const std::string summed = among(left.labels, kept, false);
    const std::string rows = among(left.labels, right.labels, false);
    const std::string columns = among(right.labels, left.labels, false);
    const std::string labels = batch + rows + columns;
    if (summed.empty()) {
      return {Formula(builder_, arrange(left, labels)) * arrange(right, labels), labels};
    }
    const auto matrices = [&](const Labelled& term, const std::string& down,
                              const std::string& across) {
      Shape shape = shape_of(batch);
      shape.insert(shape.end(), {element_count(shape_of(down)), element_count(shape_of(across))});
      return reshape(builder_, arrange(term, batch + down + across), shape);
    };
    const Value first = matrices(left, rows, summed);
    const Value products = matmul(builder_, first, matrices(right, summed, columns));
    return {reshape(builder_, products, shape_of(labels)), labels};
  }

 private:
  Shape shape_of(const std::string& labels) const {
    Shape shape;
    for (const char label : labels) {
      shape.push_back(extents_.at(label));
    }
    return shape;
  }

  Builder& builder_;
  std::map<char, Expr> extents_;
};

/// Without an arrow, the result has the ellipsis and then the letters that occur once, sorted.
std::string implied_result(const std::string& letters) {
  std::string result;
  std::ranges::copy_if(letters, std::back_inserter(result), [&](char letter) {
    return letter != ',' && letter != '.' && std::ranges::count(letters, letter) == 1;
  });
  std::ranges::sort(result);
  return "..." + result;
}

}  // namespace

Value einsum(Builder& builder, std::string equation, const std::vector<Value>& operands) {
  std::erase(equation, ' ');
  const auto failure = [&] {
    return error("'{}' does not fit {}", equation, fmt::join(operands, " and "));
  };
  const std::size_t arrow = equation.find("->");
  const std::string sources = equation.substr(0, arrow);
  if (std::ranges::count(sources, ',') + 1 != count_of(operands)) {
    throw failure();
  }
  Contractor contractor(builder);
  std::vector<Labelled> terms;
  std::string declared;
  int ellipsis_axes = 0;
  std::size_t start = 0;
  for (const Value operand : operands) {
    const std::string text = sources.substr(start, sources.find(',', start) - start);
    start += text.size() + 1;
    const int unnamed = operand.rank() - count_of(expand_ellipsis(text, 0));
    terms.push_back({operand, expand_ellipsis(text, unnamed)});
    if (count_of(terms.back().labels) != operand.rank()) {
      throw failure();
    }
    contractor.declare(terms.back());
    declared += terms.back().labels;
    ellipsis_axes = std::max(ellipsis_axes, unnamed);
  }
  const std::string result = expand_ellipsis(
      arrow == std::string::npos ? implied_result(sources) : equation.substr(arrow + 2),
      ellipsis_axes);
  if (among(result, declared) != result) {
    throw failure();
  }
  Labelled total = terms.front();
  for (std::size_t next = 1; next < terms.size(); ++next) {
    std::string kept = result;
    for (std::size_t later = next + 1; later < terms.size(); ++later) {
      kept += terms[later].labels;
    }
    total = contractor.contract(total, terms[next], kept);
  }
  return contractor.arrange(contractor.sum_all_but(total, result), result);
}

}  // namespace tenon
