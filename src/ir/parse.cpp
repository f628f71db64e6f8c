#include <map>
#include <unordered_map>

#include "ir/plugin.h"
#include "ir/scanner.h"
#include "ir/text.h"

namespace tenon {
namespace {

constexpr int max_nesting = 200;

template <std::size_t alternative = 0>
Op op_named(std::string_view name) {
  if constexpr (alternative == std::variant_size_v<Op>) {
    throw error("there is no op '{}'", name);
  } else {
    using Candidate = std::variant_alternative_t<alternative, Op>;
    return name == Candidate::name ? Op(Candidate{}) : op_named<alternative + 1>(name);
  }
}

template <typename T>
T known(std::optional<T> choice, std::string_view what) {
  if (!choice) {
    throw error("expected {}", what);
  }
  return *choice;
}

class Parser {
 public:
  Parser(Scanner& scanner, const std::vector<Tensor>& weights, int depth)
      : scanner_(scanner), weights_(weights), depth_(depth) {
    check_depth();
  }

  Graph graph() {
    while (scanner_.accept("%")) {
      definition();
    }
    while (scanner_.accept("require")) {
      const Expr zero = sum();
      scanner_.expect("else");
      graph_.add_requirement({zero, scanner_.string()});
    }
    scanner_.expect("return");
    do {
      const auto value = read<Value>();
      graph_.add_output(scanner_.accept("as") ? scanner_.string() : "", value);
    } while (scanner_.accept(","));
    return std::move(graph_);
  }

 private:
  void check_depth() const {
    if (depth_ > max_nesting) {
      throw error("the text is nested more than {} deep", max_nesting);
    }
  }

  void definition() {
    const std::string name = scanner_.word();
    scanner_.expect("=");
    Op op = op_named(scanner_.word());
    const auto operands = scanner_.peek() == '%' ? sequence<Value>() : std::vector<Value>{};
    std::visit([&](auto& known) { parse(known); }, op);
    const Types declared = scanner_.accept(":") ? sequence<TensorType>() : Types{};
    const Sources sources = scanner_.accept("from") ? sequence<std::string>() : Sources{};
    Node& node = graph_.append(std::move(op), operands, sources);
    const auto contradicts = [](const TensorType& left, const TensorType& right) {
      return left.element != right.element ||
             !std::ranges::equal(left.shape, right.shape, std::not_fn(provably_different));
    };
    if (!declared.empty() &&
        !std::ranges::equal(declared, node.results, std::not_fn(contradicts))) {
      throw error("the result is {}, not {}", node.results, declared);
    }
    if (!nodes_.emplace(name, &node).second) {
      throw error("%{} is defined twice", name);
    }
  }

  template <typename T>
  T read() {
    T value{};
    parse(value);
    return value;
  }

  /// One or more items with commas between them.
  template <typename T>
  std::vector<T> sequence() {
    std::vector<T> items;
    do {
      items.push_back(read<T>());
    } while (scanner_.accept(","));
    return items;
  }

  template <typename ReadItem>
  void enclosed(std::string_view open, std::string_view close, const ReadItem& read_item) {
    scanner_.expect(open);
    if (scanner_.accept(close)) {
      return;
    }
    do {
      read_item();
    } while (scanner_.accept(","));
    scanner_.expect(close);
  }

  template <HasAttributes T>
  void parse(T& owner) {
    enclosed("{", "}", [&] {
      const std::string wanted = scanner_.word();
      scanner_.expect("=");
      bool found = false;
      for_each_attribute(owner, [&](std::string_view name, auto& member) {
        if (name == wanted) {
          parse(member);
          found = true;
        }
      });
      if (!found) {
        throw error("there is no attribute '{}'", wanted);
      }
    });
  }

  template <typename T>
  void parse(std::vector<T>& items) {
    enclosed("[", "]", [&] { items.push_back(read<T>()); });
  }

  template <typename T>
    requires std::is_arithmetic_v<T>
  void parse(T& number) {
    number = scanner_.number<T>();
  }

  void parse(bool& truth) {
    truth = scanner_.accept("true");
    if (!truth) {
      scanner_.expect("false");
    }
  }

  void parse(std::string& text) { text = scanner_.string(); }
  void parse(AxisRoles& roles) { roles.letters = scanner_.word(); }
  void parse(Expr& value) { value = sum(); }
  void parse(DataType& type) { type = known(data_type_named(scanner_.word()), "an element type"); }

  void parse(ScalarFunction& function) {
    function = known(scalar_function_named(scanner_.word()), "a scalar function");
  }

  void parse(NormalizeKind& kind) {
    for (const auto choice :
         {NormalizeKind::softmax, NormalizeKind::log_softmax, NormalizeKind::standardize}) {
      if (scanner_.accept(name_of(choice))) {
        kind = choice;
        return;
      }
    }
    throw error("expected a kind of normalisation");
  }

  void parse(TensorType& type) {
    parse(type.element);
    parse(type.shape);
  }

  void parse(Value& value) {
    scanner_.expect("%");
    const std::string name = scanner_.word();
    const int port = scanner_.accept(".") ? scanner_.number<int>() : 0;
    const auto found = nodes_.find(name);
    if (found == nodes_.end() || port < 0 || port >= count_of(found->second->results)) {
      throw error("result {} of %{} is not defined", port, name);
    }
    value = {found->second, port};
  }

  void parse(Tensor& tensor) {
    if (scanner_.accept("#")) {
      const auto number = scanner_.number<std::size_t>();
      if (number >= weights_.size()) {
        throw error("there is no weight #{}", number);
      }
      tensor = weights_[number];
      return;
    }
    const auto type = read<DataType>();
    const auto shape = read<Extents>();
    if (type == DataType::f64) {
      tensor = Tensor::from(shape, read<std::vector<double>>());
    } else if (is_real(type)) {
      tensor = Tensor::from(shape, read<std::vector<float>>()).cast(type);
    } else {
      tensor = Tensor::from(shape, read<Extents>()).cast(type);
    }
  }

  void parse(IndexMap& map) {
    enclosed("(", ")", [&] {
      const std::string name = scanner_.word();
      scanner_.expect("<");
      if (count_of(map.shape) == max_rank) {
        throw error("a map has more than {} axes", max_rank);
      }
      map.shape.push_back(sum());
      variables_[name] = Expr::index(count_of(map.shape) - 1, map.shape.back());
    });
    scanner_.expect("->");
    enclosed("(", ")", [&] { map.source.push_back(sum()); });
    if (scanner_.accept("if")) {
      enclosed("(", ")", [&] { map.require(sum()); });
    }
    variables_.clear();
  }

  void parse(PluginHandle& instance) {
    instance = std::make_shared<const PluginInstance>(read<PluginSpec>());
  }

  void parse(Subgraph& nested) {
    scanner_.expect("{");
    nested = std::make_shared<const Graph>(Parser(scanner_, weights_, depth_ + 1).graph());
    scanner_.expect("}");
  }

  Expr sum() {
    ++depth_;
    check_depth();
    Expr total = scanner_.accept("-") ? -product() : product();
    while (scanner_.peek() == '+' || scanner_.peek() == '-') {
      const bool subtracts = !scanner_.accept("+") && scanner_.accept("-");
      total += subtracts ? -product() : product();
    }
    --depth_;
    return total;
  }

  Expr product() {
    Expr total = factor();
    while (true) {
      if (scanner_.accept("*")) {
        total *= factor();
      } else if (scanner_.accept("/")) {
        total = total / factor();
      } else if (scanner_.accept("%")) {
        total = total % factor();
      } else {
        return total;
      }
    }
  }

  Expr factor() {
    if (scanner_.accept("(")) {
      Expr inner = sum();
      scanner_.expect(")");
      return inner;
    }
    if (scanner_.accept("$")) {
      return Expr::symbol(scanner_.peek() == '"' ? scanner_.string() : scanner_.word());
    }
    if (std::isdigit(static_cast<unsigned char>(scanner_.peek())) != 0) {
      return scanner_.number<int64_t>();
    }
    const std::string name = scanner_.word();
    if (name == "min" || name == "max") {
      scanner_.expect("(");
      const Expr left = sum();
      scanner_.expect(",");
      const Expr right = sum();
      scanner_.expect(")");
      return name == "min" ? min(left, right) : max(left, right);
    }
    if (!variables_.contains(name)) {
      throw error("'{}' is not an index variable here", name);
    }
    return variables_.at(name);
  }

  Scanner& scanner_;
  const std::vector<Tensor>& weights_;
  int depth_;
  Graph graph_;
  std::unordered_map<std::string, Node*> nodes_;
  std::map<std::string, Expr> variables_;
};

}  // namespace

Graph parse_graph(std::string_view text, const std::vector<Tensor>& weights) {
  Scanner scanner(text);
  try {
    Graph graph = Parser(scanner, weights, 0).graph();
    if (scanner.peek() != '\0') {
      throw error("expected the end of the graph");
    }
    return graph;
  } catch (const MissingPlugin&) {
    throw;
  } catch (Error& failure) {
    failure.in(fmt::format("line {}", scanner.line()));
    throw;
  }
}

}  // namespace tenon
