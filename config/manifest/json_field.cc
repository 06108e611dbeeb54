#include "config/manifest/json_field.h"

#include "absl/strings/str_cat.h"
#include "base/strings.h"

namespace oi::manifest {

void JsonField::ThrowInvalid(const std::string& problem) const {
  ThrowInvalidInput("{} {}", path_.empty() ? "the manifest" : path_, problem);
}

std::string JsonField::FormatValue() const {
  constexpr size_t kMaxShownBytes = 60;
  if (json_->is_structured()) return absl::StrCat("an ", json_->type_name());
  if (!is_string()) return json_->dump();
  const auto& text = json_->get_ref<const std::string&>();
  return Quoted(text.substr(0, kMaxShownBytes)) + (text.size() > kMaxShownBytes ? "..." : "");
}

void JsonField::Require(bool condition, std::string_view expected) const {
  if (!condition) ThrowInvalid(std::format("must be {}, got {}", expected, FormatValue()));
}

std::optional<JsonField> JsonField::Find(const char* key) const {
  Require(json_->is_object(), "an object");
  const auto found = json_->find(key);
  if (found == json_->end()) return std::nullopt;
  return JsonField(*found, absl::StrCat(path_, path_.empty() ? "" : ".", key));
}

JsonField JsonField::operator[](const char* key) const {
  std::optional<JsonField> found = Find(key);
  if (!found) ThrowInvalid(absl::StrCat("is missing the required key \"", key, "\""));
  return *std::move(found);
}

std::vector<JsonField> JsonField::GetArray(const char* key) const {
  std::vector<JsonField> items;
  if (const std::optional<JsonField> list = Find(key)) {
    list->Require(list->json_->is_array(), "an array");
    for (const Json& item : *list->json_) {
      items.emplace_back(item, absl::StrCat(list->path_, "[", items.size(), "]"));
    }
  }
  return items;
}

std::string JsonField::GetOptionalString(const char* key) const {
  return Find(key) ? (*this)[key].GetString() : "";
}

std::vector<std::string> JsonField::GetStrings(const char* key) const {
  std::vector<std::string> strings;
  for (const JsonField& item : GetArray(key)) strings.push_back(item.GetString());
  return strings;
}

std::string JsonField::GetString() const {
  Require(is_string(), "a string");
  return json_->get<std::string>();
}

std::string JsonField::MatchPattern(const RE2& pattern, const char* expected) const {
  std::string group;
  Require(RE2::FullMatch(GetString(), pattern, &group), expected);
  return group;
}

std::string JsonField::GetIdentifier() const {
  static const RE2 kIdentifier(R"(([A-Za-z_]\w*))");
  return MatchPattern(kIdentifier, "an identifier of letters, digits and _");
}

TensorType JsonField::GetTensorType() const {
  const std::string text = GetString();
  return WithErrorContext([&] { return TensorType::Parse(text); });
}

bool JsonField::GetBool() const {
  Require(json_->is_boolean(), "true or false");
  return json_->get<bool>();
}

int64_t JsonField::GetUnsignedInteger(int64_t exclusive_limit) const {
  Require(json_->is_number_unsigned(), "a non-negative integer");
  if (json_->get<uint64_t>() >= static_cast<uint64_t>(exclusive_limit)) {
    ThrowInvalid(absl::StrCat("must be less than ", exclusive_limit, ", got ", FormatValue()));
  }
  return json_->get<int64_t>();
}

double JsonField::GetBound() const {
  constexpr double kUnbounded = std::numeric_limits<double>::infinity();
  if (json_->is_number()) return json_->get<double>();
  Require(is_string() && (GetString() == "inf" || GetString() == "-inf"),
          R"(a number, "inf" or "-inf")");
  return GetString() == "inf" ? kUnbounded : -kUnbounded;
}

}  // namespace oi::manifest
