#include "base/element.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/scalar_math.h"

namespace tenon {
namespace {

constexpr std::array<std::string_view, 13> type_names{
    "f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "bool"};

constexpr int64_t max_tensor_elements = int64_t{1} << 34;

template <typename To, typename From>
To convert(From value) {
  if constexpr (!std::is_arithmetic_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (!std::is_arithmetic_v<To>) {
    return To(static_cast<float>(value));
  } else {
    return scalar::cast<To>(value);
  }
}

}  // namespace

std::string_view name_of(DataType type) { return type_names.at(std::to_underlying(type)); }

std::size_t size_of(DataType type) {
  return with_element_type(type, [](auto zero) { return sizeof(zero); });
}

std::optional<DataType> data_type_named(std::string_view name) {
  const auto* const found = std::ranges::find(type_names, name);
  if (found == type_names.end()) {
    return std::nullopt;
  }
  return static_cast<DataType>(found - type_names.begin());
}

void convert_elements(DataType from, const void* source, DataType to, void* target, int64_t count) {
  if (from == to && count > 0) {
    std::memmove(target, source, count * size_of(from));
    return;
  }
  with_element_type(from, [&]<typename From>(From) {
    with_element_type(to, [&]<typename To>(To) {
      const auto* const first = static_cast<const From*>(source);
      std::transform(first, first + count, static_cast<To*>(target),
                     [](From value) { return convert<To>(value); });
    });
  });
}

Tensor filled(DataType type, const Extents& shape, double value) {
  Tensor tensor(type, shape);
  with_element_type(type, [&]<typename T>(T) {
    std::fill_n(reinterpret_cast<T*>(tensor.data()), tensor.size(), convert<T>(value));
  });
  return tensor;
}

int64_t checked_element_count(const Extents& shape) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    throw error("the shape {} has a negative extent", shape);
  }
  const int64_t count = product(shape);
  if (count > max_tensor_elements) {
    throw error("a tensor of shape {} is too large: the limit is {} elements", shape,
                max_tensor_elements);
  }
  return count;
}

}  // namespace tenon
