#include "tenon/network.h"

#include <algorithm>

#include "compose/layers.h"
#include "compose/math.h"
#include "compose/views.h"
#include "engine/builder.h"
#include "engine/inputs.h"
#include "engine/network_state.h"

namespace tenon {
namespace {

ScalarFunction function_named(std::string_view name) {
  const std::optional<ScalarFunction> function = scalar_function_named(name);
  if (!function) {
    throw error("there is no scalar function '{}'", name);
  }
  return *function;
}

Window window_of(const WindowOptions& options, Value image, const Shape& sizes) {
  const Shape extents = spatial_shape(image, {options.image_axes});
  const auto given_or = [&](const Extents& given, int64_t otherwise) {
    return given.empty() ? Extents(extents.size(), otherwise) : given;
  };
  Window window{given_or(options.strides, 1), given_or(options.dilations, 1),
                to_shape(given_or(options.padding_before, 0)),
                to_shape(given_or(options.padding_after, 0))};
  if (options.same_padding) {
    pad_to_same(window, extents, sizes, OddPadding::after);
  }
  return window;
}

Pool pool_of(ScalarFunction combine, Value image, const Extents& sizes,
             const WindowOptions& options) {
  return {combine, {options.image_axes}, sizes, window_of(options, image, to_shape(sizes))};
}

}  // namespace

using Operand = Network::Operand;

Network::Network() : state_(std::make_unique<State>()) {}
Network::Network(Network&&) noexcept = default;
Network& Network::operator=(Network&&) noexcept = default;
Network::~Network() = default;

Operand Network::input(const std::string& name, DataType type, const Extents& shape) {
  const std::vector<TensorInfo> inputs = input_infos(state_->graph);
  if (std::ranges::contains(inputs, name, &TensorInfo::name)) {
    throw error("two inputs are named '{}'", name);
  }
  Shape extents;
  for (const int64_t extent : shape) {
    extents.push_back(extent == -1 ? Expr::symbol(fmt::format("{}_{}", name, extents.size()))
                                   : extent);
  }
  return state_->add("input", [&](Builder& builder, const State&) {
    return builder.add(Input{name, {type, extents}});
  });
}

Operand Network::constant(const Tensor& value) {
  // A copy, since the engine must not change if the caller's tensor does.
  const Tensor copy = Tensor::from_bytes(value.type(), value.shape(), value.bytes());
  return state_->add("constant",
                     [&](Builder& builder, const State&) { return builder.constant(copy); });
}

void Network::output(const std::string& name, const Operand& operand) {
  const std::vector<Output>& outputs = state_->graph.outputs();
  if (std::ranges::contains(outputs, name, &Output::label)) {
    throw error("two outputs are named '{}'", name);
  }
  state_->graph.add_output(name, (*state_)[operand]);
}

void Network::set_name(const std::string& name) { state_->name = name; }

Operand Network::apply(std::string_view function, const std::vector<Operand>& operands) {
  return state_->add(function, [&](Builder& builder, const State& values) {
    return broadcast_apply(builder, function_named(function), values[operands]);
  });
}

Operand Network::relu(const Operand& input) {
  return state_->add("relu", [&](Builder& builder, const State& values) {
    return tenon::relu({builder, values[input]});
  });
}

Operand Network::cast(const Operand& input, DataType type) {
  return state_->add("cast", [&](Builder& builder, const State& values) {
    return tenon::cast(builder, values[input], type);
  });
}

Operand Network::convolution(const Operand& image, const Operand& filter,
                             const WindowOptions& window, const std::string& filter_axes,
                             int64_t groups) {
  return state_->add("convolution", [&](Builder& builder, const State& values) {
    const Shape sizes = spatial_shape(values[filter], {filter_axes});
    const Conv conv{
        {window.image_axes}, {filter_axes}, window_of(window, values[image], sizes), groups};
    return builder.add(conv, {values[image], values[filter]});
  });
}

Operand Network::max_pool(const Operand& image, const Extents& sizes, const WindowOptions& window) {
  return state_->add("max_pool", [&](Builder& builder, const State& values) {
    return builder.add(pool_of(ScalarFunction::max, values[image], sizes, window), {values[image]});
  });
}

Operand Network::average_pool(const Operand& image, const Extents& sizes,
                              const WindowOptions& window) {
  return state_->add("average_pool", [&](Builder& builder, const State& values) {
    const Shape no_padding(sizes.size());
    return tenon::average_pool(builder, pool_of(ScalarFunction::add, values[image], sizes, window),
                               values[image], no_padding, no_padding);
  });
}

Operand Network::matmul(const Operand& left, const Operand& right) {
  return state_->add("matmul", [&](Builder& builder, const State& values) {
    return tenon::matmul(builder, values[left], values[right]);
  });
}

Operand Network::reduce(std::string_view function, const Operand& input, const Extents& axes,
                        bool keep_axes) {
  return state_->add("reduce", [&](Builder& builder, const State& values) {
    return function == "mean"
               ? mean(builder, values[input], axes, keep_axes)
               : tenon::reduce(builder, function_named(function), values[input], axes, keep_axes);
  });
}

Operand Network::softmax(const Operand& input, int64_t axis) {
  return state_->add("softmax", [&](Builder& builder, const State& values) {
    return builder.add(
        Normalize{NormalizeKind::softmax, normalize_axis(axis, values[input].rank())},
        {values[input]});
  });
}

Operand Network::standardize(const Operand& input, int64_t axis, double epsilon) {
  return state_->add("standardize", [&](Builder& builder, const State& values) {
    const Normalize op{NormalizeKind::standardize, normalize_axis(axis, values[input].rank()),
                       epsilon};
    return builder.add(op, {values[input]});
  });
}

Operand Network::reshape(const Operand& input, const Extents& shape) {
  return state_->add("reshape", [&](Builder& builder, const State& values) {
    return tenon::reshape(builder, values[input], to_shape(shape));
  });
}

Operand Network::transpose(const Operand& input, const Extents& permutation) {
  return state_->add("transpose", [&](Builder& builder, const State& values) {
    return tenon::transpose(builder, values[input], permutation);
  });
}

Operand Network::slice(const Operand& input, int64_t axis, int64_t start, int64_t stop,
                       int64_t step) {
  return state_->add("slice", [&](Builder& builder, const State& values) {
    const Value value = values[input];
    const int place = normalize_axis(axis, value.rank());
    return tenon::slice(builder, value, place,
                        python_range(value.shape()[place], start, stop, step));
  });
}

Operand Network::pad(const Operand& input, const Extents& before, const Extents& after,
                     double fill) {
  return state_->add("pad", [&](Builder& builder, const State& values) {
    return tenon::pad(builder, values[input], to_shape(before), to_shape(after), PadMode::constant,
                      fill);
  });
}

Operand Network::concat(const std::vector<Operand>& inputs, int64_t axis) {
  return state_->add("concat", [&](Builder& builder, const State& values) {
    return concatenate(builder, values[inputs], axis);
  });
}

Operand Network::gather(const Operand& source, const Operand& positions, int64_t axis) {
  return state_->add("gather", [&](Builder& builder, const State& values) {
    return builder.add(Gather{normalize_axis(axis, values[source].rank())},
                       {values[source], values[positions]});
  });
}

Engine build(const Network& network, const BuildOptions& options) {
  if (network.state_->graph.outputs().empty()) {
    throw error("the network has no outputs");
  }
  if (!options.outputs.empty()) {
    throw error("a network's outputs are those that Network::output names");
  }
  // Binding nothing makes a copy, so that the network can be built again.
  return Engine(
      build_core(with_bindings(network.state_->graph, {}), with_first_sample(options), ""));
}

}  // namespace tenon
