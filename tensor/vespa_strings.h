// Vespa's rules for identifiers and string values.
#pragma once

#include <string>
#include <string_view>

namespace oi {

// Converts `text` to a valid Vespa identifier and file name. Distinct inputs can collide.
std::string SanitizeIdentifier(std::string_view text);

// Vespa's hash of `text`, which represents the string in a ranking expression.
double HashString(std::string_view text);

}  // namespace oi
