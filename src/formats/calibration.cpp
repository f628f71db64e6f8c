// TensorRT's calibration cache: a header, and then `name: hex` for the bits of each tensor's scale.
#include <bit>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "tenon/precision.h"

namespace tenon {
namespace {

/// A range is this many scales.
constexpr double steps = 127;

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

std::optional<double> read_range(std::string_view text, bool is_scale) {
  std::uint32_t bits = 0;
  double range = 0;
  const auto [end, failure] = is_scale ? std::from_chars(text.begin(), text.end(), bits, 16)
                                       : std::from_chars(text.begin(), text.end(), range);
  range = is_scale ? steps * std::bit_cast<float>(bits) : range;
  // Calibrators do write infinities, for tensors that hold one.
  const bool is_range = failure == std::errc{} && end == text.end() && !(range < 0);
  return is_range ? std::optional(range) : std::nullopt;
}

}  // namespace

Calibration parse_calibration_cache(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  text.remove_prefix(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
  Calibration calibration;
  bool has_header = false;
  int number = 0;
  for (const std::string& line : split(text, '\n')) {
    ++number;
    const std::size_t colon = line.rfind(':');
    if (colon == std::string::npos && (calibration.empty() || trimmed(line).empty())) {
      has_header |= !trimmed(line).empty();
      continue;
    }
    const std::optional<double> range =
        colon == std::string::npos
            ? std::nullopt
            : read_range(trimmed(std::string_view(line).substr(colon + 1)), has_header);
    if (!range) {
      throw error("line {} of the calibration cache is not {}", number,
                  has_header ? "a name, a colon and a scale in hexadecimal"
                             : "a name, a colon and a range in decimal, and there is no header");
    }
    calibration[line.substr(0, colon)] = *range;
  }
  if (calibration.empty()) {
    throw error("the calibration cache names no tensor");
  }
  return calibration;
}

std::string print_calibration_cache(const Calibration& calibration) {
  std::string text = "TRT-0-MinMaxCalibration\n";
  for (const auto& [name, range] : calibration) {
    text += fmt::format("{}: {:x}\n", name,
                        std::bit_cast<std::uint32_t>(static_cast<float>(range / steps)));
  }
  return text;
}

}  // namespace tenon
