// Conversions between float and bfloat16, whose bit pattern is the upper 16 bits of a float.
#pragma once

#include <bit>
#include <cstdint>

namespace oi {

constexpr float BFloat16ToFloat(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

// Truncates, as Vespa's cell_cast does. ONNX rounds to nearest instead; see EncodeElements().
constexpr uint16_t TruncateToBFloat16(float value) {
  return static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
}

}  // namespace oi
