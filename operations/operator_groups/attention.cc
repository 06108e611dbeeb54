// Attention and rotary position embedding.
#include "operations/neural/attention.h"

#include <algorithm>

#include "operations/lowering.h"

namespace oi::ops {
namespace {

using enum ElementType;

// Returns input `input` as [batch, head, position, channel]. `attribute` names its head count.
Value ReadHeads(Node& node, size_t input, const char* attribute) {
  const Value& x = node.Input(input);
  if (x.rank() == 3) return SplitHeads(x, node.Int(attribute));
  const int64_t head_count = x.ExpectRank(4, "an input that is not of rank 3").size(1);
  if (const int64_t attribute_value = node.Int(attribute, 0);
      attribute_value != 0 && attribute_value != head_count) {
    ThrowInvalidInput("attribute \"{}\" is {}, but the input has shape {}", attribute,
                      attribute_value, ToString(x.shape()));
  }
  return x;
}

AttentionMask ReadMask(Node& node, const Value& logits) {
  AttentionMask mask(logits);
  if (const std::optional<Value> attn_mask = node.OptionalInput(3)) {
    const Size pad_count = MaxSize(logits.size(3) - attn_mask->size(-1), 0);
    if (attn_mask->type() == kBool) {
      mask.AddBooleanMask(Pad(*attn_mask, -1, 0, pad_count, 0));
    } else {
      mask.AddAdditiveMask(Pad(Convert(*attn_mask, logits.type()), -1, 0, pad_count, -kInfinity));
    }
  }
  // The queries start after the past keys, or end at the last key that is not padding.
  Value query_positions = mask.GetQueryIndexes();
  if (node.HasInput(4)) query_positions = query_positions + node.Input(4).size(2);
  if (node.HasInput(6)) {
    if (node.HasInput(4))
      ThrowInvalidInput("inputs nonpad_kv_seqlen and past_key are mutually exclusive");
    const Value lengths = AlignWithBatch(node.Input(6), logits, "nonpad_kv_seqlen");
    mask.AddBooleanMask(mask.GetKeyIndexes() < lengths);
    query_positions =
        query_positions.WithType(kDouble) + lengths.WithType(kDouble) - logits.size(2);
  }
  const int64_t left = node.Int("left_window_size", -1);
  const int64_t right = node.Int("right_window_size", -1);
  if (left < -1 || right < -1) {
    ThrowInvalidInput("left_window_size and right_window_size must be at least -1, got {} and {}",
                      left, right);
  }
  mask.ApplySlidingWindow(query_positions, left, node.StrictFlag("is_causal") ? 0 : right);
  return mask;
}

DatumList Attention(Node& node) {
  // The softmax is computed in the cell type of the logits, which is at least float.
  node.Ignore({"softmax_precision"});
  const Value query = ReadHeads(node, 0, "q_num_heads");
  Value key = ReadHeads(node, 1, "kv_num_heads");
  Value value = ReadHeads(node, 2, "kv_num_heads");
  if (node.HasInput(4) || node.HasInput(5)) {
    key = Concat({node.Input(4), key}, 2);
    value = Concat({node.Input(5), value}, 2);
  }
  const Value logits =
      ComputeLogits(query, key, ReadLogitScale(node, query, /*zero_selects_default=*/false));
  const Value capped = ApplySoftCap(logits, node.Float("softcap", 0));
  const AttentionMask mask = ReadMask(node, capped);
  const Value weights = Softmax(mask.ComputeMaskedLogits(), 3);
  const Value y = mask.ZeroFullyMaskedRows(ApplyAttentionWeights(weights, value));
  DatumList outputs = {node.Input(0).rank() == 3 ? MergeHeads(y) : y, key, value};

  const int64_t mode = node.Int("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3)
    ThrowInvalidInput("attribute \"qk_matmul_output_mode\" must be in [0, 3], got {}", mode);
  if (node.HasOutput(3)) {
    outputs.push_back(DatumList{logits, capped, mask.ComputeMaskedLogits(),
                                mask.ZeroFullyMaskedRows(weights)}[mode]);
  }
  return outputs;
}

Value ApplyModifierSubgraph(Node& node, const char* attribute, const Value& x) {
  if (!node.HasAttribute(attribute)) return x;
  const DatumList outputs = node.context().InlineSubgraph(node.Subgraph(attribute), {x});
  if (outputs.size() != 1)
    ThrowInvalidInput("subgraph \"{}\" must have 1 output, got {}", attribute, outputs.size());
  return outputs[0].tensor().ExpectShape(x.shape(), absl::StrCat("the output of ", attribute));
}

Value FlexAttention(Node& node) {
  const Value& query = node.Input(0);
  const ElementType precision =
      node.Type("softmax_precision", query.type() == kDouble ? kDouble : kFloat);
  const Value logits =
      Convert(ComputeLogits(query, node.Input(1),
                            ReadLogitScale(node, query, /*zero_selects_default=*/false)),
              precision);
  const Value weights = ApplyModifierSubgraph(
      node, "prob_mod", Softmax(ApplyModifierSubgraph(node, "score_mod", logits), 3));
  return Convert(ApplyAttentionWeights(weights, node.Input(2)), query.type());
}

Value RotaryEmbedding(Node& node) {
  const Value x = ReadHeads(node, 0, "num_heads");
  const int64_t declared_rotary_dim = node.Int("rotary_embedding_dim", 0);
  const int64_t rotary_dim =
      declared_rotary_dim == 0 ? static_cast<int64_t>(x.size(3)) : declared_rotary_dim;
  const auto read_cache = [&](size_t input) {
    const Value& cache = node.Input(input);
    if (cache.size(-1) != rotary_dim / 2) {
      ThrowInvalidInput(
          "the last axis of cos_cache and sin_cache must have size {} for the rotary dimension {}, "
          "got shape {}",
          rotary_dim / 2, rotary_dim, ToString(cache.shape()));
    }
    return node.HasInput(3) ? LookupRows(cache, node.Input(3)) : cache;
  };
  const Value cos = read_cache(1);
  const Value y = ApplyRotaryEmbedding(x, cos, read_cache(2), node.StrictFlag("interleaved"));
  return node.Input(0).rank() == 3 ? MergeHeads(y) : y;
}

constexpr Operator kAttentionOperators[] = {
    {"Attention", 23, Attention},
    {"RotaryEmbedding", 23, RotaryEmbedding},
};

constexpr Operator kPreviewOperators[] = {{"FlexAttention", 1, FlexAttention}};

}  // namespace

OperatorList GetAttentionOperators() { return kAttentionOperators; }
OperatorList GetPreviewAttentionOperators() { return kPreviewOperators; }

}  // namespace oi::ops
