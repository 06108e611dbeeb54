// Binds each model input to the rank feature that provides its value.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "expression/signature.h"

namespace oi {

// Binds the inputs whose name equals or fully matches `pattern`. A feature may refer to the capture
// groups as \1, \2, ...
struct BindingRule {
  std::string pattern;
  Binding binding;
};

// Parses `FEATURE` or `FEATURE:TYPE`.
Binding ParseBinding(const std::string& text);

// Returns, for each input, the binding of the first rule that matches its name. Throws if a rule
// matches no input, or a feature is malformed.
std::vector<std::optional<Binding>> MatchBindings(std::span<const BindingRule> rules,
                                                  std::span<const std::string> inputs);

// Like MatchBindings, but binds each unmatched input to a unique attribute named after it.
std::vector<Binding> BindAllInputs(std::span<const BindingRule> rules,
                                   std::span<const std::string> inputs);

// Throws if the type or the columns of `binding` do not have the cell count of `port`.
void CheckBinding(const Binding& binding, const Port& port);

}  // namespace oi
