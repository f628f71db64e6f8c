// The scalar functions in ONNX's ops.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <numbers>

#include "export/onnx_writer.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// The op that means the same for this type, if there is one.
std::optional<std::string> op_for(F function, DataType type) {
  switch (function) {
    case F::logical_not:
      return "Not";
    case F::logical_and:
      return "And";
    case F::logical_or:
      return "Or";
    case F::less_equal:
      return "LessOrEqual";
    case F::div:
      return is_real(type) ? std::optional("Div") : std::nullopt;
    case F::rem:
    case F::floor_div:
    case F::floor_mod:
    case F::not_equal:
    case F::rsqrt:
    case F::erfc:
    case F::expm1:
    case F::log1p:
    case F::atan2:
      return std::nullopt;
    case F::level:
      fail_invariant("only a build makes levels");
    default:
      std::string name(name_of(function));
      name.front() = static_cast<char>(std::toupper(name.front()));
      return name;
  }
}

/// Writes the functions that are no single op.
class Composer {
 public:
  Composer(OnnxWriter& writer, const OnnxTensors& operands)
      : writer_(writer), x_(operands.front()), y_(operands.back()) {}

  OnnxTensor write(F function) {
    switch (function) {
      case F::not_equal:
        return op("Not", {writer_.test("Equal", {x_, y_})});
      case F::rsqrt:
        return op("Reciprocal", {op("Sqrt", {x_})});
      case F::erfc:
        return op("Sub", {number(1), op("Erf", {x_})});
      case F::expm1:
        // Neither factor cancels near zero.
        return op("Mul", {op("Tanh", {op("Mul", {x_, number(0.5)})}),
                          op("Add", {op("Exp", {x_}), number(1)})});
      case F::log1p:
        return log1p();
      case F::atan2:
        return atan2();
      default:
        return is_real(x_.type) ? divide_reals(function) : divide_integers(function);
    }
  }

 private:
  OnnxTensor op(const std::string& name, const OnnxTensors& inputs) {
    return writer_.add(name, inputs);
  }
  OnnxTensor number(double value) { return writer_.scalar(x_.type, value); }
  OnnxTensor is_negative(const OnnxTensor& value) {
    return writer_.test("Less", {value, number(0)});
  }
  OnnxTensor equals(const OnnxTensor& value, double other) {
    return writer_.test("Equal", {value, number(other)});
  }

  /// The quotient makes up for the rounding of the sum.
  OnnxTensor log1p() {
    const OnnxTensor sum = op("Add", {x_, number(1)});
    const OnnxTensor corrected =
        op("Mul", {op("Log", {sum}), op("Div", {x_, op("Sub", {sum, number(1)})})});
    return writer_.where(op("Or", {equals(sum, 1), equals(sum, HUGE_VAL)}), x_, corrected);
  }

  OnnxTensor atan2() {
    // The reciprocal shows the sign of a zero too.
    const auto has_minus = [&](const OnnxTensor& value) {
      return op("Or", {is_negative(value), is_negative(op("Reciprocal", {value}))});
    };
    const auto signed_like = [&](const OnnxTensor& value, double size) {
      return writer_.where(has_minus(value), number(-size), number(size));
    };
    const OnnxTensor is_diagonal = writer_.test("Equal", {op("Abs", {x_}), op("Abs", {y_})});
    const OnnxTensor slope = writer_.where(
        is_diagonal, op("Mul", {op("Sign", {x_}), op("Sign", {y_})}), op("Div", {x_, y_}));
    const OnnxTensor angle = op("Atan", {slope});
    return writer_.where(has_minus(y_), op("Add", {angle, signed_like(x_, std::numbers::pi)}),
                         angle);
  }

  OnnxTensor divide_reals(F function) {
    if (function == F::floor_div) {
      return op("Floor", {op("Div", {x_, y_})});
    }
    OnnxTensor remainder = writer_.add("Mod", {x_, y_}, {{"fmod", 1}});
    if (function == F::rem) {
      return remainder;
    }
    const OnnxTensor differs = op("And", {op("Not", {equals(remainder, 0)}),
                                          op("Xor", {is_negative(remainder), is_negative(y_)})});
    return writer_.where(differs, op("Add", {remainder, y_}), remainder);
  }

  /// A runtime may trap on a divisor of zero, where the quotient is to be zero.
  OnnxTensor divide_integers(F function) {
    const Tensor* const known = writer_.known(y_);
    const bool may_be_zero =
        known == nullptr || std::ranges::contains(known->to_vector<double>(), 0);
    const OnnxTensor divisor = may_be_zero ? writer_.where(equals(y_, 0), number(1), y_) : y_;
    const bool floors = function == F::floor_div || function == F::floor_mod;
    OnnxTensor quotient =
        op("Div", {floors ? op("Sub", {x_, op("Mod", {x_, divisor})}) : x_, divisor});
    if (may_be_zero) {
      quotient = writer_.where(equals(y_, 0), number(0), quotient);
    }
    return function == F::div || function == F::floor_div
               ? quotient
               : op("Sub", {x_, op("Mul", {quotient, y_})});
  }

  OnnxWriter& writer_;
  OnnxTensor x_;
  OnnxTensor y_;
};

bool is_zero(const OnnxWriter& writer, const OnnxTensor& tensor) {
  const Tensor* const known = writer.known(tensor);
  return known != nullptr && known->shape().empty() && known->to_vector<double>().front() == 0;
}

}  // namespace

OnnxTensor write_function(OnnxWriter& writer, ScalarFunction function,
                          const OnnxTensors& operands) {
  if (function == F::select) {
    return writer.where(operands[0], operands[1], operands[2]);
  }
  const DataType type = operands.front().type;
  const std::optional<std::string> op = op_for(function, type);
  const bool needs_sign = type == DataType::u64 && (function == F::pow || function == F::neg);
  const DataType number = needs_sign ? DataType::i64 : type;
  const DataType wide =
      type == DataType::boolean ? type : carrier_type(op ? number : compute_type(type));
  OnnxTensors widened;
  for (const OnnxTensor& operand : operands) {
    widened.push_back(writer.cast(operand, wide));
  }
  if (!op) {
    const OnnxTensor result = Composer(writer, widened).write(function);
    return function == F::not_equal ? result : writer.cast(result, type);
  }
  if (signature_of(function).is_predicate) {
    return writer.test(*op, widened);
  }
  // Runtimes fuse a Relu into the layer before it.
  const bool is_relu = function == F::max && is_real(type) && is_zero(writer, operands[1]);
  return writer.cast(is_relu ? writer.add("Relu", {widened[0]}) : writer.add(*op, widened), type);
}

}  // namespace tenon
