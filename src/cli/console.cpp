#include "cli/console.h"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>
#include <utility>

namespace tenon::cli {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";

bool progress_is_showing = false;

/// There is nowhere to report a failure of this, and it should not stop the work.
void write_to_standard_error(const std::string_view text) {
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

}  // namespace

void attach_console(Logger& logger) {
  logger.sink = [](Severity severity, std::string_view message) {
    print_diagnostic(severity >= Severity::warning ? "warning: " : "", message);
  };
  if (isatty(STDERR_FILENO) == 0) {
    return;
  }
  using namespace std::chrono_literals;
  // Quick commands show nothing.
  auto next_update = std::chrono::steady_clock::now() + 500ms;
  logger.progress = [next_update](std::string_view activity, double fraction) mutable {
    if (std::chrono::steady_clock::now() < next_update) {
      return;
    }
    next_update = std::chrono::steady_clock::now() + 100ms;
    constexpr int width = 30;
    const std::string bar(static_cast<std::size_t>(fraction * width), '#');
    write_to_standard_error(fmt::format("{}[{:<{}}] {}", erase_line, bar, width, activity));
    progress_is_showing = true;
  };
}

void clear_progress() {
  if (std::exchange(progress_is_showing, false)) {
    write_to_standard_error(erase_line);
  }
}

void print_diagnostic(std::string_view prefix, std::string_view message) {
  clear_progress();
  write_to_standard_error(fmt::format("{}{}\n", prefix, printable(message)));
}

std::string printable(std::string_view text) {
  std::string shown;
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    shown += code < ' ' && character != '\n' ? fmt::format("\\x{:02x}", code)
                                             : std::string(1, character);
  }
  return shown;
}

}  // namespace tenon::cli
