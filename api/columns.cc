#include "api/columns.h"

#include <re2/re2.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "api/exceptions.h"
#include "api/json.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "expression/features.h"

namespace onnx_import {
namespace {

using ColumnNames = std::vector<std::string>;

constexpr std::string_view kMetadataFeature = "@metadata";

// Splits at each of `separators` outside parentheses, and removes quotes and list brackets.
ColumnNames SplitNames(std::string_view text, std::string_view separators) {
  ColumnNames names = {""};
  int depth = 0;
  for (const char c : text) {
    depth += static_cast<int>(c == '(') - static_cast<int>(c == ')');
    if (c == '\n' || (depth == 0 && separators.contains(c))) {
      names.emplace_back();
      depth = 0;
    } else if (depth != 0 || !std::string_view("\"'[]").contains(c)) {
      names.back() += c;
    }
  }
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  std::erase(names, "");
  return names;
}

// One name on each line, or a list such as a CSV header or the `repr` of a Python list.
ColumnNames ParseNameList(std::string text) {
  static const RE2 kComment("#[^\r\n]*");
  // XGBoost's feature map has the columns index, name and type.
  static const RE2 kFeatureMapLine(R"((?m)^\d+[ \t]+(.+?)[ \t]+(?:q|i|c|int|float)[ \t\r]*$)");
  RE2::GlobalReplace(&text, kComment, "");
  RE2::GlobalReplace(&text, kFeatureMapLine, R"(\1)");
  const ColumnNames names = SplitNames(text, ",;\t\r");
  return names.size() == 1 ? SplitNames(names[0], " ") : names;
}

// A list of names, LightGBM's `dump_model()`, or XGBoost's `save_model()`.
ColumnNames GetJsonNames(const nlohmann::json& json) {
  const nlohmann::json& owner = json.contains("learner") ? json["learner"] : json;
  const nlohmann::json& names = owner.contains("feature_names") ? owner["feature_names"] : owner;
  if (!names.is_array() || !std::ranges::all_of(names, &nlohmann::json::is_string)) {
    throw oi::Error("expected a list of names, or a model with \"feature_names\"")
        .AddFix({"save an XGBoost model with save_model() instead of dump_model()"});
  }
  return names.get<ColumnNames>();
}

ColumnNames ParseColumnFile(std::string bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  if (bytes.starts_with("{L")) {  // XGBoost's default format.
    const auto json =
        nlohmann::json::from_ubjson(bytes, /*strict=*/true, /*allow_exceptions=*/false);
    if (json.is_discarded()) oi::ThrowInvalidInput("the UBJSON model is truncated or corrupt");
    return GetJsonNames(json);
  }
  if (bytes.contains('\0')) {
    throw oi::Error("expected UTF-8 text or a LightGBM or XGBoost model, got UTF-16 or binary data")
        .AddFix({"save the names as UTF-8"});
  }
  static const RE2 kJson(R"(^\s*(?:\{|\[\s*["{]))", RE2::Latin1);
  if (RE2::PartialMatch(bytes, kJson))
    return GetJsonNames(oi::ParseJson<nlohmann::json>(bytes, {.allow_non_finite = true}));
  static const RE2 kLightGbmNames(R"((?m)^feature_names=([^\r\n]*))", RE2::Latin1);
  if (std::string names; RE2::PartialMatch(bytes, kLightGbmNames, &names))
    return SplitNames(names, " ");
  return ParseNameList(std::move(bytes));
}

ColumnNames GetMetadataNames(const Metadata& metadata) {
  for (const char* key : {"feature_names", "feature_names_in_", "features", "columns"}) {
    if (metadata.contains(key)) return ParseNameList(metadata.at(key));
  }
  throw oi::MakeError(oi::ErrorCode::kInvalidOption,
                      "the model's metadata has no \"feature_names\"")
      .AddFix({"add that key with onnx.helper.set_model_props"})
      .AddFix({"read the names from a file with @FILE"});
}

ColumnNames NormalizeColumns(ColumnNames names) {
  if (names.empty()) {
    throw oi::MakeError(oi::ErrorCode::kInvalidOption, "found no column names")
        .AddFix({"train the model with feature names"})
        .AddFix({"list one name on each line of a text file"});
  }
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = WithErrorContext(std::format("column {}", i), [&] {
      return oi::NormalizeFeature(names[i], oi::ErrorCode::kInvalidOption);
    });
  }
  return names;
}

}  // namespace

std::optional<std::filesystem::path> GetColumnFile(const Binding& binding) {
  if (!binding.feature.starts_with('@') || binding.feature == kMetadataFeature) return std::nullopt;
  return binding.feature.substr(1);
}

Binding ResolveColumns(Binding binding, const Metadata& metadata) {
  if (!binding.columns.empty() || !binding.feature.starts_with('@')) return binding;
  if (const std::optional<std::filesystem::path> file = GetColumnFile(binding)) {
    binding.columns = WithErrorContext(oi::ContextKind::kFile, file->native(), [&] {
      return NormalizeColumns(ParseColumnFile(oi::ReadFile(*file)));
    });
  } else {
    binding.columns = NormalizeColumns(GetMetadataNames(metadata));
  }
  binding.feature.clear();
  return binding;
}

}  // namespace onnx_import
