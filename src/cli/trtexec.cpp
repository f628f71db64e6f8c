#include "cli/trtexec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/profile.h"

namespace tenon::cli {
namespace trtexec {
namespace {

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

/// `make` runs only if there is a path.
template <typename Make>
void export_json(const std::filesystem::path& path, const Make& make) {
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
}  // namespace trtexec

void trtexec_command(const Arguments& arguments) {
  const auto print_verdict = [&](std::string_view verdict) {
    fmt::print("&&&& {} Tenon.trtexec # tenon trtexec {}\n", verdict,
               printable(fmt::to_string(fmt::join(arguments.words, " "))));
  };
  try {
    trtexec::execute(trtexec::parse_flags(arguments.words));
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
