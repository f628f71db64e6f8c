// TensorFlow's random tensors, as dropout leaves them in a training branch.
#include "compose/random.h"
#include "import/importers.h"

namespace tenon {
namespace {

std::string read_seed(const NodeReader& node) {
  return fmt::format("{} {}", node.attribute_or<int64_t>("seed", 0),
                     node.attribute_or<int64_t>("seed2", 0));
}

Formula import_uniform(Builder& builder, const NodeReader& node) {
  const auto type = node.attribute<DataType>("dtype");
  // No more bits than the type has, or rounding could reach 1.
  const int narrow_bits = type == DataType::f16 ? 10 : 7;
  const int bits = size_of(type) > 2 ? 23 : narrow_bits;
  return uniform_noise(builder, node.sizes(0), bits, read_seed(node)).as(type);
}

Formula import_normal(Builder& builder, const NodeReader& node) {
  return normal_noise(builder, node.sizes(0), read_seed(node))
      .as(node.attribute<DataType>("dtype"));
}

}  // namespace

ImporterTable tensorflow_random_importers() {
  return {
      {"RandomStandardNormal", import_normal},
      {"RandomUniform", import_uniform},
  };
}

}  // namespace tenon
