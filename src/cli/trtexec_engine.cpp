// The engine and the inputs that trtexec's flags describe.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <random>

#include "base/files.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/samples.h"
#include "cli/trtexec.h"
#include "tenon/tensorrt.h"

namespace tenon::cli::trtexec {
namespace {

namespace fs = std::filesystem;

/// Reads `name:value,name:value`. A name may hold colons, and may be in quotes.
std::map<std::string, std::string> named_values(const std::string& text) {
  std::map<std::string, std::string> values;
  for (const std::string& item : split(text, ',')) {
    const std::size_t colon = item.rfind(':');
    if (colon == 0 || colon == std::string::npos) {
      throw Error(fmt::format("'{}' is not NAME:VALUE", item));
    }
    const bool is_quoted = colon > 2 && item.front() == '\'' && item[colon - 1] == '\'';
    values[is_quoted ? item.substr(1, colon - 2) : item.substr(0, colon)] = item.substr(colon + 1);
  }
  return values;
}

std::map<std::string, Extents> named_shapes(const std::string& text) {
  std::map<std::string, Extents> shapes;
  for (const auto& [name, shape] : named_values(text)) {
    shapes[name] = InputShape::parse(fmt::format("{}={}", name, shape)).highest;
  }
  return shapes;
}

UffInput parse_uff_input(const std::string& specification, bool is_nhwc) {
  const Words parts = split(specification, ',');
  if (parts.size() != 4) {
    throw Error(fmt::format("--uffInput={} is not NAME,C,H,W", specification));
  }
  const Extents extents{parse_integer(parts[1]), parse_integer(parts[2]), parse_integer(parts[3])};
  return {parts[0], extents, is_nhwc};
}

std::vector<InputShape> implicit_shapes(Model& model, const Flags& flags) {
  const std::int64_t batch = std::max<std::int64_t>(flags.batch, 1);
  if (flags.max_batch != 0 && flags.max_batch < batch) {
    throw Error(fmt::format("--batch={} is beyond --maxBatch={}", batch, flags.max_batch));
  }
  if (flags.uff_inputs.empty()) {
    throw Error("--uff needs a --uffInput=NAME,C,H,W for each input");
  }
  const std::int64_t highest = std::max(flags.max_batch, batch);
  std::vector<UffInput> inputs;
  std::vector<InputShape> shapes;
  for (const std::string& specification : flags.uff_inputs) {
    const UffInput& input = inputs.emplace_back(parse_uff_input(specification, flags.uff_nhwc));
    InputShape shape(input.name, {batch, input.extents[0], input.extents[1], input.extents[2]});
    shapes.push_back(shape);
    if (highest > 1) {
      shape.lowest[0] = 1;
      shape.highest[0] = highest;
      shapes.push_back(shape);
    }
  }
  register_uff_inputs(model, inputs, highest);
  return shapes;
}

std::vector<InputShape> explicit_shapes(const Flags& flags) {
  if (flags.batch > 1 || flags.max_batch > 1) {
    throw Error("--batch and --maxBatch are for UFF, whose batch is implicit").hint("use --shapes");
  }
  const std::map<std::string, Extents> lowest = named_shapes(flags.min_shapes);
  const std::map<std::string, Extents> highest = named_shapes(flags.max_shapes);
  if (!std::ranges::equal(lowest, highest, [](const auto& low, const auto& high) {
        return low.first == high.first;
      })) {
    throw Error("--minShapes and --maxShapes must name the same inputs");
  }
  std::vector<InputShape> shapes;
  for (const auto& [name, shape] :
       named_shapes(flags.opt_shapes.empty() ? flags.shapes : flags.opt_shapes)) {
    shapes.emplace_back(name, shape);
  }
  for (const auto& [name, shape] : lowest) {
    shapes.emplace_back(name, shape, highest.at(name));
  }
  return shapes;
}

/// Without ranges, TensorRT makes some up, and its engine gives wrong answers.
Engine build_with_bytes(const Model& model, const BuildOptions& options) {
  BuildOptions with_bytes = options;
  with_bytes.precision = Precision::int8;
  try {
    return build(model, with_bytes);
  } catch (const Error& failure) {
    if (!options.calibration.empty()) {
      throw;
    }
    Engine engine = build(model, options);
    print_diagnostic("warning: the engine has no INT8: ", failure.what());
    return engine;
  }
}

/// What the flags leave open is that of the first plan made for them, or else 1.
Extents shape_to_run(const TensorInfo& input, const Flags& flags, const Engine& engine,
                     std::size_t number) {
  for (const auto& [name, shape] :
       named_shapes(flags.shapes.empty() ? flags.opt_shapes : flags.shapes)) {
    if (is_same_name(name, input.name)) {
      return shape;
    }
  }
  const std::vector<PlanInfo> plans = engine.plans();
  const auto exact = std::ranges::find(plans, false, &PlanInfo::serves_smaller);
  Extents shape = plans.empty()
                      ? input.shape
                      : (exact != plans.end() ? *exact : plans.front()).inputs[number].shape;
  std::ranges::replace(shape, -1, 1);
  if (flags.batch > 0 && flags.onnx.empty() && !shape.empty()) {
    shape.front() = flags.batch;
  }
  return shape;
}

}  // namespace

Engine open(const Flags& flags) {
  const Paths targets{flags.save_engine, flags.export_output, flags.export_profile,
                      flags.export_times, flags.export_layers};
  for (const fs::path& target : targets) {
    require_folder_of(target.empty() ? "." : target);
  }
  for (const std::string& library : flags.plugins) {
    load_plugins(library);
  }
  if (!flags.load_engine.empty()) {
    require_unharmed({flags.load_engine, flags.uff, flags.onnx}, targets);
    return Engine::load(flags.load_engine, flags.options);
  }
  Model model = Model::load(flags.uff.empty() ? flags.onnx : flags.uff);
  require_unharmed(model.files(), targets);
  model.set_outputs(flags.outputs.empty() ? model.outputs() : flags.outputs);
  BuildOptions options = flags.options;
  options.shapes = flags.uff.empty() ? explicit_shapes(flags) : implicit_shapes(model, flags);
  if (!flags.calibration.empty()) {
    require_unharmed({flags.calibration}, targets);
    options.calibration = load_calibration(flags.calibration);
  }
  Engine engine =
      flags.int8 || flags.best ? build_with_bytes(model, options) : build(model, options);
  if (engine.precision() != Precision::fp32) {
    print_diagnostic("", engine.precision_report().text());
  }
  return engine;
}

NamedTensors make_inputs(const Engine& engine, const Flags& flags) {
  const std::vector<TensorInfo> infos = engine.inputs();
  std::map<std::string, std::string> files = named_values(flags.input_files);
  for (const auto& named : {files, named_values(flags.shapes)}) {
    for (const auto& entry : named) {
      if (std::ranges::none_of(
              infos, [&](const auto& info) { return is_same_name(info.name, entry.first); })) {
        throw Error(fmt::format("the engine has no input '{}'", entry.first));
      }
    }
  }
  NamedTensors inputs;
  std::minstd_rand bits(1);  // NOLINT(bugprone-random-generator-seed): the same inputs every time
  for (const TensorInfo& info : infos) {
    const Extents shape = shape_to_run(info, flags, engine, inputs.size());
    const auto file = std::ranges::find_if(
        files, [&](const auto& entry) { return is_same_name(info.name, entry.first); });
    if (file == files.end()) {
      // As integers these are zeros, which are safe as indices.
      Tensor noise(DataType::f32, shape);
      std::uniform_real_distribution<float> draw(info.type <= DataType::f64 ? -1 : 0, 1);
      std::ranges::generate(noise.values<float>(), [&] { return draw(bits); });
      inputs[info.name] = noise.cast(info.type);
      continue;
    }
    try {
      inputs[info.name] = Tensor::from_bytes(info.type, shape, MappedFile(file->second).bytes());
    } catch (Error& failure) {
      failure.in(file->second);
      throw;
    }
  }
  return inputs;
}

}  // namespace tenon::cli::trtexec
