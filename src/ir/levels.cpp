#include "ir/levels.h"

namespace tenon {
namespace {

/// Lowering asks of every node, so the search is short.
constexpr int max_depth = 6;

bool holds_levels(const Node& node, int depth) {
  const auto is_level = [](double value) { return scalar::level(value) == value; };
  const auto holds = [&](Value operand) { return holds_levels(*operand.node, depth + 1); };
  if (node.results.size() != 1 || node.type().element != DataType::f32 || depth > max_depth) {
    return false;
  }
  if (const auto* const op = node.as<Elementwise>()) {
    // A mask hides the padding of a size that is known only at run time.
    const auto is_zero = [](Value value) {
      const Value source = value.produced_by<View>() != nullptr ? value.operand(0) : value;
      const auto* const constant = source.produced_by<Constant>();
      return constant != nullptr && constant->value.size() == 1 &&
             constant->value.values<float>().front() == 0;
    };
    return makes_levels(node) || (op->function == ScalarFunction::select &&
                                  is_zero(node.operands[2]) && holds(node.operands[1]));
  }
  if (const auto* const view = node.as<View>()) {
    return is_level(view->fill) && holds(node.operands[0]);
  }
  return node.as<Concat>() != nullptr && std::ranges::all_of(node.operands, holds);
}

}  // namespace

bool makes_levels(const Node& node) {
  const auto* const op = node.as<Elementwise>();
  return op != nullptr && op->function == ScalarFunction::level;
}

bool holds_levels(const Node& node) { return holds_levels(node, 0); }

bool multiplies_levels(const Node& node) {
  if ((node.as<Conv>() == nullptr && node.as<MatMul>() == nullptr) ||
      !holds_levels(*node.operands[0].node)) {
    return false;
  }
  const auto* const weights = node.operands[1].produced_by<Constant>();
  const auto fits = [](float weight) {
    return weight >= INT8_MIN && weight <= INT8_MAX &&
           weight == static_cast<float>(static_cast<int>(weight));
  };
  return weights != nullptr && std::ranges::all_of(weights->value.values<float>(), fits);
}

}  // namespace tenon
