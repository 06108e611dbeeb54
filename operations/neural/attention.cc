#include "operations/neural/attention.h"

#include <cmath>

#include "operations/lowering.h"

namespace oi::ops {

Value SplitHeads(const Value& x, int64_t head_count) {
  return MoveAxis(SplitAxis(x.ExpectRank(3, "an input with packed heads"), 2, head_count), 2, 1);
}

Value MergeHeads(const Value& x) { return MergeAxes(MoveAxis(x, 1, 2), 2, 4); }

Value RepeatHeads(const Value& x, int64_t head_count) {
  if (x.size(1) == 0 || head_count % x.size(1) != 0) {
    ThrowInvalidInput("the head count {} must be a multiple of the shared head count {}",
                      head_count, x.size(1));
  }
  return RepeatInterleave(x, 1, head_count / x.size(1));
}

double ReadLogitScale(Node& node, const Value& query, bool zero_selects_default) {
  const double default_scale = 1 / std::sqrt(static_cast<double>(query.size(-1)));
  const double scale = node.HasAttribute("scale") ? node.Float("scale") : default_scale;
  return zero_selects_default && scale == 0 ? default_scale : scale;
}

Value ComputeLogits(const Value& query, const Value& key, double scale) {
  ExpectFloating(query).ExpectRank(4, "the query");
  const Value keys = RepeatHeads(key.ExpectRank(4, "the key"), query.size(1));
  return MatMul(query, MoveAxis(keys, 2, 3)) * scale;
}

Value ApplySoftCap(const Value& logits, double cap) {
  return cap > 0 ? Tanh(logits / cap) * cap : logits;
}

Value ApplyAttentionWeights(const Value& weights, const Value& value) {
  const Value values = RepeatHeads(value.ExpectRank(4, "the value"), weights.size(1));
  return MatMul(weights, Convert(values, weights.type()));
}

void AttentionMask::AddAdditiveMask(const Value& bias) {
  const Value mask = Broadcast(Convert(bias, logits_.type()), logits_.shape());
  additive_mask_ = additive_mask_ ? *additive_mask_ + mask : mask;
}

void AttentionMask::AddBooleanMask(const Value& allowed) {
  const Value mask = Broadcast(allowed, logits_.shape());
  boolean_mask_ = boolean_mask_ ? *boolean_mask_ && mask : mask;
}

void AttentionMask::ApplySlidingWindow(const Value& query_positions, int64_t left, int64_t right) {
  if (left < 0 && right < 0) return;
  const Value keys = GetKeyIndexes().WithType(ElementType::kDouble);
  if (left >= 0)
    AddBooleanMask(keys >= query_positions.WithType(keys.type()) - static_cast<double>(left));
  if (right >= 0)
    AddBooleanMask(keys <= query_positions.WithType(keys.type()) + static_cast<double>(right));
}

Value AttentionMask::GetQueryIndexes() const { return IotaAlongAxis(logits_, 2); }
Value AttentionMask::GetKeyIndexes() const { return IotaAlongAxis(logits_, 3); }

std::optional<Value> AttentionMask::CombineMasks() const {
  if (!boolean_mask_) return additive_mask_;
  return Where(*boolean_mask_, additive_mask_.value_or(logits_.MakeScalar(0)), -kInfinity);
}

Value AttentionMask::ComputeMaskedLogits() const { return AddBias(logits_, CombineMasks()); }

Value AttentionMask::ZeroFullyMaskedRows(const Value& x) const {
  const std::optional<Value> bias = CombineMasks();
  if (!bias) return x;
  return Where(additive_mask_ ? Min(*bias == -kInfinity, 3) : !Max(*boolean_mask_, 3), 0, x);
}

Value AlignWithBatch(const Value& vector, const Value& x, const std::string& description) {
  return ReshapeAlongAxis(ConvertToIndexType(vector.ExpectShape({x.size(0)}, description)), 0, 4);
}

Value ApplyRotaryEmbedding(const Value& x, const Value& cos, const Value& sin, bool interleaved) {
  x.ExpectRank(4, "the input");
  const int64_t pair_count = cos.ExpectRank(3, "the cosines").size(2);
  if (2 * pair_count > x.size(3)) {
    ThrowInvalidInput("the rotary dimension {} exceeds the head size {}", 2 * pair_count,
                      x.size(3));
  }
  const int64_t stride = interleaved ? 2 : 1;
  const Value first = Slice(x, 3, 0, pair_count, stride);
  const Value second = Slice(x, 3, interleaved ? 1 : pair_count, pair_count, stride);
  const Value c = Broadcast(Unsqueeze(cos, 1), first.shape());
  const Value s = Broadcast(Unsqueeze(sin.ExpectShape(cos.shape(), "the sines"), 1), first.shape());
  const Value real = c * first - s * second;
  const Value imaginary = s * first + c * second;
  const Value rotated =
      interleaved ? MergeAxes(Stack({real, imaginary}, 4), 3, 5) : Concat({real, imaginary}, 3);
  return Concat({rotated, Slice(x, 3, 2 * pair_count, x.size(3) - 2 * pair_count)}, 3);
}

}  // namespace oi::ops
