// The steps of `tenon trtexec`, which has the flags and the report of TensorRT's tool.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tenon/engine.h"

namespace tenon::cli::trtexec {

using Words = std::vector<std::string>;

struct Flags {
  std::filesystem::path uff;
  std::filesystem::path onnx;
  std::filesystem::path load_engine;
  std::filesystem::path save_engine;
  Words uff_inputs;
  bool uff_nhwc = false;
  Words outputs;
  Words plugins;

  std::int64_t batch = 0;
  std::int64_t max_batch = 0;
  std::string min_shapes;
  std::string opt_shapes;
  std::string max_shapes;
  std::string shapes;

  bool fp16 = false;
  bool best = false;
  bool int8 = false;
  std::filesystem::path calibration;
  std::string input_formats;
  std::string output_formats;
  bool build_only = false;
  BuildOptions options;

  std::string input_files;
  std::size_t iterations = 10;
  double duration = 3;
  double warm_up_ms = 200;
  int streams = 1;
  bool no_transfers = false;

  bool verbose = false;
  std::size_t average_runs = 10;
  double percentile = 99;
  bool dump_output = false;
  bool dump_profile = false;
  bool dump_layers = false;
  std::filesystem::path export_output;
  std::filesystem::path export_profile;
  std::filesystem::path export_times;
  std::filesystem::path export_layers;
};

/// In milliseconds.
struct Times {
  std::vector<double> host;
  std::vector<double> compute;
  double queries_per_second = 0;
};

/// Throws Exit.
Flags parse_flags(Words words);

/// Loads the engine or builds it, with TensorRT's implicit batch for a UFF file.
Engine open(const Flags& flags);
NamedTensors make_inputs(const Engine& engine, const Flags& flags);

Times measure(const Engine& engine, Context& first, const NamedTensors& inputs, const Flags& flags);
void print_times(const Times& times, const Flags& flags);

}  // namespace tenon::cli::trtexec
