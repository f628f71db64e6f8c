// The table of scalar functions. Each name is also a function template in base/scalar_math.h.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/element.h"

// X(name, operand count, operand types, whether the result is a truth value)
#define TENON_SCALAR_FUNCTIONS(X)  \
  X(add, 2, number, false)         \
  X(sub, 2, number, false)         \
  X(mul, 2, number, false)         \
  X(div, 2, number, false)         \
  X(rem, 2, number, false)         \
  X(floor_div, 2, number, false)   \
  X(floor_mod, 2, number, false)   \
  X(pow, 2, number, false)         \
  X(min, 2, number, false)         \
  X(max, 2, number, false)         \
  X(neg, 1, number, false)         \
  X(abs, 1, number, false)         \
  X(exp, 1, real, false)           \
  X(expm1, 1, real, false)         \
  X(log, 1, real, false)           \
  X(log1p, 1, real, false)         \
  X(sqrt, 1, real, false)          \
  X(rsqrt, 1, real, false)         \
  X(sigmoid, 1, real, false)       \
  X(tanh, 1, real, false)          \
  X(erf, 1, real, false)           \
  X(erfc, 1, real, false)          \
  X(sin, 1, real, false)           \
  X(cos, 1, real, false)           \
  X(tan, 1, real, false)           \
  X(asin, 1, real, false)          \
  X(acos, 1, real, false)          \
  X(atan, 1, real, false)          \
  X(sinh, 1, real, false)          \
  X(cosh, 1, real, false)          \
  X(asinh, 1, real, false)         \
  X(acosh, 1, real, false)         \
  X(atanh, 1, real, false)         \
  X(floor, 1, real, false)         \
  X(ceil, 1, real, false)          \
  X(round, 1, real, false)         \
  X(level, 1, real, false)         \
  X(atan2, 2, real, false)         \
  X(equal, 2, any, true)           \
  X(not_equal, 2, any, true)       \
  X(less, 2, number, true)         \
  X(less_equal, 2, number, true)   \
  X(logical_not, 1, logical, true) \
  X(logical_and, 2, logical, true) \
  X(logical_or, 2, logical, true)  \
  X(select, 3, any, false)

namespace tenon {

enum class ScalarFunction : std::uint8_t {
#define TENON_ENUMERATOR(name, arity, domain, predicate) name,
  TENON_SCALAR_FUNCTIONS(TENON_ENUMERATOR)
#undef TENON_ENUMERATOR
};

enum class ScalarDomain : std::uint8_t { real, number, logical, any };

constexpr bool contains(ScalarDomain domain, DataType type) {
  switch (domain) {
    case ScalarDomain::real:
      return is_real(type);
    case ScalarDomain::number:
      return type != DataType::boolean;
    case ScalarDomain::logical:
      return type == DataType::boolean;
    default:
      return true;
  }
}

/// All operands have one type, except that the first of `select` is a truth value.
struct ScalarSignature {
  std::string_view name;
  int arity;
  ScalarDomain domain;
  bool is_predicate;
};

const ScalarSignature& signature_of(ScalarFunction function);
inline std::string_view name_of(ScalarFunction function) { return signature_of(function).name; }
std::optional<ScalarFunction> scalar_function_named(std::string_view name);

/// Whether a function takes many times as long as an addition.
bool is_costly(ScalarFunction function);

/// The value that leaves others unchanged under a function that reductions may combine with.
/// For integers, min and max give the type's extremes. Throws for other functions.
double identity_of(ScalarFunction combine, DataType type);

/// Applies a function to `count` contiguous elements of each operand. `type` is a compute type.
using ScalarLoop = void (*)(const void* const* operands, void* result, int64_t count);
ScalarLoop scalar_loop(ScalarFunction function, DataType type);

}  // namespace tenon
