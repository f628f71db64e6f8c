#include "compose/random.h"

#include <cmath>
#include <numbers>
#include <random>

namespace tenon {
namespace {

using F = ScalarFunction;

constexpr double prime = 0x1p31 - 1;

std::mt19937 keys_of(const Builder& builder, std::string_view seed) {
  const std::string text = fmt::format("{} {}", builder.sources(), seed);
  std::seed_seq seeds(text.begin(), text.end());
  return std::mt19937(seeds);
}

Formula uniform(Builder& builder, const Shape& shape, int bits, std::mt19937& keys) {
  Formula state(builder, builder.add(Iota{{shape, {row_major_offset(shape)}}}));
  // Fifth powers permute the residues of this prime, and a few keyed rounds of them mix well.
  for (int round = 0; round < 3; ++round) {
    const Formula base = (state + static_cast<double>(keys())).call(F::rem, prime);
    const Formula square = (base * base).call(F::rem, prime);
    state = ((square * square).call(F::rem, prime) * base).call(F::rem, prime);
  }
  const double levels = std::exp2(bits);
  return state.call(F::rem, levels).as(DataType::f32) / levels;
}

}  // namespace

Formula uniform_noise(Builder& builder, const Shape& shape, int bits, std::string_view seed) {
  std::mt19937 keys = keys_of(builder, seed);
  return uniform(builder, shape, bits, keys);
}

// By the method of Box and Muller.
Formula normal_noise(Builder& builder, const Shape& shape, std::string_view seed) {
  std::mt19937 keys = keys_of(builder, seed);
  const Formula tail = uniform(builder, shape, 23, keys);
  const Formula turn = uniform(builder, shape, 23, keys);
  const Formula radius = (tail.call(F::neg).call(F::log1p) * -2.0).call(F::sqrt);
  return radius * (turn * (2 * std::numbers::pi)).call(F::cos);
}

}  // namespace tenon
