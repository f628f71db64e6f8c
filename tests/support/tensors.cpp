#include "support/tensors.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace tenon::testing {

Tensor random_tensor(DataType type, const Extents& shape, std::uint32_t seed) {
  std::mt19937 bits(seed);
  std::vector<double> values(product(shape));
  std::ranges::generate(values, [&] {
    const double fraction = std::ldexp(static_cast<double>(bits()), -32);
    return is_real(type) ? 2 * fraction - 1 : std::floor(fraction * (is_integer(type) ? 8 : 2));
  });
  return Tensor::from(shape, values).cast(type);
}

std::vector<Tensor> random_inputs(const Graph& graph, std::uint32_t seed) {
  std::vector<Tensor> tensors;
  for (const Value input : graph.inputs()) {
    tensors.push_back(random_tensor(input.element(), to_extents(input.shape()), seed++));
  }
  return tensors;
}

::testing::AssertionResult is_close(const Tensor& found, const Tensor& expected, double tolerance) {
  if (found.type() != expected.type() || found.shape() != expected.shape()) {
    return ::testing::AssertionFailure()
           << fmt::format("found {}{}, expected {}{}", found.type(), found.shape(), expected.type(),
                          expected.shape());
  }
  const auto values = found.to_vector<double>();
  const auto wanted = expected.to_vector<double>();
  double largest = 0;
  for (const double value : wanted) {
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  }
  const double allowed = is_real(expected.type()) ? tolerance * largest : 0;
  for (std::size_t at = 0; at < values.size(); ++at) {
    const bool both_nan = std::isnan(values[at]) && std::isnan(wanted[at]);
    if (!both_nan && values[at] != wanted[at] && !(std::abs(values[at] - wanted[at]) <= allowed)) {
      return ::testing::AssertionFailure()
             << fmt::format("element {} of {} is {}, not {} (within {})", at, found.shape(),
                            values[at], wanted[at], allowed);
    }
  }
  return ::testing::AssertionSuccess();
}

void expect_all_close(const std::vector<Tensor>& found, const std::vector<Tensor>& expected) {
  const auto with_unit = [](const Tensor& tensor) {
    std::vector<float> values = tensor.to_vector<float>();
    values.push_back(1);
    return Tensor::from({count_of(values)}, values);
  };
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t output = 0; output < found.size(); ++output) {
    EXPECT_EQ(found[output].shape(), expected[output].shape());
    EXPECT_TRUE(is_close(with_unit(found[output]), with_unit(expected[output]), 2e-5))
        << "output " << output;
  }
}

}  // namespace tenon::testing
