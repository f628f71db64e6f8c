// UFF's ops that name a function, and TensorFlow's for each.
#pragma once

#include <array>
#include <string_view>

namespace tenon {

struct UffFunction {
  std::string_view op;
  std::string_view function;
  std::string_view tensorflow_op;
};

/// Reading takes the first row that fits.
constexpr auto uff_functions = std::to_array<UffFunction>({
    {"Activation", "elu", "Elu"},
    {"Activation", "relu", "Relu"},
    {"Activation", "relu6", "Relu6"},
    {"Activation", "selu", "Selu"},
    {"Activation", "sigmoid", "Sigmoid"},
    {"Activation", "softplus", "Softplus"},
    {"Activation", "softsign", "Softsign"},
    {"Activation", "tanh", "Tanh"},
    {"Binary", "add", "Add"},
    {"Binary", "add", "AddV2"},
    {"Binary", "div", "Div"},
    {"Binary", "div", "RealDiv"},
    {"Binary", "max", "Maximum"},
    {"Binary", "min", "Minimum"},
    {"Binary", "mul", "Mul"},
    {"Binary", "pow", "Pow"},
    {"Binary", "sub", "Sub"},
    {"Pool", "avg", "AvgPool"},
    {"Pool", "max", "MaxPool"},
    {"Reduce", "max", "Max"},
    {"Reduce", "mean", "Mean"},
    {"Reduce", "min", "Min"},
    {"Reduce", "prod", "Prod"},
    {"Reduce", "sum", "Sum"},
    {"Unary", "abs", "Abs"},
    {"Unary", "acos", "Acos"},
    {"Unary", "acosh", "Acosh"},
    {"Unary", "asin", "Asin"},
    {"Unary", "asinh", "Asinh"},
    {"Unary", "atan", "Atan"},
    {"Unary", "atanh", "Atanh"},
    {"Unary", "ceil", "Ceil"},
    {"Unary", "cos", "Cos"},
    {"Unary", "cosh", "Cosh"},
    {"Unary", "exp", "Exp"},
    {"Unary", "floor", "Floor"},
    {"Unary", "log", "Log"},
    {"Unary", "neg", "Neg"},
    {"Unary", "rsqrt", "Rsqrt"},
    {"Unary", "sin", "Sin"},
    {"Unary", "sinh", "Sinh"},
    {"Unary", "sqrt", "Sqrt"},
    {"Unary", "square", "Square"},
    {"Unary", "tan", "Tan"},
});

}  // namespace tenon
