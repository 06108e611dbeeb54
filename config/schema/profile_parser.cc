#include "config/schema/profile_parser.h"

#include <map>
#include <utility>

#include "base/strings.h"
#include "config/schema/parser.h"

namespace oi::schema {
namespace {

Expression ParseExpression(Scanner& scanner, size_t begin) {
  Expression expression{.text = scanner.ReadEmbeddedText(), .range = scanner.GetRangeFrom(begin)};
  if (expression.text.empty()) expression.range.ThrowError("the expression is empty");
  constexpr std::string_view kFilePrefix = "file:";
  if (const std::string_view text = expression.text.text(); text.starts_with(kFilePrefix)) {
    expression.file_name =
        expression.text.Slice(kFilePrefix.size(), text.size()).TrimWhitespace().text();
    if (!expression.file_name.ends_with(".expression")) expression.file_name += ".expression";
    expression.text = {};
  }
  return expression;
}

Function ParseFunction(Scanner& scanner, size_t begin) {
  Function function{.name = scanner.ReadName("a function name")};
  if (function.name == "inline" && scanner.Peek() != '(') {
    function.is_inline = true;
    function.name = scanner.ReadName("a function name");
  }
  scanner.Expect('(');
  for (bool has_more = scanner.Peek() != ')'; has_more; has_more = scanner.TryConsume(',')) {
    function.parameters.push_back(scanner.ReadName("a parameter name"));
  }
  scanner.Expect(')');
  scanner.Expect('{');
  const size_t expression_begin = scanner.FindNextToken();
  scanner.ExpectWord("expression");
  function.expression = ParseExpression(scanner, expression_begin);
  scanner.Expect('}');
  function.range = scanner.GetRangeFrom(begin);
  return function;
}

Phase ParsePhase(Scanner& scanner, size_t begin, Phase::Kind kind) {
  Phase phase{.kind = kind};
  scanner.ReadBlock([&](size_t item) {
    if (scanner.TryConsumeWord("expression")) {
      phase.expression = ParseExpression(scanner, item);
    } else {
      phase.settings.push_back(scanner.ReadProperty(scanner.ReadName("a phase setting"), item));
    }
  });
  phase.range = scanner.GetRangeFrom(begin);
  return phase;
}

// Reads `name` or `feature(name)`.
std::string ReadDeclaredName(Scanner& scanner, std::string_view feature) {
  std::string name = scanner.ReadName("a name");
  if (name != feature || !scanner.TryConsume('(')) return name;
  name = scanner.ReadName("a name");
  scanner.Expect(')');
  return name;
}

Input ParseInput(Scanner& scanner, size_t begin) {
  Input input{.name = ReadDeclaredName(scanner, "query")};
  if (scanner.HasMoreOnLine() && scanner.Peek() != ':') {
    input.is_string = scanner.TryConsumeWord("string");
    if (!input.is_string) input.type = scanner.ReadFeatureType();
  }
  if (scanner.TryConsume(':')) input.default_value = scanner.ReadValue();
  input.range = scanner.GetRangeFrom(begin);
  return input;
}

Constant ParseProfileConstant(Scanner& scanner, size_t begin) {
  Constant constant{.name = ReadDeclaredName(scanner, "constant")};
  if (scanner.Peek() == '{') return ParseConstantBlock(scanner, begin, std::move(constant.name));
  if (scanner.Peek() != ':') constant.type = scanner.ReadFeatureType();
  scanner.Expect(':');
  if (scanner.TryConsumeWord("file")) {
    constant.file = scanner.ReadProperty("file", begin).value;
  } else {
    constant.value = scanner.ReadValue();
  }
  constant.range = scanner.GetRangeFrom(begin);
  return constant;
}

// The name of a property is a feature with a suffix, such as `fieldMatch(title).maxOccurrences`,
// any part of which may be quoted.
Property ParseRankProperty(Scanner& scanner, size_t begin) {
  std::string name;
  do {
    const char next = scanner.Peek();
    const bool is_punctuation = std::string_view("(),").contains(next) && scanner.TryConsume(next);
    name += is_punctuation ? std::string(1, next) : scanner.ReadQuotedName("a property name");
  } while (scanner.HasMoreOnLine() && scanner.Peek() != ':');
  return scanner.ReadProperty(std::move(name), begin);
}

FeatureList ParseFeatureList(Scanner& scanner, size_t begin, FeatureList::Kind kind) {
  return {kind, scanner.ReadParents(), scanner.ReadEmbeddedText(), scanner.GetRangeFrom(begin)};
}

// Returns false, and consumes nothing more, if `keyword` is not that of a ranking declaration.
bool ParseProfileItem(Scanner& scanner, const SourceRange& keyword, RankProfile& profile) {
  static const std::map<std::string_view, Phase::Kind> kPhases = {
      {"first-phase", Phase::Kind::kFirst},
      {"second-phase", Phase::Kind::kSecond},
      {"global-phase", Phase::Kind::kGlobal}};
  static const std::map<std::string_view, FeatureList::Kind> kLists = {
      {"match-features", FeatureList::Kind::kMatch},
      {"summary-features", FeatureList::Kind::kSummary},
      {"rank-features", FeatureList::Kind::kRank}};
  const std::string_view word = keyword.text();
  if (const auto phase = kPhases.find(word); phase != kPhases.end()) {
    profile.phases.push_back(ParsePhase(scanner, keyword.begin, phase->second));
  } else if (const auto list = kLists.find(word); list != kLists.end()) {
    profile.feature_lists.push_back(ParseFeatureList(scanner, keyword.begin, list->second));
  } else if (word == "function" || word == "macro") {
    profile.functions.push_back(ParseFunction(scanner, keyword.begin));
  } else if (word == "onnx-model") {
    profile.onnx_models.push_back(ParseOnnxModel(scanner, keyword.begin));
  } else if (word == "inputs") {
    scanner.ReadBlock([&](size_t item) { profile.inputs.push_back(ParseInput(scanner, item)); });
  } else if (word == "constants") {
    scanner.ReadBlock(
        [&](size_t item) { profile.constants.push_back(ParseProfileConstant(scanner, item)); });
  } else if (word == "rank-properties") {
    scanner.ReadBlock(
        [&](size_t item) { profile.rank_properties.push_back(ParseRankProperty(scanner, item)); });
  } else {
    return false;
  }
  return true;
}

}  // namespace

void ParseRankProfile(Scanner& scanner, size_t begin, std::vector<RankProfile>& profiles,
                      const std::string& outer_name) {
  RankProfile profile{.name_range = scanner.ReadWord("a rank profile name")};
  profile.name = (outer_name.empty() ? "" : outer_name + ".").append(profile.name_range.text());
  profile.parents = scanner.ReadParents();
  // The parents of a nested profile are siblings of its outer profile, or that profile itself.
  for (ParentName& parent : profile.parents) {
    parent.name.insert(0, outer_name.substr(0, outer_name.rfind('.') + 1));
  }
  profile.body = scanner.ReadBlock([&](size_t item) {
    const SourceRange keyword = scanner.ReadWord("a rank profile setting");
    if (keyword.text() == "rank-profile" || keyword.text() == "model") {
      ParseRankProfile(scanner, item, profiles, profile.name);
    } else if (keyword.text() != "ignore-default-rank-features" &&
               !ParseProfileItem(scanner, keyword, profile) && !scanner.SkipStatement()) {
      keyword.ThrowError("unknown rank profile setting " + Quoted(keyword.text()));
    }
  });
  profile.range = scanner.GetRangeFrom(begin);
  profiles.push_back(std::move(profile));
}

OnnxModel ParseOnnxModel(Scanner& scanner, size_t begin) {
  OnnxModel model{.name = scanner.ReadName("a model name")};
  scanner.ReadBlock([&](size_t item) {
    const std::string keyword = scanner.ReadName("an onnx-model setting");
    if (keyword == "input" || keyword == "output") {
      (keyword == "input" ? model.inputs : model.outputs)
          .push_back(scanner.ReadProperty(scanner.ReadQuotedName("an ONNX name"), item));
      return;
    }
    model.settings.push_back(scanner.ReadProperty(keyword, item));
    if (keyword == "file") model.file = model.settings.back().value;
  });
  model.range = scanner.GetRangeFrom(begin);
  return model;
}

Constant ParseConstantBlock(Scanner& scanner, size_t begin, std::string name) {
  Constant constant{.name = std::move(name)};
  scanner.ReadBlock([&](size_t item) {
    const std::string keyword = scanner.ReadName("a constant setting");
    if (keyword == "type") {
      scanner.Expect(':');
      constant.type = scanner.ReadFeatureType();
    } else if (keyword == "value") {
      constant.value = scanner.ReadEmbeddedText();
    } else if (Property setting = scanner.ReadProperty(keyword, item); keyword == "file") {
      constant.file = std::move(setting.value);
    }
  });
  constant.range = scanner.GetRangeFrom(begin);
  return constant;
}

std::vector<RankProfile> ParseProfileFile(const SourceRange& source) {
  std::vector<RankProfile> profiles;
  for (Scanner scanner(source); !scanner.IsAtEnd();) {
    const size_t begin = scanner.FindNextToken();
    if (!scanner.TryConsumeWord("model")) scanner.ExpectWord("rank-profile");
    ParseRankProfile(scanner, begin, profiles);
  }
  return profiles;
}

}  // namespace oi::schema
