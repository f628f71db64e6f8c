// What each scalar function means. The reference evaluator and the CPU back end include this file,
// and NVRTC compiles it into every CUDA kernel, so it uses nothing of the standard library but
// libm.
#pragma once

#ifndef __CUDACC_RTC__
#include <math.h>  // NOLINT(modernize-deprecated-headers): the global overloads, as CUDA has them
#endif

namespace tenon::scalar {

template <typename T>
inline constexpr bool is_real = static_cast<double>(static_cast<T>(0.5)) == 0.5;
template <typename T>
inline constexpr bool is_signed = static_cast<T>(-1) < static_cast<T>(0);
template <typename T>
inline constexpr bool is_bool = false;
template <>
inline constexpr bool is_bool<bool> = true;

/// Integer arithmetic wraps round, which only unsigned arithmetic promises.
template <typename T>
auto wrapping(T value) {
  if constexpr (is_real<T>) {
    return value;
  } else {
    return static_cast<unsigned long long>(value);
  }
}

/// Reals go to integers by truncation; NaN gives 0, and what no 64-bit integer holds saturates.
template <typename To, typename From>
To cast(From value) {
  if constexpr (is_real<From> && !is_real<To> && !is_bool<To>) {
    constexpr auto limit = static_cast<From>(0x1p63);
    constexpr unsigned long long all_ones = ~0ULL >> (64 - 8 * sizeof(To));
    constexpr unsigned long long highest = is_signed<To> ? all_ones >> 1 : all_ones;
    if (value >= -limit && value < limit) {
      return static_cast<To>(static_cast<long long>(value));
    }
    if (!is_signed<To> && value > 0 && value < 2 * limit) {
      return static_cast<To>(static_cast<unsigned long long>(value));
    }
    if (value > 0) {
      return static_cast<To>(highest);
    }
    return static_cast<To>(value < 0 ? ~highest : 0);
  } else {
    return static_cast<To>(value);
  }
}

// clang-format off
template <typename T> T exp(T x) { return ::exp(x); }
template <typename T> T expm1(T x) { return ::expm1(x); }
template <typename T> T log(T x) { return ::log(x); }
template <typename T> T log1p(T x) { return ::log1p(x); }
template <typename T> T sqrt(T x) { return ::sqrt(x); }
template <typename T> T rsqrt(T x) { return T{1} / ::sqrt(x); }
template <typename T> T sigmoid(T x) { return T{1} / (T{1} + ::exp(-x)); }
template <typename T> T tanh(T x) { return ::tanh(x); }
template <typename T> T erf(T x) { return ::erf(x); }
template <typename T> T erfc(T x) { return ::erfc(x); }
template <typename T> T sin(T x) { return ::sin(x); }
template <typename T> T cos(T x) { return ::cos(x); }
template <typename T> T tan(T x) { return ::tan(x); }
template <typename T> T asin(T x) { return ::asin(x); }
template <typename T> T acos(T x) { return ::acos(x); }
template <typename T> T atan(T x) { return ::atan(x); }
template <typename T> T sinh(T x) { return ::sinh(x); }
template <typename T> T cosh(T x) { return ::cosh(x); }
template <typename T> T asinh(T x) { return ::asinh(x); }
template <typename T> T acosh(T x) { return ::acosh(x); }
template <typename T> T atanh(T x) { return ::atanh(x); }
template <typename T> T floor(T x) { return ::floor(x); }
template <typename T> T ceil(T x) { return ::ceil(x); }
/// Ties go to the even neighbour.
template <typename T> T round(T x) { return ::rint(x); }
/// The nearest whole number from 0 to 255. NaN gives 0.
template <typename T> T level(T x) { return x > 0 ? ::rint(x < 255 ? x : T{255}) : T{0}; }
template <typename T> T atan2(T y, T x) { return ::atan2(y, x); }

template <typename T> T neg(T x) { return static_cast<T>(-wrapping(x)); }
template <typename T> T add(T a, T b) { return static_cast<T>(wrapping(a) + wrapping(b)); }
template <typename T> T sub(T a, T b) { return static_cast<T>(wrapping(a) - wrapping(b)); }
template <typename T> T mul(T a, T b) { return static_cast<T>(wrapping(a) * wrapping(b)); }
// NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself
/// NaN wins, so that it is never hidden.
template <typename T> T min(T a, T b) { return a < b || a != a ? a : b; }
template <typename T> T max(T a, T b) { return a > b || a != a ? a : b; }
// NOLINTEND(misc-redundant-expression)

template <typename T> bool equal(T a, T b) { return a == b; }
template <typename T> bool not_equal(T a, T b) { return a != b; }
template <typename T> bool less(T a, T b) { return a < b; }
template <typename T> bool less_equal(T a, T b) { return a <= b; }

template <typename T> T logical_not(T x) { return !x; }
template <typename T> T logical_and(T a, T b) { return a && b; }
template <typename T> T logical_or(T a, T b) { return a || b; }
template <typename T> T select(bool condition, T a, T b) { return condition ? a : b; }
// clang-format on

template <typename T>
T abs(T x) {
  if constexpr (is_real<T>) {
    return ::fabs(x);
  } else {
    return less(x, T{0}) ? neg(x) : x;
  }
}

/// Integer division truncates and never traps: dividing by zero gives zero.
template <typename T>
T div(T a, T b) {
  if constexpr (!is_real<T>) {
    if (b == 0 || (is_signed<T> && b == static_cast<T>(-1))) {
      return mul(a, b);
    }
  }
  return static_cast<T>(a / b);
}

/// The remainder with the sign of the dividend.
template <typename T>
T rem(T a, T b) {
  if constexpr (is_real<T>) {
    return ::fmod(a, b);
  } else {
    return sub(a, mul(div(a, b), b));
  }
}

/// The remainder with the sign of the divisor.
template <typename T>
T floor_mod(T a, T b) {
  const T remainder = rem(a, b);
  return remainder != 0 && less(remainder, T{0}) != less(b, T{0}) ? add(remainder, b) : remainder;
}

template <typename T>
T floor_div(T a, T b) {
  if constexpr (is_real<T>) {
    return ::floor(a / b);
  } else {
    return floor_mod(a, b) == rem(a, b) ? div(a, b) : sub(div(a, b), T{1});
  }
}

template <typename T>
T pow(T base, T exponent) {
  if constexpr (is_real<T>) {
    return ::pow(base, exponent);
  } else {
    T power = 1;
    T square = base;
    for (auto rest = wrapping(abs(exponent)); rest != 0; rest /= 2) {
      power = rest % 2 == 1 ? mul(power, square) : power;
      square = mul(square, square);
    }
    return less(exponent, T{0}) ? div(T{1}, power) : power;
  }
}

enum class NormalizeKind : unsigned char {
  softmax,
  log_softmax,
  /// (x - mean) / sqrt(variance + epsilon)
  standardize,
};

/// What an element adds to its line's total, once the line's mean or maximum is subtracted.
template <typename T>
T normalization_term(NormalizeKind kind, T centred) {
  return kind == NormalizeKind::standardize ? centred * centred : exp(centred);
}

template <typename T>
T normalized(NormalizeKind kind, T centred, T total, T count, T epsilon) {
  if (kind == NormalizeKind::standardize) {
    return centred * rsqrt(total / count + epsilon);
  }
  return kind == NormalizeKind::softmax ? exp(centred) * (T{1} / total) : centred - log(total);
}

}  // namespace tenon::scalar
