// Activation functions, including Softmax, LogSoftmax and Hardmax.
#include "operations/lowering.h"

namespace oi::ops {
namespace {

Value Celu(Node& node) {
  const Value& x = node.Input(0);
  const double alpha = node.Float("alpha", 1);
  return Relu(x) + Minimum(alpha * (Exp(x / alpha) - 1), 0);
}

Value Elu(const Value& x, double alpha) {
  return alpha == 1 ? ApplyUnaryOp(ScalarOp::kElu, x) : Where(x < 0, alpha * (Exp(x) - 1), x);
}

Value Selu(Node& node) {
  const bool is_legacy = node.version() < 6;
  const double alpha = node.Float("alpha", is_legacy ? 1.6732 : 1.67326319217681884765625);
  const double gamma = node.Float("gamma", is_legacy ? 1.0507 : 1.05070102214813232421875);
  return gamma * Elu(node.Input(0), alpha);
}

// Input B of GeGLU or SwiGLU, which the gate multiplies.
const Value& ReadGatedInput(Node& node) {
  return node.Input(1).ExpectShape(node.Input(0).shape(), "B");
}

Value Gelu(Node& node) {
  const bool is_exact = node.Choice("approximate", {"none", "tanh"}) == "none";
  return is_exact ? Gelu(node.Input(0)) : TanhGelu(node.Input(0));
}

Value HardSigmoid(Node& node) {
  return Clamp(node.Input(0) * node.Float("alpha", 0.2) + node.Float("beta", 0.5), 0, 1);
}

Value HardSwish(Node& node) {
  const Value& x = node.Input(0);
  return x * Clamp(x * (1.0 / 6) + 0.5, 0, 1);
}

Value LeakyRelu(Node& node) {
  const Value& x = node.Input(0);
  return Where(x < 0, x * node.Float("alpha", 0.01), x);
}

Value PRelu(Node& node) {
  const Value& x = node.Input(0);
  Value slope = node.Input(1);
  if (node.version() < 7 && slope.rank() == 1 && x.rank() > 1)
    slope = ReshapeAlongAxis(slope, 1, x.rank());
  return Where(x < 0, x * Broadcast(slope, x.shape()), x);
}

Value Shrink(Node& node) {
  const Value x = Convert(node.Input(0), ElementType::kDouble);
  const double lambda = node.Float("lambd", 0.5);
  const double bias = node.Float("bias", 0);
  return Convert(Where(x < -lambda, x + bias, Where(x > lambda, x - bias, 0)),
                 node.Input(0).type());
}

Value Softsign(Node& node) {
  const Value& x = ExpectFloating(node.Input(0));
  return x / (1 + Abs(x));
}

Value Swish(Node& node) {
  const Value& x = node.Input(0);
  return x * Sigmoid(x * node.Float("alpha", 1));
}

Value ThresholdedRelu(Node& node) {
  const Value& x = node.Input(0);
  return Where(x > node.Float("alpha", 1), x, 0);
}

// Before opset 13, the softmax operators treat all axes from `axis` onwards as one flattened axis.
Axes ReadSoftmaxAxes(Node& node) {
  const Value& x = node.Input(0);
  if (node.version() >= 13) return {node.Axis("axis", x, -1)};
  return MakeAxisRange(node.Axis("axis", x, 1), x.rank());
}

Value Hardmax(Node& node) {
  const Value& x = node.Input(0);
  const Axes axes = ReadSoftmaxAxes(node);
  if (x.empty()) return x;
  const Value rows = MergeAxes(x, axes.front(), axes.back() + 1);
  return Reshape(Cast(IotaAlongAxis(rows, axes[0]) == ArgMax(rows, axes[0]), x.type()), x.shape());
}

constexpr Operator kActivationOperators[] = {
    {"Celu", 12, Celu},
    {"Elu", 1, [](Node& node) { return Elu(node.Input(0), node.Float("alpha", 1)); }},
    {"GeGLU", 29, [](Node& node) { return Gelu(node) * ReadGatedInput(node); }},
    {"Gelu", 20, Gelu},
    {"HardSigmoid", 1, HardSigmoid},
    {"HardSwish", 14, HardSwish},
    {"Hardmax", 1, Hardmax},
    {"LeakyRelu", 1, LeakyRelu},
    {"LogSoftmax", 1, [](Node& node) { return LogSoftmax(node.Input(0), ReadSoftmaxAxes(node)); }},
    {"Mish", 18, [](Node& node) { return node.Input(0) * Tanh(Softplus(node.Input(0))); }},
    {"PRelu", 1, PRelu},
    {"Relu", 1, [](Node& node) { return Relu(node.Input(0)); }},
    {"Selu", 1, Selu},
    {"Shrink", 9, Shrink},
    {"Sigmoid", 1, [](Node& node) { return Sigmoid(node.Input(0)); }},
    {"Softmax", 1, [](Node& node) { return Softmax(node.Input(0), ReadSoftmaxAxes(node)); }},
    {"Softplus", 1, [](Node& node) { return Softplus(node.Input(0)); }},
    {"Softsign", 1, Softsign},
    {"SwiGLU", 28, [](Node& node) { return Swish(node) * ReadGatedInput(node); }},
    {"Swish", 24, Swish},
    {"Tanh", 1, [](Node& node) { return Tanh(node.Input(0)); }},
    {"ThresholdedRelu", 10, ThresholdedRelu},
};

}  // namespace

OperatorList GetActivationOperators() { return kActivationOperators; }

}  // namespace oi::ops
