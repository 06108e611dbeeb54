// Quantisation, and matrix multiplication and convolution of quantised values.
#include "operations/neural/quantization.h"

#include "operations/lowering.h"

namespace oi::ops {
namespace {

DatumList DynamicQuantizeLinear(Node& node) {
  const QuantizedValue y = QuantizeDynamically(node.Input(0));
  return {y.data, y.scale, *y.zero_point};
}

Value MatMulInteger(Node& node) {
  return IntegerMatMul({.data = node.Input(0), .zero_point = node.OptionalInput(2)},
                       {.data = node.Input(1), .zero_point = node.OptionalInput(3)});
}

Value QLinearMatMul(Node& node) {
  const QuantizedValue a = ReadQuantizedInput(node, 0);
  const QuantizedValue b = ReadQuantizedInput(node, 3);
  return Requantize(node, IntegerMatMul(a, b), ComputeMatMulScale(a, b), 6);
}

Value ConvInteger(Node& node) {
  return IntegerConv(node, {.data = node.Input(0), .zero_point = node.OptionalInput(2)},
                     {.data = node.Input(1), .zero_point = node.OptionalInput(3)});
}

constexpr Operator kQuantizationOperators[] = {
    {"ConvInteger", 10, ConvInteger},
    {"DequantizeLinear", 10, DequantizeLinear},
    {"DynamicQuantizeLinear", 11, DynamicQuantizeLinear},
    {"MatMulInteger", 10, MatMulInteger},
    {"QLinearConv", 10, [](Node& node) { return QLinearConv(node, node.Input(0)); }},
    {"QLinearMatMul", 10, QLinearMatMul},
    {"QuantizeLinear", 10, QuantizeLinear},
};

}  // namespace

OperatorList GetQuantizationOperators() { return kQuantizationOperators; }

}  // namespace oi::ops
