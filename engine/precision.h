// The number format of the matrix products that have constant float weights.
#pragma once

#include <cstdint>
#include <string_view>

namespace oi {

// kInt16 rounds each row of the input and each column of the weights to 16-bit integers, with its
// own scale. It applies only where that is faster, so small products remain float.
enum class Precision : uint8_t { kFloat32, kInt16 };

// Returns "float32" or "int16".
const char* GetPrecisionName(Precision precision);

// The inverse of GetPrecisionName(). Throws if `name` is unknown.
Precision ParsePrecision(std::string_view name);

}  // namespace oi
