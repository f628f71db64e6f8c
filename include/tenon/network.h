#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/tensor.h"

namespace tenon {

struct BuildOptions;
class Engine;

/// How a window moves over an image. Lists have an entry for each spatial axis, or are empty.
struct WindowOptions {
  /// A letter for each axis of the image: N, C, and W, H and W, or D, H and W, in any order.
  std::string image_axes = "NHWC";
  Extents strides;
  Extents dilations;
  Extents padding_before;
  Extents padding_after;
  /// Pads as TensorFlow's SAME does, instead.
  bool same_padding = false;
};

/// A network defined op by op. Each call checks its operands at once, and throws Error.
/// Axes count from 0, or from the end if negative.
class Network {
 public:
  /// A tensor within one network.
  class Operand {
   public:
    /// Unknown extents are -1.
    const Extents& shape() const { return shape_; }
    DataType type() const { return type_; }

   private:
    friend class Network;
    const void* owner_ = nullptr;
    std::size_t number_ = 0;
    Extents shape_;
    DataType type_ = DataType::f32;
  };

  Network();
  Network(Network&&) noexcept;
  Network& operator=(Network&&) noexcept;
  ~Network();

  /// An extent of -1 is unknown until the engine is built or run.
  Operand input(const std::string& name, DataType type, const Extents& shape);
  Operand constant(const Tensor& value);
  void output(const std::string& name, const Operand& operand);
  /// Names the ops that follow, in logs and errors.
  void set_name(const std::string& name);

  /// A scalar function such as "add", "max", "sigmoid" or "less", with NumPy's broadcasting.
  Operand apply(std::string_view function, const std::vector<Operand>& operands);
  Operand relu(const Operand& input);
  Operand cast(const Operand& input, DataType type);

  /// `filter_axes` has a letter for each axis: I and O for channels in and out, and the spatial
  /// ones.
  Operand convolution(const Operand& image, const Operand& filter, const WindowOptions& window = {},
                      const std::string& filter_axes = "HWIO", std::int64_t groups = 1);
  Operand max_pool(const Operand& image, const Extents& sizes, const WindowOptions& window = {});
  /// Padding does not count toward the mean.
  Operand average_pool(const Operand& image, const Extents& sizes,
                       const WindowOptions& window = {});
  /// As NumPy's.
  Operand matmul(const Operand& left, const Operand& right);

  /// `function` is "add", "mul", "min", "max", "logical_and", "logical_or" or "mean".
  Operand reduce(std::string_view function, const Operand& input, const Extents& axes,
                 bool keep_axes = false);
  Operand softmax(const Operand& input, std::int64_t axis = -1);
  /// Subtracts the mean along `axis`, and divides by the root of the variance plus `epsilon`.
  Operand standardize(const Operand& input, std::int64_t axis, double epsilon);

  /// One extent may be -1, for whatever is left.
  Operand reshape(const Operand& input, const Extents& shape);
  Operand transpose(const Operand& input, const Extents& permutation);
  /// Python's `start:stop:step` along one axis.
  Operand slice(const Operand& input, std::int64_t axis, std::int64_t start, std::int64_t stop,
                std::int64_t step = 1);
  Operand pad(const Operand& input, const Extents& before, const Extents& after, double fill = 0);
  Operand concat(const std::vector<Operand>& inputs, std::int64_t axis);
  /// A position out of range gives zeros.
  Operand gather(const Operand& source, const Operand& positions, std::int64_t axis = 0);

 private:
  friend Engine build(const Network& network, const BuildOptions& options);
  friend struct SubgraphExpansion;

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon
