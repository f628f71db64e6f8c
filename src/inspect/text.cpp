// An inspection for the terminal.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "tenon/inspect.h"

namespace tenon {
namespace {

/// To three digits, such as "25.6 MB".
std::string amount(double value, std::string_view unit) {
  constexpr std::array prefixes{"", "k", "M", "G", "T", "P"};
  std::size_t step = 0;
  for (; value >= 999.5 && step + 1 < prefixes.size(); ++step) {
    value /= 1000;
  }
  return fmt::format("{:.3g} {}{}", value, prefixes[step], unit);
}

std::string list_ports(std::string_view title, const std::vector<Inspection::Port>& ports) {
  std::string text = fmt::format("\n\n{}", title);
  for (const auto& [name, type] : ports) {
    text += fmt::format("\n  {}: {}", name, type.empty() ? "unknown" : type);
  }
  return text;
}

std::string list_figures(const Inspection& inspection) {
  std::string text = fmt::format("\n\nweights      {} in {} elements",
                                 amount(inspection.weight_bytes, "B"), inspection.weights);
  if (!inspection.operations) {
    return text + "\noperations   depend on the inputs' shapes";
  }
  std::vector<std::string> shapes;
  shapes.reserve(inspection.measured_inputs.size());
  for (const TensorInfo& input : inspection.measured_inputs) {
    shapes.push_back(fmt::format("{}={}", input.name, fmt::join(input.shape, "x")));
  }
  text += fmt::format("\noperations   {}{} at {}", inspection.failure.empty() ? "" : "at least ",
                      amount(*inspection.operations, "FLOP"), fmt::join(shapes, " "));
  if (inspection.activation_bytes) {
    text += fmt::format("\nactivations  {}", amount(*inspection.activation_bytes, "B"));
  }
  return text;
}

std::string list_ops(const Inspection& inspection) {
  using Count = std::pair<std::string, std::int64_t>;
  std::vector<Count> counts(inspection.op_counts.begin(), inspection.op_counts.end());
  std::ranges::stable_sort(counts, std::greater{}, &Count::second);
  std::string text = "\n\nops";
  for (const auto& [op, count] : counts) {
    text += fmt::format("\n{:8} {}", count, op);
  }
  text += inspection.unsupported.empty() ? "" : "\n\nunsupported ops";
  for (const auto& [op, nodes, is_needed] : inspection.unsupported) {
    text += fmt::format("\n{:8} {}, as in '{}'{}", nodes.size(), op, nodes.front(),
                        is_needed ? "" : " (the outputs do not need it)");
  }
  return text;
}

std::string list_kernels(const Inspection& inspection) {
  std::string rows;
  for (const Inspection::Node& node : inspection.nodes) {
    if (node.us) {
      rows +=
          fmt::format("\n{:10.2f} {:<5} {:<13} {} [{}] {}", *node.us, node.precision, node.layout,
                      node.description, node.tactic, fmt::join(node.sources, " + "));
    }
  }
  return rows.empty()
             ? ""
             : fmt::format("\n\nkernels\n{:>10} {:<5} {:<13} kernel [tactic] source nodes{}", "us",
                           "type", "layout", rows);
}

}  // namespace

std::string Inspection::text() const {
  return (name.empty() ? kind : name + ": " + kind) + list_ports("inputs", inputs) +
         list_ports("outputs", outputs) + list_figures(*this) + list_ops(*this) +
         list_kernels(*this) + (precision_report.empty() ? "" : "\n\n" + precision_report) +
         (failure.empty() ? "" : "\n\nit cannot be built as it is: " + failure);
}

}  // namespace tenon
