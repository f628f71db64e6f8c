// ONNX's Fourier transforms, their windows, and noise.
#include <cmath>
#include <numbers>

#include "compose/random.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"
#include "import/onnx/common.h"

namespace tenon {
namespace {

using F = ScalarFunction;

constexpr double full_turn = 2 * std::numbers::pi;
/// A transform is a product with a matrix, which grows with the square of its length.
constexpr int64_t max_transform_length = 4096;

/// The cosine of `step` / `steps` of a turn, with its zeros exact.
double cosine(int64_t step, int64_t steps) {
  const bool is_zero = 4 * step % steps == 0 && 4 * step / steps % 2 != 0;
  return is_zero ? 0 : std::cos(full_turn * static_cast<double>(step) / static_cast<double>(steps));
}

struct Transform {
  int64_t length;
  bool is_inverse;
  /// Whether the spectrum lacks the half that a real signal's mirrors.
  bool is_onesided;
};

/// Transforms signals [..., samples, 1 or 2], which are first cut or padded to the length.
Value transformed(Builder& builder, Value signals, const Transform& transform) {
  const auto [length, is_inverse, is_onesided] = transform;
  const Expr& given_parts = signals.shape().back();
  if (length < 1 || length > max_transform_length || (given_parts != 1 && given_parts != 2)) {
    throw error("cannot transform {} with the length {}; the range is 1 to {}", signals, length,
                max_transform_length);
  }
  const bool gives_reals = is_inverse && is_onesided;
  const int64_t inputs = gives_reals ? length / 2 + 1 : length;
  const int64_t outputs = is_onesided && !is_inverse ? length / 2 + 1 : length;
  const Extents shape{inputs, given_parts.constant(), outputs, gives_reals ? 1 : 2};
  // In quarters of a step, since an imaginary part lies a quarter of a turn away.
  std::vector<double> cosines(4 * length);
  for (int64_t step = 0; step < 4 * length; ++step) {
    cosines[step] = cosine(step, 4 * length) / static_cast<double>(is_inverse ? length : 1);
  }
  std::vector<double> matrix;
  matrix.reserve(product(shape));
  for_each_position(shape, [&](const Extents& at) {
    const int64_t step = (is_inverse ? 4 : -4) * at[0] * at[2] + (at[1] - at[3]) * length;
    const bool is_mirrored = gives_reals && 2 * at[0] % length != 0;
    matrix.push_back(cosines[floor_mod(step, 4 * length)] * (is_mirrored ? 2 : 1));
  });
  const int axis = signals.rank() - 2;
  Shape missing(signals.rank());
  missing[axis] = inputs - signals.shape()[axis];
  const Value rows =
      flatten_from(builder, pad(builder, signals, Shape(signals.rank()), missing), axis);
  const Tensor weights =
      Tensor::from({shape[0] * shape[1], shape[2] * shape[3]}, matrix).cast(signals.element());
  Shape result(signals.shape().begin(), signals.shape().end() - 2);
  result.insert(result.end(), {shape[2], shape[3]});
  return reshape(builder, matmul(builder, rows, builder.constant(weights)), result);
}

int64_t known_length(const Expr& length) {
  if (!length.is_constant()) {
    throw error("the length of a transform, {}, must be known when the engine is built", length);
  }
  return length.constant();
}

Value import_dft(Builder& builder, const NodeReader& node) {
  const Value input = node.input(0);
  const int64_t given_axis = node.has_input(2)
                                 ? node.integer(2)
                                 : node.attribute_or<int64_t>("axis", node.opset() < 20 ? 1 : -2);
  const int axis = normalize_axis(normalize_axis(given_axis, input.rank()), input.rank() - 1);
  Transform transform{.is_inverse = node.flag("inverse"), .is_onesided = node.flag("onesided")};
  const Expr& samples = input.shape()[axis];
  const Expr implied = transform.is_inverse && transform.is_onesided ? 2 * samples - 2 : samples;
  transform.length = node.has_input(1) ? node.integer(1) : known_length(implied);
  return move_axis(builder, transformed(builder, move_axis(builder, input, axis, -2), transform),
                   -2, axis);
}

Value import_stft(Builder& builder, const NodeReader& node) {
  // PyTorch leaves out the last axis of a real signal.
  const Value signal =
      node.input(0).rank() == 2 ? unsqueeze(builder, node.input(0), {2}) : node.input(0);
  const int64_t hop = node.integer(1);
  if (signal.rank() != 3 || hop < 1) {
    throw error("cannot take frames of {} that lie {} apart", signal, hop);
  }
  const Shape& shape = signal.shape();
  const int64_t length =
      node.has_input(3)
          ? node.integer(3)
          : known_length(node.has_input(2) ? element_count(node.input(2).shape()) : shape[1]);
  builder.require_equal(min(shape[1] - length, 0), 0,
                        [&] { return error("{} is shorter than a frame of {}", signal, length); });
  IndexMap map{.shape{shape[0], (shape[1] - length) / hop + 1, length, shape[2]}};
  const std::vector<Expr> at = index_variables(map.shape);
  map.source = {at[0], at[1] * hop + at[2], at[3]};
  const Formula frames(builder, builder.view(signal, map));
  return transformed(
      builder, node.has_input(2) ? frames * along_axis(builder, node.input(2), frames, 2) : frames,
      {length, false, node.flag("onesided", true)});
}

/// A sum of cosines of the position, each with twice the frequency of the last.
Value cosine_window(Builder& builder, const NodeReader& node, const std::vector<double>& weights) {
  const Expr size = node.size(0);
  const Formula period(builder,
                       dimension_value(builder, node.flag("periodic", true) ? size : size - 1));
  const Formula angles = Formula(builder, positions_along(builder, {size}, 0)).as(DataType::f64) *
                         full_turn / period.as(DataType::f64);
  Formula window = angles.number(0);
  for (int harmonic = 0; harmonic < count_of(weights); ++harmonic) {
    window = window + (angles * harmonic).call(F::cos) * weights[harmonic];
  }
  return window.as(read_type(node, "output_datatype", DataType::f32));
}

Value import_hann(Builder& builder, const NodeReader& node) {
  return cosine_window(builder, node, {0.5, -0.5});
}

Value import_hamming(Builder& builder, const NodeReader& node) {
  const double usual = node.opset() < 29 ? 25.0 / 46 : 0.54;
  return cosine_window(builder, node,
                       {node.attribute_or("alpha", usual), -node.attribute_or("beta", 1 - usual)});
}

Value import_blackman(Builder& builder, const NodeReader& node) {
  return cosine_window(builder, node, {0.42, -0.5, 0.08});
}

/// Triangles whose corners are whole bins, evenly spaced on the mel scale.
Value import_mel_matrix(Builder& builder, const NodeReader& node) {
  const Expr bands = node.size(0);
  const Expr length = node.size(1);
  const auto real = [&](Value value) { return Formula(builder, value).as(DataType::f64); };
  const auto mel = [&](int number) { return (real(node.input(number)) / 700.0).call(F::log1p); };
  const Formula step = (mel(4) - mel(3)) / real(dimension_value(builder, bands + 2));
  const auto corner = [&](double offset) {
    const Formula place = (real(positions_along(builder, {bands}, 0)) + offset) * step + mel(3);
    const Formula hertz = place.call(F::expm1) * 700.0;
    return (hertz * (real(node.input(1)) + 1.0)).call(F::floor_div, real(node.input(2)));
  };
  const Formula bins = real(positions_along(builder, {length / 2 + 1, 1}, 0));
  const Formula peak = corner(1);
  const Formula foot = where(bins < peak, corner(0), corner(2));
  const Formula slope =
      where(foot.call(F::equal, peak), bins.number(0), relu((bins - foot) / (peak - foot)));
  return where(bins.call(F::equal, peak), bins.number(1), slope)
      .as(read_type(node, "output_datatype", DataType::f32));
}

Formula read_noise(Builder& builder, const NodeReader& node, const Shape& shape, DataType type) {
  const Formula noise =
      normal_noise(builder, shape, fmt::to_string(node.attribute_or("seed", 0.0)));
  return (noise * node.attribute_or("scale", 1.0) + node.attribute_or("mean", 0.0))
      .as(read_type(node, "dtype", type));
}

Formula import_noise(Builder& builder, const NodeReader& node) {
  return read_noise(builder, node, to_shape(node.attribute<Extents>("shape")), DataType::f32);
}

Formula import_noise_like(Builder& builder, const NodeReader& node) {
  return read_noise(builder, node, node[0].shape(), node[0].element());
}

}  // namespace

ImporterTable onnx_signal_importers() {
  return {
      {"BlackmanWindow", import_blackman},     {"DFT", import_dft},
      {"HammingWindow", import_hamming},       {"HannWindow", import_hann},
      {"MelWeightMatrix", import_mel_matrix},  {"RandomNormal", import_noise},
      {"RandomNormalLike", import_noise_like}, {"STFT", import_stft},
  };
}

}  // namespace tenon
