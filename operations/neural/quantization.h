// Linear quantisation: the real value is (quantized - zero_point) * scale.
#pragma once

#include <cstdint>
#include <optional>

#include "operations/intermediate_operation.h"
#include "operations/neural/quantized_weights.h"

namespace oi::ops {

// `scale` and `zero_point` broadcast against `data`.
struct QuantizedValue {
  Value data;
  Value scale;
  std::optional<Value> zero_point;
};

// Reads three consecutive inputs from index `first`: the data, the scale and the zero point.
QuantizedValue ReadQuantizedInput(Node& node, size_t first);

// Reshapes the scale and the zero point to scalars. Throws if either has more than one element.
QuantizedValue ExpectPerTensor(QuantizedValue x);

// Returns data - zero_point as int32. A constant result has int8 cells if its range fits.
Value SubtractZeroPoint(const Value& data, const std::optional<Value>& zero_point);

// The result has the type of the scale.
Value Dequantize(const QuantizedValue& x);

// Dequantize() for a constant matrix that stays in its quantised form; see TryDequantizeLazily().
std::optional<Value> TryDequantizeWeights(const QuantizedValue& x,
                                          std::optional<BlockShape> block = std::nullopt);

// Returns the values of `type` that are nearest to x / scale + zero_point.
Value Quantize(const Value& x, const Value& scale, const std::optional<Value>& zero_point,
               ElementType type, bool saturate = true);

// Quantises to uint8, with a scale and a zero point computed from the range of `x`.
QuantizedValue QuantizeDynamically(const Value& x);

// The exact matmul after subtracting the zero points. That of `a` may have one entry for each row.
Value IntegerMatMul(const QuantizedValue& a, const QuantizedValue& b);

// The scale of IntegerMatMul(a, b), and that matmul multiplied by its scale. Both are float.
Value ComputeMatMulScale(const QuantizedValue& a, const QuantizedValue& b);
Value ScaledMatMul(const QuantizedValue& a, const QuantizedValue& b);

// Quantises accumulators * scale with the scale and zero point in inputs `first` and `first + 1`.
// The two scales are combined before the multiplication, as in other runtimes.
Value Requantize(Node& node, const Value& accumulators, const Value& scale, size_t first);

// Reshapes a scale or zero point to broadcast against `x`. `parameter` has one entry, one entry for
// each index along `axis`, or, if `block_size` is positive, one for each block along `axis`.
Value AlignParameter(const Value& parameter, const Value& x, int64_t axis, int64_t block_size = 0);

// Along the last axis, replaces each of the constant `bytes` by its row of `lookup_table`, which
// has shape [256, n].
Value ExpandBytes(const Value& bytes, const Array& lookup_table, ElementType type);

// Splits each of the constant `bytes` into fields of `bits` bits along the last axis, lowest first.
Value UnpackBits(const Value& bytes, int64_t bits);

// The exact convolution after subtracting the zero points. `weights` may have one zero point for
// each output channel.
Value IntegerConv(Node& node, const QuantizedValue& x, const QuantizedValue& weights);

// Operators shared by ai.onnx and com.microsoft. `data` is input 0, with its channels on axis 1.
Value QLinearConv(Node& node, const Value& data);
Value QuantizeLinear(Node& node);
Value DequantizeLinear(Node& node);

}  // namespace oi::ops
