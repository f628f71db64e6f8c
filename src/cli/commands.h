#pragma once

#include "cli/arguments.h"

namespace tenon::cli {

/// TensorFlow prints a tensor's name with ":0", and users may write it either way.
bool is_same_name(const std::string& left, const std::string& right);
using Paths = std::vector<std::filesystem::path>;

/// Refuses if a file to be written is one that was read.
void require_unharmed(const Paths& sources, const Paths& targets);
/// A mistyped folder should not cost a whole build.
void require_folder_of(const std::filesystem::path& target);
void print_tensor(const std::string& name, const Tensor& tensor);

NamedTensors load_tensors(const std::vector<NamedFile>& files, std::string_view role);
NamedTensors load_inputs(const Arguments& arguments);
bool names_engine(const Arguments& arguments);
/// With the console's logger, the inputs as samples, and the outputs that the arguments name.
BuildOptions build_options(const Arguments& arguments, const NamedTensors& inputs);
/// The same, with the further samples and the calibration that they name for a model.
BuildOptions build_options(const Arguments& arguments, const NamedTensors& inputs,
                           const Model& model);
/// Refuses if the command would write over one of its files.
Model open_model(const Arguments& arguments);
/// Loads the engine, or builds the model, that the arguments name. It refuses likewise.
Engine open_engine(const Arguments& arguments, const NamedTensors& inputs);

void run_command(const Arguments& arguments);
void build_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);
/// Returns whether the check passed.
bool verify_command(const Arguments& arguments);
void convert_command(const Arguments& arguments);
void trtexec_command(const Arguments& arguments);

}  // namespace tenon::cli
