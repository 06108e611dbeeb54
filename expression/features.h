// Rank feature names, and the names that Vespa reserves.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace oi {

// Returns the canonical form of the rank feature `text`, which is safe to insert verbatim into an
// expression. Throws an Error with `error_code` if `text` is anything else, since that could be
// parsed as other code.
std::string NormalizeFeature(std::string text, ErrorCode error_code = ErrorCode::kInvalidInput);

// The source of a normalized feature's value.
struct FeatureSource {
  enum class Kind : uint8_t {
    kAttribute,  // attribute(name)
    kQuery,      // query(name)
    kConstant,   // constant(name)
    kBareName,   // A function, or a rank feature such as nativeRank.
    kOther,      // bm25(title), attribute(tags).count
  };

  Kind kind = Kind::kOther;
  std::string name;

  // Whether the application declares the feature's type.
  bool IsDeclared() const { return kind != Kind::kBareName && kind != Kind::kOther; }
};

FeatureSource ParseFeatureSource(const std::string& feature);

// Converts `text` to an identifier that starts with a letter, as a document field name must.
std::string MakeFieldName(std::string_view text);

// Whether either of Vespa's engines has a function of this name.
bool IsBuiltInFunction(std::string_view name);

// Whether Vespa parses `name` as something other than a feature, even without arguments.
bool IsReservedWord(std::string_view name);

}  // namespace oi
