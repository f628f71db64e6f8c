#include "reference/evaluate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "base/scalar_math.h"
#include "base/thread_pool.h"
#include "ir/plugin.h"
#include "ir/rearrange.h"
#include "reference/selection.h"

namespace tenon {
namespace {

using Tensors = std::vector<Tensor>;

int64_t offset_of(const Extents& position, const Extents& shape) {
  int64_t offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    offset = offset * shape[axis] + position[axis];
  }
  return offset;
}

int64_t elements_before(const Extents& shape, int axis) {
  return product(std::span(shape).first(axis));
}

int64_t elements_after(const Extents& shape, int axis) {
  return product(std::span(shape).subspan(axis + 1));
}

/// Calls `visit(tap, position in the image)` for each element of a window that is not padding.
template <typename Visit>
void for_each_tap(const Extents& result_position, const Extents& image_shape,
                  const AxisRoles& roles, const Extents& sizes, const Window& window,
                  const Visit& visit) {
  const std::vector<int> axes = roles.spatial_axes();
  Extents position = result_position;
  for_each_position(sizes, [&](const Extents& tap) {
    for (std::size_t number = 0; number < axes.size(); ++number) {
      const int axis = axes[number];
      position[axis] = result_position[axis] * window.strides[number] +
                       tap[number] * window.dilations[number] - window.before[number].constant();
      if (position[axis] < 0 || position[axis] >= image_shape[axis]) {
        return;
      }
    }
    visit(tap, position);
  });
}

/// Adds `factor` times each of `terms` to its sum.
template <typename Sum>
void add_multiples(std::span<Sum> sums, Sum factor, const Sum* terms) {
  for (Sum& sum : sums) {
    sum = scalar::add(sum, scalar::mul(factor, *terms++));
  }
}

/// Calls `visit` for each of `count` rows, on all cores if their multiply-adds are worth that.
void for_each_row(int64_t count, int64_t cost, const std::function<void(int64_t)>& visit) {
  const int64_t length = ceil_div(int64_t{1} << 24, std::max<int64_t>(cost, 1));
  parallel_for(std::max<int64_t>(ceil_div(count, length), 1), [&](int64_t task) {
    for (int64_t row = task * length; row < std::min((task + 1) * length, count); ++row) {
      visit(row);
    }
  });
}

/// Combines elements of a source into elements of a result, one pair at a time.
class Accumulator {
 public:
  Accumulator(ScalarFunction combine, const Tensor& source, const Extents& shape)
      : source_(source.cast(is_real(source.type()) ? DataType::f64 : source.type())),
        totals_(filled(source_.type(), shape, identity_of(combine, source_.type()))),
        combine_(scalar_loop(combine, source_.type())) {}

  void take(const Extents& result_position, const Extents& source_position) {
    const std::size_t size = size_of(source_.type());
    std::byte* const total = totals_.data() + offset_of(result_position, totals_.shape()) * size;
    const std::array<const void*, 2> pair{
        total, source_.data() + offset_of(source_position, source_.shape()) * size};
    combine_(pair.data(), total, 1);
  }

  /// Starts one total as a copy of another.
  void continue_from(const Extents& result_position, const Extents& earlier_position) {
    const std::size_t size = size_of(totals_.type());
    std::copy_n(totals_.data() + offset_of(earlier_position, totals_.shape()) * size, size,
                totals_.data() + offset_of(result_position, totals_.shape()) * size);
  }

  const Tensor& totals() const { return totals_; }

 private:
  Tensor source_;
  Tensor totals_;
  ScalarLoop combine_;
};

/// Each case gives its op's result in any element type; the caller converts it.
struct Evaluator {
  const Tensors& operands;
  Extents shape;

  Tensor operator()(const Input& /*op*/) const { fail_invariant("inputs have been given values"); }

  Tensor operator()(const Constant& op) const { return op.value; }

  Tensor operator()(const Dims& op) const { return Tensor::from(shape, to_extents(op.values)); }

  Tensor operator()(const Iota& op) const {
    Extents values;
    for_each_position(shape, [&](const Extents& position) {
      values.push_back(op.map.source.front().evaluate(position));
    });
    return Tensor::from(shape, values);
  }

  Tensor operator()(const View& op) const {
    return rearrange(operands[0], op.map, op.fill, operands[0].type());
  }

  Tensor operator()(const Cast& /*op*/) const { return operands[0]; }

  Tensor operator()(const Elementwise& op) const {
    Tensors widened;
    std::vector<const void*> pointers;
    for (const Tensor& operand : operands) {
      pointers.push_back(widened.emplace_back(operand.cast(compute_type(operand.type()))).data());
    }
    const DataType type = widened.back().type();
    Tensor result(signature_of(op.function).is_predicate ? DataType::boolean : type, shape);
    scalar_loop(op.function, type)(pointers.data(), result.data(), result.size());
    return result;
  }

  Tensor operator()(const Concat& op) const {
    Tensor result(operands[0].type(), shape);
    std::byte* next = result.data();
    const int64_t rows = elements_before(shape, op.axis);
    for (int64_t row = 0; row < rows; ++row) {
      for (const Tensor& operand : operands) {
        const std::size_t length = operand.byte_size() / rows;
        next = std::copy_n(operand.data() + row * length, length, next);
      }
    }
    return result;
  }

  Tensor operator()(const Gather& op) const {
    const Tensor& source = operands[0];
    const int64_t extent = source.shape()[op.axis];
    const std::size_t length = elements_after(source.shape(), op.axis) * size_of(source.type());
    const auto positions = operands[1].to_vector<int64_t>();
    Tensor result(source.type(), shape);
    std::byte* next = result.data();
    for (int64_t row = 0; row < elements_before(source.shape(), op.axis); ++row) {
      for (const int64_t position : positions) {
        if (position >= 0 && position < extent) {
          std::copy_n(source.data() + (row * extent + position) * length, length, next);
        }
        next += length;
      }
    }
    return result;
  }

  Tensor operator()(const Conv& op) const {
    return is_real(operands[0].type()) ? convolve<double>(op) : convolve<int64_t>(op);
  }

  template <typename Sum>
  Tensor convolve(const Conv& op) const {
    AxisOrder taps_first = op.filter_axes.spatial_axes();
    const Extents sizes = permuted(operands[1].shape(), taps_first);
    taps_first.insert(taps_first.end(), {op.filter_axes.axis_of('I'), op.filter_axes.axis_of('O')});
    const Tensor filter =
        rearrange(operands[1], IndexMap::transpose(to_shape(operands[1].shape()), taps_first), 0,
                  data_type_of<Sum>());
    const Sum* const weights = filter.values<Sum>().data();
    const auto image = operands[0].to_vector<Sum>();
    const Extents& image_shape = operands[0].shape();
    const int channel_axis = op.image_axes.axis_of('C');
    const int64_t depth = filter.shape()[sizes.size()];
    const int64_t features = shape[channel_axis];
    const int64_t width = features / op.groups;
    const int64_t image_step = elements_after(image_shape, channel_axis);

    Extents plane = shape;
    plane[channel_axis] = 1;
    std::vector<Extents> pixels;
    for_each_position(plane, [&](const Extents& position) { pixels.push_back(position); });
    std::vector<Sum> sums(product(shape));
    for_each_row(count_of(pixels), filter.size(), [&](int64_t number) {
      std::vector<Sum> row(features);
      const auto add_tap = [&](const Extents& tap, const Extents& in_image) {
        const int64_t pixel = offset_of(in_image, image_shape);
        const Sum* const matrix = weights + offset_of(tap, sizes) * depth * features;
        for (int64_t group = 0; group < op.groups; ++group) {
          for (int64_t channel = 0; channel < depth; ++channel) {
            add_multiples(std::span(row).subspan(group * width, width),
                          image[pixel + (group * depth + channel) * image_step],
                          matrix + channel * features + group * width);
          }
        }
      };
      Extents position = pixels[number];
      for_each_tap(position, image_shape, op.image_axes, sizes, op.window, add_tap);
      for (const Sum sum : row) {
        sums[offset_of(position, shape)] = sum;
        ++position[channel_axis];
      }
    });
    return Tensor::from(shape, sums);
  }

  Tensor operator()(const MatMul& /*op*/) const {
    return is_real(operands[0].type()) ? multiply<double>() : multiply<int64_t>();
  }

  template <typename Sum>
  Tensor multiply() const {
    const auto left = operands[0].to_vector<Sum>();
    const auto right = operands[1].to_vector<Sum>();
    const int64_t depth = operands[0].shape().back();
    const int64_t columns = shape.back();
    const int64_t rows = elements_before(shape, count_of(shape) - 1);
    const bool shared = operands[1].shape().size() == 2;
    std::vector<Sum> sums(rows * columns);
    for_each_row(rows, depth * columns, [&](int64_t row) {
      const int64_t matrix = shared ? 0 : row / shape[shape.size() - 2];
      for (int64_t step = 0; step < depth; ++step) {
        add_multiples(std::span(sums).subspan(row * columns, columns), left[row * depth + step],
                      right.data() + (matrix * depth + step) * columns);
      }
    });
    return Tensor::from(shape, sums);
  }

  Tensor operator()(const Pool& op) const {
    Accumulator accumulator(op.combine, operands[0], shape);
    for_each_position(shape, [&](const Extents& position) {
      for_each_tap(position, operands[0].shape(), op.image_axes, op.sizes, op.window,
                   [&](const Extents&, const Extents& from) { accumulator.take(position, from); });
    });
    return accumulator.totals();
  }

  Tensor operator()(const Reduce& op) const {
    Accumulator accumulator(op.combine, operands[0], shape);
    Extents target;
    for_each_position(operands[0].shape(), [&](const Extents& position) {
      target = position;
      for (const int axis : op.axes) {
        target[axis] = 0;
      }
      accumulator.take(target, position);
    });
    return accumulator.totals();
  }

  Tensor operator()(const Normalize& op) const {
    auto values = operands[0].to_vector<double>();
    const int64_t length = shape[op.axis];
    const int64_t step = elements_after(shape, op.axis);
    std::vector<double> line(length);
    for_each_position({elements_before(shape, op.axis), step}, [&](const Extents& position) {
      const int64_t first = position[0] * length * step + position[1];
      for (int64_t number = 0; number < length; ++number) {
        line[number] = values[first + number * step];
      }
      normalize(op, line);
      for (int64_t number = 0; number < length; ++number) {
        values[first + number * step] = line[number];
      }
    });
    return Tensor::from(shape, values);
  }

  static void normalize(const Normalize& op, std::vector<double>& line) {
    const auto length = static_cast<double>(line.size());
    const bool standardizes = op.kind == NormalizeKind::standardize;
    const double centre =
        standardizes ? std::accumulate(line.begin(), line.end(), 0.0) / length
                     : std::accumulate(line.begin(), line.end(), -HUGE_VAL, scalar::max<double>);
    double total = 0;
    for (double& value : line) {
      value -= centre;
      total += standardizes ? value * value : std::exp(value);
    }
    for (double& value : line) {
      if (standardizes) {
        value /= std::sqrt(total / length + op.epsilon);
      } else if (op.kind == NormalizeKind::softmax) {
        value = std::exp(value) / total;
      } else {
        value -= std::log(total);
      }
    }
  }

  Tensor operator()(const Scan& op) const {
    Accumulator accumulator(op.combine, operands[0], shape);
    for_each_position(shape, [&](const Extents& position) {
      if (Extents before = position; before[op.axis]-- > 0) {
        accumulator.continue_from(position, before);
      }
      accumulator.take(position, position);
    });
    return accumulator.totals();
  }

  Tensor operator()(const Sort& op) const { return sorted_positions(op, operands[0], shape); }

  Tensor operator()(const Scatter& op) const {
    return scattered(op, operands[0], operands[1], operands[2]);
  }

  Tensor operator()(const Suppress& op) const {
    return suppressed(op, operands[0], operands[1], operands[2]);
  }

  Tensor operator()(const Extent& op) const {
    return Tensor::from({}, to_extents({op.clamped(operands[0].to_vector<int64_t>().front())}));
  }

  Tensor operator()(const Update& /*op*/) const {
    Tensor result = Tensor::from_bytes(operands[0].type(), shape, operands[0].bytes());
    const int64_t position = operands[1].to_vector<int64_t>().front();
    if (position >= 0 && position < shape.front()) {
      std::ranges::copy(operands[2].bytes(), result.data() + position * operands[2].byte_size());
    }
    return result;
  }

  Tensors operator()(const If& op) const {
    const Subgraph& branch = operands[0].values<bool>()[0] ? op.then_branch : op.else_branch;
    return evaluate(*branch, {operands.begin() + 1, operands.end()});
  }

  Tensors operator()(const Plugin& op) const {
    if (!op.instance->has_cpu()) {
      throw error("the plugin '{}' has no CPU function", op.instance->spec().name);
    }
    Types types;
    Tensors tensors = operands;
    for (const Tensor& operand : operands) {
      types.push_back({operand.type(), to_shape(operand.shape())});
    }
    const Types results = op.infer(types);
    for (const TensorType& result : results) {
      tensors.emplace_back(result.element, to_extents(result.shape));
    }
    const BoundPlugin plugin(op, types, results, {});
    tensors.emplace_back(DataType::u8, Extents{plugin.workspace_bytes()});
    std::vector<void*> addresses;
    for (Tensor& tensor : tensors) {
      addresses.push_back(tensor.data());
    }
    plugin.run_cpu(addresses);
    return {tensors.begin() + count_of(operands), tensors.end() - 1};
  }

  Tensors operator()(const Loop& op) const {
    Tensors state = operands;
    while (evaluate(*op.condition, state)[0].values<bool>()[0]) {
      state = evaluate(*op.body, state);
    }
    return state;
  }
};

/// A node as it is once the sizes that depend on data are known.
Node bound_node(const Node& node, const Tensors& operands, const Bindings& sizes) {
  Types types;
  for (const Tensor& operand : operands) {
    types.push_back({operand.type(), to_shape(operand.shape())});
  }
  Node bound{with_bindings(node.op, sizes)};
  bound.results = infer(bound.op, types);
  return bound;
}

}  // namespace

Tensors evaluate(const Node& node, const Tensors& operands) {
  // Only a nested graph can leave the shape of a result open, and it does not need it.
  const Evaluator evaluator{operands,
                            is_static(node.shape()) ? to_extents(node.shape()) : Extents{}};
  Tensors results = std::visit([&](const auto& op) { return Tensors{evaluator(op)}; }, node.op);
  for (std::size_t port = 0; port < results.size(); ++port) {
    results[port] = results[port].cast(node.results[port].element);
  }
  return results;
}

Tensors evaluate(const Graph& graph, const Tensors& inputs, const ResultObserver& observe) {
  // A node's results are dropped once its last reader has taken them.
  struct Held {
    Tensors results;
    int uses_left;
  };
  std::unordered_map<const Node*, Held> held;
  const auto take = [&](const std::vector<Value>& values) {
    Tensors tensors;
    for (const Value value : values) {
      Held& source = held.at(value.node);
      tensors.push_back(source.results[value.port]);
      if (--source.uses_left == 0) {
        held.erase(value.node);
      }
    }
    return tensors;
  };
  std::size_t next_input = 0;
  Bindings sizes;
  std::vector<Requirement> open = graph.requirements();
  for (const auto& node : graph.nodes()) {
    const Tensors operands = take(node->operands);
    Tensors own;
    if (node->as<Input>() != nullptr) {
      own = {inputs.at(next_input++)};
    } else {
      own = sizes.empty() ? evaluate(*node, operands)
                          : evaluate(bound_node(*node, operands, sizes), operands);
    }
    if (const auto* const extent = node->as<Extent>()) {
      sizes[extent->symbol] = own.front().values<int64_t>().front();
      open = with_bindings(open, sizes);
    }
    if (observe) {
      observe(*node, own);
    }
    held.emplace(node.get(), Held{std::move(own), node->uses});
  }
  return take(graph.output_values());
}

}  // namespace tenon
