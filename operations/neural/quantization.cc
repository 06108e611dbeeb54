#include "operations/neural/quantization.h"

#include <algorithm>
#include <array>

#include "base/math.h"
#include "expression/builder.h"
#include "operations/lowering.h"
#include "operations/neural/quantized_weights.h"
#include "operations/neural/windows.h"
#include "operations/values/elementwise.h"
#include "operations/values/padding.h"

namespace oi::ops {
namespace {

using enum ElementType;

// Float cells represent integers of up to 16 bits, and their differences, exactly.
bool IsSmallInteger(ElementType type) { return IsInteger(type) && GetElementInfo(type).bits <= 16; }

void ExpectMatchingZeroPoint(const Value& data, const std::optional<Value>& zero_point) {
  if (zero_point) zero_point->ExpectType(data.type(), "the zero point");
}

// Clamps the integral value `rounded` to the range of `type`. NaN becomes the lowest value, as in
// ONNX Runtime, so the range analysis proves small integers and later operators need no checks.
Value SaturateToType(const Value& rounded, ElementType type) {
  const Value low = rounded.MakeScalar(GetElementInfo(type).lowest);
  const Value lower_bounded = ApplyElementwise(ScalarOp::kMax, rounded.cell(), {low, rounded});
  return Minimum(lower_bounded, GetElementInfo(type).highest).WithType(type);
}

// Reshapes a vector parameter to a column, so that it has one entry for each row of a matrix.
Value AlignWithRows(const Value& parameter) {
  if (parameter.size() == 1) return Reshape(parameter, {});
  return parameter.rank() == 1 ? Unsqueeze(parameter, 1) : parameter;
}

Value AlignWithColumns(const Value& parameter) {
  return parameter.size() == 1 ? Reshape(parameter, {}) : parameter;
}

// Reads the inputs of QuantizeLinear or DequantizeLinear, with broadcastable scale and zero point.
QuantizedValue ReadAlignedInput(Node& node) {
  const int64_t axis = node.Int("axis", 1);
  const int64_t block_size = node.Int("block_size", 0);
  QuantizedValue x = ReadQuantizedInput(node, 0);
  x.scale = AlignParameter(x.scale, x.data, axis, block_size);
  if (x.zero_point) x.zero_point = AlignParameter(*x.zero_point, x.data, axis, block_size);
  return x;
}

}  // namespace

QuantizedValue ReadQuantizedInput(Node& node, size_t first) {
  return {node.Input(first), node.Input(first + 1), node.OptionalInput(first + 2)};
}

QuantizedValue ExpectPerTensor(QuantizedValue x) {
  x.scale = ReshapeToScalar(x.scale, "a scale");
  if (x.zero_point) x.zero_point = ReshapeToScalar(*x.zero_point, "a zero point");
  return x;
}

Value SubtractZeroPoint(const Value& data, const std::optional<Value>& zero_point) {
  if (!IsSmallInteger(data.type())) {
    ThrowInvalidInput("quantised values must be integers of at most 16 bits, got {}",
                      ToString(data.type()));
  }
  ExpectMatchingZeroPoint(data, zero_point);
  if (!zero_point) return data.WithType(kInt32);
  const Value zero = Broadcast(*zero_point, data.shape());
  const ValueRange range = InferRange(ScalarOp::kSub, std::array{data.range(), zero.range()});
  const bool fits_int8 =
      data.is_constant() && zero_point->is_constant() && range.IsWithin(-128, 127);
  const CellType cell = fits_int8 ? CellType::kInt8 : CellType::kFloat;
  const std::optional<Value> lazy = zero.MatchScalarConstant() == 0
                                        ? std::nullopt
                                        : TryDequantizeLazily(data, zero_point, std::nullopt, cell);
  return (lazy ? *lazy : ApplyElementwise(ScalarOp::kSub, cell, {data, zero})).WithType(kInt32);
}

std::optional<Value> TryDequantizeWeights(const QuantizedValue& x,
                                          std::optional<BlockShape> block) {
  if (!IsSmallInteger(x.data.type()) || !IsFloating(x.scale.type()) ||
      x.scale.cell() != CellType::kFloat ||
      (x.zero_point && x.zero_point->type() != x.data.type())) {
    return std::nullopt;
  }
  return TryDequantizeLazily(x.data, x.zero_point, x.scale, CellType::kFloat, block)
      .transform([&](const Value& weights) { return weights.WithType(x.scale.type()); });
}

Value Dequantize(const QuantizedValue& x) {
  const ElementType real_type = x.scale.type();
  if (!IsFloating(real_type))
    ThrowInvalidInput("a scale must have a floating-point type, got {}", ToString(real_type));
  ExpectMatchingZeroPoint(x.data, x.zero_point);
  if (const std::optional<Value> weights = TryDequantizeWeights(x)) return *weights;
  if (IsSmallInteger(x.data.type()))
    return SubtractZeroPoint(x.data, x.zero_point).WithType(real_type) * x.scale;
  if (x.data.type() != kInt32 && GetElementInfo(x.data.type()).bits > 8) {
    ThrowInvalidInput("cannot dequantise {}, which is not a quantised type",
                      ToString(x.data.type()));
  }
  const Value data = Convert(x.data, real_type);
  return (x.zero_point ? data - Convert(*x.zero_point, real_type) : data) * x.scale;
}

Value Quantize(const Value& x, const Value& scale, const std::optional<Value>& zero_point,
               ElementType type, bool saturate) {
  if (!IsSmallInteger(type) && !(IsFloating(type) && GetElementInfo(type).bits <= 8)) {
    ThrowInvalidInput("cannot quantise to {}, which is not a quantised type", ToString(type));
  }
  const Value scaled = Convert(x, kFloat) / Convert(scale, kFloat);
  const auto add_zero_point = [&](const Value& y) {
    return zero_point && zero_point->MatchScalarConstant() != 0 ? y + zero_point->WithType(kFloat)
                                                                : y;
  };
  if (IsFloating(type)) return Cast(add_zero_point(scaled), type, saturate);
  return SaturateToType(add_zero_point(Round(scaled)), type);
}

QuantizedValue QuantizeDynamically(const Value& input) {
  const Value x = Convert(ExpectFloating(input), kFloat);
  // Each document is scaled by its own range, so that its score does not depend on the others.
  const Value document = RemoveBatchFactors(x);
  const Value min_value = Min(document, GetAllAxes(x));
  const Value max_value = Max(document, GetAllAxes(x));
  const Value low = Minimum(Reshape(min_value, {}), 0);
  const Value high = Maximum(Reshape(max_value, {}), 0);
  const Value scale = Where(high == low, 1, (high - low) / 255);
  const Value zero_point = SaturateToType(Round(0 - low / scale), kUint8);
  return {Quantize(x, scale, zero_point, kUint8), scale, zero_point};
}

Value IntegerMatMul(const QuantizedValue& a, const QuantizedValue& b) {
  const auto subtract_zero_point = [](const QuantizedValue& x, Value (*align)(const Value&)) {
    return SubtractZeroPoint(x.data,
                             x.zero_point ? std::optional(align(*x.zero_point)) : std::nullopt);
  };
  const Value left = subtract_zero_point(a, AlignWithRows);
  return MatMul(left, subtract_zero_point(b, AlignWithColumns));
}

Value ComputeMatMulScale(const QuantizedValue& a, const QuantizedValue& b) {
  const Value rows = Convert(AlignWithRows(a.scale), kFloat);
  return rows * Convert(AlignWithColumns(b.scale), kFloat);
}

Value ScaledMatMul(const QuantizedValue& a, const QuantizedValue& b) {
  const Value accumulators = Convert(IntegerMatMul(a, b), kFloat);
  return accumulators * Broadcast(ComputeMatMulScale(a, b), accumulators.shape());
}

Value Requantize(Node& node, const Value& accumulators, const Value& scale, size_t first) {
  const Value multiplier =
      Convert(scale, kFloat) / Convert(AlignWithRows(node.Input(first)), kFloat);
  const Value scaled = Convert(accumulators, kFloat) * Broadcast(multiplier, accumulators.shape());
  const Value zero_point = AlignWithRows(node.Input(first + 1));
  return Quantize(scaled, scaled.MakeScalar(1), zero_point, zero_point.type());
}

Value AlignParameter(const Value& parameter, const Value& x, int64_t axis, int64_t block_size) {
  if (block_size < 0)
    ThrowInvalidInput("attribute \"block_size\" must not be negative, got {}", block_size);
  if (parameter.size() == 1) return Reshape(parameter, {});
  const int normalized_axis = x.NormalizeAxis(axis);
  const Size size = x.size(normalized_axis);
  if (block_size == 0) {
    return ReshapeAlongAxis(parameter.ExpectShape({size}, "a scale or zero point"), normalized_axis,
                            x.rank());
  }
  block_size = std::clamp<int64_t>(size, 1, block_size);
  SizeList block_shape = x.shape();
  block_shape[normalized_axis] = CeilDiv(size, block_size);
  return Slice(RepeatInterleave(parameter.ExpectShape(block_shape, "a scale or zero point"),
                                normalized_axis, block_size),
               normalized_axis, 0, size);
}

Value ExpandBytes(const Value& bytes, const Array& lookup_table, ElementType type) {
  bytes.ExpectType(kUint8, "packed data");
  const int64_t values_per_byte = lookup_table.shape()[1];
  Shape shape = bytes.shape().ToShape();
  shape[bytes.NormalizeAxis(-1)] *= values_per_byte;
  Graph& graph = bytes.context().graph();
  graph.limits().Check(&Limits::cells, CountCells(shape));
  graph.budget().Consume(bytes.size());
  const Array packed = bytes.KnownArray().Decode().ConvertTo(CellType::kFloat);
  const size_t row_bytes = values_per_byte * GetCellBytes(lookup_table.cell());
  const Array expanded = Array::Build(lookup_table.cell(), shape, [&](void* cells) {
    const auto* rows = static_cast<const char*>(lookup_table.data());
    auto* next = static_cast<char*>(cells);
    // An inexact integer constant may contain NaN; see conversion.h.
    for (const float byte : std::span(static_cast<const float*>(packed.data()), packed.size())) {
      next =
          std::copy_n(rows + (byte >= 0 && byte < 256 ? static_cast<size_t>(byte) : 0) * row_bytes,
                      row_bytes, next);
    }
  });
  return {bytes.context(), Constant(graph, expanded), type};
}

Value UnpackBits(const Value& bytes, int64_t bits) {
  if (bits == 8 && bytes.type() == kUint8) return bytes;
  if (bits != 2 && bits != 4 && bits != 8)
    ThrowUnsupported("a bit width of {} is not supported; use 2, 4 or 8", bits);
  if (const auto nibbles = bits == 4 ? TryUnpackNibblesLazily(bytes) : std::nullopt)
    return *nibbles;
  std::vector<double> data;
  for (unsigned byte = 0; byte < 256; ++byte) {
    for (int64_t shift = 0; shift < 8; shift += bits)
      data.push_back((byte >> shift) % (1U << bits));
  }
  return ExpandBytes(bytes, Array::FromValues(CellType::kInt8, {256, 8 / bits}, data), kUint8);
}

Value IntegerConv(Node& node, const QuantizedValue& x, const QuantizedValue& weights) {
  const auto subtract_zero_point = [](const QuantizedValue& operand, int64_t channel_axis) {
    const auto& [data, scale, zero_point] = operand;
    return SubtractZeroPoint(
        data,
        zero_point ? std::optional(AlignParameter(*zero_point, data, channel_axis)) : std::nullopt);
  };
  const Value input = subtract_zero_point(x, 1);
  return Convolve(node, input, subtract_zero_point(weights, 0));
}

Value QLinearConv(Node& node, const Value& data) {
  const QuantizedValue x = ExpectPerTensor({data, node.Input(1), node.Input(2)});
  const QuantizedValue weights = ReadQuantizedInput(node, 3);
  ReshapeToScalar(node.Input(6), "y_scale");
  ReshapeToScalar(node.Input(7), "y_zero_point");
  std::optional<Value> bias = node.OptionalInput(8);
  if (bias) bias = Convert(bias->ExpectType(kInt32, "the bias"), kDouble);
  const Value accumulators = AddChannelBias(IntegerConv(node, x, weights).WithType(kDouble), bias);
  return Requantize(node, accumulators, x.scale * AlignParameter(weights.scale, accumulators, 1),
                    6);
}

Value QuantizeLinear(Node& node) {
  QuantizedValue x = ReadAlignedInput(node);
  const ElementType type = node.Type("output_dtype", x.zero_point ? x.zero_point->type() : kUint8);
  ExpectMatchingZeroPoint(x.data.WithType(type), x.zero_point);
  const ElementType precision = node.Type("precision", x.scale.type());
  const bool saturate = node.Flag("saturate", true);
  if (precision != kFloat16 && precision != kBFloat16) {
    return Quantize(x.data, x.scale, x.zero_point, type, saturate);
  }
  // Rounding the quotient to `precision` affects the quantised values, so it uses Cast.
  const Value scaled = (Cast(x.data, precision) / Cast(x.scale, precision)).WithType(kFloat);
  return Quantize(Cast(scaled, precision), scaled.MakeScalar(1), x.zero_point, type, saturate);
}

Value DequantizeLinear(Node& node) {
  if (const int64_t block_size = node.Int("block_size", 0);
      block_size > 0 && node.Input(0).rank() == 2 && node.Input(1).rank() == 2) {
    QuantizedValue x = ReadQuantizedInput(node, 0);
    x.scale = Convert(x.scale, node.Type("output_dtype", x.scale.type()));
    const BlockShape block = x.data.NormalizeAxis(node.Int("axis", 1)) == 0
                                 ? BlockShape{block_size, 1}
                                 : BlockShape{1, block_size};
    if (const std::optional<Value> weights = TryDequantizeWeights(x, block)) return *weights;
  }
  QuantizedValue x = ReadAlignedInput(node);
  x.scale = Convert(x.scale, node.Type("output_dtype", x.scale.type()));
  return Dequantize(x);
}

}  // namespace oi::ops
