// Building, loading and describing engines. Descriptions cross as tuples, in their members' order.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "bindings.h"
#include "interpreter.h"
#include "runner.h"

namespace tenon::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using Path = std::filesystem::path;
using Range = std::tuple<std::string, Extents, Extents>;

RuntimeOptions runtime_options(std::string_view device, int threads,
                               const std::optional<Path>& cache,
                               std::optional<std::int64_t> max_memory) {
  return {raising("DeviceError", [&] { return Device::parse(device); }), threads, cache,
          python_logger(), max_memory};
}

/// The part of BuildOptions that is about precision.
struct PrecisionOptions {
  Precision precision;
  std::optional<double> max_error;
  std::vector<NamedTensors> more_samples;
  Calibration calibration;
};

PrecisionOptions precision_options(std::string_view precision, std::optional<double> max_error,
                                   const std::vector<nb::dict>& more_samples,
                                   const std::optional<nb::bytes>& cache) {
  PrecisionOptions options{parse_precision(precision), max_error};
  std::ranges::transform(more_samples, std::back_inserter(options.more_samples), tensors_of);
  if (cache) {
    options.calibration = parse_calibration_cache({cache->c_str(), cache->size()});
  }
  return options;
}

BuildOptions build_options(const RuntimeOptions& runtime, const PrecisionOptions& precision,
                           double tune_seconds, const nb::dict& samples,
                           const std::vector<Range>& shapes,
                           const std::vector<std::string>& outputs,
                           const std::string& architecture) {
  BuildOptions options{runtime};
  options.precision = precision.precision;
  options.max_error = precision.max_error;
  options.more_samples = precision.more_samples;
  options.calibration = precision.calibration;
  options.tune_seconds = tune_seconds;
  options.samples = tensors_of(samples);
  for (const auto& [name, lowest, highest] : shapes) {
    options.shapes.emplace_back(name, lowest, highest);
  }
  options.outputs = outputs;
  options.architecture = architecture;
  return options;
}

Runner load_engine(const Path& path, const RuntimeOptions& options) {
  return raising("EngineFileError",
                 [&] { return Runner(unlocked([&] { return Engine::load(path, options); })); });
}

void save_engine(const Runner& runner, const Path& path) {
  raising("EngineFileError", [&] { unlocked([&] { runner.engine().save(path); }); });
}

nb::list describe_ranges(const Runner& runner) {
  nb::list described;
  for (const InputShape& range : runner.engine().ranges()) {
    described.append(
        nb::make_tuple(text_of(range.name), tuple_of(range.lowest), tuple_of(range.highest)));
  }
  return described;
}

nb::list texts_of(const std::vector<std::string>& names) {
  nb::list texts;
  for (const std::string& name : names) {
    texts.append(text_of(name));
  }
  return texts;
}

nb::tuple describe_precision(const Runner& runner) {
  const PrecisionReport& report = runner.engine().precision_report();
  nb::dict errors;
  for (const auto& [output, error] : report.errors) {
    errors[text_of(output)] = error;
  }
  nb::list widened;
  for (const auto& [node, precision, reason] : report.widened) {
    widened.append(nb::make_tuple(text_of(node), name_of(precision), text_of(reason)));
  }
  const std::string cache =
      report.calibration.empty() ? "" : print_calibration_cache(report.calibration);
  return nb::make_tuple(report.max_error, report.samples, texts_of(report.made_up_inputs), errors,
                        report.int8_layers, widened, nb::bytes(cache.data(), cache.size()),
                        text_of(report.text()));
}

nb::list describe_plans(const Runner& runner) {
  nb::list described;
  for (const PlanInfo& plan : unlocked([&] { return runner.engine().plans(); })) {
    nb::list kernels;
    for (const KernelInfo& kernel : plan.kernels) {
      kernels.append(nb::make_tuple(text_of(kernel.description), kernel.tactic,
                                    texts_of(kernel.sources), kernel.stage, kernel.operations,
                                    kernel.bytes, name_of(kernel.precision)));
    }
    described.append(nb::make_tuple(describe_tensors(plan.inputs), describe_tensors(plan.outputs),
                                    kernels, plan.activation_bytes, plan.serves_smaller));
  }
  return described;
}

nb::tuple benchmark(const Runner& runner, const nb::dict& inputs, double seconds) {
  const Timing timing = raising("InputError", [&] {
    const NamedTensors tensors = tensors_of(inputs);
    return unlocked([&] { return runner.engine().make_context().benchmark(tensors, seconds); });
  });
  return nb::make_tuple(timing.median_us, timing.p99_us, timing.min_us, timing.host_to_host_us,
                        timing.runs);
}

nb::dict run(Runner& runner, nb::handle inputs, const std::optional<nb::dict>& out,
             std::optional<std::uintptr_t> stream) {
  return raising("InputError", [&] { return runner.run(inputs, out, stream); });
}

nb::object array_at(std::uintptr_t address, std::string_view type, const Extents& shape,
                    std::optional<int> gpu) {
  return raising("InputError", [&] {
    return export_like(nb::none(), {type_named(type), shape, std::bit_cast<void*>(address), gpu});
  });
}

}  // namespace

NamedTensors tensors_of(const nb::dict& arrays) {
  NamedTensors tensors;
  for (const auto entry : arrays) {
    const std::string name = name_from(entry.first);
    tensors[name] = within("input", name, [&] { return copy_to_tensor(entry.second); });
  }
  return tensors;
}

nb::list describe_tensors(const std::vector<TensorInfo>& tensors) {
  nb::list described;
  for (const auto& [name, type, shape] : tensors) {
    described.append(nb::make_tuple(text_of(name), numpy_name(type), tuple_of(shape)));
  }
  return described;
}

void bind_engine(nb::module_& module) {
  nb::class_<BuildOptions>(module, "BuildOptions")
      .def(nb::new_(&build_options), "runtime"_a, "precision"_a, "tune"_a, "samples"_a, "shapes"_a,
           "outputs"_a, "architecture"_a);
  nb::class_<PrecisionOptions>(module, "PrecisionOptions")
      .def(nb::new_(&precision_options), "precision"_a, "max_error"_a.none(), "more_samples"_a,
           "calibration_cache"_a.none());
  nb::class_<RuntimeOptions>(module, "RuntimeOptions")
      .def(nb::new_(&runtime_options), "device"_a, "threads"_a, "cache"_a.none(),
           "max_memory"_a = nb::none());

  nb::class_<Runner>(module, "Engine")
      .def("run", run, "inputs"_a.none(), "out"_a.none(), "stream"_a.none())
      .def("save", save_engine)
      .def("benchmark", benchmark)
      .def("inputs", [](const Runner& self) { return describe_tensors(self.engine().inputs()); })
      .def("outputs", [](const Runner& self) { return describe_tensors(self.engine().outputs()); })
      .def("ranges", describe_ranges)
      .def("plans", describe_plans)
      .def("precision", [](const Runner& self) { return name_of(self.engine().precision()); })
      .def("precision_report", describe_precision)
      .def("device", [](const Runner& self) { return self.engine().device().name(); })
      .def("device_name", [](const Runner& self) { return self.engine().device_name(); });

  // A copy of the model, since another thread may edit it meanwhile.
  module.def("build", [](const Model& model, const BuildOptions& options) {
    return Runner(unlocked([&, copy = model] { return build(copy, options); }));
  });
  module.def("build_network", [](const Network& network, const BuildOptions& options) {
    return Runner(unlocked([&] { return build(network, options); }));
  });
  module.def("load", load_engine);
  module.def("current_gpu", Gpu::current);
  module.def("array_at", array_at, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace tenon::python
