// Linear attention: an unrolled recurrence on one state matrix for each head.
#include <algorithm>

#include "operations/lowering.h"
#include "operations/neural/attention.h"

namespace oi::ops {
namespace {

using enum ElementType;

// The inputs of LinearAttention, as float. Sliced at one position (axis 2), they broadcast against
// the state, of shape [batch, head, key channel, value channel].
struct LinearAttentionInputs {
  Value query;
  Value key;
  Value value;
  std::optional<Value> decay;
  std::optional<Value> beta;
};

LinearAttentionInputs ReadLinearAttentionInputs(Node& node) {
  const auto read_heads = [&](size_t input, int64_t head_count) {
    const Value x = SplitHeads(Convert(ExpectFloating(node.Input(input)), kFloat), head_count);
    if (x.size(0) != node.Input(0).size(0) || x.size(2) != node.Input(0).size(1)) {
      ThrowInvalidInput(
          "input {} must have the batch size and sequence length of input 0, got shapes {} and {}",
          input, ToString(node.Input(input).shape()), ToString(node.Input(0).shape()));
    }
    return x;
  };
  const int64_t key_head_count = node.Int("kv_num_heads");
  const int64_t head_count =
      node.Int("v_num_heads", 0) == 0 ? key_head_count : node.Int("v_num_heads");
  const Value query = read_heads(0, node.Int("q_num_heads"));
  LinearAttentionInputs inputs{
      Unsqueeze(RepeatHeads(query, std::max<int64_t>(head_count, query.size(1))), 4),
      Unsqueeze(RepeatHeads(read_heads(1, key_head_count), head_count), 4),
      Unsqueeze(read_heads(2, head_count), 3)};
  if (query.size(3) != inputs.key.size(3)) {
    ThrowInvalidInput("the query and the key must have the same head size, got {} and {}",
                      query.size(3), inputs.key.size(3));
  }
  const std::string rule = node.Choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated")) inputs.decay = Unsqueeze(Exp(read_heads(4, head_count)), 4);
  if (rule.ends_with("delta")) inputs.beta = Unsqueeze(read_heads(5, node.Input(5).size(-1)), 4);
  return inputs;
}

DatumList LinearAttention(Node& node) {
  node.Ignore({"chunk_size"});
  const auto [query, key, value, decay, beta] = ReadLinearAttentionInputs(node);
  const int64_t step_count = query.size(2);
  ConsumeUnrollBudget(node.context(), step_count);
  const SizeList shape = {key.size(0), key.size(1), key.size(3), value.size(4)};
  const Value past = node.OptionalInput(3).value_or(Broadcast(node.Input(0).MakeScalar(0), shape));
  Value state = Convert(past.ExpectShape(shape, "past_state"), kFloat);

  // Each list starts with an empty tensor, which provides the result shape if there are no steps.
  std::vector<Value> outputs = {
      Broadcast(state.MakeScalar(0), {shape[0], query.size(1), 0, shape[3]})};
  std::vector<Value> states = {Slice(Unsqueeze(state, 1), 1, 0, 0)};
  for (int64_t t = 0; t < step_count; ++t) {
    if (decay) state = Broadcast(SliceAt(*decay, 2, t), shape) * state;
    const Value k = SliceAt(key, 2, t);
    Value update = SliceAt(value, 2, t);
    if (beta)
      update = Broadcast(SliceAt(*beta, 2, t), update.shape()) * (update - Dot(k, state, 2));
    state = state + k * update;
    outputs.push_back(Dot(SliceAt(query, 2, t), RepeatHeads(state, query.size(1)), 2));
    states.push_back(Unsqueeze(state, 1));
  }
  const double scale = ReadLogitScale(node, Squeeze(query, 4), /*zero_selects_default=*/true);
  return {Convert(MergeHeads(Concat(outputs, 2) * scale), node.Input(0).type()),
          Convert(state, past.type()), Convert(Concat(states, 1), past.type())};
}

constexpr Operator kLinearAttentionOperators[] = {{"LinearAttention", 27, LinearAttention}};

}  // namespace

OperatorList GetLinearAttentionOperators() { return kLinearAttentionOperators; }

}  // namespace oi::ops
