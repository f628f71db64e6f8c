#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/profile.h"

namespace tenon::cli {
namespace {

/// A mistyped name would otherwise get the time of something else.
void require_among(const std::vector<TensorInfo>& tensors, std::string_view kind,
                   const std::string& name, const Arguments& arguments) {
  if (std::ranges::none_of(
          tensors, [&](const TensorInfo& tensor) { return is_same_name(tensor.name, name); })) {
    throw Error(fmt::format("the engine has no {} '{}'", kind, name)).in(arguments.model.string());
  }
}

/// A saved engine has not seen `--shape`, so the first mention of each input picks its plan.
void select_shapes(Context& context, const Engine& engine, const std::vector<InputShape>& given) {
  std::vector<Extents> shapes;
  for (const TensorInfo& input : engine.inputs()) {
    const auto found = std::ranges::find_if(
        given, [&](const InputShape& shape) { return is_same_name(input.name, shape.name); });
    shapes.push_back(found != given.end() ? found->highest
                                          : context.plan().inputs[shapes.size()].shape);
  }
  context.set_input_shapes(shapes);
}

}  // namespace

void bench_command(const Arguments& arguments) {
  const NamedTensors inputs = load_inputs(arguments);
  const auto started = std::chrono::steady_clock::now();
  const Engine engine = open_engine(arguments, inputs);
  Context context = engine.make_context();
  const std::chrono::duration<double> build_time = std::chrono::steady_clock::now() - started;
  clear_progress();
  for (const InputShape& shape : arguments.options.shapes) {
    require_among(engine.inputs(), "input", shape.name, arguments);
  }
  for (const NamedFile& output : arguments.outputs) {
    require_among(engine.outputs(), "output", output.name, arguments);
  }
  if (!arguments.options.shapes.empty()) {
    select_shapes(context, engine, arguments.options.shapes);
  }
  const Timing timing = context.benchmark(inputs, arguments.seconds);
  const PlanInfo& plan = context.plan();
  Json report{{"device", engine.device_name()},
              {"precision", name_of(engine.precision())},
              {"median_us", rounded(timing.median_us)},
              {"p99_us", rounded(timing.p99_us)},
              {"min_us", rounded(timing.min_us)},
              {"host_to_host_us", rounded(timing.host_to_host_us)},
              {"runs", timing.runs},
              {"build_s", rounded(build_time.count())},
              {"kernels", plan.kernels.size()},
              {"activation_bytes", plan.activation_bytes}};
  const bool profiles = arguments.profile || !arguments.trace.empty();
  const Profile profile{plan, profiles ? context.profile(inputs) : std::vector<KernelTime>{}};
  if (!arguments.trace.empty()) {
    profile.save_trace(arguments.trace);
  }
  if (arguments.json) {
    if (arguments.profile) {
      report["profile"] = profile.rows();
    }
    fmt::print("{}\n", to_text(report));
    return;
  }
  for (const auto& entry : report.items()) {
    const Json& value = entry.value();
    fmt::print("{:<17} {}\n", entry.key(),
               value.is_string() ? value.get<std::string>() : value.dump());
  }
  if (arguments.profile) {
    profile.print();
  }
}

}  // namespace tenon::cli
