#include <unordered_map>

#include "ir/plugin.h"
#include "ir/quoting.h"
#include "ir/text.h"

namespace tenon {
namespace {

class Printer {
 public:
  Printer(std::vector<Tensor>* weights, std::string indent)
      : weights_(weights), indent_(std::move(indent)) {}

  std::string graph(const Graph& graph) {
    std::string text;
    for (const auto& node : graph.nodes()) {
      text += fmt::format("{}%{} = {}\n", indent_, numbers_.size(), definition(*node));
      numbers_.emplace(node.get(), numbers_.size());
    }
    for (const Requirement& requirement : graph.requirements()) {
      text += fmt::format("{}require {} else {}\n", indent_, requirement.zero,
                          quote(requirement.failure));
    }
    const auto output = [&](const Output& item) {
      return print(item.value) + (item.label.empty() ? "" : " as " + quote(item.label));
    };
    return text + fmt::format("{}return {}\n", indent_, join(graph.outputs(), output));
  }

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): the lambda calls a member
  std::string attributes(const Op& op) {
    return std::visit([&](const auto& known) { return print(known); }, op);
  }

 private:
  template <typename T, typename Print>
  static std::string join(const std::vector<T>& items, const Print& print_item) {
    std::string text;
    for (const T& item : items) {
      text += (text.empty() ? "" : ", ") + print_item(item);
    }
    return text;
  }

  template <typename T>
  std::string join(const std::vector<T>& items) {
    return join(items, [&](const T& item) { return print(item); });
  }

  std::string definition(const Node& node) {
    std::string text(name_of(node.op));
    if (!node.operands.empty()) {
      text += " " + join(node.operands);
    }
    text += fmt::format(" {} : {}", attributes(node.op), join(node.results));
    if (!node.sources.empty()) {
      text += " from " + join(node.sources);
    }
    return text;
  }

  template <HasAttributes T>
  std::string print(const T& owner) {
    std::vector<std::string> items;
    for_each_attribute(owner, [&]<typename Member>(std::string_view name, const Member& value) {
      std::string text = print(value);
      // Reals are fill values and epsilons, which are mostly zero.
      if (!std::is_same_v<Member, double> || text != "0") {
        items.push_back(fmt::format("{}={}", name, text));
      }
    });
    return fmt::format("{{{}}}", fmt::join(items, ", "));
  }

  template <typename T>
  std::string print(const std::vector<T>& items) {
    return "[" + join(items) + "]";
  }

  template <typename T>
    requires std::is_arithmetic_v<T>
  static std::string print(T number) {
    return fmt::to_string(number);
  }

  template <typename T>
    requires std::is_enum_v<T>
  static std::string print(T choice) {
    return std::string(name_of(choice));
  }

  static std::string print(const std::string& text) { return quote(text); }
  static std::string print(const AxisRoles& roles) { return roles.letters; }
  static std::string print(const Expr& value) { return to_string(value); }
  static std::string print(const IndexMap& map) { return to_string(map); }
  static std::string print(const TensorType& type) { return to_string(type); }

  std::string print(Value value) const {
    const std::string name = fmt::format("%{}", numbers_.at(value.node));
    return value.port == 0 ? name : fmt::format("{}.{}", name, value.port);
  }

  std::string print(const Tensor& tensor) {
    if (weights_ != nullptr) {
      weights_->push_back(tensor);
      return fmt::format("#{}", weights_->size() - 1);
    }
    const DataType type = tensor.type();
    const std::string head = fmt::format("{}{} ", type, tensor.shape());
    if (type == DataType::f64) {
      return head + print(tensor.to_vector<double>());
    }
    return head +
           (is_real(type) ? print(tensor.to_vector<float>()) : print(tensor.to_vector<int64_t>()));
  }

  std::string print(const PluginHandle& instance) { return print(instance->spec()); }

  std::string print(const Subgraph& nested) const {
    return fmt::format("{{\n{}{}}}", Printer(weights_, indent_ + "  ").graph(*nested), indent_);
  }

  std::vector<Tensor>* weights_;
  std::string indent_;
  std::unordered_map<const Node*, std::size_t> numbers_;
};

}  // namespace

std::string print_graph(const Graph& graph, std::vector<Tensor>* weights) {
  return Printer(weights, "").graph(graph);
}

std::string print_op(const Op& op) {
  return fmt::format("{} {}", name_of(op), Printer(nullptr, "").attributes(op));
}

}  // namespace tenon
