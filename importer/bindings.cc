#include "importer/bindings.h"

#include <re2/re2.h>

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/error.h"
#include "base/strings.h"
#include "expression/features.h"

namespace oi {
namespace {

// The substitutions for \0 to \9. Characters that are invalid in an identifier become '_', so that
// a name from the model cannot inject code.
using CaptureGroups = std::vector<std::pair<std::string, std::string>>;

std::optional<CaptureGroups> MatchPattern(const RE2& pattern, const std::string& name) {
  std::vector<re2::StringPiece> submatches(
      pattern.ok() ? std::min(pattern.NumberOfCapturingGroups(), 9) + 1 : 1);
  if (name == pattern.pattern()) {
    submatches = {name};
  } else if (!pattern.ok() ||
             !pattern.Match(name, 0, name.size(), RE2::ANCHOR_BOTH, submatches.data(),
                            static_cast<int>(submatches.size()))) {
    return std::nullopt;
  }
  CaptureGroups groups;
  for (const re2::StringPiece& submatch : submatches) {
    std::string text(submatch.begin(), submatch.end());
    std::ranges::replace_if(text, [](char c) { return !absl::ascii_isalnum(c); }, '_');
    groups.emplace_back(absl::StrCat("\\", groups.size()), text);
  }
  return groups;
}

std::string ExpandFeature(const std::string& feature_template, const CaptureGroups& groups) {
  return NormalizeFeature(absl::StrReplaceAll(feature_template, groups), ErrorCode::kInvalidOption);
}

}  // namespace

Binding ParseBinding(const std::string& text) {
  const size_t colon = text.find(':');
  Binding binding{text.substr(0, colon)};
  if (colon != std::string::npos) binding.type = TensorType::Parse(text.substr(colon + 1));
  return binding;
}

std::vector<std::optional<Binding>> MatchBindings(std::span<const BindingRule> rules,
                                                  std::span<const std::string> inputs) {
  std::vector<std::optional<Binding>> bindings(inputs.size());
  for (const BindingRule& rule : rules) {
    const RE2 pattern(rule.pattern, RE2::Quiet);
    bool matched = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::optional<CaptureGroups> groups = MatchPattern(pattern, inputs[i]);
      matched |= groups.has_value();
      if (!groups || bindings[i]) continue;
      Binding& binding = bindings[i].emplace(rule.binding);
      if (binding.columns.empty()) binding.feature = ExpandFeature(binding.feature, *groups);
      for (std::string& column : binding.columns) column = ExpandFeature(column, *groups);
    }
    if (!matched && !pattern.ok()) {
      ThrowError(ErrorCode::kInvalidOption,
                 "the binding {} is neither an input name nor a valid regular expression: {}",
                 Quoted(rule.pattern), Printable(pattern.error()));
    }
    if (!matched) {
      ThrowError(ErrorCode::kInvalidOption, "the binding {} matches no input{}",
                 Quoted(rule.pattern), FormatSuggestion(rule.pattern, inputs));
    }
  }
  return bindings;
}

std::vector<Binding> BindAllInputs(std::span<const BindingRule> rules,
                                   std::span<const std::string> inputs) {
  std::vector<std::optional<Binding>> bindings = MatchBindings(rules, inputs);
  std::set<std::string> used_features;
  for (const std::optional<Binding>& binding : bindings) {
    if (binding) used_features.insert(binding->feature);
  }
  // Names that are already valid field names are assigned first, so that they get no suffix.
  for (const bool only_valid : {true, false}) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (bindings[i] || (only_valid && MakeFieldName(inputs[i]) != inputs[i])) continue;
      std::string feature = absl::StrCat("attribute(", MakeFieldName(inputs[i]), ")");
      for (size_t suffix = i; !used_features.insert(feature).second; suffix += inputs.size()) {
        feature = absl::StrCat("attribute(", MakeFieldName(inputs[i]), "_", suffix, ")");
      }
      bindings[i] = {feature};
    }
  }
  std::vector<Binding> result;
  for (const std::optional<Binding>& binding : bindings)
    result.push_back(binding.value_or(Binding{}));
  return result;
}

void CheckBinding(const Binding& binding, const Port& port) {
  const int64_t cell_count = CountCells(port.shape);
  if (!binding.columns.empty() && std::ssize(binding.columns) != cell_count) {
    ThrowError(ErrorCode::kInvalidOption,
               "input {} has shape {}: expected a binding with {} columns, got {} columns",
               Quoted(port.name), ToString(port.shape), cell_count, binding.columns.size());
  }
  if (binding.type && CountCells(binding.type->shape()) != cell_count) {
    ThrowError(ErrorCode::kInvalidOption,
               "input {} has shape {}: expected a bound type with {} cells, got {}",
               Quoted(port.name), ToString(port.shape), cell_count, ToString(*binding.type));
  }
}

}  // namespace oi
