// ONNX element types, which callers use for inputs and outputs. A program stores them as cells.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tensor/cell_type.h"

namespace oi {

// The values equal those of ONNX's TensorProto::DataType.
enum class ElementType : uint8_t {
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kDouble = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBFloat16 = 16,
  kFloat8E4M3Fn = 17,
  kFloat8E4M3Fnuz = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2Fnuz = 20,
  kUint4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUint2 = 25,
  kInt2 = 26,
  kFloat6E2M3 = 27,
  kFloat6E3M2 = 28,
};

// A double represents every integer up to this magnitude exactly, but not the next one.
inline constexpr double kMaxExactInteger = 0x1p53;

struct ElementInfo {
  enum class Kind : uint8_t { kFloating, kInteger, kBool, kString };
  // The non-finite values of a floating-point type.
  enum class Specials : uint8_t { kIeee, kNanOnly, kNanForNegativeZero, kNone };

  ElementType type;
  const char* name;
  Kind kind;
  int bits;
  double lowest;  // The finite range is [lowest, highest].
  double highest;
  int mantissa_bits;  // This and the following fields apply only to floating-point types.
  int min_exponent;   // The smallest normal number is 2^min_exponent.
  Specials specials;
};

const ElementInfo& GetElementInfo(ElementType type);
inline std::string ToString(ElementType type) { return GetElementInfo(type).name; }
inline bool IsFloating(ElementType type) {
  return GetElementInfo(type).kind == ElementInfo::Kind::kFloating;
}
inline bool IsInteger(ElementType type) {
  return GetElementInfo(type).kind == ElementInfo::Kind::kInteger;
}

std::optional<ElementType> ParseElementType(std::string_view name);

// Converts a TensorProto::DataType value. Throws for a complex or unknown type.
ElementType ElementTypeFromOnnx(int64_t number);

// The cell type in which `type` is computed: float for floating-point types of up to 32 bits, bool,
// and integers of up to 8 bits; otherwise double.
CellType GetComputeCellType(ElementType type);

// The size of one element in a buffer. A sub-byte element occupies one byte, and a string is a
// std::string_view.
size_t GetElementBytes(ElementType type);

// Converts `elements`, which may be unaligned, to doubles. A string becomes its hash. An integer
// whose magnitude exceeds kMaxExactInteger is rounded to a double that also exceeds it.
void DecodeElements(ElementType type, const void* elements, std::span<double> values);

// Converts `values` to `type`. Floating-point types round to nearest, and integer types saturate.
void EncodeElements(ElementType type, std::span<const double> values, void* elements);

}  // namespace oi
