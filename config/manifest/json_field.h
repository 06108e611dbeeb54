#pragma once

#include <re2/re2.h>

#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "tensor/tensor_type.h"

namespace oi::manifest {

using Json = nlohmann::json;

// A JSON value with its path, such as `inputs[2].shape`. The getters throw on a type mismatch.
class JsonField {
 public:
  JsonField(const Json& json, std::string path) : json_(&json), path_(std::move(path)) {}

  [[noreturn]] void ThrowInvalid(const std::string& problem) const;

  // Returns `read()`, and adds this field's path as context to its errors.
  template <typename Function>
  auto WithErrorContext(Function read) const {
    try {
      return read();
    } catch (const Error& error) {
      throw error.AddContext(ContextKind::kField, path_);
    }
  }

  std::optional<JsonField> Find(const char* key) const;
  JsonField operator[](const char* key) const;

  // Each of these returns an empty value if `key` is absent.
  std::vector<JsonField> GetArray(const char* key) const;
  std::string GetOptionalString(const char* key) const;
  std::vector<std::string> GetStrings(const char* key) const;

  bool is_string() const { return json_->is_string(); }
  std::string GetString() const;
  // Returns the first capture group of `pattern`, which must match the entire string.
  std::string MatchPattern(const RE2& pattern, const char* expected) const;
  std::string GetIdentifier() const;
  TensorType GetTensorType() const;
  bool GetBool() const;
  int64_t GetUnsignedInteger(int64_t exclusive_limit = std::numeric_limits<int64_t>::max()) const;
  double GetBound() const;

 private:
  std::string FormatValue() const;
  void Require(bool condition, std::string_view expected) const;

  const Json* json_;
  std::string path_;
};

}  // namespace oi::manifest
