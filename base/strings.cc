#include "base/strings.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace oi {
namespace {

// Returns the byte length of the first UTF-8 character of `text`, or 0 if it is not printable.
size_t GetPrintableCharLength(std::string_view text) {
  if (absl::ascii_isascii(text[0])) return absl::ascii_isprint(text[0]) ? 1 : 0;
  static const RE2 kPrintable(R"([\pL\pM\pN\pP\pS])");
  re2::StringPiece rest(text.data(), text.size());
  return RE2::Consume(&rest, kPrintable) ? text.size() - rest.size() : 0;
}

// The case-insensitive Levenshtein distance.
size_t ComputeEditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(b[j]);
      const size_t replaced = diagonal + (same ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, row[j] + 1, diagonal + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = GetPrintableCharLength(text);
    result += text.substr(0, length);
    if (length == 0) {
      absl::StrAppend(&result, "\\x", absl::Hex(static_cast<uint8_t>(text[0]), absl::kZeroPad2));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string Quoted(std::string_view text) {
  const std::string escaped =
      absl::StrReplaceAll(std::string(text), {{"\\", "\\\\"}, {"\"", "\\\""}});
  return absl::StrCat("\"", Printable(escaped), "\"");
}

std::string FormatSuggestion(std::string_view name, std::span<const std::string> candidates) {
  constexpr size_t kMaxNameLength = 200;  // The edit distance takes quadratic time.
  if (name.size() > kMaxNameLength) return "";
  const std::string* nearest = nullptr;
  size_t min_distance = name.size() < 4 ? 2 : name.size() / 3 + 2;
  for (const std::string& candidate : candidates) {
    const size_t distance = ComputeEditDistance(candidate, name);
    if (distance < min_distance) {
      min_distance = distance;
      nearest = &candidate;
    }
  }
  return nearest == nullptr ? "" : absl::StrCat("; did you mean ", Quoted(*nearest), "?");
}

std::string DoubleToString(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-Infinity" : "Infinity";
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

}  // namespace oi
