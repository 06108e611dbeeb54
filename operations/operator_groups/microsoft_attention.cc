// The com.microsoft attention operators, with the semantics of ONNX Runtime's CPU kernels.
#include <array>

#include "operations/lowering.h"
#include "operations/neural/attention.h"
#include "operations/neural/quantization.h"

namespace oi::ops {
namespace {

using enum ElementType;

[[noreturn]] void ThrowUnsupportedAttribute(const char* name) {
  ThrowUnsupported("attribute \"{}\" is not supported; export the model without it", name);
}

void RejectFlag(Node& node, const char* name) {
  if (node.Int(name, 0) > 0) ThrowUnsupportedAttribute(name);
}

// Returns true for the keys that are not padding. A `mask` of rank 2 or 3 is 0 at padding. A `mask`
// of rank 1 contains each sequence's end position, optionally followed by each sequence's start
// position, or by offsets that only the GPU kernels use.
Value BuildKeyPaddingMask(const Value& mask, const Value& logits, const Value& keys) {
  const Size batch_size = logits.size(0);
  if (mask.rank() == 2) return Unsqueeze(mask > 0, Axes{1, 2});
  if (mask.rank() == 3) return Unsqueeze(mask > 0, 1);
  const auto read_bounds = [&](const Size& first) {
    return AlignWithBatch(Slice(mask, 0, first, batch_size), logits, "the mask");
  };
  if (AreIdentical(mask.shape(), {2 * batch_size}))
    return keys < read_bounds(0) && keys >= read_bounds(batch_size);
  if (AreIdentical(mask.shape(), {3 * batch_size + 2})) return keys < read_bounds(0);
  return keys < AlignWithBatch(mask, logits, "a mask that is not of rank 2 or 3");
}

struct QkvHeads {
  Value query;
  Value key;
  Value value;
  Size past_length;  // The number of keys before the first query.

  void PrependPast(const Value& past_key, const Value& past_value) {
    key = Concat({past_key, key}, 2);
    value = Concat({past_value, value}, 2);
    past_length = past_key.size(2);
  }
};

Value ComputeMaskedAttention(Node& node, const QkvHeads& heads,
                             const std::optional<Value>& padding_mask,
                             const std::optional<Value>& bias) {
  const Value logits = ComputeLogits(
      heads.query, heads.key, ReadLogitScale(node, heads.query, /*zero_selects_default=*/true));
  AttentionMask mask(logits);
  const Value zero = logits.MakeScalar(0);
  const double mask_filter_value = node.Float("mask_filter_value", -10000);
  std::optional<Value> penalty;
  if (padding_mask)
    penalty = Where(BuildKeyPaddingMask(*padding_mask, logits, mask.GetKeyIndexes()), zero,
                    mask_filter_value);
  if (node.StrictFlag("unidirectional") && !AreIdentical(logits.size(2), 1)) {
    if (!RequireEqualSizes(heads.past_length + logits.size(2), logits.size(3))) {
      ThrowUnsupported(
          "unidirectional attention requires one new key for each query, got {} new keys and {} "
          "queries",
          logits.size(3) - heads.past_length, logits.size(2));
    }
    // The penalty is finite, so a query that can attend only to padding does not produce NaN.
    const Value is_future = mask.GetKeyIndexes() > mask.GetQueryIndexes() + heads.past_length;
    penalty = Where(is_future, GetElementInfo(kFloat).lowest, penalty.value_or(zero));
  }
  if (penalty) mask.AddAdditiveMask(*penalty);
  if (bias) mask.AddAdditiveMask(ExpectFloating(*bias));
  return MergeHeads(ApplyAttentionWeights(Softmax(mask.ComputeMaskedLogits(), 3), heads.value));
}

// Shared by Attention and QAttention. `project(first, count)` returns those columns of
// input . weights. `mask_input` and `past_input` are input indexes.
template <typename Project>
DatumList LowerSelfAttention(Node& node, Project project, size_t mask_input, size_t past_input,
                             const std::optional<Value>& bias) {
  RejectFlag(node, "do_rotary");
  RejectFlag(node, "past_present_share_buffer");
  node.Ignore({"rotary_embedding_dim"});
  const int64_t width = node.Input(1).ExpectRank(2, "the weights").size(1);
  IntList sizes = node.Ints("qkv_hidden_sizes");
  if (sizes.empty()) sizes.assign(3, width / 3);
  if (sizes.size() != 3)
    ThrowInvalidInput("attribute \"qkv_hidden_sizes\" must have 3 values, got {}", sizes.size());
  // Throws unless `sizes` sum to `width`.
  Split(node.Input(1), 1, sizes);

  std::array<Value, 3> parts;
  int64_t first = 0;
  for (size_t i = 0; i < 3; first += sizes[i++]) {
    Value part = project(first, sizes[i]);
    if (node.HasInput(2)) {
      part = part + Slice(node.Input(2).ExpectShape({width}, "the bias"), 0, first, sizes[i]);
    }
    parts[i] = SplitHeads(part, node.Int("num_heads"));
  }
  QkvHeads heads{parts[0], parts[1], parts[2]};
  if (node.HasInput(past_input))
    heads.PrependPast(SliceAt(node.Input(past_input), 0, 0), SliceAt(node.Input(past_input), 0, 1));
  std::optional<Value> mask = node.OptionalInput(mask_input);
  // A mask with one column applies equally to all keys, so it does not affect the softmax.
  if (mask && mask->rank() == 2 && mask->size(1) == 1) mask.reset();
  DatumList outputs = {ComputeMaskedAttention(node, heads, mask, bias)};
  if (node.HasOutput(1)) outputs.emplace_back(Stack({heads.key, heads.value}, 0));
  return outputs;
}

DatumList MicrosoftAttention(Node& node) {
  const auto project = [&](int64_t first, int64_t count) {
    return MatMul(node.Input(0), Slice(node.Input(1), 1, first, count));
  };
  return LowerSelfAttention(node, project, 3, 4, node.OptionalInput(5));
}

DatumList QAttention(Node& node) {
  const auto project = [&](int64_t first, int64_t count) {
    const auto slice_columns = [&](const Value& x) {
      return x.size() == 1 ? x : Slice(x, -1, first, count);
    };
    QuantizedValue weights{slice_columns(node.Input(1)), slice_columns(node.Input(4))};
    if (node.HasInput(7)) weights.zero_point = slice_columns(node.Input(7));
    const Value product =
        ScaledMatMul({node.Input(0), node.Input(3), node.OptionalInput(6)}, weights);
    return Convert(product, node.Input(3).type());
  };
  return LowerSelfAttention(node, project, 5, 8, std::nullopt);
}

// The query, key and value may be packed in one input, [batch, position, head, component, channel].
QkvHeads UnpackHeads(Node& node, int64_t head_count) {
  const auto read_packed = [&](size_t input, int64_t component) {
    return MoveAxis(SliceAt(node.Input(input).ExpectRank(5, "a packed input"), 3, component), 2, 1);
  };
  const auto read_unpacked = [&](size_t input) {
    const Value& x = node.Input(input);
    return input > 0 && x.rank() == 4 ? x : SplitHeads(x, head_count);
  };
  if (!node.HasInput(1)) return {read_packed(0, 0), read_packed(0, 1), read_packed(0, 2)};
  if (!node.HasInput(2)) return {read_unpacked(0), read_packed(1, 0), read_packed(1, 1)};
  return {read_unpacked(0), read_unpacked(1), read_unpacked(2)};
}

DatumList MultiHeadAttention(Node& node) {
  if (node.HasOutput(3)) ThrowUnsupported("output 3 is not supported; export the model without it");
  const int64_t head_count = node.Int("num_heads");
  QkvHeads heads = UnpackHeads(node, head_count);
  if (node.HasInput(3)) {
    const auto get_width = [](const Value& x) { return x.size(1) * x.size(3); };
    const std::vector<Value> biases = Split(
        node.Input(3), 0, {get_width(heads.query), get_width(heads.key), get_width(heads.value)});
    const auto add_bias = [&](Value& x, size_t component) {
      x = AddBias(x, SplitHeads(Unsqueeze(biases[component], Axes{0, 1}), head_count));
    };
    add_bias(heads.query, 0);
    // Keys and values of rank 4 are cached from an earlier call, and already include their biases.
    if (!node.HasInput(1) || node.Input(1).rank() != 4) {
      add_bias(heads.key, 1);
      add_bias(heads.value, 2);
    }
  }
  if (node.HasInput(6) || node.HasInput(7)) heads.PrependPast(node.Input(6), node.Input(7));
  return {ComputeMaskedAttention(node, heads, node.OptionalInput(4), node.OptionalInput(5)),
          heads.key, heads.value};
}

// Returns consecutive position ids for the tokens of `x`, starting at `first`, of shape [batch, 1].
Value MakePositionIds(const Value& first, const Value& x) {
  return ConvertToIndexType(first) + Iota(x.context(), x.size(2));
}

// Inputs `cos_input` and `cos_input + 1` are the cosine and sine caches.
Value RotateAtPositions(const Value& x, const Value& positions, Node& node, size_t cos_input,
                        bool interleaved) {
  const Value cosines = LookupRows(node.Input(cos_input), positions);
  return ApplyRotaryEmbedding(x, cosines, LookupRows(node.Input(cos_input + 1), positions),
                              interleaved);
}

Value MicrosoftRotaryEmbedding(Node& node) {
  RejectFlag(node, "is_packed_batching");
  if (node.Float("scale", 1) != 1) ThrowUnsupportedAttribute("scale");
  const Value& input = node.Input(0);
  const int64_t rotary_dim = 2 * node.Input(2).size(-1);
  const int64_t declared_rotary_dim = node.Int("rotary_embedding_dim", 0);
  if (rotary_dim == 0 || (declared_rotary_dim != 0 && declared_rotary_dim != rotary_dim)) {
    ThrowInvalidInput("cos_cache of shape {} is empty or does not match rotary_embedding_dim {}",
                      ToString(node.Input(2).shape()), declared_rotary_dim);
  }
  const int64_t head_count = node.Int("num_heads", 0);
  const bool is_packed = input.rank() != 4;
  const Value x =
      is_packed
          ? SplitHeads(input, declared_rotary_dim != 0 ? head_count : input.size(-1) / rotary_dim)
          : input;
  if (declared_rotary_dim == 0 && x.size(3) != rotary_dim) {
    ThrowInvalidInput(
        "attribute \"rotary_embedding_dim\" is required to rotate {} of a head's {} channels",
        rotary_dim, x.size(3));
  }
  // position_ids has one position for each token, or only the position of the first token.
  const Value& position_ids = node.Input(1);
  const Value positions =
      position_ids.size() == 1 ? MakePositionIds(Reshape(position_ids, {1, 1}), x) : position_ids;
  const Value y = RotateAtPositions(x, positions, node, 2, node.StrictFlag("interleaved"));
  return is_packed ? MergeHeads(y) : y;
}

QkvHeads ReadGroupedHeads(Node& node) {
  const int64_t query_head_count = CountCells({node.Int("num_heads")});
  const int64_t kv_head_count = CountCells({node.Int("kv_num_heads")});
  if (node.HasInput(1)) {
    return {SplitHeads(node.Input(0), query_head_count), SplitHeads(node.Input(1), kv_head_count),
            SplitHeads(node.Input(2), kv_head_count)};
  }
  const std::vector<Value> parts =
      Split(SplitHeads(node.Input(0), query_head_count + 2 * kv_head_count), 1,
            {query_head_count, kv_head_count, kv_head_count});
  return {parts[0], parts[1], parts[2]};
}

// Only the first entry of each row of position_ids is used; the positions increase from there.
void RotateHeads(Node& node, QkvHeads& heads) {
  const bool interleaved = node.StrictFlag("rotary_interleaved");
  if (!node.StrictFlag("do_rotary")) return;
  const Value first = node.HasInput(9) ? Slice(node.Input(9).ExpectRank(2, "position_ids"), 1, 0, 1)
                                       : Unsqueeze(heads.query.MakeIntVector({0}), 0);
  const Value positions = MakePositionIds(first, heads.query);
  heads.query = RotateAtPositions(heads.query, positions, node, 7, interleaved);
  heads.key = RotateAtPositions(heads.key, positions, node, 7, interleaved);
}

// An attention sink is one extra logit for each head. It absorbs softmax weight and has no value.
Value SoftmaxWithSink(Node& node, const Value& logits) {
  const bool is_smooth = node.Int("smooth_softmax", 0) == 1;
  if (!node.HasInput(11) && !is_smooth) return Softmax(logits, 3);
  const Value sink =
      node.HasInput(11)
          ? ReshapeAlongAxis(node.Input(11).ExpectShape({logits.size(1)}, "head_sink"), 1, 4)
          : logits.MakeScalar(0);
  return Slice(Softmax(Pad(logits, 3, 0, 1, sink), 3), 3, 0, logits.size(3));
}

// Supports only a full sequence without a KV cache, which is how ranking models call it.
DatumList GroupQueryAttention(Node& node) {
  for (const char* name : {"qk_output", "sliding_window_cache"}) RejectFlag(node, name);
  node.Ignore({"k_quant_type", "v_quant_type", "kv_cache_bit_width", "qk_norm_epsilon"});
  if (node.HasInput(3) && node.Input(3).size() > 0) {
    throw MakeError(ErrorCode::kUnsupported, "a non-empty past_key cache is not supported")
        .AddFix("set its length to 0 with", {"dims"});
  }
  QkvHeads heads = ReadGroupedHeads(node);
  const Size length = heads.query.size(2);
  constexpr const char* kWrongTotal = "total_sequence_length is not the length of the query";
  if (length.is_static()) {
    node.Input(6).Require(static_cast<double>(length), static_cast<double>(length), kWrongTotal);
  } else {
    (node.Input(6) - length).Require(0, 0, kWrongTotal);
  }
  const Value last_key_index =
      AlignWithBatch(Reshape(node.Input(5), {node.Input(5).size()}), heads.query, "seqlens_k");
  RequireAtMost(last_key_index, length - 1, "a sequence's length is out of range");
  RotateHeads(node, heads);
  const double scale = ReadLogitScale(node, heads.query, /*zero_selects_default=*/true);
  AttentionMask mask(
      ApplySoftCap(ComputeLogits(heads.query, heads.key, scale), node.Float("softcap", 0)));
  if (node.HasInput(10)) mask.AddAdditiveMask(node.Input(10));
  mask.AddBooleanMask(mask.GetKeyIndexes() <= last_key_index);
  // The window size includes the query's own position.
  const int64_t window_size = node.Int("local_window_size", -1);
  if (window_size == 0)
    ThrowInvalidInput("attribute \"local_window_size\" must be -1 or positive, got 0");
  mask.ApplySlidingWindow(mask.GetQueryIndexes(), -1, node.StrictFlag("causal", true) ? 0 : -1);
  if (window_size > 0) {
    // A padding query attends to the same keys as the last token that is not padding.
    const Value window_ends =
        mask.GetKeyIndexes().WithType(ElementType::kDouble) + static_cast<double>(window_size - 1);
    mask.AddBooleanMask(window_ends >= mask.GetQueryIndexes().WithType(ElementType::kDouble) ||
                        window_ends >= last_key_index.WithType(ElementType::kDouble));
  }
  return {MergeHeads(ApplyAttentionWeights(SoftmaxWithSink(node, mask.ComputeMaskedLogits()),
                                           heads.value)),
          heads.key, heads.value};
}

constexpr Operator kMicrosoftAttentionOperators[] = {
    {"Attention", 1, MicrosoftAttention},
    {"GroupQueryAttention", 1, GroupQueryAttention},
    {"MultiHeadAttention", 1, MultiHeadAttention},
    {"QAttention", 1, QAttention},
    {"RotaryEmbedding", 1, MicrosoftRotaryEmbedding},
};

}  // namespace

OperatorList GetMicrosoftAttentionOperators() { return kMicrosoftAttentionOperators; }

}  // namespace oi::ops
