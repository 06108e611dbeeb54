#include "base/json.h"

#include <re2/re2.h>

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/strings.h"

namespace oi {
namespace {

// Quotes each NaN, Infinity and -Infinity that is outside strings and comments.
std::string QuoteNonFiniteNumbers(std::string_view text) {
  static const RE2 kPrefixAndToken(
      R"re((?s)((?:"(?:[^"\\]|\\.)*"|//[^\n]*\n|/\*.*?\*/|[^"/NI-]|-\d)*)(NaN|-?Infinity))re",
      RE2::Latin1);
  std::string quoted;
  re2::StringPiece rest(text.data(), text.size());
  for (std::string prefix, token; RE2::Consume(&rest, kPrefixAndToken, &prefix, &token);) {
    absl::StrAppend(&quoted, prefix, "\"", token, "\"");
  }
  return quoted.append(rest.data(), rest.size());
}

// Returns a parser callback that implements JsonParseOptions::validate_structure.
template <typename Json>
Json::parser_callback_t MakeStructureValidator() {
  using Event = Json::parse_event_t;
  return [key_stack = std::vector<std::set<std::string>>()](int depth, Event event,
                                                            Json& parsed) mutable {
    Limits().Check(&Limits::expression_nesting, depth);
    if (event == Event::object_start) key_stack.emplace_back();
    if (event == Event::object_end) key_stack.pop_back();
    if (event == Event::key) {
      const auto& key = parsed.template get_ref<const std::string&>();
      if (!key_stack.back().insert(key).second) ThrowInvalidInput("duplicate key {}", Quoted(key));
    }
    return true;
  };
}

}  // namespace

template <typename Json>
Json ParseJson(std::string_view text, const JsonParseOptions& options) {
  std::string quoted;
  if (options.allow_non_finite) {
    quoted = QuoteNonFiniteNumbers(text);
    text = quoted;
  }
  try {
    return Json::parse(text, options.validate_structure ? MakeStructureValidator<Json>() : nullptr,
                       /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const typename Json::exception& error) {
    // what() is "[json.exception.NAME] parse error at line ...", and quotes a token of any length.
    constexpr size_t kMaxMessageLength = 300;
    const std::string_view message = error.what();
    ThrowInvalidInput("the text is not JSON in UTF-8: {}",
                      Printable(message.substr(message.find(' ') + 1, kMaxMessageLength)));
  }
}

template nlohmann::json ParseJson(std::string_view, const JsonParseOptions&);
template nlohmann::ordered_json ParseJson(std::string_view, const JsonParseOptions&);

}  // namespace oi
