#include "cli/commands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/console.h"
#include "cli/samples.h"

namespace tenon::cli {
namespace {

const Tensor& find_output(const NamedTensors& outputs, const std::string& name,
                          const Arguments& arguments) {
  const auto matches = [&](const auto& output) { return is_same_name(output.first, name); };
  const auto found =
      outputs.contains(name) ? outputs.find(name) : std::ranges::find_if(outputs, matches);
  if (found == outputs.end()) {
    std::vector<std::string> names;
    for (const auto& output : outputs) {
      names.push_back(output.first);
    }
    throw Error(fmt::format("the engine has no output '{}'", name))
        .note(fmt::format("its outputs are {}", names))
        .in(arguments.model.string());
  }
  return found->second;
}

/// A line for each row of the last axis, with the middle of a long row or list left out.
template <typename T>
void print_rows(const std::vector<T>& values, std::int64_t length) {
  constexpr std::int64_t shown = 8;
  const std::int64_t rows = std::ssize(values) / length;
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto line = std::span(values).subspan(row * length, length);
    if (row == 2 * shown && rows > 4 * shown) {
      fmt::print("  ...\n");
      row = rows - 2 * shown - 1;
    } else if (length <= 4 * shown) {
      fmt::print("  {}\n", fmt::join(line, " "));
    } else {
      fmt::print("  {} ... {}\n", fmt::join(line.first(shown), " "),
                 fmt::join(line.last(shown), " "));
    }
  }
}

/// Also if it does not exist yet.
bool is_one_file(const std::filesystem::path& left, const std::filesystem::path& right) {
  const auto resolved = [](const std::filesystem::path& path) {
    std::error_code failure;
    const auto result = std::filesystem::weakly_canonical(std::filesystem::absolute(path), failure);
    return failure ? path : result;
  };
  return resolved(left) == resolved(right);
}

Paths targets_of(const Arguments& arguments) {
  Paths targets{arguments.result, arguments.trace};
  for (const NamedFile& output : arguments.outputs) {
    targets.push_back(output.path);
  }
  return targets;
}

}  // namespace

void require_unharmed(const Paths& sources, const Paths& targets) {
  for (const std::filesystem::path& target : targets) {
    for (const std::filesystem::path& source : sources) {
      if (std::error_code ignored; std::filesystem::equivalent(target, source, ignored)) {
        throw Error("it is a file of the model, which would be lost").in(target.string());
      }
    }
  }
}

void require_folder_of(const std::filesystem::path& target) {
  const std::filesystem::path folder = std::filesystem::absolute(target).parent_path();
  if (std::error_code ignored; !std::filesystem::is_directory(folder, ignored)) {
    throw Error("cannot write it: its folder does not exist").in(target.string());
  }
}

void print_tensor(const std::string& name, const Tensor& tensor) {
  fmt::print("{}: {}{}\n", printable(name), name_of(tensor.type()), tensor.shape());
  const std::int64_t length =
      tensor.shape().empty() ? 1 : std::max<std::int64_t>(tensor.shape().back(), 1);
  if (tensor.type() == DataType::f64) {
    print_rows(tensor.to_vector<double>(), length);
  } else if (tensor.type() < DataType::f64) {
    print_rows(tensor.to_vector<float>(), length);
  } else if (tensor.type() == DataType::u64) {
    print_rows(tensor.to_vector<std::uint64_t>(), length);
  } else {
    print_rows(tensor.to_vector<std::int64_t>(), length);
  }
}

bool is_same_name(const std::string& left, const std::string& right) {
  return left == right || left == right + ":0" || left + ":0" == right;
}

NamedTensors load_tensors(const std::vector<NamedFile>& files, std::string_view role) {
  NamedTensors tensors;
  for (const auto& [name, path] : files) {
    if (!tensors.emplace(name, load_npy(path)).second) {
      throw Error(fmt::format("the {} '{}' is given twice", role, name));
    }
  }
  return tensors;
}

NamedTensors load_inputs(const Arguments& arguments) {
  return load_tensors(arguments.inputs, "input");
}

bool names_engine(const Arguments& arguments) {
  std::error_code ignored;
  return !std::filesystem::is_directory(arguments.model, ignored) &&
         Engine::is_engine_file(arguments.model);
}

BuildOptions build_options(const Arguments& arguments, const NamedTensors& inputs) {
  BuildOptions options = arguments.options;
  attach_console(options.logger);
  options.samples = inputs;
  for (const NamedFile& output : arguments.outputs) {
    if (!std::ranges::contains(options.outputs, output.name)) {
      options.outputs.push_back(output.name);
    }
  }
  return options;
}

BuildOptions build_options(const Arguments& arguments, const NamedTensors& inputs,
                           const Model& model) {
  BuildOptions options = build_options(arguments, inputs);
  if (!arguments.samples.empty()) {
    options.more_samples =
        load_samples(arguments.samples, [&] { return model.infer(options).inputs; });
  }
  if (!arguments.calibration.empty()) {
    require_unharmed({arguments.calibration}, targets_of(arguments));
    options.calibration = load_calibration(arguments.calibration);
  }
  return options;
}

Model open_model(const Arguments& arguments) {
  Model model = Model::load(arguments.model, arguments.load_options);
  if (arguments.frees_batch) {
    model.free_batch();
  }
  require_unharmed(model.files(), targets_of(arguments));
  return model;
}

Engine open_engine(const Arguments& arguments, const NamedTensors& inputs) {
  if (arguments.command != Arguments::Command::build && names_engine(arguments)) {
    const BuildOptions options = build_options(arguments, inputs);
    const bool sets_budget = options.max_error && arguments.command != Arguments::Command::verify;
    if (sets_budget || !arguments.samples.empty() || !arguments.calibration.empty()) {
      throw Error("an engine's precision was calibrated and checked when it was built")
          .hint("leave out --max-error, --samples and --calibration, or build the model again")
          .in(arguments.model.string());
    }
    if (arguments.load_options != LoadOptions{}) {
      throw Error("an engine has no signatures, tags or checkpoint to choose from")
          .in(arguments.model.string());
    }
    if (arguments.frees_batch) {
      throw Error("an engine's batch cannot be freed")
          .hint("build the model again with --free-batch")
          .in(arguments.model.string());
    }
    require_unharmed({arguments.model}, targets_of(arguments));
    Engine engine = Engine::load(arguments.model, options);
    if (arguments.precision_given && options.precision != engine.precision()) {
      throw Error("the engine was built with another precision")
          .hint("leave out --precision, or build the model again")
          .in(arguments.model.string());
    }
    return engine;
  }
  const Model model = open_model(arguments);
  Engine engine = build(model, build_options(arguments, inputs, model));
  const PrecisionReport& report = engine.precision_report();
  // Those print it as their result, or as a step.
  const bool is_told = arguments.command == Arguments::Command::build ||
                       arguments.options.logger.threshold <= Severity::info;
  if (!is_told &&
      (!report.widened.empty() || !report.notes.empty() || !report.made_up_inputs.empty())) {
    print_diagnostic("", report.text());
  }
  return engine;
}

void run_command(const Arguments& arguments) {
  const NamedTensors inputs = load_inputs(arguments);
  const Engine engine = open_engine(arguments, inputs);
  const NamedTensors outputs = engine.run(inputs);
  clear_progress();
  std::vector<NamedFile> wanted = arguments.outputs;
  for (const TensorInfo& output :
       arguments.outputs.empty() ? engine.outputs() : std::vector<TensorInfo>{}) {
    wanted.push_back({output.name});
  }
  std::map<std::filesystem::path, Tensor> files;
  for (const auto& [name, path] : wanted) {
    const Tensor& tensor = find_output(outputs, name, arguments);
    if (path.empty()) {
      print_tensor(name, tensor);
    } else if (std::ranges::any_of(
                   files, [&](const auto& file) { return is_one_file(file.first, path); })) {
      throw Error("two outputs are to be saved in it").in(path.string());
    } else {
      files.emplace(path, tensor);
    }
  }
  save_npy(files);
}

void build_command(const Arguments& arguments) {
  require_folder_of(arguments.result);
  const Engine engine = open_engine(arguments, load_inputs(arguments));
  engine.save(arguments.result);
  clear_progress();
  fmt::print("{}: for {}\n", arguments.result.string(), engine.device_name());
  for (const PlanInfo& plan : engine.plans()) {
    std::vector<std::string> shapes;
    shapes.reserve(plan.inputs.size());
    for (const TensorInfo& input : plan.inputs) {
      shapes.push_back(fmt::format("{}={}", printable(input.name), fmt::join(input.shape, "x")));
    }
    fmt::print("  {}{}: {} kernels, {} bytes of activations\n", plan.serves_smaller ? "up to " : "",
               fmt::join(shapes, " "), plan.kernels.size(), plan.activation_bytes);
  }
  if (engine.precision() != Precision::fp32) {
    fmt::print("{}\n", printable(engine.precision_report().text()));
  }
}

}  // namespace tenon::cli
