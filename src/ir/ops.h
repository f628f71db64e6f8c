// The ops. Each is a plain struct that knows nothing of devices or file formats: a name, a list of
// attributes from which printing, parsing, comparing and binding derive, and a type rule.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "base/scalar_math.h"
#include "ir/index_map.h"
#include "ir/scalar.h"
#include "tenon/tensor.h"

namespace tenon {

class Graph;

constexpr int max_rank = 16;

struct TensorType {
  DataType element = DataType::f32;
  Shape shape;

  int rank() const { return count_of(shape); }
  bool operator==(const TensorType&) const = default;
};

using Types = std::vector<TensorType>;

template <typename Owner, typename T>
struct Attribute {
  std::string_view name;
  T Owner::* member;
};

template <typename Owner, typename T>
Attribute(const char*, T Owner::*) -> Attribute<Owner, T>;

/// What each axis of an image or a filter means, a letter an axis: "NHWC", "NCDHW", "HWIO".
/// N is the batch, C the channels, I and O a filter's input and output; D, H and W are spatial.
struct AxisRoles {
  std::string letters;

  int axis_of(char role) const;
  /// The spatial axes, in the order D, H, W.
  std::vector<int> spatial_axes() const;
  /// Batch, spatial axes, channels.
  AxisOrder channels_last() const;

  /// `before`, then the letters of `spatial_rank` spatial axes, then `after`.
  static AxisRoles around_spatial(std::string_view before, int spatial_rank,
                                  std::string_view after);

  bool operator==(const AxisRoles&) const = default;
};

/// How a window slides, with an entry for each spatial axis.
struct Window {
  Extents strides;
  Extents dilations;
  /// Padding at the start and at the end. Negative padding crops.
  Shape before;
  Shape after;

  static constexpr std::tuple attributes{
      Attribute{"strides", &Window::strides}, Attribute{"dilations", &Window::dilations},
      Attribute{"before", &Window::before}, Attribute{"after", &Window::after}};

  /// Strides and dilations of 1, and no padding.
  static Window dense(int spatial_rank);
  /// The distance from a window's first element to its last, inclusive.
  Expr span(int axis, const Expr& size) const { return (size - 1) * dilations[axis] + 1; }

  bool operator==(const Window&) const = default;
};

/// A tensor that the caller supplies, or a parameter of a nested graph.
struct Input {
  static constexpr std::string_view name = "input";
  std::string label;
  TensorType type;

  static constexpr std::tuple attributes{Attribute{"label", &Input::label},
                                         Attribute{"type", &Input::type}};
  TensorType infer(const Types& operands) const;
};

struct Constant {
  static constexpr std::string_view name = "constant";
  Tensor value;

  static constexpr std::tuple attributes{Attribute{"value", &Constant::value}};
  TensorType infer(const Types& operands) const;
};

/// A small integer tensor computed from dimensions: a constant once shapes are bound.
struct Dims {
  static constexpr std::string_view name = "dims";
  TensorType type;
  std::vector<Expr> values;

  static constexpr std::tuple attributes{Attribute{"type", &Dims::type},
                                         Attribute{"values", &Dims::values}};
  TensorType infer(const Types& operands) const;
};

/// Each element is an expression of its own position: the one coordinate of `map`.
struct Iota {
  static constexpr std::string_view name = "iota";
  IndexMap map;

  static constexpr std::tuple attributes{Attribute{"map", &Iota::map}};
  TensorType infer(const Types& operands) const;
};

/// Any reshape, transpose, slice, broadcast, reverse, tile or pad, or a chain of them.
struct View {
  static constexpr std::string_view name = "view";
  IndexMap map;
  /// The value where the map's guards fail.
  double fill = 0;

  static constexpr std::tuple attributes{Attribute{"map", &View::map},
                                         Attribute{"fill", &View::fill}};
  TensorType infer(const Types& operands) const;
};

/// A scalar function of operands that have one shape. Broadcasting is a View.
struct Elementwise {
  static constexpr std::string_view name = "elementwise";
  ScalarFunction function = ScalarFunction::add;

  static constexpr std::tuple attributes{Attribute{"function", &Elementwise::function}};
  TensorType infer(const Types& operands) const;
};

struct Cast {
  static constexpr std::string_view name = "cast";
  DataType to = DataType::f32;

  static constexpr std::tuple attributes{Attribute{"to", &Cast::to}};
  TensorType infer(const Types& operands) const;
};

/// Joins tensors end to end along one axis.
struct Concat {
  static constexpr std::string_view name = "concat";
  int axis = 0;

  static constexpr std::tuple attributes{Attribute{"axis", &Concat::axis}};
  TensorType infer(const Types& operands) const;
};

/// Picks slices of the first operand along `axis` at the positions that the second holds, whose
/// axes take that axis's place. A position out of range gives zeros.
struct Gather {
  static constexpr std::string_view name = "gather";
  int axis = 0;

  static constexpr std::tuple attributes{Attribute{"axis", &Gather::axis}};
  TensorType infer(const Types& operands) const;
};

/// Cross-correlation of an image with a filter. The result's axes have the image's roles.
struct Conv {
  static constexpr std::string_view name = "conv";
  AxisRoles image_axes;
  AxisRoles filter_axes;
  Window window;
  int64_t groups = 1;

  static constexpr std::tuple attributes{
      Attribute{"image_axes", &Conv::image_axes}, Attribute{"filter_axes", &Conv::filter_axes},
      Attribute{"window", &Conv::window}, Attribute{"groups", &Conv::groups}};
  TensorType infer(const Types& operands) const;
};

/// [B..., M, K] times [B..., K, N], or times one matrix [K, N] that the whole batch shares.
struct MatMul {
  static constexpr std::string_view name = "matmul";

  static constexpr std::tuple<> attributes{};
  static TensorType infer(const Types& operands);
};

/// Combines the elements of each window. Padding does not take part.
struct Pool {
  static constexpr std::string_view name = "pool";
  ScalarFunction combine = ScalarFunction::add;
  AxisRoles image_axes;
  Extents sizes;
  Window window;

  static constexpr std::tuple attributes{
      Attribute{"combine", &Pool::combine}, Attribute{"image_axes", &Pool::image_axes},
      Attribute{"sizes", &Pool::sizes}, Attribute{"window", &Pool::window}};
  TensorType infer(const Types& operands) const;
};

/// Combines all elements along `axes`, which keep an extent of 1.
struct Reduce {
  static constexpr std::string_view name = "reduce";
  ScalarFunction combine = ScalarFunction::add;
  std::vector<int> axes;

  static constexpr std::tuple attributes{Attribute{"combine", &Reduce::combine},
                                         Attribute{"axes", &Reduce::axes}};
  TensorType infer(const Types& operands) const;
};

using scalar::NormalizeKind;

std::string_view name_of(NormalizeKind kind);

/// Rescales each line along `axis` by its own statistics.
struct Normalize {
  static constexpr std::string_view name = "normalize";
  NormalizeKind kind = NormalizeKind::softmax;
  int axis = 0;
  double epsilon = 0;

  static constexpr std::tuple attributes{Attribute{"kind", &Normalize::kind},
                                         Attribute{"axis", &Normalize::axis},
                                         Attribute{"epsilon", &Normalize::epsilon}};
  TensorType infer(const Types& operands) const;
};

/// Each element combined with all those before it along `axis`.
struct Scan {
  static constexpr std::string_view name = "scan";
  ScalarFunction combine = ScalarFunction::add;
  int axis = 0;

  static constexpr std::tuple attributes{Attribute{"combine", &Scan::combine},
                                         Attribute{"axis", &Scan::axis}};
  TensorType infer(const Types& operands) const;
};

/// The positions of the first `count` elements of each line along `axis`, in sorted order. Equal
/// elements keep their order, and NaN is the greatest.
struct Sort {
  static constexpr std::string_view name = "sort";
  int axis = 0;
  bool descending = false;
  Expr count;
  /// A promise that each line consists of sorted runs of this length.
  int64_t run = 1;

  static constexpr std::tuple attributes{
      Attribute{"axis", &Sort::axis}, Attribute{"descending", &Sort::descending},
      Attribute{"count", &Sort::count}, Attribute{"run", &Sort::run}};
  TensorType infer(const Types& operands) const;
};

/// Combines updates, in their order, into the rows that they name. Operands: the data [G, N, C],
/// the rows [G, U] and the updates [G, U, C]. A row out of range is ignored. The rows must not
/// decrease, so that each result can look up its own updates and nothing needs atomics.
struct Scatter {
  static constexpr std::string_view name = "scatter";
  /// As `combine`, makes each update take the place of what is there.
  static constexpr ScalarFunction replace = ScalarFunction::select;
  ScalarFunction combine = replace;

  static constexpr std::tuple attributes{Attribute{"combine", &Scatter::combine}};
  TensorType infer(const Types& operands) const;
};

/// Greedy non-maximum suppression of P independent problems. Operands: scores [P, N], boxes
/// [S, N, 4] as two opposite corners, and the fields of scalar::SuppressionRule [P, 3]. Each P / S
/// neighbouring problems share their boxes. The result [P, limit] holds the positions of the chosen
/// boxes, best first, and then -1.
struct Suppress {
  static constexpr std::string_view name = "suppress";
  Expr limit;
  /// Gives their decayed scores instead, and then zeros.
  bool gives_scores = false;

  static constexpr std::tuple attributes{Attribute{"limit", &Suppress::limit},
                                         Attribute{"gives_scores", &Suppress::gives_scores}};
  TensorType infer(const Types& operands) const;
};

/// Defines `symbol`, for the nodes after it, as its integer operand clamped to between 0 and
/// `bound`. That is also its result. It lives as long as its symbol is in use.
struct Extent {
  static constexpr std::string_view name = "extent";
  static constexpr int64_t unbounded = -1;
  std::string symbol;
  Expr bound = unbounded;

  static constexpr std::tuple attributes{Attribute{"symbol", &Extent::symbol},
                                         Attribute{"bound", &Extent::bound}};
  TensorType infer(const Types& operands) const;
  /// The symbol's value, given the operand's.
  Expr clamped(const Expr& value) const;
};

/// A nested graph sees only its own inputs, so it can be rewritten and planned by itself.
using Subgraph = std::shared_ptr<const Graph>;

/// Operands: a truth value, then the inputs of whichever branch it chooses.
struct If {
  static constexpr std::string_view name = "if";
  Subgraph then_branch;
  Subgraph else_branch;

  static constexpr std::tuple attributes{Attribute{"then", &If::then_branch},
                                         Attribute{"else", &If::else_branch}};
  Types infer(const Types& operands) const;
};

/// Replaces the state, which starts as the operands, by `body` of it while `condition` holds.
struct Loop {
  static constexpr std::string_view name = "loop";
  Subgraph condition;
  Subgraph body;

  static constexpr std::tuple attributes{Attribute{"condition", &Loop::condition},
                                         Attribute{"body", &Loop::body}};
  Types infer(const Types& operands) const;
};

/// Operands: an array, a position along its first axis, and the slice to put there. A position out
/// of range changes nothing. It is how a loop collects its results.
struct Update {
  static constexpr std::string_view name = "update";

  static constexpr std::tuple<> attributes{};
  static TensorType infer(const Types& operands);
};

class PluginInstance;
using PluginHandle = std::shared_ptr<const PluginInstance>;

/// A user's own code. Its tensors are dense and row-major, so nothing is fused into it.
struct Plugin {
  static constexpr std::string_view name = "plugin";
  PluginHandle instance;
  /// Set once sizes are padded to bounds: the results' types. Each tensor then has its real
  /// elements at its start, and one more operand lists the real extents of the others.
  Types rooms;

  static constexpr std::tuple attributes{Attribute{"instance", &Plugin::instance},
                                         Attribute{"rooms", &Plugin::rooms}};
  Types infer(const Types& operands) const;
};

using Op = std::variant<Input, Constant, Dims, Iota, View, Elementwise, Cast, Concat, Gather, Conv,
                        MatMul, Pool, Reduce, Normalize, Scan, Sort, Scatter, Suppress, Extent, If,
                        Loop, Update, Plugin>;

std::string_view name_of(const Op& op);

/// The types of an op's results. Throws Error if the operands provably do not fit it.
Types infer(const Op& op, const Types& operands);

/// Calls `visit(name, value)` for each attribute of an op or of a struct such as Window.
template <typename Owner, typename Visit>
void for_each_attribute(Owner& owner, const Visit& visit) {
  std::apply(
      [&](const auto&... attribute) { (visit(attribute.name, owner.*attribute.member), ...); },
      Owner::attributes);
}

template <typename T>
concept HasAttributes = requires { T::attributes; };

/// Checks an axis as a model gives it, where negative ones count from the end.
int normalize_axis(int64_t axis, int rank);

std::string to_string(const TensorType& type);

}  // namespace tenon

template <>
struct fmt::formatter<tenon::TensorType> : tenon::PlainFormatter {
  auto format(const tenon::TensorType& type, fmt::format_context& context) const {
    return write(tenon::to_string(type), context);
  }
};
