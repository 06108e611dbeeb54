// Transformer layers for the attention and padding tests, in the form that the importer produces.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "test/engine/networks.h"

namespace oi::networks {

inline constexpr double kLowestFloat = -3.4028234663852886e38;

// A token axis. If `size` is set, the cells beyond it are padding.
struct TokenAxis {
  int64_t bound = 0;
  std::optional<Expr> size;

  Expr MaskPadding(const Expr& x, int axis, double fill) const {
    if (!size) return x;
    const Expr is_valid = ApplyFloat(ScalarOp::kLess, {Iota(x.graph(), bound), *size});
    return ApplyFloat(ScalarOp::kSelect, {Unsqueeze(is_valid, MakeAxisRange(1, x.rank() - axis)), x,
                                          Number(x.graph(), fill)});
  }

  Expr ReduceTokens(Aggregator aggregator, const Expr& x, int axis) const {
    return Reduce(aggregator, CellType::kFloat,
                  MaskPadding(x, axis, GetReductionIdentity(aggregator)), {axis});
  }

  // [..., m, tokens] by [..., tokens, n]
  Expr SumProducts(const Expr& a, const Expr& b) const {
    return MatMul(MaskPadding(a, a.rank() - 1, 0), MaskPadding(b, b.rank() - 2, 0));
  }

  Expr ApplySoftmax(const Expr& x) const {
    const Expr e =
        ApplyFloat(ScalarOp::kExp, {x - ReduceTokens(Aggregator::kMax, x, x.rank() - 1)});
    return e / ReduceTokens(Aggregator::kSum, e, x.rank() - 1);
  }
};

// How a mask of 0s and 1s is applied to the logits.
enum class MaskMode : uint8_t { kNone, kScaledComplement, kAddedSelect, kFilled, kMultiplied };

inline Expr ApplyMask(const Expr& logits, const Expr& mask, MaskMode mode, double masked_value) {
  using enum ScalarOp;
  switch (mode) {
    case MaskMode::kNone:
      return logits;
    case MaskMode::kScaledComplement:
      return logits + (MakeScalar(mask, 1) - mask) * MakeScalar(mask, masked_value);
    case MaskMode::kAddedSelect:
      return ApplyFloat(kSelect, {mask, MakeScalar(mask, 0), MakeScalar(mask, masked_value)}) +
             logits;
    case MaskMode::kFilled:
      return ApplyFloat(kSelect, {ApplyFloat(kEqual, {mask, MakeScalar(mask, 0)}),
                                  MakeScalar(mask, masked_value), logits});
    default:
      return logits * mask;
  }
}

// The keys that a query may attend to, and the bias of their logits. With kPairs, the mask applies
// to the queries too.
enum class Positions : uint8_t { kAll, kCausal, kWindow, kCausalWindow, kRelativeBias, kPairs };

struct MaskConfig {
  MaskMode mode = MaskMode::kAddedSelect;
  double masked_value = kLowestFloat;
  bool zero_nan = false;
  Positions positions = Positions::kAll;
};

inline constexpr std::array kMaskConfigs = {MaskConfig{MaskMode::kAddedSelect},
                                            MaskConfig{MaskMode::kAddedSelect, -kInfinity},
                                            MaskConfig{MaskMode::kAddedSelect, -kInfinity, true},
                                            MaskConfig{MaskMode::kScaledComplement},
                                            MaskConfig{MaskMode::kScaledComplement, -10000},
                                            MaskConfig{MaskMode::kFilled, -1e9},
                                            MaskConfig{MaskMode::kAddedSelect, -5},
                                            MaskConfig{MaskMode::kMultiplied},
                                            MaskConfig{MaskMode::kNone}};

// If every key is offset by -10000, a float retains only three decimals of a logit.
inline double GetTolerance(const MaskConfig& config) {
  return config.masked_value == -10000 ? 2e-3 : 2e-5;
}

// `logits` has the shape [heads, queries, keys], and `mask` one cell per key.
inline Expr ApplyPositionsAndMask(Expr logits, Expr mask, const MaskConfig& config) {
  using enum ScalarOp;
  Graph& graph = logits.graph();
  if (config.positions != Positions::kAll) {
    const Expr distance = Unsqueeze(Iota(graph, logits.size(1)), {1}) - Iota(graph, logits.size(2));
    const Expr magnitude = ApplyFloat(kAbs, {distance});
    if (config.positions == Positions::kCausal || config.positions == Positions::kCausalWindow) {
      mask = ApplyFloat(kAnd, {ApplyFloat(kGreaterEqual, {distance, MakeScalar(mask, 0)}), mask});
    }
    if (config.positions == Positions::kWindow || config.positions == Positions::kCausalWindow) {
      mask = ApplyFloat(kAnd, {mask, ApplyFloat(kLess, {magnitude, MakeScalar(mask, 4)})});
    }
    if (config.positions == Positions::kPairs) mask = Unsqueeze(mask, {1}) * mask;
    if (config.positions == Positions::kRelativeBias) {
      const Expr table = Constant(graph, MakeRandomArray({8, logits.size(0), 1, 1}, 1));
      const Expr bias = Gather(table, {ApplyFloat(kMin, {magnitude, MakeScalar(mask, 7)})});
      if (config.mode == MaskMode::kAddedSelect) {
        return logits + ApplyFloat(kSelect, {mask, bias, MakeScalar(mask, config.masked_value)});
      }
      logits = logits + bias;
    }
  }
  return ApplyMask(logits, mask, config.mode, config.masked_value);
}

// The operands have the shape [tokens, width]. If the keys and values are narrower than the
// queries, their heads are repeated.
inline Expr BuildAttention(const Expr& queries, const Expr& keys, const Expr& values, int64_t heads,
                           const Expr& mask, const MaskConfig& config,
                           const TokenAxis& tokens = {}) {
  using enum ScalarOp;
  const int64_t head_size = queries.size(1) / heads;
  const auto split_heads = [&](const Expr& x) {
    const int64_t groups = x.size(1) / head_size;
    const Expr split = Transpose(Reshape(x, {x.size(0), groups, 1, head_size}), {1, 2, 0, 3});
    return Reshape(Broadcast(split, {groups, heads / groups, x.size(0), head_size}),
                   {heads, x.size(0), head_size});
  };
  const Expr logits = MatMul(split_heads(queries) * MakeScalar(mask, 0.7),
                             Transpose(split_heads(keys), {0, 2, 1})) /
                      MakeScalar(mask, 3);
  Expr weights = tokens.ApplySoftmax(ApplyPositionsAndMask(logits, mask, config));
  if (config.zero_nan)
    weights = ApplyFloat(kSelect, {ApplyFloat(kIsNan, {weights}), MakeScalar(mask, 0), weights});
  return Reshape(Transpose(tokens.SumProducts(weights, split_heads(values)), {1, 0, 2}),
                 queries.shape());
}

// The unmasked tokens are: all, a prefix, the first, none, every third, the last, and a suffix.
inline constexpr int kMaskCount = 7;
inline Array MakeMask(int variant, int64_t tokens) {
  std::vector<double> mask(tokens);
  for (int64_t i = 0; i < tokens; ++i) {
    mask[i] = std::array{true,
                         i <= tokens / 3,
                         i == 0,
                         false,
                         i % 3 == 1 && i < tokens - 4,
                         i == tokens - 1,
                         i >= tokens / 3}[variant % kMaskCount];
  }
  return Array::FromValues(CellType::kFloat, {tokens}, mask);
}

// Input 0 of `program` must be the mask.
inline std::vector<Document> MakeMaskedDocuments(const Program& program) {
  std::vector<Document> documents = MakeRandomDocuments(program, kMaskCount);
  for (int i = 0; i < kMaskCount; ++i) documents[i][0] = MakeMask(i, documents[i][0].size());
  return documents;
}

inline Array ReplaceCell(const Array& array, int64_t cell, double value) {
  std::vector<double> values = array.ToDoubles();
  values[cell] = value;
  return Array::FromValues(array.cell(), array.shape(), values);
}

}  // namespace oi::networks
