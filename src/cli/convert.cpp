#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "base/files.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "tenon/tensorrt.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;

/// A preprocessor is Python, so the package runs it, and writes the edited graph into memory.
Model preprocessed(const fs::path& script, const fs::path& model) {
  const char* const chosen = std::getenv("TENON_PYTHON");
  const std::string edited = fmt::format("/dev/fd/{}", memfd_create("preprocessed", 0));
  std::vector<std::string> words{chosen != nullptr && *chosen != '\0' ? chosen : "python3",
                                 "-P",
                                 "-m",
                                 "tenon.compat.preprocess",
                                 script,
                                 model,
                                 edited};
  std::vector<char*> pointers(words.size() + 1, nullptr);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  pid_t child = 0;
  int status = 0;
  const int failure = posix_spawnp(&child, pointers[0], nullptr, nullptr, pointers.data(), environ);
  if (failure != 0 || waitpid(child, &status, 0) < 0 || status != 0) {
    throw Error(failure != 0 ? fmt::format("cannot start '{}': {}", words.front(),
                                           std::generic_category().message(failure))
                             : "the preprocessor failed")
        .in(script.string())
        .hint("it needs Tenon's Python package and TensorFlow; TENON_PYTHON names their Python");
  }
  return Model::parse(MappedFile(edited).text());
}

void list_nodes(const Model& model) {
  int place = 0;
  for (const std::string& name : model.node_names()) {
    fmt::print("{} {}: \"{}\"\n", ++place, printable(model.node(name).op), printable(name));
  }
}

/// The files to write, the main one first.
std::vector<std::pair<fs::path, ModelFormat>> list_files(const Arguments& arguments) {
  fs::path path = arguments.result.empty() ? arguments.model : arguments.result;
  if (arguments.result.empty() || !format_of(path)) {
    path = (path.has_filename() ? path : path.parent_path()).replace_extension(".uff");
  }
  const ModelFormat format = *format_of(path);
  std::vector<std::pair<fs::path, ModelFormat>> files{{path, format}};
  if (arguments.conversion.writes_text &&
      (format == ModelFormat::uff || format == ModelFormat::graph_def)) {
    files.emplace_back(
        fs::path(path).replace_extension(".pbtxt"),
        format == ModelFormat::uff ? ModelFormat::uff_text : ModelFormat::graph_def_text);
  }
  if (arguments.conversion.writes_preprocessed) {
    files.emplace_back(fs::path(path).replace_extension() += "_preprocessed.pb",
                       ModelFormat::graph_def);
  }
  return files;
}

/// A model may well be converted before its plugins exist, so this only warns.
void print_interface(const Model& model, const BuildOptions& options) {
  const auto print = [](std::string_view role, const std::vector<TensorInfo>& tensors) {
    for (const TensorInfo& tensor : tensors) {
      fmt::print("  {} {}: {}{}\n", role, printable(tensor.name), name_of(tensor.type),
                 tensor.shape);
    }
  };
  try {
    const Model::Interface interface = model.infer(options);
    print("input", interface.inputs);
    print("output", interface.outputs);
  } catch (const Error& failure) {
    print_diagnostic("warning: ", fmt::format("it will not build as it is: {}", failure.what()));
  }
}

}  // namespace

void convert_command(const Arguments& arguments) {
  const Conversion& conversion = arguments.conversion;
  const bool is_edited = !conversion.preprocessor.empty();
  Model model = is_edited ? preprocessed(conversion.preprocessor, arguments.model)
                          : Model::load(arguments.model, arguments.load_options);
  const Paths sources = is_edited ? Paths{arguments.model, conversion.preprocessor} : model.files();
  if (conversion.lists_nodes) {
    list_nodes(model);
    return;
  }
  const auto files = list_files(arguments);
  for (const auto& [path, format] : files) {
    require_folder_of(path);
    require_unharmed(sources, {path});
  }
  select_uff_nodes(model, conversion.output_nodes, conversion.input_nodes);
  if (arguments.frees_batch) {
    model.free_batch();
  }
  BuildOptions options = arguments.options;
  options.samples = load_inputs(arguments);
  attach_console(options.logger);
  for (const auto& [path, format] : files) {
    model.save(path, format, options);
    if (!conversion.is_quiet) {
      fmt::print("{}\n", path.string());
    }
  }
  if (const auto& [path, format] = files.front(); !conversion.is_quiet) {
    print_interface(format == ModelFormat::onnx ? model : Model::load(path), options);
  }
}

}  // namespace tenon::cli
