#include "base/log.h"
#include "tenon/precision.h"

namespace tenon {

std::string PrecisionReport::text() const {
  std::vector<std::string> lines;
  if (samples > 0) {
    const std::string noise = made_up_inputs.empty() ? ""
                                                     : fmt::format(", with synthetic input for {}",
                                                                   fmt::join(made_up_inputs, ", "));
    lines.push_back(fmt::format("{} was checked against fp32 on {} sample{}{}. The budget is {}.",
                                name_of(precision), samples, samples == 1 ? "" : "s", noise,
                                max_error));
  }
  for (const auto& [output, error] : errors) {
    lines.push_back(fmt::format("  {}: error {:.2g}", output, error));
  }
  if (precision == Precision::int8) {
    lines.push_back(fmt::format("Layers in int8: {}", int8_layers));
  }
  if (!widened.empty()) {
    lines.push_back(fmt::format("Layers in a wider type: {}", widened.size()));
  }
  // One line serves the layers that share a reason, in the order of their first.
  std::map<std::string, std::vector<std::string>> nodes;
  std::vector<std::string> verdicts;
  for (const WidenedLayer& layer : widened) {
    const std::string verdict = fmt::format("{}, since {}", name_of(layer.precision), layer.reason);
    if (!nodes.contains(verdict)) {
      verdicts.push_back(verdict);
    }
    nodes[verdict].push_back(layer.node);
  }
  for (const std::string& verdict : verdicts) {
    lines.push_back(fmt::format("  {}: {}", fmt::join(nodes.at(verdict), ", "), verdict));
  }
  lines.append_range(notes);
  return fmt::to_string(fmt::join(lines, "\n"));
}

}  // namespace tenon
