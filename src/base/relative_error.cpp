#include "base/relative_error.h"

#include <cmath>
#include <numeric>

#include "base/element.h"

namespace tenon {
namespace {

double share_that_differs(const Tensor& found, const Tensor& right) {
  const auto ours = found.to_vector<int64_t>();
  const auto theirs = right.to_vector<int64_t>();
  const double different = std::transform_reduce(ours.begin(), ours.end(), theirs.begin(), 0.0,
                                                 std::plus{}, std::not_equal_to{});
  return different == 0 ? 0 : different / static_cast<double>(right.size());
}

}  // namespace

double relative_error(const Tensor& found, const Tensor& right) {
  if (found.shape() != right.shape()) {
    return HUGE_VAL;
  }
  if (!is_real(found.type()) && !is_real(right.type())) {
    return share_that_differs(found, right);
  }
  const auto ours = found.to_vector<double>();
  const auto theirs = right.to_vector<double>();
  // The squares of doubles would overflow a double.
  long double squared_error = 0;
  long double squared_size = 0;
  for (std::size_t at = 0; at < ours.size(); ++at) {
    const long double one = ours[at];
    const long double other = theirs[at];
    if (std::isfinite(one) && std::isfinite(other)) {
      squared_error += (one - other) * (one - other);
      squared_size += other * other;
    } else if (one != other && !(std::isnan(one) && std::isnan(other))) {
      return HUGE_VAL;
    }
  }
  return squared_error == 0 ? 0 : static_cast<double>(std::sqrt(squared_error / squared_size));
}

}  // namespace tenon
