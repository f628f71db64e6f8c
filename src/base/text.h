// Taking apart the lists that flags hold.
#pragma once

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/error.h"

namespace tenon {

/// The pieces of a text between a separator. An empty text has none.
inline std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; !text.empty() && start <= text.size();) {
    pieces.emplace_back(text.substr(start, text.find(separator, start) - start));
    start += pieces.back().size() + 1;
  }
  return pieces;
}

/// Throws Error unless the text is an integer.
inline std::int64_t parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), value);
  if (failure != std::errc{} || end != text.end()) {
    throw Error("'" + std::string(text) + "' is not an integer");
  }
  return value;
}

}  // namespace tenon
