// Escaping of untrusted text, and formatting for messages.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace oi {

// Escapes each byte of a control character or of invalid UTF-8 in `text` as \xNN.
std::string Printable(std::string_view text);

// Escapes `text` and encloses it in double quotes, for a name in a message.
std::string Quoted(std::string_view text);

// Returns `; did you mean "x"?` for the candidate nearest to `name` by edit distance, or "" if no
// candidate is close.
std::string FormatSuggestion(std::string_view name, std::span<const std::string> candidates);

// The shortest decimal string that round-trips to `value`, or "Infinity", "-Infinity" or "NaN".
std::string DoubleToString(double value);

}  // namespace oi
