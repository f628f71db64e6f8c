#pragma once

#include <string>
#include <string_view>

#include "tenon/logger.h"

namespace tenon::cli {

/// Sends a logger's messages to standard error, and its progress too if that is a terminal.
void attach_console(Logger& logger);

/// Removes the progress line, if one is showing.
void clear_progress();

/// The text with control bytes escaped, so that a model's names cannot steer the terminal.
std::string printable(std::string_view text);

/// Prints a line to standard error.
void print_diagnostic(std::string_view prefix, std::string_view message);

}  // namespace tenon::cli
