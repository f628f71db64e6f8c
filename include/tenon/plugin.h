// Plugins in C++. This header is all that a plugin's library needs: it links to nothing.
//
// A plugin is a class with a constructor from `Attributes` and these const members, of which the
// workspace and one way to run are optional. Any of them may throw a std::exception.
//
//   std::vector<TensorType> infer(const std::vector<TensorType>& inputs);
//   std::int64_t workspace_bytes(const Call& call);
//   void run_cpu(const Call& call);
//   void run_cuda(const Call& call);
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tenon/plugin_abi.h"
#include "tenon/tensor.h"

namespace tenon::plugin {

inline void require(bool holds, std::string_view failure) {
  if (!holds) {
    throw std::invalid_argument(std::string(failure));
  }
}

/// A tensor that lies elsewhere. In `run_cuda` its elements are in the GPU's memory.
class TensorView {
 public:
  explicit TensorView(const TenonTensor& raw) : raw_(raw) {}

  DataType type() const { return static_cast<DataType>(raw_.type); }
  std::span<const std::int64_t> shape() const {
    return {raw_.shape, static_cast<std::size_t>(raw_.rank)};
  }
  /// The number of elements, or of those along the axes from `first_axis` on.
  std::int64_t size(std::size_t first_axis = 0) const {
    const auto axes = shape().subspan(first_axis);
    return std::accumulate(axes.begin(), axes.end(), std::int64_t{1}, std::multiplies{});
  }
  /// Throws unless `T` is void or the element type. Inputs must not be written.
  template <typename T = void>
  T* data() const {
    if constexpr (!std::is_void_v<T>) {
      require(type() == data_type_of<std::remove_const_t<T>>(),
              "a tensor has another element type than the plugin reads");
    }
    return static_cast<T*>(raw_.data);
  }

 private:
  TenonTensor raw_;
};

/// A shape attribute. An unknown extent is -1, and an unknown rank has no extents.
using ShapeAttribute = std::optional<Extents>;

/// A node's attributes. They are valid only in the constructor, as is a TensorView of one.
class Attributes {
 public:
  explicit Attributes(std::span<const TenonAttribute> raw) : raw_(raw) {}

  std::span<const TenonAttribute> all() const { return raw_; }
  bool has(std::string_view name) const { return find(name) != nullptr; }

  /// `T` is an integer or real type, bool, std::string, DataType, ShapeAttribute or TensorView.
  /// An integer also serves as a real or a truth value, and a truth value as an integer.
  template <typename T>
  T get(std::string_view name) const {
    const TenonAttribute& attribute = required(name);
    check(attribute.count == 1, attribute, "must be one value");
    return element<T>(attribute, 0);
  }

  template <typename T>
  T get(std::string_view name, T otherwise) const {
    return has(name) ? get<T>(name) : std::move(otherwise);
  }

  /// A single value counts as a list of one.
  template <typename T>
  std::vector<T> list(std::string_view name) const {
    const TenonAttribute& attribute = required(name);
    std::vector<T> values;
    values.reserve(attribute.count);
    for (std::int64_t number = 0; number < attribute.count; ++number) {
      values.push_back(element<T>(attribute, number));
    }
    return values;
  }

 private:
  const TenonAttribute* find(std::string_view name) const {
    const auto found = std::ranges::find(raw_, name, &TenonAttribute::name);
    return found != raw_.end() ? &*found : nullptr;
  }

  const TenonAttribute& required(std::string_view name) const {
    require(has(name), "it lacks the attribute '" + std::string(name) + "'");
    return *find(name);
  }

  static void check(bool holds, const TenonAttribute& attribute, const char* demand) {
    if (!holds) {
      require(false, "its attribute '" + std::string(attribute.name) + "' " + demand);
    }
  }

  template <typename T>
  static T element(const TenonAttribute& attribute, std::int64_t number) {
    const int kind = attribute.kind;
    if constexpr (std::is_floating_point_v<T>) {
      check(kind == TENON_ATTRIBUTE_REAL || kind == TENON_ATTRIBUTE_INTEGER, attribute,
            "must be a number");
      return kind == TENON_ATTRIBUTE_REAL ? static_cast<T>(attribute.reals[number])
                                          : static_cast<T>(attribute.integers[number]);
    } else if constexpr (std::is_integral_v<T>) {
      check(kind == TENON_ATTRIBUTE_INTEGER || kind == TENON_ATTRIBUTE_BOOL, attribute,
            "must be an integer");
      const std::int64_t value = attribute.integers[number];
      if constexpr (!std::is_same_v<T, bool>) {
        check(std::in_range<T>(value), attribute, "is out of range");
      }
      return static_cast<T>(value);
    } else if constexpr (std::is_same_v<T, DataType>) {
      check(kind == TENON_ATTRIBUTE_TYPE, attribute, "must be a type");
      return static_cast<DataType>(attribute.integers[number]);
    } else if constexpr (std::is_same_v<T, std::string>) {
      check(kind == TENON_ATTRIBUTE_STRING, attribute, "must be a string");
      const TensorView text(attribute.tensors[number]);
      return {text.data<std::uint8_t>(), text.data<std::uint8_t>() + text.size()};
    } else if constexpr (std::is_same_v<T, ShapeAttribute>) {
      check(kind == TENON_ATTRIBUTE_SHAPE, attribute, "must be a shape");
      const TensorView extents(attribute.tensors[number]);
      const auto* const first = extents.data<std::int64_t>();
      return extents.shape().empty() ? std::nullopt : T(Extents(first, first + extents.size()));
    } else {
      check(kind == TENON_ATTRIBUTE_TENSOR, attribute, "must be a tensor");
      return T(attribute.tensors[number]);
    }
  }

  std::span<const TenonAttribute> raw_;
};

namespace detail {

/// The call of a shape function that this thread is in, if any.
inline thread_local const TenonInference* inference = nullptr;

}  // namespace detail

/// An extent that may be unknown until the engine's shapes are bound. It is valid only within the
/// call of `infer` that it comes from.
class Dim {
 public:
  Dim(std::int64_t value = 0) : raw_{value, 0} {}  // NOLINT(google-explicit-constructor)
  explicit Dim(TenonDim raw) : raw_(raw) {}

  TenonDim raw() const { return raw_; }
  /// Nothing while it is symbolic.
  std::optional<std::int64_t> known() const {
    return raw_.is_symbolic != 0 ? std::nullopt : std::optional(raw_.value);
  }

  friend Dim operator+(Dim left, Dim right) { return combine(TENON_DIM_ADD, left, right); }
  friend Dim operator-(Dim left, Dim right) { return combine(TENON_DIM_SUBTRACT, left, right); }
  friend Dim operator*(Dim left, Dim right) { return combine(TENON_DIM_MULTIPLY, left, right); }
  /// Division and remainder round toward minus infinity.
  friend Dim operator/(Dim left, Dim right) { return combine(TENON_DIM_DIVIDE, left, right); }
  friend Dim operator%(Dim left, Dim right) { return combine(TENON_DIM_MODULO, left, right); }
  friend Dim min(Dim left, Dim right) { return combine(TENON_DIM_MIN, left, right); }
  friend Dim max(Dim left, Dim right) { return combine(TENON_DIM_MAX, left, right); }

 private:
  static Dim combine(TenonDimOperation operation, Dim left, Dim right) {
    const TenonInference* const inference = detail::inference;
    require(inference != nullptr, "extents can be combined only within a shape function");
    return Dim(inference->combine(inference->host, operation, left.raw_, right.raw_));
  }

  TenonDim raw_;
};

/// Throws if two extents are known to differ. They are known before any run.
inline void require_equal(Dim left, Dim right, std::string_view failure) {
  require((left - right).known().value_or(0) == 0, failure);
}

struct TensorType {
  DataType type = DataType::f32;
  std::vector<Dim> shape;
  /// The elements of an input that is a constant with at most 256 of them, or else null.
  const void* constant = nullptr;
};

/// One run of a node.
class Call {
 public:
  explicit Call(const TenonCall& raw) : raw_(raw) {}

  int input_count() const { return raw_.input_count; }
  int output_count() const { return raw_.output_count; }
  TensorView input(int number) const { return among(raw_.inputs, raw_.input_count, number); }
  TensorView output(int number) const { return among(raw_.outputs, raw_.output_count, number); }
  /// As many bytes as `workspace_bytes` asked for, where the tensors are.
  void* workspace() const { return raw_.workspace; }
  /// In `run_cuda`, the cudaStream_t on which to queue the work.
  void* stream() const { return raw_.stream; }

 private:
  static TensorView among(const TenonTensor* tensors, int count, int number) {
    require(number >= 0 && number < count, "the node has no such input or output");
    return TensorView(tensors[number]);
  }

  TenonCall raw_;
};

namespace detail {

/// No exception may cross the boundary.
template <typename Action>
const char* guarded(const Action& action) noexcept {
  thread_local std::string message;
  try {
    action();
    return nullptr;
  } catch (const std::exception& failure) {
    message = failure.what();
    return message.c_str();
  } catch (...) {
    return "it threw something that is no std::exception";
  }
}

template <typename Node>
void infer(const Node& node, const TenonInference& call) {
  std::vector<TensorType> inputs;
  for (const TenonTensorType& input : std::span(call.inputs, call.input_count)) {
    inputs.push_back({static_cast<DataType>(input.type),
                      std::vector<Dim>(input.shape, input.shape + input.rank), input.constant});
  }
  for (const TensorType& output : node.infer(inputs)) {
    std::vector<TenonDim> shape(output.shape.size());
    std::ranges::transform(output.shape, shape.begin(), &Dim::raw);
    const TenonTensorType raw{static_cast<std::int32_t>(output.type),
                              static_cast<std::int32_t>(shape.size()), shape.data(), nullptr};
    call.add_output(call.host, &raw);
  }
}

template <typename Node, typename Make>
void set_functions(TenonPlugin& plugin) {
  plugin.create = [](void* user, const TenonAttribute* attributes, int count, void** node) {
    const Attributes given({attributes, static_cast<std::size_t>(count)});
    return guarded([&] { *node = new Node((*static_cast<Make*>(user))(given)); });
  };
  plugin.destroy = [](void* node) { delete static_cast<Node*>(node); };
  plugin.infer = [](void* node, const TenonInference* call) {
    const TenonInference* const outer = std::exchange(inference, call);
    const char* const failure = guarded([&] { infer(*static_cast<const Node*>(node), *call); });
    inference = outer;
    return failure;
  };
  if constexpr (requires { &Node::workspace_bytes; }) {
    plugin.workspace_bytes = [](void* node, const TenonCall* call, std::int64_t* bytes) {
      return guarded(
          [&] { *bytes = static_cast<const Node*>(node)->workspace_bytes(Call(*call)); });
    };
  }
  if constexpr (requires { &Node::run_cpu; }) {
    plugin.run_cpu = [](void* node, const TenonCall* call) {
      return guarded([&] { static_cast<const Node*>(node)->run_cpu(Call(*call)); });
    };
  }
  if constexpr (requires { &Node::run_cuda; }) {
    plugin.run_cuda = [](void* node, const TenonCall* call) {
      return guarded([&] { static_cast<const Node*>(node)->run_cuda(Call(*call)); });
    };
  }
}

}  // namespace detail

/// A plugin whose nodes `make(attributes)` returns. `make` may be a closure, and lives for as long
/// as the plugin is registered or used. The strings must last until it is registered.
template <typename Make>
TenonPlugin define(const char* name, const char* version, Make make) {
  TenonPlugin plugin{};
  plugin.abi_version = TENON_PLUGIN_ABI_VERSION;
  plugin.name = name;
  plugin.version = version;
  plugin.user = new Make(std::move(make));
  plugin.release = [](void* user) { delete static_cast<Make*>(user); };
  detail::set_functions<std::invoke_result_t<Make&, const Attributes&>, Make>(plugin);
  return plugin;
}

/// A plugin whose nodes are constructed from their attributes.
template <typename Node>
TenonPlugin define(const char* name, const char* version = "1") {
  return define(name, version, [](const Attributes& attributes) { return Node(attributes); });
}

}  // namespace tenon::plugin

/// Exports a library's plugins, each a call of `tenon::plugin::define`.
#define TENON_EXPORT_PLUGINS(...)                                                    \
  extern "C" const TenonPlugin* tenon_get_plugin(std::int32_t number) {              \
    static const TenonPlugin plugins[] = {__VA_ARGS__};                              \
    return number >= 0 && number < std::ssize(plugins) ? &plugins[number] : nullptr; \
  }
