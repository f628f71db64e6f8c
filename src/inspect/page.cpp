// An inspection as JSON, and the page that draws that.
#include "base/json.h"
#include "tenon/inspect.h"

namespace tenon {
namespace {

/// The build joins the files of page/ and the layout library.
constexpr const char* page_template =
#include "page.inc"
    ;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json list_ports(const std::vector<Inspection::Port>& ports) {
  Json list = Json::array();
  for (const auto& [name, type] : ports) {
    list.push_back({{"name", name}, {"type", type}});
  }
  return list;
}

Json describe(const Inspection::Node& node) {
  Json entry{{"name", node.name},
             {"op", node.op},
             {"inputs", node.inputs},
             {"types", node.types},
             {"operations", node.operations},
             {"weight_bytes", node.weight_bytes}};
  if (node.us) {
    entry.update({{"sources", node.sources},
                  {"description", node.description},
                  {"tactic", node.tactic},
                  {"layout", node.layout},
                  {"precision", node.precision},
                  {"us", *node.us}});
  }
  return entry;
}

}  // namespace

std::string Inspection::json() const {
  Json report{{"name", name},
              {"kind", kind},
              {"is_engine", is_engine},
              {"precision_report", precision_report},
              {"failure", failure},
              {"inputs", list_ports(inputs)},
              {"outputs", list_ports(outputs)},
              {"weights", weights},
              {"weight_bytes", weight_bytes},
              {"measured_inputs", Json::array()},
              {"operations", or_null(operations)},
              {"activation_bytes", or_null(activation_bytes)},
              {"op_counts", op_counts},
              {"unsupported", Json::array()},
              {"nodes", Json::array()}};
  for (const TensorInfo& input : measured_inputs) {
    report["measured_inputs"].push_back(
        {{"name", input.name}, {"type", name_of(input.type)}, {"shape", input.shape}});
  }
  for (const auto& [op, names, is_needed] : unsupported) {
    report["unsupported"].push_back({{"op", op}, {"nodes", names}, {"is_needed", is_needed}});
  }
  for (const Node& node : nodes) {
    report["nodes"].push_back(describe(node));
  }
  return to_text(report);
}

std::string Inspection::html() const {
  // Only a '<' can end the script element that holds the data, and JSON has one only in strings.
  std::string data;
  for (const char character : json()) {
    data += character == '<' ? std::string_view("\\u003c") : std::string_view(&character, 1);
  }
  constexpr std::string_view mark = "INSPECTION_AS_JSON";
  std::string page = page_template;
  return page.replace(page.find(mark), mark.size(), data);
}

}  // namespace tenon
