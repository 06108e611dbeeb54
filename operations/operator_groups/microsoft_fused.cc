// The fused com.microsoft operators that ONNX Runtime's optimiser emits. Each is decomposed into
// primitives, and the engine applies its own fusion.
#include "operations/lowering.h"
#include "operations/neural/activation.h"
#include "operations/neural/quantization.h"
#include "operations/neural/windows.h"
#include "operations/operator_groups/matrices.h"

namespace oi::ops {
namespace {

using enum ElementType;

Value ApplyActivation(Node& node, const Value& x, std::span<const float> alphas,
                      std::span<const float> betas) {
  const std::string name = node.String("activation", "");
  return name.empty() ? x : Activation(name, alphas, betas)(x);
}

Value FusedGemm(Node& node) {
  const Value y = Gemm(node);
  return ApplyActivation(
      node, y, node.Floats("activation_alpha"),
      node.Floats(node.HasAttribute("activation_gamma") ? "activation_gamma" : "activation_beta"));
}

Value FusedMatMul(Node& node) {
  const auto read_operand = [&](size_t input, const char* batch_attribute,
                                const char* transpose_attribute) {
    Value x = node.Input(input);
    if (node.Flag(batch_attribute)) x = MoveAxis(x, 0, -2);
    return node.Flag(transpose_attribute) && x.rank() > 1 ? MoveAxis(x, -1, -2) : x;
  };
  const Value a = read_operand(0, "transBatchA", "transA");
  return MatMul(a, read_operand(1, "transBatchB", "transB")) * node.Float("alpha", 1);
}

Value FusedConv(Node& node) {
  const Value y = Conv(node);
  const std::span<const float> parameters = node.Floats("activation_params");
  return ApplyActivation(node, AddBias(y, node.OptionalInput(3)), parameters,
                         parameters.subspan(parameters.empty() ? 0 : 1));
}

Value NhwcMaxPool(Node& node) {
  const Value x = MoveAxis(node.Input(0), -1, 1);
  const Windows windows = ReadPoolingWindows(node, x);
  const Axes kernel = GetLastAxes(windows.size());
  return MoveAxis(Squeeze(Max(UnfoldForMax(x, windows), kernel), kernel), 1, -1);
}

// Returns input `index`, which must have one element for each index along the last axis of `x`.
const Value& ReadPerFeatureInput(Node& node, size_t index, const Value& x) {
  return node.Input(index).ExpectShape({x.size(-1)}, absl::StrCat("input ", index));
}

// Adds the optional per-feature input `index` to `x`.
Value AddOptionalBias(Node& node, const Value& x, size_t index) {
  return node.HasInput(index) ? x + ReadPerFeatureInput(node, index, x) : x;
}

Value BiasGelu(Node& node) {
  return Gelu(node.Input(0) + ReadPerFeatureInput(node, 1, node.Input(0)));
}

Value GemmFastGelu(Node& node) {
  return TanhGelu(AddOptionalBias(node, MatMul(node.Input(0), node.Input(1)), 2));
}

Value QuickGelu(Node& node) {
  const Value& x = node.Input(0);
  return x * Sigmoid(x * node.Float("alpha", 1.702));
}

// Returns input 0, plus the optional bias in input `bias_input`, plus the residual in input 1.
Value AddBiasAndResidual(Node& node, size_t bias_input) {
  return AddBias(AddOptionalBias(node, node.Input(0), bias_input), node.Input(1));
}

DatumList SkipLayerNormalization(Node& node) {
  const Value sum = AddBiasAndResidual(node, 4);
  const auto [value, mean, inverse_std_dev] = Standardize(sum, -1, node.Float("epsilon", 1e-12));
  return {AddOptionalBias(node, value * ReadPerFeatureInput(node, 2, sum), 3),
          Convert(mean, kFloat), Convert(inverse_std_dev, kFloat), sum};
}

DatumList SkipSimplifiedLayerNormalization(Node& node) {
  const Value sum = AddBiasAndResidual(node, 3);
  const Value inverse_rms = InverseRms(sum, -1, node.Float("epsilon", 1e-12));
  const Value float_inverse_rms = Convert(inverse_rms, kFloat);
  return {sum * inverse_rms * ReadPerFeatureInput(node, 2, sum),
          Broadcast(float_inverse_rms.MakeScalar(0), inverse_rms.shape()), float_inverse_rms, sum};
}

// EmbedLayerNormalization and QEmbedLayerNormalization. Inputs 2 to 6 are the word, position and
// segment embeddings, gamma and beta. If they are `quantized`, their scales start at input 8 and
// their zero points at input 13.
DatumList LowerEmbedLayerNormalization(Node& node, bool quantized) {
  node.Ignore({"mask_index_type"});
  const auto dequantize = [&](size_t input, const Value& data) {
    if (!quantized) return data;
    return Dequantize(ExpectPerTensor({data, node.Input(input + 6), node.Input(input + 11)}));
  };
  const auto lookup_embedding = [&](size_t table, const Value& indices) {
    return dequantize(table,
                      LookupRows(node.Input(table).ExpectRank(2, "an embedding table"), indices));
  };
  const Value& ids = node.Input(0).ExpectRank(2, "input_ids");
  const Value word_embeddings = lookup_embedding(2, ids);
  Value sum = AddBias(
      word_embeddings,
      lookup_embedding(3, !quantized && node.HasInput(8) ? node.Input(8) : IotaAlongAxis(ids, 1)));
  if (node.HasInput(1) || node.HasInput(4)) sum = AddBias(sum, lookup_embedding(4, node.Input(1)));
  const Value z = Standardize(sum, -1, node.Float("epsilon", 1e-12)).value;
  const Value scaled = z * dequantize(5, ReadPerFeatureInput(node, 5, z));

  const Value mask = node.OptionalInput(7).value_or(Broadcast(ids.MakeScalar(0), ids.shape()));
  const Value token_counts =
      Sum((mask.ExpectShape(ids.shape(), "the mask") == 1).WithType(kInt32), 1);
  return {scaled + dequantize(6, ReadPerFeatureInput(node, 6, z)), Squeeze(token_counts, 1), sum};
}

// The scikit-learn converter emits CDist for nearest neighbours and Gaussian processes.
Value CDist(Node& node) {
  const Value& a = node.Input(0).ExpectRank(2, "A");
  const Value& b = node.Input(1).ExpectRank(2, "B");
  b.ExpectShape({b.size(0), a.size(1)}, "B");
  const Value squared_distances = Squeeze(Sum(Square(Unsqueeze(a, 1) - b), 2), 2);
  return node.Choice("metric", {"sqeuclidean", "euclidean"}) == "euclidean"
             ? Sqrt(squared_distances)
             : squared_distances;
}

constexpr Operator kMicrosoftFusedOperators[] = {
    {"BiasGelu", 1, BiasGelu},
    {"CDist", 1, CDist},
    {"EmbedLayerNormalization", 1,
     [](Node& node) { return LowerEmbedLayerNormalization(node, /*quantized=*/false); }},
    {"FastGelu", 1, [](Node& node) { return TanhGelu(AddOptionalBias(node, node.Input(0), 1)); }},
    {"FusedConv", 1, FusedConv},
    {"FusedGemm", 1, FusedGemm},
    {"FusedMatMul", 1, FusedMatMul},
    {"Gelu", 1, [](Node& node) { return Gelu(node.Input(0)); }},
    {"GemmFastGelu", 1, GemmFastGelu},
    {"NhwcMaxPool", 1, NhwcMaxPool},
    {"QEmbedLayerNormalization", 1,
     [](Node& node) { return LowerEmbedLayerNormalization(node, /*quantized=*/true); }},
    {"QuickGelu", 1, QuickGelu},
    {"SkipLayerNormalization", 1, SkipLayerNormalization},
    {"SkipSimplifiedLayerNormalization", 1, SkipSimplifiedLayerNormalization},
    {"TransposeMatMul", 1, FusedMatMul},
};

}  // namespace

OperatorList GetMicrosoftFusedOperators() { return kMicrosoftFusedOperators; }

}  // namespace oi::ops
