// The opsets in which ONNX changed each operator of ai.onnx and ai.onnx.ml. They only label a
// node's version in diagnostics and provenance; the operator table selects the lowering.
#include <algorithm>
#include <array>

#include "operations/operator_table.h"

namespace oi::ops {
namespace {

struct VersionHistory {
  std::string_view name;
  std::array<uint8_t, 10> versions;
};

// clang-format off
constexpr VersionHistory kVersionHistories[] = {
    {"Abs", {1, 6, 13}}, {"Acos", {7, 22}}, {"Acosh", {9, 22}}, {"Add", {1, 6, 7, 13, 14}},
    {"AffineGrid", {20}}, {"And", {1, 7}}, {"ArgMax", {1, 11, 12, 13}}, {"ArgMin", {1, 11, 12, 13}},
    {"ArrayFeatureExtractor", {1}}, {"Asin", {7, 22}}, {"Asinh", {9, 22}}, {"Atan", {7, 22}},
    {"Atanh", {9, 22}}, {"Attention", {23, 24, 25}}, {"AveragePool", {1, 7, 10, 11, 19, 22}},
    {"BatchNormalization", {1, 6, 7, 9, 14, 15}}, {"Bernoulli", {15, 22}}, {"Binarizer", {1}},
    {"BitCast", {26}}, {"BitShift", {11, 28}}, {"BitwiseAnd", {18}}, {"BitwiseNot", {18}},
    {"BitwiseOr", {18}}, {"BitwiseXor", {18}}, {"BlackmanWindow", {17}},
    {"Cast", {1, 6, 9, 13, 19, 21, 23, 24, 25, 28}}, {"CastLike", {15, 19, 21, 23, 24, 25}},
    {"CastMap", {1}}, {"CategoryMapper", {1}}, {"CausalConvWithState", {27, 29}},
    {"Ceil", {1, 6, 13}}, {"Celu", {12, 28}}, {"CenterCropPad", {18}}, {"Clip", {1, 6, 11, 12, 13}},
    {"Col2Im", {18}}, {"Compress", {9, 11, 28}}, {"Concat", {1, 4, 11, 13}},
    {"ConcatFromSequence", {11}}, {"Constant", {1, 9, 11, 12, 13, 19, 21, 23, 24, 25}},
    {"ConstantOfShape", {9, 20, 21, 23, 24, 25}}, {"Conv", {1, 11, 22}}, {"ConvInteger", {10}},
    {"ConvTranspose", {1, 11, 22}}, {"Cos", {7, 22}}, {"Cosh", {9, 22}}, {"CumProd", {26}},
    {"CumSum", {11, 14}}, {"DFT", {17, 20}}, {"DeformConv", {19, 22}},
    {"DepthToSpace", {1, 11, 13, 28}}, {"DequantizeLinear", {10, 13, 19, 21, 23, 24, 25, 28}},
    {"DequantizePacked", {29}}, {"Det", {11, 22}}, {"DictVectorizer", {1}},
    {"Div", {1, 6, 7, 13, 14}}, {"Dropout", {1, 6, 7, 10, 12, 13, 22}},
    {"DynamicQuantizeLinear", {11}}, {"Einsum", {12, 28}}, {"Elu", {1, 6, 22}},
    {"Equal", {1, 7, 11, 13, 19}}, {"Erf", {9, 13}}, {"Exp", {1, 6, 13}}, {"Expand", {8, 13}},
    {"Expm1", {29}}, {"EyeLike", {9, 22}}, {"FeatureVectorizer", {1}},
    {"Flatten", {1, 9, 11, 13, 21, 23, 24, 25}}, {"Floor", {1, 6, 13}}, {"GRU", {1, 3, 7, 14, 22}},
    {"Gather", {1, 11, 13}}, {"GatherElements", {11, 13}}, {"GatherND", {11, 12, 13, 29}},
    {"GeGLU", {29}}, {"Gelu", {20}}, {"Gemm", {1, 6, 7, 9, 11, 13, 29}},
    {"GlobalAveragePool", {1, 22}}, {"GlobalLpPool", {1, 2, 22}}, {"GlobalMaxPool", {1, 22}},
    {"Greater", {1, 7, 9, 13}}, {"GreaterOrEqual", {12, 16}}, {"GridSample", {16, 20, 22}},
    {"GroupNormalization", {18, 21}}, {"GroupedMatMul", {29}}, {"HammingWindow", {17, 29}},
    {"HannWindow", {17}}, {"HardSigmoid", {1, 6, 22}}, {"HardSwish", {14, 22}},
    {"Hardmax", {1, 11, 13}}, {"Identity", {1, 13, 14, 16, 19, 21, 23, 24, 25}},
    {"If", {1, 11, 13, 16, 19, 21, 23, 24, 25}}, {"ImageDecoder", {20}}, {"Imputer", {1}},
    {"InstanceNormalization", {1, 6, 22}}, {"IsInf", {10, 20}}, {"IsNaN", {9, 13, 20}},
    {"LRN", {1, 13}}, {"LSTM", {1, 7, 14, 22}}, {"LabelEncoder", {1, 2, 4}},
    {"LayerNormalization", {17}}, {"LeakyRelu", {1, 6, 16}}, {"Less", {1, 7, 9, 13}},
    {"LessOrEqual", {12, 16}}, {"LinearAttention", {27, 29}}, {"LinearClassifier", {1}},
    {"LinearRegressor", {1}}, {"Log", {1, 6, 13}}, {"Log1p", {29}}, {"LogCumSumExp", {29}},
    {"LogSoftmax", {1, 11, 13}}, {"Loop", {1, 11, 13, 16, 19, 21, 23, 24, 25}},
    {"LpNormalization", {1, 22}}, {"LpPool", {1, 2, 11, 18, 22}}, {"MatMul", {1, 9, 13}},
    {"MatMulInteger", {10}}, {"Max", {1, 6, 8, 12, 13}}, {"MaxPool", {1, 8, 10, 11, 12, 22}},
    {"MaxRoiPool", {1, 22}}, {"MaxUnpool", {9, 11, 22}}, {"Mean", {1, 6, 8, 13}},
    {"MeanVarianceNormalization", {9, 13, 29}}, {"MelWeightMatrix", {17}},
    {"Min", {1, 6, 8, 12, 13}}, {"Mish", {18, 22}}, {"Mod", {10, 13, 28}},
    {"Mul", {1, 6, 7, 13, 14}}, {"Multinomial", {7, 22}}, {"Neg", {1, 6, 13}},
    {"NegativeLogLikelihoodLoss", {12, 13, 22}}, {"NonMaxSuppression", {10, 11}},
    {"NonZero", {9, 13}}, {"Normalizer", {1}}, {"Not", {1}}, {"OneHot", {9, 11, 28}},
    {"OneHotEncoder", {1}}, {"Optional", {15, 28}}, {"OptionalGetElement", {15, 18, 28}},
    {"OptionalHasElement", {15, 18, 28}}, {"Or", {1, 7}}, {"PRelu", {1, 6, 7, 9, 16}},
    {"Pack", {29}}, {"Pad", {1, 2, 11, 13, 18, 19, 21, 23, 24, 25}}, {"Pow", {1, 7, 12, 13, 15}},
    {"QLinearConv", {10}}, {"QLinearMatMul", {10, 21}},
    {"QuantizeLinear", {10, 13, 19, 21, 23, 24, 25, 28}}, {"RMSNormalization", {23}},
    {"RNN", {1, 7, 14, 22}}, {"RandomNormal", {1, 22}}, {"RandomNormalLike", {1, 22}},
    {"RandomUniform", {1, 22}}, {"RandomUniformLike", {1, 22}}, {"Range", {11, 27}},
    {"Reciprocal", {1, 6, 13}}, {"ReduceL1", {1, 11, 13, 18}}, {"ReduceL2", {1, 11, 13, 18}},
    {"ReduceLogSum", {1, 11, 13, 18, 28}}, {"ReduceLogSumExp", {1, 11, 13, 18, 28}},
    {"ReduceMax", {1, 11, 12, 13, 18, 20}}, {"ReduceMean", {1, 11, 13, 18}},
    {"ReduceMin", {1, 11, 12, 13, 18, 20}}, {"ReduceProd", {1, 11, 13, 18}},
    {"ReduceSum", {1, 11, 13}}, {"ReduceSumSquare", {1, 11, 13, 18}}, {"RegexFullMatch", {20}},
    {"Relu", {1, 6, 13, 14}}, {"Reshape", {1, 5, 13, 14, 19, 21, 23, 24, 25}},
    {"Resize", {10, 11, 13, 18, 19}}, {"ReverseSequence", {10, 28}}, {"RoiAlign", {10, 16, 22}},
    {"RotaryEmbedding", {23}}, {"Round", {11, 22}}, {"STFT", {17}}, {"SVMClassifier", {1}},
    {"SVMRegressor", {1}}, {"Scaler", {1}}, {"Scan", {8, 9, 11, 16, 19, 21, 23, 24, 25}},
    {"Scatter", {9, 11}}, {"ScatterElements", {11, 13, 16, 18, 29}},
    {"ScatterND", {11, 13, 16, 18, 29}}, {"Selu", {1, 6, 22}}, {"SequenceAt", {11}},
    {"SequenceConstruct", {11}}, {"SequenceEmpty", {11}}, {"SequenceErase", {11}},
    {"SequenceInsert", {11}}, {"SequenceLength", {11}}, {"SequenceMap", {17}},
    {"Shape", {1, 13, 15, 19, 21, 23, 24, 25}}, {"Shrink", {9}}, {"Sigmoid", {1, 6, 13}},
    {"Sign", {9, 13}}, {"Sin", {7, 22}}, {"Sinh", {9, 22}}, {"Size", {1, 13, 19, 21, 23, 24, 25}},
    {"Slice", {1, 10, 11, 13}}, {"Softmax", {1, 11, 13}}, {"SoftmaxCrossEntropyLoss", {12, 13}},
    {"Softplus", {1, 22}}, {"Softsign", {1, 22}}, {"SpaceToDepth", {1, 13, 28}},
    {"Split", {1, 2, 11, 13, 18}}, {"SplitToSequence", {11, 24}}, {"Sqrt", {1, 6, 13}},
    {"Squeeze", {1, 11, 13, 21, 23, 24, 25}}, {"StringConcat", {20}}, {"StringNormalizer", {10}},
    {"StringSplit", {20}}, {"Sub", {1, 6, 7, 13, 14}}, {"Sum", {1, 6, 8, 13}}, {"SwiGLU", {28}},
    {"Swish", {24}}, {"Tan", {7, 22}}, {"Tanh", {1, 6, 13}}, {"TensorScatter", {24}},
    {"TfIdfVectorizer", {9}}, {"ThresholdedRelu", {10, 22}}, {"Tile", {1, 6, 13}},
    {"TopK", {1, 10, 11, 24}}, {"Transpose", {1, 13, 21, 23, 24, 25}}, {"TreeEnsemble", {5}},
    {"TreeEnsembleClassifier", {1, 3, 5}}, {"TreeEnsembleRegressor", {1, 3, 5}}, {"Trilu", {14}},
    {"Unique", {11, 28}}, {"Unpack", {29}}, {"Unsqueeze", {1, 11, 13, 21, 23, 24, 25}},
    {"Upsample", {1, 7, 9, 10}}, {"Where", {9, 16}}, {"Xor", {1, 7}}, {"ZipMap", {1}},
};
// clang-format on
static_assert(std::ranges::is_sorted(kVersionHistories, {}, &VersionHistory::name));

}  // namespace

int64_t GetOperatorVersion(std::string_view domain, std::string_view name, int64_t opset) {
  const auto* history =
      std::ranges::lower_bound(kVersionHistories, name, {}, &VersionHistory::name);
  const bool is_onnx = domain.empty() || domain == "ai.onnx.ml";
  if (!is_onnx || history == std::end(kVersionHistories) || history->name != name ||
      opset < history->versions[0] || opset > GetLatestOpset(domain)) {
    return opset;
  }
  int64_t latest = 0;
  for (const int64_t version : history->versions) {
    if (version <= opset) latest = std::max(latest, version);
  }
  return latest;
}

}  // namespace oi::ops
