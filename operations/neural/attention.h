// Building blocks of attention, on values of shape [batch, head, position, channel].
#pragma once

#include <cstdint>
#include <optional>

#include "operations/intermediate_operation.h"

namespace oi::ops {

// These convert from and to the shape [batch, position, head * channel].
Value SplitHeads(const Value& x, int64_t head_count);
Value MergeHeads(const Value& x);

// Repeats each head of `x` to reach `head_count` heads, for grouped-query attention.
Value RepeatHeads(const Value& x, int64_t head_count);

// Returns the attribute "scale". The default is 1 / sqrt(head_size), which `zero_selects_default`
// also applies to a scale of 0.
double ReadLogitScale(Node& node, const Value& query, bool zero_selects_default);

// Returns query . key * scale, of shape [batch, head, query position, key position].
Value ComputeLogits(const Value& query, const Value& key, double scale);

// Returns cap * tanh(logits / cap) if `cap` is positive, and otherwise `logits`.
Value ApplySoftCap(const Value& logits, double cap);

// Returns weights . value, repeating the heads of `value` to match `weights`.
Value ApplyAttentionWeights(const Value& weights, const Value& value);

// Accumulates the additive and boolean masks that apply to the logits before the softmax.
class AttentionMask {
 public:
  explicit AttentionMask(const Value& logits) : logits_(logits) {}

  void AddAdditiveMask(const Value& bias);

  // Adds -infinity to the logits where `allowed` is false.
  void AddBooleanMask(const Value& allowed);

  // Allows only keys in [query_positions - left, query_positions + right]. A negative `left` or
  // `right` is unbounded. `query_positions` is the index of each query in the key sequence.
  void ApplySlidingWindow(const Value& query_positions, int64_t left, int64_t right);

  // The int64 index along the query axis and the key axis of the logits.
  Value GetQueryIndexes() const;
  Value GetKeyIndexes() const;

  Value ComputeMaskedLogits() const;

  // Zeros the rows of `x` for queries whose keys are all masked, where the softmax is NaN.
  Value ZeroFullyMaskedRows(const Value& x) const;

 private:
  std::optional<Value> CombineMasks() const;

  Value logits_;
  std::optional<Value> additive_mask_;
  std::optional<Value> boolean_mask_;
};

// Reshapes `vector`, which has one integer for each batch entry of `x`, to int64 [batch, 1, 1, 1].
Value AlignWithBatch(const Value& vector, const Value& x, const std::string& description);

// Applies the rotary position embedding to the leading channels of `x`. `cos` and `sin` have shape
// [batch, position, channel pair].
Value ApplyRotaryEmbedding(const Value& x, const Value& cos, const Value& sin, bool interleaved);

}  // namespace oi::ops
