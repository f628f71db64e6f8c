#pragma once

#include "engine/inputs.h"
#include "ir/builder.h"
#include "tenon/network.h"

namespace tenon {

struct Network::State {
  Graph graph;
  Builder builder{graph};
  std::vector<Value> values;
  std::string name;

  Value operator[](const Operand& operand) const {
    if (operand.owner_ != this) {
      throw error("an operand belongs to another network");
    }
    return values[operand.number_];
  }

  std::vector<Value> operator[](const std::vector<Operand>& operands) const {
    std::vector<Value> found;
    found.reserve(operands.size());
    for (const Operand& operand : operands) {
      found.push_back((*this)[operand]);
    }
    return found;
  }

  /// Runs `make(builder, state)` on behalf of a node that is named after its kind, unless the user
  /// has.
  template <typename Make>
  Operand add(std::string_view kind, const Make& make) {
    builder.set_sources({name.empty() ? fmt::format("{}_{}", kind, values.size()) : name});
    const Value value =
        located(describe(builder.sources()), [&]() -> Value { return make(builder, *this); });
    Operand operand;
    operand.owner_ = this;
    operand.number_ = values.size();
    operand.shape_ = info_of("", value.type()).shape;
    operand.type_ = value.element();
    values.push_back(value);
    return operand;
  }
};

}  // namespace tenon
