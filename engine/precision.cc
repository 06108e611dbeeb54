#include "engine/precision.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace oi {
namespace {

constexpr std::array<const char*, 2> kPrecisionNames = {"float32", "int16"};

}  // namespace

const char* GetPrecisionName(Precision precision) {
  return kPrecisionNames[std::to_underlying(precision)];
}

Precision ParsePrecision(std::string_view name) {
  const auto* found = std::ranges::find(kPrecisionNames, name);
  if (found == kPrecisionNames.end()) {
    ThrowError(ErrorCode::kInvalidOption, "unknown precision {}: expected float32 or int16",
               Quoted(name));
  }
  return static_cast<Precision>(found - kPrecisionNames.begin());
}

}  // namespace oi
