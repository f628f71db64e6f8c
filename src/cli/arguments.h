#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tenon/tenon.h"

namespace tenon::cli {

/// `NAME=FILE`, or for an output just `NAME`.
struct NamedFile {
  std::string name;
  std::filesystem::path path;
};

/// The flags of convert-to-uff.
struct Conversion {
  std::vector<std::string> output_nodes;
  /// Each is `name,new_name,dtype,d0,d1,...`.
  std::vector<std::string> input_nodes;
  std::filesystem::path preprocessor;
  bool writes_text = false;
  bool writes_preprocessed = false;
  bool lists_nodes = false;
  bool is_quiet = false;
};

struct Arguments {
  enum class Command : std::uint8_t { run, build, bench, inspect, verify, convert, trtexec };

  Command command = Command::run;
  std::filesystem::path model;
  LoadOptions load_options;
  std::vector<std::filesystem::path> plugins;
  bool frees_batch = false;
  std::vector<NamedFile> inputs;
  std::vector<NamedFile> outputs;
  std::vector<NamedFile> expected;
  std::filesystem::path samples;
  std::filesystem::path calibration;
  /// Without samples and calibration, which are still in their files.
  BuildOptions options;
  bool precision_given = false;
  /// What `build`, `inspect` or `convert` writes.
  std::filesystem::path result;
  Conversion conversion;
  double seconds = 1;
  bool json = false;
  bool profile = false;
  std::filesystem::path trace;
  /// All that follows the command's name.
  std::vector<std::string> words;
};

/// Nothing to do but exit: help was printed, or the usage was bad.
struct Exit {
  int status;
};

// The exit statuses.
constexpr int refused = 1;
constexpr int bad_usage = 2;
constexpr int internal_fault = 3;

/// Throws Exit.
Arguments parse_arguments(int count, char** words);

}  // namespace tenon::cli
