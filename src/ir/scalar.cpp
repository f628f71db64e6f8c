#include "ir/scalar.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/scalar_math.h"

namespace tenon {
namespace {

constexpr std::array signatures{
#define TENON_SIGNATURE(name, arity, domain, predicate) \
  ScalarSignature{#name, arity, ScalarDomain::domain, predicate},
    TENON_SCALAR_FUNCTIONS(TENON_SIGNATURE)
#undef TENON_SIGNATURE
};

template <auto function, typename Result, typename... Operands, std::size_t... number>
void apply(Result (* /*signature*/)(Operands...), std::index_sequence<number...> /*numbers*/,
           const void* const* operands, void* result, int64_t count) {
  for (int64_t element = 0; element < count; ++element) {
    static_cast<Result*>(result)[element] =
        function(static_cast<const Operands*>(operands[number])[element]...);
  }
}

template <auto function, int arity>
void loop(const void* const* operands, void* result, int64_t count) {
  apply<function>(function, std::make_index_sequence<arity>{}, operands, result, count);
}

template <typename T>
ScalarLoop loop_for(ScalarFunction function) {
  switch (function) {
#define TENON_LOOP(name, arity, domain, predicate)                     \
  case ScalarFunction::name:                                           \
    if constexpr (contains(ScalarDomain::domain, data_type_of<T>())) { \
      return loop<&scalar::name<T>, arity>;                            \
    }                                                                  \
    break;
    TENON_SCALAR_FUNCTIONS(TENON_LOOP)
#undef TENON_LOOP
  }
  fail_invariant("the function accepts its operands' type");
}

/// The highest value of a type if `sign` is 1, the lowest if it is -1.
double extreme(DataType type, int sign) {
  return with_element_type(type, [&]<typename T>(T) -> double {
    if constexpr (std::is_integral_v<T> && sizeof(T) < sizeof(int64_t)) {
      return sign > 0 ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
    } else {
      // Converting an infinity to a 64-bit integer saturates.
      return sign * std::numeric_limits<double>::infinity();
    }
  });
}

}  // namespace

const ScalarSignature& signature_of(ScalarFunction function) {
  return signatures.at(std::to_underlying(function));
}

std::optional<ScalarFunction> scalar_function_named(std::string_view name) {
  const auto* const found = std::ranges::find(signatures, name, &ScalarSignature::name);
  if (found == signatures.end()) {
    return std::nullopt;
  }
  return static_cast<ScalarFunction>(found - signatures.begin());
}

bool is_costly(ScalarFunction function) {
  const bool rounds = function == ScalarFunction::floor || function == ScalarFunction::ceil ||
                      function == ScalarFunction::round || function == ScalarFunction::level;
  return function == ScalarFunction::pow ||
         (signature_of(function).domain == ScalarDomain::real && !rounds);
}

double identity_of(ScalarFunction combine, DataType type) {
  switch (combine) {
    case ScalarFunction::add:
    case ScalarFunction::logical_or:
      return 0;
    case ScalarFunction::mul:
    case ScalarFunction::logical_and:
      return 1;
    case ScalarFunction::min:
      return extreme(type, 1);
    case ScalarFunction::max:
      return extreme(type, -1);
    default:
      throw error("cannot reduce with {}", name_of(combine));
  }
}

ScalarLoop scalar_loop(ScalarFunction function, DataType type) {
  return with_element_type(type, [&]<typename T>(T) -> ScalarLoop {
    if constexpr (std::is_arithmetic_v<T>) {
      return loop_for<T>(function);
    } else {
      fail_invariant("arithmetic is done in a compute type");
    }
  });
}

}  // namespace tenon
