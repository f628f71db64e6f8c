#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <system_error>

#include "base/files.h"
#include "cli/commands.h"
#include "cli/console.h"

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

DataType numpy_type(const std::string& name) {
  static const std::map<std::string, DataType> types{
      {"float16", DataType::f16}, {"float32", DataType::f32}, {"float64", DataType::f64},
      {"int8", DataType::i8},     {"int16", DataType::i16},   {"int32", DataType::i32},
      {"int64", DataType::i64},   {"uint8", DataType::u8},    {"uint16", DataType::u16},
      {"uint32", DataType::u32},  {"uint64", DataType::u64},  {"bool", DataType::boolean}};
  if (!types.contains(name)) {
    throw Error(fmt::format("'{}' is not one of NumPy's types, such as float32", name));
  }
  return types.at(name);
}

void cut_at(Model& model, const std::string& specification) try {
  const std::vector<std::string> parts = split(specification, ',');
  if (parts.size() < 3) {
    throw Error("expected NAME,NEW_NAME,DTYPE,D0,D1...");
  }
  Extents shape(parts.size() - 3);
  std::transform(parts.begin() + 3, parts.end(), shape.begin(), parse_integer);
  model.set_input(parts[0], numpy_type(parts[2]), shape);
  if (!parts[1].empty()) {
    model.rename(parts[0], parts[1]);
  }
} catch (Error& failure) {
  failure.in("--input-node " + specification);
  throw;
}

/// A number picks a node as --list-nodes counts them.
std::string output_named(const Model& model, const std::string& name) {
  const std::vector<std::string> names = model.node_names();
  const bool is_number =
      !name.empty() && !model.contains(name) &&
      std::ranges::all_of(name, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  const std::int64_t place = is_number && name.size() < 10 ? parse_integer(name) : 0;
  return place >= 1 && place <= std::ssize(names) ? names[place - 1] : name;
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
  Model model = Model::load(arguments.model, arguments.load_options);
  const std::vector<fs::path> sources = model.files();
  if (!conversion.preprocessor.empty()) {
    model = preprocessed(conversion.preprocessor, arguments.model);
  }
  if (arguments.frees_batch) {
    model.free_batch();
  }
  if (conversion.lists_nodes) {
    list_nodes(model);
    return;
  }
  const auto files = list_files(arguments);
  for (const auto& [path, format] : files) {
    require_folder_of(path);
    require_unharmed(sources, {path});
  }
  std::vector<std::string> outputs;
  outputs.reserve(conversion.output_nodes.size());
  for (const std::string& name : conversion.output_nodes) {
    outputs.push_back(output_named(model, name));
  }
  // Before a cut, which would make outputs of what it cuts off.
  if (!outputs.empty() || !conversion.input_nodes.empty()) {
    model.set_outputs(outputs.empty() ? model.outputs() : outputs);
  }
  for (const std::string& specification : conversion.input_nodes) {
    cut_at(model, specification);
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
