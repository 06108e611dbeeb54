// The com.microsoft operators that ONNX Runtime's quantiser emits.
#include <array>

#include "base/math.h"
#include "operations/lowering.h"
#include "operations/neural/quantization.h"
#include "operations/neural/windows.h"
#include "operations/operator_expansion.h"

namespace oi::ops {
namespace {

using enum ElementType;

// 8-bit matrix multiplication.

Value DynamicQuantizeMatMul(Node& node) {
  const QuantizedValue a = QuantizeDynamically(node.Input(0));
  return AddBias(ScaledMatMul(a, ReadQuantizedInput(node, 1)), node.OptionalInput(4));
}

// A fusion of MatMulInteger, Cast and Mul, so each scale broadcasts against the result: a vector
// scale applies to the result's columns, regardless of the operand that it belongs to.
Value MatMulIntegerToFloat(Node& node) {
  const Value accumulators =
      IntegerMatMul({.data = node.Input(0), .zero_point = node.OptionalInput(4)},
                    {.data = node.Input(1), .zero_point = node.OptionalInput(5)});
  const Value scale = ExpectFloating(node.Input(2)) * node.Input(3);
  return AddBias(Convert(accumulators, scale.type()) * Broadcast(scale, accumulators.shape()),
                 node.OptionalInput(6));
}

Value QGemm(Node& node) {
  const auto read_operand = [&](size_t first, const char* transpose_attribute) {
    QuantizedValue x = ReadQuantizedInput(node, first);
    x.data.ExpectRank(2, "A or B");
    if (node.Flag(transpose_attribute)) x.data = MoveAxis(x.data, 0, 1);
    return x;
  };
  const QuantizedValue a = read_operand(0, "transA");
  const QuantizedValue b = read_operand(3, "transB");
  Value accumulators = IntegerMatMul(a, b).WithType(kDouble);
  if (node.HasInput(6))
    accumulators = AddBias(accumulators, Convert(node.Input(6).ExpectType(kInt32, "C"), kDouble));
  const Value scale = ComputeMatMulScale(a, b) * node.Float("alpha", 1);
  return node.HasInput(7) ? Requantize(node, accumulators, scale, 7)
                          : Convert(accumulators, kFloat) * scale;
}

// Operators that dequantise, compute and requantise.

Value DequantizeInput(Node& node, size_t first = 0) {
  return Dequantize(ExpectPerTensor(ReadQuantizedInput(node, first)));
}

// Quantises `y` with the scale and zero point in inputs `first` and `first + 1`. Without a zero
// point, the result has the type of input `type_input`.
Value QuantizeOutput(Node& node, const Value& y, size_t first = 3, size_t type_input = 0) {
  const QuantizedValue output =
      ExpectPerTensor({y, node.Input(first), node.OptionalInput(first + 1)});
  const ElementType type = output.zero_point.value_or(node.Input(type_input)).type();
  return Quantize(y, output.scale, output.zero_point, type);
}

Value LowerQLinearBinary(Node& node, Value (*combine)(ValueOrScalar, ValueOrScalar)) {
  const Value a = DequantizeInput(node);
  return QuantizeOutput(node, combine(a, DequantizeInput(node, 3)), 6);
}

Value QLinearLeakyRelu(Node& node) {
  return QuantizeOutput(node,
                        ExpandOperator("LeakyRelu", {DequantizeInput(node)},
                                       {MakeFloatAttribute("alpha", node.Float("alpha", 0.01))}));
}

// ONNX Runtime's kernel quantises a probability p as p * floor(1 / scale). The usual scale 1 / 255
// rounds up in float, so the multiplier is 254.
Value QLinearSoftmax(Node& node) {
  const Value x = DequantizeInput(node);
  const int axis = node.Axis("axis", x, -1);
  const Value probabilities =
      Softmax(x, MakeAxisRange(axis, node.Int("opset") < 13 ? x.rank() : axis + 1));
  const Value scaled = probabilities * Floor(1 / ReshapeToScalar(node.Input(3), "a scale"));
  const Value zero_point = ReshapeToScalar(node.Input(4), "a zero point");
  return Quantize(scaled, scaled.MakeScalar(1), zero_point, zero_point.type());
}

// Calls `compute` on `x` with the channels on axis 1, transposing if the node sets channels_last.
template <typename Compute>
Value ComputeChannelsFirst(Node& node, const Value& x, Compute compute) {
  return node.Flag("channels_last") ? MoveAxis(compute(MoveAxis(x, -1, 1)), 1, -1) : compute(x);
}

Value QLinearAveragePool(Node& node) {
  return QuantizeOutput(node,
                        ComputeChannelsFirst(node, DequantizeInput(node), [&](const Value& x) {
                          return ComputeAveragePool(node, x, /*counts_overhang=*/true);
                        }));
}

Value QLinearGlobalAveragePool(Node& node) {
  return QuantizeOutput(node, ComputeChannelsFirst(node, DequantizeInput(node), [](const Value& x) {
                          return ExpandOperator("GlobalAveragePool", {x});
                        }));
}

Value MicrosoftQLinearConv(Node& node) {
  return ComputeChannelsFirst(node, node.Input(0),
                              [&](const Value& x) { return QLinearConv(node, x); });
}

Value QLinearConcat(Node& node) {
  std::vector<Value> parts;
  for (size_t first = 2; first < node.input_count(); first += 3)
    parts.push_back(DequantizeInput(node, first));
  return QuantizeOutput(node, Concat(parts, node.Int("axis")), 0, 2);
}

Value QLinearWhere(Node& node) {
  const Value then = DequantizeInput(node, 1);
  return QuantizeOutput(node, Where(node.Input(0), then, DequantizeInput(node, 4)), 7, 1);
}

// Block-quantised low-bit weights, with one scale for each block.

int64_t ReadPositiveSize(Node& node, const char* name, std::optional<int64_t> default_value = {}) {
  const int64_t size = node.Int(name, default_value);
  if (size < 1) ThrowInvalidInput("attribute \"{}\" must be positive, got {}", name, size);
  return CountCells({size});
}

// Returns the zero points as [row_count, count]. If they are bit-packed, each row is byte-aligned.
Value UnpackZeroPoints(const Value& zero_points, int64_t bits, int64_t row_count, int64_t count) {
  const Value unpacked = Reshape(zero_points, {row_count, zero_points.size() / row_count});
  return zero_points.type() == kUint8 ? Slice(UnpackBits(unpacked, bits), 1, 0, count) : unpacked;
}

Value MatMulNBits(Node& node) {
  node.Ignore({"accuracy_level"});  // It only permits lower accuracy.
  if (node.Flag("weight_prepacked"))
    ThrowUnsupported("weights prepacked for a GPU (weight_prepacked) are not supported");

  const int64_t k = ReadPositiveSize(node, "K");
  const int64_t n = ReadPositiveSize(node, "N");
  const int64_t block_size = ReadPositiveSize(node, "block_size");
  const int64_t bits = node.Int("bits", 4);
  const int64_t block_count = CeilDiv(k, block_size);
  const Value& a = node.Input(0);
  const Value data = Reshape(UnpackBits(node.Input(1), bits), {n, block_count, block_size});
  // Aligns a per-block parameter with the weights. If present, g_idx maps each k index to a block.
  const auto align_parameter = [&](const Value& parameter) {
    const Value table = Reshape(parameter, {n, block_count});
    if (!node.HasInput(4)) return Unsqueeze(table, 2);
    const Value& g_idx = node.Input(4).ExpectRank(1, "g_idx");
    const Value rows = Pad(Slice(g_idx, 0, 0, k), 0, 0, block_count * block_size - k, 0);
    return Reshape(MoveAxis(LookupRows(MoveAxis(table, 0, 1), rows), 0, 1), data.shape());
  };
  const Value scales = align_parameter(node.Input(2));
  const Value zero_points =
      node.HasInput(3) ? align_parameter(UnpackZeroPoints(node.Input(3), bits, n, block_count))
                       : data.MakeScalar(1 << (bits - 1));
  const auto dequantize = [&] {
    if (zero_points.type() != kUint8)
      return MergeAxes((Convert(data, zero_points.type()) - zero_points) * scales, 1, 3);
    const auto to_matrix = [](const Value& x) { return x.rank() == 3 ? MergeAxes(x, 1, 3) : x; };
    const std::optional<Value> lazy =
        node.HasInput(4)
            ? std::nullopt
            : TryDequantizeWeights({to_matrix(data), to_matrix(scales), to_matrix(zero_points)},
                                   BlockShape{1, block_size});
    return lazy ? *lazy : to_matrix(Dequantize({data, scales, zero_points}));
  };
  const Value weights = Slice(dequantize(), 1, 0, k);
  return AddBias(MatMul(a, MoveAxis(weights, 0, 1)), node.OptionalInput(5));
}

// The values of the 16 bit patterns in bitsandbytes' FP4 and NF4 formats.
constexpr std::array<std::array<double, 16>, 2> kFourBitValues = {{
    {0, 1 / 192.0, 2 / 3.0, 1, 1 / 3.0, 1 / 2.0, 1 / 6.0, 1 / 4.0,  //
     -0.0, -1 / 192.0, -2 / 3.0, -1, -1 / 3.0, -1 / 2.0, -1 / 6.0, -1 / 4.0},
    {-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
     -0.18477343022823334, -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725,
     0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
     0.7229568362236023, 1},
}};

Value MatMulBnb4(Node& node) {
  node.Ignore({"training_mode"});
  const Shape shape = {ReadPositiveSize(node, "N"), ReadPositiveSize(node, "K")};
  const int64_t quant_type = node.Int("quant_type");
  if (quant_type != 0 && quant_type != 1)
    ThrowInvalidInput("attribute \"quant_type\" must be 0 or 1, got {}", quant_type);
  const Value& a = node.Input(0);
  std::vector<double> lookup_table;  // The high nibble of a byte comes first.
  for (const double high : kFourBitValues[quant_type]) {
    for (const double low : kFourBitValues[quant_type])
      lookup_table.insert(lookup_table.end(), {high, low});
  }
  const Value unpacked =
      ExpandBytes(Reshape(node.Input(1), {node.Input(1).size()}),
                  Array::FromValues(CellType::kFloat, {256, 2}, lookup_table), kFloat);
  const Value numbers = Convert(Slice(unpacked, 0, 0, CountCells(shape)), a.type());
  const Value scales =
      AlignParameter(node.Input(2), numbers, 0, ReadPositiveSize(node, "block_size"));
  const Value weights = Reshape(numbers * scales, shape);
  return MatMul(a, node.Flag("transB", true) ? MoveAxis(weights, 0, 1) : weights);
}

// Dequantises only the gathered rows, so the table stays in its compact quantised form.
Value GatherBlockQuantized(Node& node) {
  const int64_t bits = node.Int("bits", 4);
  QuantizedValue table{node.Input(0), node.Input(2), node.OptionalInput(3)};
  if (table.data.type() == kUint8) {
    table.data = UnpackBits(table.data, bits);
    table.zero_point = table.zero_point
                           ? Slice(UnpackBits(*table.zero_point, bits), -1, 0, table.scale.size(-1))
                           : table.data.MakeScalar(1 << (bits - 1));
  }
  const int gather_axis = node.Axis("gather_axis", table.data, 0);
  const int quantize_axis = node.Axis("quantize_axis", table.data, 1);
  const int64_t axis_size = table.data.size(quantize_axis);
  const int64_t block_size = node.Int("block_size", 128) == 0
                                 ? std::max<int64_t>(axis_size, 1)
                                 : ReadPositiveSize(node, "block_size", 128);
  if (IsFloating(table.data.type()) && table.scale.rank() == table.data.rank()) {
    SizeList scale_shape = table.data.shape();
    scale_shape[quantize_axis] = table.scale.size(quantize_axis);
    table.scale = Broadcast(table.scale, scale_shape);
  }
  const Value& indices = node.Input(1);
  const Value data = Take(table.data, indices, gather_axis);
  const auto gather_parameter = [&](const Value& x) {
    if (x.size() == 1) return Reshape(x, {});
    if (gather_axis == quantize_axis)
      return Take(AlignParameter(x, table.data, quantize_axis, block_size), indices, gather_axis);
    const int result_axis =
        quantize_axis < gather_axis ? quantize_axis : quantize_axis + indices.rank() - 1;
    return AlignParameter(Take(x, indices, gather_axis), data, result_axis, block_size);
  };
  QuantizedValue rows{data, gather_parameter(table.scale)};
  if (table.zero_point) rows.zero_point = gather_parameter(*table.zero_point);
  return Dequantize(rows);
}

constexpr Operator kMicrosoftQuantizationOperators[] = {
    {"DequantizeLinear", 1, DequantizeLinear},
    {"DynamicQuantizeMatMul", 1, DynamicQuantizeMatMul},
    {"GatherBlockQuantized", 1, GatherBlockQuantized},
    {"MatMulBnb4", 1, MatMulBnb4},
    {"MatMulIntegerToFloat", 1, MatMulIntegerToFloat},
    {"MatMulNBits", 1, MatMulNBits},
    {"QGemm", 1, QGemm},
    {"QLinearAdd", 1, [](Node& node) { return LowerQLinearBinary(node, operator+); }},
    {"QLinearAveragePool", 1, QLinearAveragePool},
    {"QLinearConcat", 1, QLinearConcat},
    {"QLinearConv", 1, MicrosoftQLinearConv},
    {"QLinearGlobalAveragePool", 1, QLinearGlobalAveragePool},
    {"QLinearLeakyRelu", 1, QLinearLeakyRelu},
    {"QLinearMul", 1, [](Node& node) { return LowerQLinearBinary(node, operator*); }},
    {"QLinearSigmoid", 1,
     [](Node& node) { return QuantizeOutput(node, Sigmoid(DequantizeInput(node))); }},
    {"QLinearSoftmax", 1, QLinearSoftmax},
    {"QLinearWhere", 1, QLinearWhere},
    {"QuantizeLinear", 1, QuantizeLinear},
};

}  // namespace

OperatorList GetMicrosoftQuantizationOperators() { return kMicrosoftQuantizationOperators; }

}  // namespace oi::ops
