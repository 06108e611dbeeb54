#include "base/json.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <string>

#include "test/support/errors.h"

namespace oi {
namespace {

using ::testing::HasSubstr;
using Json = nlohmann::json;

std::string GetParseError(const std::string& text, const JsonParseOptions& options = {}) {
  return CaptureErrorMessage([&] { ParseJson<Json>(text, options); });
}

TEST(Json, AcceptsByteOrderMarkAndComments) {
  EXPECT_EQ(ParseJson<Json>("\xEF\xBB\xBF// comment\r\n[1, /* comment */ 2]").dump(), "[1,2]");
}

TEST(Json, ReportsTheLineOfASyntaxError) {
  EXPECT_THAT(GetParseError("[1,\n]"), HasSubstr("not JSON in UTF-8: parse error at line 2"));
}

TEST(Json, ParsesNonFiniteTokensOnlyIfAllowed) {
  const std::string text = R"([NaN, -1, -Infinity, "NaN"])";
  EXPECT_EQ(ParseJson<Json>(text, {.allow_non_finite = true}).dump(),
            R"(["NaN",-1,"-Infinity","NaN"])");
  EXPECT_THAT(GetParseError(text), HasSubstr("not JSON"));
}

TEST(Json, ValidationRejectsDuplicateKeysAndDeepNesting) {
  const JsonParseOptions options = {.validate_structure = true};
  EXPECT_EQ(ParseJson<Json>(R"({"a": {"b": 1}, "b": 2})", options).size(), 2U);
  EXPECT_EQ(GetParseError(R"({"a": 1, "a": 2})", options), R"(duplicate key "a")");
  EXPECT_THAT(GetParseError(std::string(1000, '['), options), HasSubstr("expression_nesting"));
}

}  // namespace
}  // namespace oi
