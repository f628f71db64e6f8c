// TensorRT's trtexec: its flags, its implicit batch, and the shape of its report.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <future>
#include <numeric>
#include <random>

#include "base/files.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/profile.h"
#include "cli/samples.h"
#include "tenon/tensorrt.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;
using Clock = std::chrono::steady_clock;

struct Flags {
  fs::path uff;
  fs::path onnx;
  fs::path load_engine;
  fs::path save_engine;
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
  fs::path calibration;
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
  fs::path export_output;
  fs::path export_profile;
  fs::path export_times;
  fs::path export_layers;
};

/// Throws Exit.
Flags parse_flags(Words words) {
  Flags flags;
  CLI::App app("Builds and times an engine, with the flags of TensorRT's trtexec.",
               "tenon trtexec");
  CLI::App& source = *app.add_option_group("Model")->require_option();
  source.add_option("--uff", flags.uff, "A UFF or TensorFlow model, with an implicit batch");
  source.add_option("--onnx", flags.onnx, "A model with an explicit batch")->excludes("--uff");
  source.add_option("--loadEngine", flags.load_engine, "An engine that Tenon built, used instead");
  app.add_option("--uffInput", flags.uff_inputs, "NAME,C,H,W");
  app.add_flag("--uffNHWC", flags.uff_nhwc, "The inputs are H,W,C instead");
  app.add_option("--output", flags.outputs, "NAME[,NAME]; by default the model's")->delimiter(',');
  app.add_option("--plugins", flags.plugins, "A library of Tenon plugins");

  const CLI::Range positive(1, 1 << 30);
  app.add_option("--batch", flags.batch, "The implicit batch to run")->check(positive);
  app.add_option("--maxBatch", flags.max_batch, "The greatest to build for")->check(positive);
  app.add_option("--minShapes", flags.min_shapes, "NAME:1x3x224x224[,NAME:...]");
  app.add_option("--optShapes", flags.opt_shapes, "These get a plan of their own");
  app.add_option("--maxShapes", flags.max_shapes);
  app.add_option("--shapes", flags.shapes, "The shapes to run");

  app.add_flag("--fp16", flags.fp16, "Permit FP16");
  app.add_flag("--int8", flags.int8, "Permit INT8, with the ranges of --calib or of the model");
  app.add_flag("--best", flags.best, "Permit both");
  app.add_option("--calib", flags.calibration, "A calibration cache");
  app.add_option("--inputIOFormats", flags.input_formats, "Must be the model's own, as fp32:chw");
  app.add_option("--outputIOFormats", flags.output_formats);
  app.add_option("--saveEngine", flags.save_engine);
  app.add_flag("--buildOnly,--skipInference", flags.build_only);
  app.add_option("--tune", flags.options.tune_seconds, "As for tenon build")
      ->check(CLI::Range(0.0, 1e6));
  app.add_option("--cache", flags.options.cache, "As for tenon build");
  std::string device = "auto";
  app.add_option("--device", device, "A GPU's number, or cpu");

  app.add_option("--loadInputs", flags.input_files, "NAME:FILE[,NAME:FILE], of raw elements");
  app.add_option("--iterations", flags.iterations, "The least number of runs")->check(positive);
  app.add_option("--duration", flags.duration, "The least seconds to run for")
      ->check(CLI::Range(0.0, 1e6));
  app.add_option("--warmUp", flags.warm_up_ms, "In milliseconds")->check(CLI::Range(0.0, 1e9));
  app.add_option("--streams", flags.streams, "Contexts that run at once")
      ->check(CLI::Range(1, 256));
  app.add_flag("--noDataTransfers", flags.no_transfers, "Time only with inputs on the device");

  app.add_flag("--verbose", flags.verbose);
  app.add_option("--avgRuns", flags.average_runs, "Runs to a line, with --verbose")
      ->check(positive);
  app.add_option("--percentile", flags.percentile)->check(CLI::Range(0.0, 100.0));
  app.add_flag("--dumpOutput", flags.dump_output);
  app.add_flag("--dumpProfile", flags.dump_profile);
  app.add_flag("--dumpLayerInfo", flags.dump_layers);
  app.add_option("--exportOutput", flags.export_output);
  app.add_option("--exportProfile", flags.export_profile);
  app.add_option("--exportTimes", flags.export_times);
  app.add_option("--exportLayerInfo", flags.export_layers);

  for (const char* const name :
       {"--explicitBatch", "--noTF32", "--useCudaGraph", "--useSpinWait", "--threads"}) {
    app.add_flag(name)->group("Without effect");
  }
  for (const char* const name : {"--workspace", "--memPoolSize", "--timingCacheFile"}) {
    app.add_option(name)->group("Without effect");
  }
  try {
    std::ranges::reverse(words);
    app.parse(words);
  } catch (const CLI::ParseError& failure) {
    throw Exit{app.exit(failure) == 0 ? 0 : bad_usage};
  }
  const bool is_number = !device.empty() && device.front() >= '0' && device.front() <= '9';
  flags.options.device = Device::parse(is_number ? "cuda:" + device : device);
  flags.options.precision = flags.fp16 || flags.best ? Precision::fp16 : Precision::fp32;
  flags.options.logger.threshold = flags.verbose ? Severity::debug : Severity::warning;
  attach_console(flags.options.logger);
  return flags;
}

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

/// One format may stand for all tensors.
void require_own_formats(const std::string& text, const std::vector<TensorInfo>& tensors) {
  static const std::map<std::string, DataType> formats{{"fp32:chw", DataType::f32},
                                                       {"fp16:chw", DataType::f16},
                                                       {"int32:chw", DataType::i32},
                                                       {"int8:chw", DataType::i8}};
  const Words wanted = split(text, ',');
  for (std::size_t number = 0; !wanted.empty() && number < tensors.size(); ++number) {
    const std::string& format = wanted[std::min(number, wanted.size() - 1)];
    if (!formats.contains(format) || formats.at(format) != tensors[number].type) {
      throw Error(fmt::format("'{}' cannot have the format {}", tensors[number].name, format))
          .note("an engine's inputs and outputs keep the model's own types and axis order");
    }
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

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Runs from host memory to host memory, and returns each run's milliseconds.
std::vector<double> time_round_trips(Context& context, const NamedTensors& inputs, double seconds,
                                     std::size_t iterations) {
  std::vector<const void*> sources;
  for (const TensorInfo& input : context.plan().inputs) {
    sources.push_back(inputs.at(input.name).data());
  }
  std::vector<Tensor> outputs;
  std::vector<void*> targets;
  for (const TensorInfo& output : context.plan().outputs) {
    targets.push_back(outputs.emplace_back(output.type, output.shape).data());
  }
  std::vector<double> times;
  for (const auto start = Clock::now();
       times.size() < iterations || milliseconds_since(start) < 1000 * seconds;) {
    const auto run_start = Clock::now();
    context.run(sources, targets);
    times.push_back(milliseconds_since(run_start));
  }
  return times;
}

struct Times {
  std::vector<double> host;
  std::vector<double> compute;
  double queries_per_second = 0;
};

/// The device's own time is taken first, on one stream. All streams then run at once.
Times measure(const Engine& engine, Context& first, const NamedTensors& inputs,
              const Flags& flags) {
  Times times;
  time_round_trips(first, inputs, flags.warm_up_ms / 1000, 0);
  const double share = flags.no_transfers ? flags.duration : flags.duration / 2;
  for (const auto start = Clock::now();
       times.compute.size() < flags.iterations || milliseconds_since(start) < 1000 * share;) {
    for (const double microseconds : first.benchmark(inputs, share).runs_us) {
      times.compute.push_back(microseconds / 1000);
    }
  }
  const auto rate = [](const std::vector<double>& runs) {
    return 1000 * static_cast<double>(runs.size()) / std::accumulate(runs.begin(), runs.end(), 0.0);
  };
  if (flags.no_transfers) {
    return {times.compute, times.compute, rate(times.compute)};
  }
  std::vector<Context> others;
  for (int stream = 1; stream < flags.streams; ++stream) {
    others.emplace_back(engine.make_context()).run(inputs);
  }
  std::vector<std::future<std::vector<double>>> streams;
  streams.reserve(flags.streams);
  for (int stream = 0; stream < flags.streams; ++stream) {
    streams.push_back(std::async(std::launch::async, time_round_trips,
                                 std::ref(stream == 0 ? first : others[stream - 1]),
                                 std::cref(inputs), share, flags.iterations));
  }
  for (auto& stream : streams) {
    const std::vector<double> runs = stream.get();
    times.queries_per_second += rate(runs);
    times.host.insert(times.host.end(), runs.begin(), runs.end());
  }
  return times;
}

double mean_of(std::span<const double> times) {
  return std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
}

void print_statistics(std::string_view title, std::vector<double> times, double percentile) {
  std::ranges::sort(times);
  const auto at = [&](double percent) {
    return times[std::llround(percent / 100 * static_cast<double>(times.size() - 1))];
  };
  fmt::print(
      "[I] {}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms, percentile({:g}%) = "
      "{:g} ms\n",
      title, times.front(), times.back(), mean_of(times), at(50), percentile, at(percentile));
}

void print_times(const Times& times, const Flags& flags) {
  const std::size_t runs = flags.average_runs;
  const std::size_t paired = flags.verbose ? std::min(times.host.size(), times.compute.size()) : 0;
  for (std::size_t first = 0; first + runs <= paired; first += runs) {
    fmt::print("[I] Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms\n", runs,
               mean_of(std::span(times.compute).subspan(first, runs)),
               mean_of(std::span(times.host).subspan(first, runs)));
  }
  fmt::print("[I] === Performance summary ===\n[I] Throughput: {:g} qps\n",
             times.queries_per_second);
  print_statistics("Latency", times.host, flags.percentile);
  print_statistics("GPU Compute Time", times.compute, flags.percentile);
}

/// `make` runs only if there is a path.
template <typename Make>
void export_json(const fs::path& path, const Make& make) {
  if (!path.empty()) {
    save_json(path, make());
  }
}

void report_layers(const PlanInfo& plan, const Flags& flags) {
  Json layers = Json::array();
  for (const KernelInfo& kernel : plan.kernels) {
    layers.push_back({{"Name", fmt::to_string(fmt::join(kernel.sources, " + "))},
                      {"LayerType", kernel.description},
                      {"TacticName", kernel.tactic}});
    if (flags.dump_layers) {
      fmt::print("[I] {}\n", to_text(layers.back()));
    }
  }
  export_json(flags.export_layers, [&] { return Json{{"Layers", layers}}; });
}

void report_outputs(const NamedTensors& outputs, const Flags& flags) {
  for (const auto& [name, tensor] : flags.dump_output ? outputs : NamedTensors{}) {
    print_tensor(name, tensor);
  }
  export_json(flags.export_output, [&] {
    Json list = Json::array();
    for (const auto& [name, tensor] : outputs) {
      list.push_back(
          {{"name", name},
           {"dimensions", fmt::to_string(fmt::join(tensor.shape(), "x"))},
           {"values", tensor.type() <= DataType::f64 ? Json(tensor.to_vector<double>())
                                                     : Json(tensor.to_vector<std::int64_t>())}});
    }
    return list;
  });
}

void report_profile(const Profile& profile, const Flags& flags) {
  if (flags.dump_profile) {
    profile.print();
  }
  export_json(flags.export_profile, [&] {
    Json rows = profile.rows();
    for (Json& row : rows) {
      row["name"] = fmt::to_string(fmt::join(row.at("sources").get<Words>(), " + "));
      row["averageMs"] = row.at("us").get<double>() / 1000;
    }
    return rows;
  });
}

void execute(const Flags& flags) {
  const Engine engine = open(flags);
  clear_progress();
  require_own_formats(flags.input_formats, engine.inputs());
  require_own_formats(flags.output_formats, engine.outputs());
  fmt::print("[I] Device: {}\n", engine.device_name());
  if (!flags.save_engine.empty()) {
    engine.save(flags.save_engine);
  }
  if (flags.build_only) {
    report_layers(engine.plans().empty() ? PlanInfo{} : engine.plans().front(), flags);
    return;
  }
  const NamedTensors inputs = make_inputs(engine, flags);
  Context context = engine.make_context();
  const NamedTensors outputs = context.run(inputs);
  report_layers(context.plan(), flags);
  const Times times = measure(engine, context, inputs, flags);
  print_times(times, flags);
  export_json(flags.export_times, [&] {
    Json runs = Json::array();
    for (std::size_t run = 0; run < std::min(times.host.size(), times.compute.size()); ++run) {
      runs.push_back({{"computeMs", times.compute[run]}, {"latencyMs", times.host[run]}});
    }
    return runs;
  });
  report_outputs(outputs, flags);
  if (flags.dump_profile || !flags.export_profile.empty()) {
    report_profile({context.plan(), context.profile(inputs)}, flags);
  }
}

}  // namespace

void trtexec_command(const Arguments& arguments) {
  const auto print_verdict = [&](std::string_view verdict) {
    fmt::print("&&&& {} Tenon.trtexec # tenon trtexec {}\n", verdict,
               printable(fmt::to_string(fmt::join(arguments.words, " "))));
  };
  try {
    execute(parse_flags(arguments.words));
  } catch (const Exit& exit) {
    if (exit.status != 0) {
      print_verdict("FAILED");
    }
    throw;
  } catch (const Error& failure) {
    // The verdict must be the last line, also where both streams go to one file.
    print_diagnostic("error: ", failure.what());
    print_verdict("FAILED");
    throw Exit{refused};
  } catch (...) {
    print_verdict("FAILED");
    throw;
  }
  print_verdict("PASSED");
}

}  // namespace tenon::cli
