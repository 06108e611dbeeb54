#include "expression/token_features.h"

#include <re2/re2.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/error.h"

namespace oi {

std::optional<TokenFeature> TokenFeature::Parse(const std::string& feature) {
  static const RE2 kCall(
      R"((tokens|tokenInputIds|customTokenInputIds|tokenTypeIds|tokenAttentionMask))"
      R"(\(((?:(?:0|[1-9]\d{0,8}),)*)(.+)\))");
  static const RE2 kSource(R"((?:(?:attribute|query|constant)\([A-Za-z_]\w*\))|[A-Za-z_]\w*)");
  TokenFeature result;
  std::string numbers;
  std::string sources;
  if (!RE2::FullMatch(feature, kCall, &result.name, &numbers, &sources)) return std::nullopt;
  result.sources = absl::StrSplit(sources, ',');
  result.special_ids = absl::StrSplit(numbers, ',', absl::SkipEmpty());
  for (const std::string& source : result.sources) {
    if (!RE2::FullMatch(source, kSource)) return std::nullopt;
  }
  if (result.name == "tokens") {
    // With only bare names, it is a call of the user's own function.
    const bool is_valid = sources.contains('(') && result.special_ids.size() % 2 == 0 &&
                          result.special_ids.size() <= 2;
    return is_valid ? std::optional(result) : std::nullopt;
  }
  if (result.special_ids.size() != (result.name == "customTokenInputIds" ? 3 : 1) ||
      !absl::SimpleAtoi(result.special_ids.back(), &result.length) || result.length == 0) {
    return std::nullopt;
  }
  result.special_ids.pop_back();
  return result;
}

TokenFeature TokenFeature::Expand(const Port& port) const {
  if (!is_shorthand()) return *this;
  static const RE2 kMask("(?i)mask");
  static const RE2 kTypeIds("(?i)type_?ids|segment_?ids");
  static const RE2 kInputIds("(?i)(input|word|token)_?ids|^ids");
  TokenFeature expanded{.length = CountCells(port.shape), .sources = sources};
  if (RE2::PartialMatch(port.name, kMask)) {
    expanded.name = "tokenAttentionMask";
  } else if (RE2::PartialMatch(port.name, kTypeIds)) {
    expanded.name = "tokenTypeIds";
  } else if (RE2::PartialMatch(port.name, kInputIds)) {
    expanded.name = special_ids.empty() ? "tokenInputIds" : "customTokenInputIds";
    expanded.special_ids = special_ids;
  }
  const bool is_sequence = !port.shape.empty() && port.shape.back() == expanded.length;
  if (!expanded.name.empty() && is_sequence) return expanded;
  if (!is_sequence) {
    throw MakeError(ErrorCode::kInvalidOption,
                    "a token feature is one sequence, but the input has the shape {}",
                    ToString(port.shape))
        .AddContext(ContextKind::kInput, port.name);
  }
  expanded.name = "tokenInputIds";
  throw MakeError(ErrorCode::kInvalidOption,
                  "its name is not like input_ids, token_type_ids or attention_mask")
      .AddFix("select its token feature with", {"bindings", port.name, expanded.Format()})
      .AddContext(ContextKind::kInput, port.name);
}

std::string TokenFeature::Format() const {
  std::vector<std::string> arguments = special_ids;
  if (!is_shorthand()) arguments.push_back(absl::StrCat(length));
  arguments.insert(arguments.end(), sources.begin(), sources.end());
  return absl::StrCat(name, "(", absl::StrJoin(arguments, ","), ")");
}

}  // namespace oi
