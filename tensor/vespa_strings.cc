#include "tensor/vespa_strings.h"

#include <xxhash.h>

#include <bit>
#include <cstdint>

#include "absl/strings/ascii.h"

namespace oi {

std::string SanitizeIdentifier(std::string_view text) {
  constexpr size_t kMaxLength = 64;
  std::string name;
  for (const char c : text) {
    const bool is_valid = absl::ascii_isalnum(c) || c == '_';
    if (is_valid || (!name.empty() && name.back() != '_')) name += is_valid ? c : '_';
  }
  // Keeps the suffix, which is the most specific part of a module path.
  if (name.size() > kMaxLength) {
    const size_t separator = name.find('_', name.size() - kMaxLength - 1);
    name.erase(0,
               separator < name.size() - kMaxLength / 2 ? separator + 1 : name.size() - kMaxLength);
  }
  const bool reserved = name == "true" || name == "false" || name == "unpack_bits";
  return name.empty() || reserved || absl::ascii_isdigit(name[0]) ? "_" + name : name;
}

double HashString(std::string_view text) {
  constexpr uint64_t kExponentMask = uint64_t{0x7ff} << 52;
  uint64_t bits = XXH3_64bits(text.data(), text.size());
  // Clears an exponent bit of NaN and the infinities, so that the result is finite.
  if ((bits & kExponentMask) == kExponentMask) bits &= ~(uint64_t{1} << 52);
  return std::bit_cast<double>(bits);
}

}  // namespace oi
