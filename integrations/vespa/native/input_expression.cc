#include "integrations/vespa/native/input_expression.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "integrations/vespa/native/failure.h"

namespace oi::vespa {
namespace {

constexpr size_t kMaxTokenCount = size_t{1} << 20;
constexpr size_t kMaxTokenId = size_t{1} << 31;

// Splits `text` at the commas outside brackets and quotes. Removes unquoted whitespace, as Vespa
// does in the name of a feature.
std::vector<std::string> SplitArguments(std::string_view text) {
  std::vector<std::string> arguments(1);
  int depth = 0;
  bool is_quoted = false;
  bool is_escaped = false;
  for (const char c : text) {
    if (c == '"' && !is_escaped) is_quoted = !is_quoted;
    is_escaped = is_quoted && !is_escaped && c == '\\';
    if (!is_quoted) {
      if (std::string_view(" \t\r\n").contains(c)) continue;
      if (c == '(' || c == '[') ++depth;
      if ((c == ')' || c == ']') && --depth < 0) break;
      if (c == ',' && depth == 0) {
        arguments.emplace_back();
        continue;
      }
    }
    arguments.back() += c;
  }
  if (depth != 0 || is_quoted) ThrowInvalidConfig("unbalanced brackets or quotes in {:?}", text);
  return arguments;
}

// Returns the text between `prefix` and `suffix`, if `text` has both.
std::optional<std::string_view> MatchEnclosed(std::string_view text, std::string_view prefix,
                                              char suffix = ')') {
  if (!text.starts_with(prefix) || !text.ends_with(suffix)) return std::nullopt;
  return text.substr(prefix.size(), text.size() - prefix.size() - 1);
}

size_t ParseInteger(std::string_view text, const char* parameter, size_t min, size_t max) {
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < min || value > max) {
    ThrowInvalidConfig("expected a {} from {} to {}, got {:?}", parameter, min, max, text);
  }
  return value;
}

// A feature is a name, then optional arguments, then an optional `.output`.
bool IsFeatureName(std::string_view text) {
  const auto is_name = [](std::string_view part) {
    return std::ranges::all_of(part, [](char c) {
      return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
             std::string_view("_$@.").contains(c);
    });
  };
  const size_t open = text.find('(');
  if (text.empty() || open == 0 || !is_name(text.substr(0, open))) return false;
  int depth = 0;
  for (size_t i = open; i < text.size(); ++i) {
    depth += static_cast<int>(text[i] == '(') - static_cast<int>(text[i] == ')');
    if (depth == 0) return is_name(text.substr(i + 1));
  }
  return open == std::string_view::npos;
}

Source ParseSource(std::string_view text) {
  if (!IsFeatureName(text)) {
    ThrowInvalidConfig(
        "expected query(NAME), summary(FIELD) or the name of a match feature, got {:?}; define any "
        "other expression as a function of the rank profile, and list it in match-features",
        text);
  }
  if (const auto name = MatchEnclosed(text, "query(")) {
    return {Source::Kind::kQuery, std::string(*name)};
  }
  if (const auto name = MatchEnclosed(text, "summary(")) {
    return {Source::Kind::kSummaryField, std::string(*name)};
  }
  return {Source::Kind::kMatchFeature, std::string(text)};
}

}  // namespace

InputExpression::InputExpression(std::string_view text, std::vector<Source>& sources) {
  std::vector<std::string> arguments = SplitArguments(text);
  if (arguments.size() != 1) {
    ThrowInvalidConfig("expected one expression, got {:?}; enclose a list in [ and ]", text);
  }
  const std::string expression = arguments[0];
  const auto match_call = [&](std::string_view prefix, Kind kind, char suffix = ')') {
    const std::optional<std::string_view> enclosed = MatchEnclosed(expression, prefix, suffix);
    if (!enclosed) return false;
    kind_ = kind;
    arguments = SplitArguments(*enclosed);
    return true;
  };
  const auto pop_integer = [&](const char* parameter, size_t min, size_t max) {
    if (arguments.size() < 2) ThrowInvalidConfig("too few arguments in {:?}", text);
    const size_t value = ParseInteger(arguments.front(), parameter, min, max);
    arguments.erase(arguments.begin());
    return value;
  };
  if (match_call("customTokenInputIds(", Kind::kTokenIds)) {
    start_token_ = static_cast<double>(pop_integer("start token", 0, kMaxTokenId));
    separator_token_ = static_cast<double>(pop_integer("separator token", 0, kMaxTokenId));
  } else if (!match_call("tokenInputIds(", Kind::kTokenIds) &&
             !match_call("tokenTypeIds(", Kind::kTokenTypes) &&
             !match_call("tokenAttentionMask(", Kind::kTokenMask)) {
    match_call("[", Kind::kList, ']');
  }
  if (IsTokenSequence()) token_count_ = pop_integer("length", 1, kMaxTokenCount);
  for (const std::string& argument : arguments) {
    Source source = ParseSource(argument);
    operands_.push_back(std::ranges::find(sources, source) - sources.begin());
    if (operands_.back() == sources.size()) sources.push_back(std::move(source));
  }
}

// The sequence is the start token, and then each operand's tokens followed by the separator. As in
// Vespa, an operand has as many tokens as positive cells, and the sequence is cut or zero-padded to
// the length.
void InputExpression::BuildTokenSequence(std::span<const DenseTensor> values,
                                         std::vector<double>& cells) const {
  cells.push_back(start_token_);
  size_t first_segment_end = 0;
  for (const size_t operand : operands_) {
    const std::vector<double>& tokens = values[operand].cells;
    const auto count = std::ranges::count_if(tokens, [](double token) { return token > 0; });
    cells.insert(cells.end(), tokens.begin(), tokens.begin() + count);
    cells.push_back(separator_token_);
    if (first_segment_end == 0) first_segment_end = cells.size();
  }
  if (kind_ != Kind::kTokenIds) std::ranges::fill(cells, 1);
  if (kind_ == Kind::kTokenTypes) std::fill_n(cells.begin(), first_segment_end, 0);
  cells.resize(token_count_);
}

const DenseTensor& InputExpression::Evaluate(std::span<const DenseTensor> values,
                                             DenseTensor& scratch) const {
  if (kind_ == Kind::kSource) return values[operands_[0]];
  scratch.cells.clear();
  if (kind_ == Kind::kList) {
    for (const size_t operand : operands_) {
      for (const double cell : values[operand].cells) scratch.cells.push_back(cell);
    }
  } else {
    BuildTokenSequence(values, scratch.cells);
  }
  scratch.shape.assign(1, static_cast<int64_t>(scratch.cells.size()));
  return scratch;
}

}  // namespace oi::vespa
