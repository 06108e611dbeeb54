// Integer arithmetic for sizes and counts.
#pragma once

#include <cstdint>

namespace oi {

// ceil(dividend / divisor). Requires dividend >= 0, divisor > 0, and that their sum fits in int64.
constexpr int64_t CeilDiv(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

// The smallest multiple of `multiple` that is at least `value`. Has CeilDiv's preconditions.
constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

}  // namespace oi
