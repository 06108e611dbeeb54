#include "operations/neural/activation.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "base/strings.h"
#include "operations/lowering.h"
#include "operations/operator_expansion.h"

namespace oi::ops {

// `alpha` and `beta` name the parameters. If `formula` is null, the activation expands to the
// operator `name`, with the parameters as attributes.
struct Activation::Definition {
  const char* name;
  const char* alpha = nullptr;
  const char* beta = nullptr;
  Value (*formula)(const Value& x, double alpha, double beta) = nullptr;
};

namespace {

constexpr Activation::Definition kDefinitions[] = {
    {"Relu"},
    {"Tanh"},
    {"Sigmoid"},
    {"Softsign"},
    {"Softplus"},
    {"HardSwish"},
    {"Celu", "alpha"},
    {"Elu", "alpha"},
    {"LeakyRelu", "alpha"},
    {"ThresholdedRelu", "alpha"},
    {"HardSigmoid", "alpha", "beta"},
    {"Selu", "alpha", "gamma"},
    {"Clip", "min", "max", [](const Value& x, double a, double b) { return Clamp(x, a, b); }},
    {"Affine", "alpha", "beta", [](const Value& x, double a, double b) { return x * a + b; }},
    {"ScaledTanh", "alpha", "beta",
     [](const Value& x, double a, double b) { return Tanh(x * b) * a; }},
    {"ParametricSoftplus", "alpha", "beta",
     [](const Value& x, double a, double b) { return Softplus(x * b) * a; }},
};

std::optional<float> PopFront(std::span<const float>& list) {
  if (list.empty()) return std::nullopt;
  return std::exchange(list, list.subspan(1)).front();
}

}  // namespace

Activation::Activation(const std::string& name, std::span<const float>& alphas,
                       std::span<const float>& betas)
    : definition_(std::ranges::find_if(kDefinitions, [&](const Definition& definition) {
        return absl::EqualsIgnoreCase(name, definition.name);
      })) {
  if (definition_ == std::end(kDefinitions))
    ThrowUnsupported("the activation {} is not supported", Quoted(name));
  if (definition_->alpha != nullptr) alpha_ = PopFront(alphas);
  if (definition_->beta != nullptr) beta_ = PopFront(betas);
  if (definition_->formula != nullptr && !(alpha_ && beta_)) {
    ThrowInvalidInput("the activation {} requires the parameters {} and {}", definition_->name,
                      definition_->alpha, definition_->beta);
  }
}

Value Activation::operator()(const Value& x) const {
  if (definition_->formula != nullptr) return definition_->formula(x, *alpha_, *beta_);
  std::vector<OnnxAttribute> attributes;
  if (alpha_) attributes.push_back(MakeFloatAttribute(definition_->alpha, *alpha_));
  if (beta_) attributes.push_back(MakeFloatAttribute(definition_->beta, *beta_));
  return ExpandOperator(definition_->name, {x}, std::move(attributes));
}

}  // namespace oi::ops
