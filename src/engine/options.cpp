#include "tenon/options.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"

namespace tenon {
namespace {

/// In the order of Precision's values.
constexpr std::array<std::string_view, 4> precision_names{"fp32", "fp16", "bf16", "int8"};

/// Takes a number that is not negative off the front of `text`.
template <typename T>
std::optional<T> take_number(std::string_view& text) {
  T value = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), value);
  text = {end, text.end()};
  return failure == std::errc{} && value >= 0 ? std::optional(value) : std::nullopt;
}

bool take(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  text.remove_prefix(found ? prefix.size() : 0);
  return found;
}

}  // namespace

Device Device::parse(std::string_view text) {
  if (text == "auto") {
    return {};
  }
  if (text == "cpu" || text == "cuda") {
    return text == "cpu" ? cpu() : cuda();
  }
  std::string_view rest = text;
  const std::optional<int> ordinal = take(rest, "cuda:") ? take_number<int>(rest) : std::nullopt;
  if (!ordinal || !rest.empty()) {
    throw error("'{}' is no device: expected auto, cpu, cuda or cuda:N", text);
  }
  return cuda(*ordinal);
}

std::string Device::name() const {
  if (kind == Kind::cuda) {
    return fmt::format("cuda:{}", ordinal);
  }
  return kind == Kind::cpu ? "cpu" : "auto";
}

std::string_view name_of(Precision precision) {
  return precision_names.at(std::to_underlying(precision));
}

Precision parse_precision(std::string_view name) {
  const auto* const found = std::ranges::find(precision_names, name);
  if (found == precision_names.end()) {
    throw error("'{}' is no precision: expected one of {}", name, fmt::join(precision_names, ", "));
  }
  return static_cast<Precision>(found - precision_names.begin());
}

double default_max_error(Precision precision) {
  constexpr std::array errors{1e-4, 0.01, 0.03, 0.03};
  return errors.at(std::to_underlying(precision));
}

InputShape InputShape::parse(std::string_view text) {
  const auto malformed = [&] {
    return error("'{}' is no shape: expected NAME=1x224x224x3 or NAME=1..64x224x224x3", text);
  };
  const std::size_t equals = text.rfind('=');
  if (equals == 0 || equals == std::string_view::npos) {
    throw malformed();
  }
  InputShape shape(std::string(text.substr(0, equals)), {});
  std::string_view rest = text.substr(equals + 1);
  while (!rest.empty()) {
    const bool separated = shape.lowest.empty() || take(rest, "x");
    const auto lowest = take_number<int64_t>(rest);
    const auto highest = take(rest, "..") ? take_number<int64_t>(rest) : lowest;
    if (!separated || !lowest || !highest || *lowest > *highest) {
      throw malformed();
    }
    shape.lowest.push_back(*lowest);
    shape.highest.push_back(*highest);
  }
  return shape;
}

}  // namespace tenon
