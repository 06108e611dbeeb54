// A mixture of experts. Every expert is computed, and the routing masks its hidden units, so that
// each of the two layers is one matrix product over all experts.
#include "operations/lowering.h"

namespace oi::ops {
namespace {

// `hidden` has the gate and the linear unit of each pair next to each other, on its last axis.
Value ApplyInterleavedSwiGlu(Node& node, const Value& hidden) {
  const Size pair_count = hidden.size(-1) / 2;
  const double limit = node.Float("swiglu_limit", kInfinity);
  const Value gate = Minimum(Slice(hidden, -1, 0, pair_count, 2), limit);
  const Value linear = Clamp(Slice(hidden, -1, 1, pair_count, 2), -limit, limit);
  const double alpha = node.Float("activation_alpha", 1);
  return gate * Sigmoid(gate * alpha) * (linear + node.Float("activation_beta", 0));
}

Value MixtureOfExperts(Node& node) {
  const Value& x = ExpectFloating(node.Input(0));
  if (x.rank() != 2) x.ExpectRank(3, "an input that is not of rank 2");
  const std::string activation =
      node.Choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"});
  const bool is_gated = activation == "swiglu";
  if (node.Flag("use_sparse_mixer") || node.Flag("swiglu_limit_after_activation") ||
      (is_gated && node.Int("swiglu_fusion", 0) != 1) || node.HasInput(6) || node.HasInput(7)) {
    ThrowUnsupported(
        "the sparse mixer, fc3, and SwiGLU other than with swiglu_fusion=1 are not supported; "
        "export the model for the CPU");
  }
  node.Ignore({"swiglu_fusion", "swiglu_limit", "activation_alpha", "activation_beta"});

  const Value& fc2 = node.Input(4).ExpectRank(3, "fc2_experts_weights");
  const int64_t expert_count = fc2.size(0);
  const int64_t width = x.size(-1);
  const int64_t hidden_width = fc2.size(2);
  const int64_t fc1_width = (is_gated ? 2 : 1) * hidden_width;
  fc2.ExpectShape({expert_count, width, hidden_width}, "fc2_experts_weights");
  const Value& fc1 =
      node.Input(2).ExpectShape({expert_count, fc1_width, width}, "fc1_experts_weights");
  const int64_t k = node.Int("k", 1);
  if (k < 1 || k > expert_count) {
    ThrowInvalidInput("attribute \"k\" must be in [1, {}], got {}", expert_count, k);
  }

  SizeList router_shape = x.shape();
  router_shape.back() = expert_count;
  const Value logits = Reshape(node.Input(1).ExpectRank(2, "router_probs"), router_shape);
  // Among equal logits, ONNX Runtime prefers the higher index.
  const Value is_selected =
      SortRank(logits, logits.rank() - 1, /*descending=*/false) >= Size(expert_count - k);
  Value weights = Where(is_selected, Softmax(logits, -1), 0);
  if (node.StrictFlag("normalize_routing_weights")) weights = weights / Sum(weights, -1);

  Value hidden = MatMul(x, MoveAxis(MergeAxes(fc1, 0, 2), 0, 1));
  if (const std::optional<Value> bias = node.OptionalInput(3)) {
    bias->ExpectShape({expert_count, fc1_width}, "fc1_experts_bias");
    hidden = hidden + MergeAxes(*bias, 0, 2);
  }
  if (activation == "relu") hidden = Relu(hidden);
  if (activation == "gelu") hidden = TanhGelu(hidden);
  if (activation == "silu") hidden = hidden * Sigmoid(hidden);
  if (is_gated) hidden = ApplyInterleavedSwiGlu(node, hidden);
  hidden = SplitAxis(hidden, x.rank() - 1, expert_count);
  hidden = Where(Unsqueeze(is_selected, -1), hidden * Unsqueeze(weights, -1), 0);

  const Value y =
      MatMul(MergeAxes(hidden, x.rank() - 1, x.rank() + 1), MergeAxes(MoveAxis(fc2, 1, 2), 0, 2));
  const std::optional<Value> bias = node.OptionalInput(5);
  if (!bias) return y;
  return y + MatMul(weights, bias->ExpectShape({expert_count, width}, "fc2_experts_bias"));
}

constexpr Operator kMicrosoftExpertOperators[] = {{"MoE", 1, MixtureOfExperts}};

}  // namespace

OperatorList GetMicrosoftExpertOperators() { return kMicrosoftExpertOperators; }

}  // namespace oi::ops
