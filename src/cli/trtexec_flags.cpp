#include <CLI/CLI.hpp>

#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/trtexec.h"

namespace tenon::cli::trtexec {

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

}  // namespace tenon::cli::trtexec
