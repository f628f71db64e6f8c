// The commands that look into a model or an engine.
#include <fmt/format.h>

#include "base/files.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace tenon::cli {
namespace {

template <typename Report>
void print_report(const Report& report, const Arguments& arguments) {
  clear_progress();
  fmt::print("{}\n", arguments.json ? report.json() : printable(report.text()));
}

/// These would be passed over in silence, and the report be of something else.
Engine open_saved_engine(const Arguments& arguments) {
  if (!arguments.options.shapes.empty() || !arguments.outputs.empty()) {
    throw Error("--shape and --output apply to a model, not to an engine")
        .hint("--input picks one of its plans")
        .in(arguments.model.string());
  }
  return open_engine(arguments, {});
}

}  // namespace

void inspect_command(const Arguments& arguments) {
  const NamedTensors inputs = load_inputs(arguments);
  const Inspection inspection =
      names_engine(arguments) ? inspect(open_saved_engine(arguments), inputs)
                              : inspect(open_model(arguments), build_options(arguments, inputs));
  if (!arguments.result.empty()) {
    const std::string page = inspection.html();
    AtomicFile file(arguments.result);
    file.write(std::as_bytes(std::span(page)));
    file.commit();
  }
  print_report(inspection, arguments);
}

bool verify_command(const Arguments& arguments) {
  const VerifyOptions options{load_inputs(arguments),
                              load_tensors(arguments.expected, "expected tensor"),
                              arguments.options.max_error};
  const auto verify_model = [&](const Model& model) {
    return verify(model, build_options(arguments, {}, model), options);
  };
  const Verification verification = names_engine(arguments)
                                        ? verify(open_saved_engine(arguments), options)
                                        : verify_model(open_model(arguments));
  print_report(verification, arguments);
  return !verification.fault;
}

}  // namespace tenon::cli
