// A verification as text and as JSON.
#include <array>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "tenon/verify.h"

namespace tenon {
namespace {

std::string_view comparison_of(const TensorCheck& check) {
  if (!check.is_output) {
    return "the reference against the expected values";
  }
  return check.was_expected ? "the plan against the expected values"
                            : "the plan against the reference";
}

}  // namespace

std::string_view name_of(Fault::Cause cause) {
  constexpr std::array names{"import", "pass", "tactic", "precision", "lowering", "unknown"};
  return names.at(std::to_underlying(cause));
}

std::string Verification::text() const {
  std::string text;
  if (!made_up_inputs.empty()) {
    text += fmt::format("made-up inputs: {}\n", fmt::join(made_up_inputs, ", "));
  }
  for (const TensorCheck& check : tensors) {
    text += fmt::format("{:<5} {:>8.2g}  {} ({})\n", check.error <= max_error ? "ok" : "WRONG",
                        check.error, check.name, comparison_of(check));
  }
  if (!fault) {
    return text + fmt::format("passed: no relative error is above {}", max_error);
  }
  text += fmt::format("failed: a relative error is above {}\n", max_error);
  const std::span nodes(fault->nodes);
  if (!nodes.empty()) {
    text += fmt::format("  first wrong node: {}\n", nodes.front());
  }
  if (nodes.size() > 1) {
    text += fmt::format("  joined with: {}\n", fmt::join(nodes.subspan(1), ", "));
  }
  return text + fmt::format("  cause: {}", fault->explanation);
}

std::string Verification::json() const {
  Json report{{"passed", !fault},
              {"max_error", max_error},
              {"made_up_inputs", made_up_inputs},
              {"tensors", Json::array()},
              {"fault", nullptr}};
  for (const TensorCheck& check : tensors) {
    report["tensors"].push_back({{"name", check.name},
                                 {"error", check.error},
                                 {"was_expected", check.was_expected},
                                 {"is_output", check.is_output}});
  }
  if (fault) {
    report["fault"] = {{"cause", name_of(fault->cause)},
                       {"culprit", fault->culprit},
                       {"nodes", fault->nodes},
                       {"explanation", fault->explanation}};
  }
  return to_text(report);
}

}  // namespace tenon
