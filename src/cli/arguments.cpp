#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>

#include "cli/console.h"

namespace tenon::cli {
namespace {

using Words = std::vector<std::string>;

/// Both a name and a path may hold '='. The name ends at the first that has no backslash before it,
/// unless the file must exist and only a later one leaves a file that does.
std::size_t end_of_name(const std::string& text, bool needs_file) {
  std::size_t first = std::string::npos;
  for (std::size_t at = text.find('='); at != std::string::npos; at = text.find('=', at + 1)) {
    if (at > 0 && text[at - 1] == '\\') {
      continue;
    }
    if (std::error_code ignored;
        !needs_file || std::filesystem::exists(text.substr(at + 1), ignored)) {
      return at;
    }
    first = std::min(first, at);
  }
  return first;
}

std::string unescaped(std::string name) {
  for (std::size_t at = name.find("\\="); at != std::string::npos; at = name.find("\\=", at + 1)) {
    name.erase(at, 1);
  }
  return name;
}

NamedFile split_named_file(const std::string& text, bool needs_file) {
  const std::size_t equals = end_of_name(text, needs_file);
  const bool has_file = equals != std::string::npos;
  if (text.empty() || equals == 0 || (has_file ? equals + 1 == text.size() : needs_file)) {
    throw Error("'" + text + "' is not NAME=FILE.npy");
  }
  return {unescaped(text.substr(0, equals)), has_file ? text.substr(equals + 1) : ""};
}

/// CLI::AsSizeValue takes no fractions.
std::int64_t parse_bytes(const std::string& text) {
  static const std::map<std::string, double> units{{"", 1},        {"k", 1e3},     {"m", 1e6},
                                                   {"g", 1e9},     {"t", 1e12},    {"ki", 0x1p10},
                                                   {"mi", 0x1p20}, {"gi", 0x1p30}, {"ti", 0x1p40}};
  double count = -1;
  const char* const end = text.data() + text.size();
  const std::string rest(std::from_chars(text.data(), end, count).ptr, end);
  const std::string suffix = CLI::detail::to_lower(CLI::detail::trim_copy(rest));
  const auto unit = units.find(suffix.substr(0, suffix.size() - (suffix.ends_with('b') ? 1 : 0)));
  const bool is_size = unit != units.end() && count >= 0 && count * unit->second < 1e18;
  if (!is_size) {
    throw Error("'" + text + "' is not a size, such as 512MiB or 1.5GB");
  }
  return std::llround(count * unit->second);
}

/// CLI::Range lets NaN through.
std::string check_seconds(const std::string& text) {
  const double seconds = std::strtod(text.c_str(), nullptr);
  return seconds >= 0 && seconds <= 1e6 ? "" : "expected 0 to 1000000 seconds, not " + text;
}

std::string check_error(const std::string& text) {
  const double error = std::strtod(text.c_str(), nullptr);
  return error >= 0 && error <= 1e6 ? "" : "expected a relative error such as 0.01, not " + text;
}

/// Adds an option that takes one word, and may be repeated. A refusal is bad usage.
CLI::Option* add_each(CLI::App& command, const std::string& name, const std::string& form,
                      const std::string& help,
                      const std::function<void(const std::string&)>& take) {
  const auto take_all = [=](const Words& words) {
    try {
      std::ranges::for_each(words, take);
    } catch (const Error& failure) {
      throw CLI::ValidationError(name, failure.what());
    }
  };
  return command.add_option_function<Words>(name, take_all, help)
      ->type_name(form)
      ->allow_extra_args(false);
}

void add_samples(CLI::App& command, Arguments& arguments) {
  add_each(
      command, "--input", "NAME=FILE.npy", "An input's values, and with them its shape",
      [&](const std::string& text) { arguments.inputs.push_back(split_named_file(text, true)); });
}

void add_precision_options(CLI::App& command, Arguments& arguments) {
  add_each(command, "--precision", "fp32|fp16|bf16|int8",
           "The narrowest type to use; fp32, the default, never loses accuracy",
           [&](const std::string& text) {
             arguments.options.precision = parse_precision(text);
             arguments.precision_given = true;
           });
  command
      .add_option_function<double>(
          "--max-error", [&](double error) { arguments.options.max_error = error; },
          "Each output's relative error; by default 0.01 in fp16, 0.03 in bf16 and int8, and 1e-4 "
          "to verify fp32")
      ->check(check_error);
  command
      .add_option("--samples", arguments.samples,
                  "More inputs to calibrate and check a precision on")
      ->type_name("DIR");
  command
      .add_option("--calibration", arguments.calibration,
                  "Ranges for int8, as in TensorRT's calibration cache")
      ->type_name("FILE");
}

void add_common_options(CLI::App& command, Arguments& arguments) {
  BuildOptions& options = arguments.options;
  command
      .add_option("MODEL", arguments.model, "A TensorFlow, UFF or ONNX model, or a saved engine")
      ->required()
      ->type_name("");
  add_samples(command, arguments);
  add_each(command, "--device", "auto|cpu|cuda[:N]", "Where to run",
           [&](const std::string& text) { options.device = Device::parse(text); });
  add_precision_options(command, arguments);
  command.add_option("--threads", options.threads, "CPU threads; by default one for each core")
      ->check(CLI::Range(1, 1024));
  command
      .add_option("--tune", options.tune_seconds,
                  "The longest to time kernels for; by default 30, or 0 for run")
      ->type_name("SECONDS")
      ->check(check_seconds);
  add_each(command, "--max-memory", "SIZE",
           "The most for a plan's weights and activations, such as 512MiB or 1.5GB",
           [&](const std::string& text) { options.max_memory = parse_bytes(text); });
  add_each(command, "--cache", "DIR", "Where compiled kernels and timings are kept",
           [&](const std::string& text) { options.cache = text; });
  command.add_flag_function(
      "-v,--verbose",
      [&](std::int64_t count) {
        options.logger.threshold = count > 1 ? Severity::debug : Severity::info;
      },
      "Log the builder's steps; twice, also each node's shape");
}

void add_load_options(CLI::App& command, Arguments& arguments) {
  LoadOptions& options = arguments.load_options;
  add_each(command, "--plugin", "LIBRARY", "A library of plugins to load",
           [&](const std::string& text) { arguments.plugins.emplace_back(text); });
  command.add_flag("--free-batch", arguments.frees_batch,
                   "Open a batch size that was fixed at export");
  command
      .add_option("--signature", options.signature, "A SavedModel's; by default serving_default")
      ->type_name("NAME");
  command.add_option("--tags", options.tags, "Those of a SavedModel's graph; by default serve")
      ->type_name("TAG[,TAG]")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_each(command, "--checkpoint", "PREFIX", "The variables; by default those beside the graph",
           [&](const std::string& text) { options.checkpoint = text; });
}

void add_outputs(CLI::App& command, Arguments& arguments, bool with_files) {
  add_each(command, "--output", with_files ? "NAME[=FILE.npy]" : "NAME",
           with_files ? "A tensor to print or save; by default the model's outputs"
                      : "A tensor to compute; by default the model's outputs",
           [&arguments, with_files](const std::string& text) {
             arguments.outputs.push_back(with_files ? split_named_file(text, false)
                                                    : NamedFile{unescaped(text)});
           });
}

void add_shapes(CLI::App& command, Arguments& arguments) {
  add_each(command, "--shape", "NAME=1x224x224x3",
           "An input's shape, or range as in 1..64x224x224x3; again for more plans",
           [&](const std::string& text) {
             arguments.options.shapes.push_back(InputShape::parse(text));
           });
}

void add_expectations(CLI::App& command, Arguments& arguments) {
  add_each(
      command, "--expect", "NAME=FILE.npy", "What the source framework gives for a tensor",
      [&](const std::string& text) { arguments.expected.push_back(split_named_file(text, true)); });
}

/// `models` gets the words that belong to no option.
void add_conversion(CLI::App& command, Arguments& arguments, Words& models) {
  Conversion& conversion = arguments.conversion;
  command.add_option("MODEL", models, "A TensorFlow, UFF or ONNX model")->type_name("");
  command.add_option("--input-file", arguments.model, "The same")->type_name("MODEL");
  command
      .add_option(
          "-o,--output", arguments.result,
          "A .pb, .pbtxt, .uff, .uff.txt or .onnx file; by default the model's path with .uff")
      ->type_name("FILE");
  add_each(command, "-O,--output-node", "NAME", "An output; by default the model's own",
           [&](const std::string& text) { conversion.output_nodes.push_back(text); });
  add_each(command, "-I,--input-node", "NAME,NEW_NAME,DTYPE,D0,D1...", "Cut the graph at an input",
           [&](const std::string& text) { conversion.input_nodes.push_back(text); });
  command
      .add_option("-p,--preprocessor", conversion.preprocessor,
                  "A graphsurgeon script to run first")
      ->type_name("FILE.py");
  command.add_flag("-t,--text", conversion.writes_text, "Also write the text form, as .pbtxt");
  command.add_flag("--write_preprocessed", conversion.writes_preprocessed,
                   "Also write the edited GraphDef, as _preprocessed.pb");
  command.add_flag("-l,--list-nodes", conversion.lists_nodes, "Only list the nodes");
  command.add_flag("-q,--quiet", conversion.is_quiet, "Print only errors");
  command.add_flag_callback(
      "-d,--debug,-v,--verbose", [&] { arguments.options.logger.threshold = Severity::debug; },
      "Log each node's shape");
  add_load_options(command, arguments);
  add_samples(command, arguments);
  add_shapes(command, arguments);
  command.allow_extras();
}

/// Old releases of convert-to-uff took the word "tensorflow" first, and all ignored unknown flags.
void find_model_to_convert(Words models, Words unknown, Arguments& arguments) {
  if (!models.empty() && models.front() == "tensorflow" &&
      (models.size() > 1 || !arguments.model.empty())) {
    models.erase(models.begin());
  }
  if (arguments.model.empty() && models.empty()) {
    throw CLI::RequiredError("MODEL");
  }
  if (arguments.model.empty()) {
    arguments.model = models.front();
    models.erase(models.begin());
  }
  // A second file, taken for the result, would be passed over in silence.
  if (!models.empty() && unknown.empty()) {
    throw CLI::ExtrasError(models);
  }
  unknown.append_range(models);
  for (const std::string& word : unknown) {
    print_diagnostic("warning: ", "'" + word + "' is ignored");
  }
}

}  // namespace

Arguments parse_arguments(int count, char** words) {
  Arguments arguments;
  arguments.words.assign(words + std::min(count, 2), words + count);
  // It has flags of its own, and reports bad ones in its own way.
  if (count > 1 && std::string_view(words[1]) == "trtexec") {
    arguments.command = Arguments::Command::trtexec;
    return arguments;
  }
  CLI::App app("Compiles TensorFlow, UFF and ONNX models into tuned engines, and runs them.",
               "tenon");
  app.set_version_flag("--version", "tenon " + std::string(version()));
  app.require_subcommand(1);
  CLI::App& run = *app.add_subcommand("run", "Run a model or an engine once");
  CLI::App& build = *app.add_subcommand("build", "Tune a model and save it as an engine");
  CLI::App& bench = *app.add_subcommand("bench", "Time a model or an engine");
  CLI::App& inspect = *app.add_subcommand("inspect", "Describe or draw a model or an engine");
  CLI::App& verify =
      *app.add_subcommand("verify", "Check the answers, and find a wrong one's cause");
  CLI::App& convert = *app.add_subcommand("convert", "Write a model in another format");
  app.add_subcommand("trtexec", "Build and time, with the flags of TensorRT's trtexec");
  Words models;
  add_conversion(convert, arguments, models);
  for (CLI::App* const command : {&run, &build, &bench, &inspect, &verify}) {
    add_common_options(*command, arguments);
    add_load_options(*command, arguments);
    add_outputs(*command, arguments, command == &run);
  }
  add_shapes(build, arguments);
  for (CLI::App* const command : {&bench, &inspect, &verify}) {
    add_shapes(*command, arguments);
    command->add_flag("--json", arguments.json, "Print one JSON object");
  }
  inspect.add_option("--html", arguments.result, "Also draw the graph on a self-contained page")
      ->type_name("FILE.html");
  add_expectations(verify, arguments);
  build.add_option("-o", arguments.result, "The engine to write")
      ->required()
      ->type_name("FILE.tenon");
  build
      .add_option("--arch", arguments.options.architecture, "Plan for a GPU that need not be here")
      ->type_name("sm_NN");
  bench.add_option("--seconds", arguments.seconds, "About how long to time for")
      ->check(check_seconds);
  bench.add_flag("--profile", arguments.profile, "Also time each kernel");
  bench.add_option("--trace", arguments.trace, "Save each kernel's time for Perfetto")
      ->type_name("FILE.json");

  try {
    app.parse(count, words);
    if (convert.parsed()) {
      find_model_to_convert(models, convert.remaining(), arguments);
    }
  } catch (const CLI::ParseError& failure) {
    throw Exit{app.exit(failure) == 0 ? 0 : bad_usage};
  }
  if (run.parsed()) {
    arguments.options.tune_seconds = run.count("--tune") > 0 ? arguments.options.tune_seconds : 0;
  } else if (inspect.parsed()) {
    arguments.command = Arguments::Command::inspect;
  } else if (verify.parsed()) {
    arguments.command = Arguments::Command::verify;
  } else if (convert.parsed()) {
    arguments.command = Arguments::Command::convert;
  } else {
    arguments.command = build.parsed() ? Arguments::Command::build : Arguments::Command::bench;
  }
  return arguments;
}

}  // namespace tenon::cli
