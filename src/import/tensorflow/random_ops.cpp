// TensorFlow's random tensors, as dropout leaves them in a training branch. An engine keeps no
// state, so each is one draw from the right distribution, the same on every run.
#include <cmath>
#include <numbers>
#include <random>

#include "import/importers.h"

namespace tenon {
namespace {

using F = ScalarFunction;

constexpr double prime = 0x1p31 - 1;

std::mt19937 keys_of(const Builder& builder, const NodeReader& node) {
  const std::string text =
      fmt::format("{} {} {}", builder.sources(), node.attribute_or<int64_t>("seed", 0),
                  node.attribute_or<int64_t>("seed2", 0));
  std::seed_seq seeds(text.begin(), text.end());
  return std::mt19937(seeds);
}

/// Multiples of 2 to the -`bits`, from 0 up to but without 1.
Formula uniform(Builder& builder, const Shape& shape, int bits, std::mt19937& keys) {
  Formula state(builder, builder.add(Iota{{shape, {row_major_offset(shape)}}}));
  // Fifth powers permute the residues of this prime, and a few keyed rounds of them mix well.
  for (int round = 0; round < 3; ++round) {
    const Formula base = (state + static_cast<double>(keys())).call(F::rem, prime);
    const Formula square = (base * base).call(F::rem, prime);
    state = ((square * square).call(F::rem, prime) * base).call(F::rem, prime);
  }
  const double levels = std::exp2(bits);
  return Formula(builder, cast(builder, state.call(F::rem, levels), DataType::f32)) / levels;
}

Value import_uniform(Builder& builder, const NodeReader& node) {
  const auto type = node.attribute<DataType>("dtype");
  // No more bits than the type has, or rounding could reach 1.
  const int narrow_bits = type == DataType::f16 ? 10 : 7;
  const int bits = size_of(type) > 2 ? 23 : narrow_bits;
  std::mt19937 keys = keys_of(builder, node);
  return cast(builder, uniform(builder, node.sizes(0), bits, keys), type);
}

/// By the method of Box and Muller.
Value import_normal(Builder& builder, const NodeReader& node) {
  std::mt19937 keys = keys_of(builder, node);
  const Formula tail = uniform(builder, node.sizes(0), 23, keys);
  const Formula turn = uniform(builder, node.sizes(0), 23, keys);
  const Formula radius = (tail.call(F::neg).call(F::log1p) * -2.0).call(F::sqrt);
  return cast(builder, radius * (turn * (2 * std::numbers::pi)).call(F::cos),
              node.attribute<DataType>("dtype"));
}

}  // namespace

ImporterTable tensorflow_random_importers() {
  return {
      {"RandomStandardNormal", import_normal},
      {"RandomUniform", import_uniform},
  };
}

}  // namespace tenon
