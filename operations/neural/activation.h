// An activation function that an attribute selects by name, as in LSTM or FusedGemm.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "operations/values/value.h"

namespace oi::ops {

class Activation {
 public:
  // Consumes the activation's parameters, if it has any, from the front of `alphas` and `betas`.
  Activation(const std::string& name, std::span<const float>& alphas,
             std::span<const float>& betas);

  Value operator()(const Value& x) const;

  struct Definition;

 private:
  const Definition* definition_;
  std::optional<float> alpha_;
  std::optional<float> beta_;
};

}  // namespace oi::ops
