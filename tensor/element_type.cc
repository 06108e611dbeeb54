#include "tensor/element_type.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/math.h"
#include "tensor/vespa_strings.h"

namespace oi {
namespace {

using enum ElementType;
using Kind = ElementInfo::Kind;
using Specials = ElementInfo::Specials;

constexpr ElementInfo MakeFloatInfo(ElementType type, const char* name, int bits, double highest,
                                    int mantissa_bits, int min_exponent, Specials specials) {
  return {type,    name,          Kind::kFloating, bits,    -highest,
          highest, mantissa_bits, min_exponent,    specials};
}

constexpr ElementInfo MakeIntegerInfo(ElementType type, const char* name, int bits,
                                      bool is_signed) {
  const auto half_range = static_cast<double>(uint64_t{1} << (bits - 1));
  return {type,
          name,
          Kind::kInteger,
          bits,
          is_signed ? -half_range : 0,
          (is_signed ? half_range : 2 * half_range) - 1};
}

// Indexed by the value of ElementType.
constexpr auto kElements = std::to_array<ElementInfo>({
    {},
    MakeFloatInfo(kFloat, "float", 32, FLT_MAX, 23, -126, Specials::kIeee),
    MakeIntegerInfo(kUint8, "uint8", 8, false),
    MakeIntegerInfo(kInt8, "int8", 8, true),
    MakeIntegerInfo(kUint16, "uint16", 16, false),
    MakeIntegerInfo(kInt16, "int16", 16, true),
    MakeIntegerInfo(kInt32, "int32", 32, true),
    MakeIntegerInfo(kInt64, "int64", 64, true),
    {kString, "string", Kind::kString, 64, -DBL_MAX, DBL_MAX},
    {kBool, "bool", Kind::kBool, 8, 0, 1},
    MakeFloatInfo(kFloat16, "float16", 16, 65504, 10, -14, Specials::kIeee),
    MakeFloatInfo(kDouble, "double", 64, DBL_MAX, 52, -1022, Specials::kIeee),
    MakeIntegerInfo(kUint32, "uint32", 32, false),
    MakeIntegerInfo(kUint64, "uint64", 64, false),
    {},  // complex64
    {},  // complex128
    MakeFloatInfo(kBFloat16, "bfloat16", 16, 0x1.fep127, 7, -126, Specials::kIeee),
    MakeFloatInfo(kFloat8E4M3Fn, "float8e4m3fn", 8, 448, 3, -6, Specials::kNanOnly),
    MakeFloatInfo(kFloat8E4M3Fnuz, "float8e4m3fnuz", 8, 240, 3, -7, Specials::kNanForNegativeZero),
    MakeFloatInfo(kFloat8E5M2, "float8e5m2", 8, 57344, 2, -14, Specials::kIeee),
    MakeFloatInfo(kFloat8E5M2Fnuz, "float8e5m2fnuz", 8, 57344, 2, -15,
                  Specials::kNanForNegativeZero),
    MakeIntegerInfo(kUint4, "uint4", 4, false),
    MakeIntegerInfo(kInt4, "int4", 4, true),
    MakeFloatInfo(kFloat4E2M1, "float4e2m1", 4, 6, 1, 0, Specials::kNone),
    {kFloat8E8M0, "float8e8m0", Kind::kFloating, 8, 0x1p-127, 0x1p127, 0, -127, Specials::kNanOnly},
    MakeIntegerInfo(kUint2, "uint2", 2, false),
    MakeIntegerInfo(kInt2, "int2", 2, true),
    MakeFloatInfo(kFloat6E2M3, "float6e2m3", 6, 7.5, 3, 0, Specials::kNone),
    MakeFloatInfo(kFloat6E3M2, "float6e3m2", 6, 28, 2, -2, Specials::kNone),
});

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double PowerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// Decodes a floating-point type of at most 16 bits.
double DecodeSmallFloat(const ElementInfo& info, uint32_t bits) {
  if (info.type == kFloat8E8M0)
    return bits == 0xff ? kNan : PowerOfTwo(static_cast<int>(bits) - 127);
  const uint32_t sign = 1U << (info.bits - 1);
  const uint32_t implicit_bit = 1U << info.mantissa_bits;
  if (info.specials == Specials::kNanForNegativeZero && bits == sign) return kNan;
  const auto exponent = static_cast<int>((bits & (sign - 1)) >> info.mantissa_bits);
  const uint32_t fraction = bits & (implicit_bit - 1);
  double magnitude = (exponent == 0 ? fraction : implicit_bit + fraction) *
                     PowerOfTwo(std::max(exponent, 1) - 1 + info.min_exponent - info.mantissa_bits);
  if (magnitude > info.highest) {
    magnitude = info.specials == Specials::kIeee && fraction == 0 ? kInfinity : kNan;
  }
  return (bits & sign) != 0 ? -magnitude : magnitude;
}

uint32_t EncodeSmallFloat(const ElementInfo& info, double value) {
  if (info.type == kFloat8E8M0) {
    return std::isnan(value) ? 0xff : std::clamp(std::ilogb(value), -127, 127) + 127;
  }
  const uint32_t sign = 1U << (info.bits - 1);
  const bool unsigned_zero = info.specials == Specials::kNanForNegativeZero;
  const uint32_t nan = unsigned_zero ? sign : sign - 1;
  if (std::isnan(value)) return nan;
  const auto encode = [&](double magnitude) {
    const int exponent = std::max(std::ilogb(magnitude), info.min_exponent);
    const double significand =
        std::nearbyint(magnitude * PowerOfTwo(info.mantissa_bits - exponent));
    return ((exponent - info.min_exponent) << info.mantissa_bits) +
           static_cast<uint32_t>(significand);
  };
  uint32_t bits = encode(std::min(std::fabs(value), 2 * info.highest));
  if (const uint32_t highest = encode(info.highest); bits > highest) {
    if (unsigned_zero) return nan;
    bits = info.specials == Specials::kNone ? highest : highest + 1;  // Infinity if any, or NaN.
  }
  return std::signbit(value) && !(unsigned_zero && bits == 0) ? bits | sign : bits;
}

// Calls `visit` with a zero of the C++ type that stores one element of `info.type`.
template <typename Visitor>
void DispatchStorageType(const ElementInfo& info, Visitor visit) {
  if (info.type == kFloat) return visit(float{});
  if (info.type == kDouble) return visit(double{});
  const bool is_signed = info.kind == Kind::kInteger && info.lowest < 0;
  if (info.bits == 64) return is_signed ? visit(int64_t{}) : visit(uint64_t{});
  if (info.bits == 32) return is_signed ? visit(int32_t{}) : visit(uint32_t{});
  if (info.bits == 16) return is_signed ? visit(int16_t{}) : visit(uint16_t{});
  return is_signed ? visit(int8_t{}) : visit(uint8_t{});
}

template <typename T>
double DecodeElement(const ElementInfo& info, T element) {
  auto value = static_cast<double>(element);
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    // 2^53 + 1 rounds to 2^53, which would pass the range check for exact integers.
    if (std::fabs(value) == kMaxExactInteger && static_cast<T>(value) != element) {
      value += std::copysign(2, value);
    }
  } else if constexpr (sizeof(T) <= 2) {
    if (info.kind == Kind::kFloating) return DecodeSmallFloat(info, static_cast<uint16_t>(element));
    if (info.kind == Kind::kBool) return element != 0 ? 1 : 0;
    if (info.bits < 8) {  // Uses only the low bits, whether or not they are sign-extended.
      value = element & ((1 << info.bits) - 1);
      if (value > info.highest) value -= 1 << info.bits;
    }
  }
  return value;
}

template <typename T>
T EncodeElement(const ElementInfo& info, double value) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value);
  } else {
    if (info.kind == Kind::kFloating) return static_cast<T>(EncodeSmallFloat(info, value));
    if (info.kind == Kind::kBool) return value != 0 ? 1 : 0;
    if (info.bits == 64 && value >= info.highest) return std::numeric_limits<T>::max();
    return std::isnan(value) ? 0 : static_cast<T>(std::clamp(value, info.lowest, info.highest));
  }
}

}  // namespace

const ElementInfo& GetElementInfo(ElementType type) { return kElements[static_cast<size_t>(type)]; }

std::optional<ElementType> ParseElementType(std::string_view name) {
  for (const ElementInfo& info : kElements) {
    if (info.name != nullptr && name == info.name) return info.type;
  }
  return std::nullopt;
}

ElementType ElementTypeFromOnnx(int64_t number) {
  if (number == 14 || number == 15) {
    ThrowUnsupported("ranking expressions do not support complex numbers");
  }
  if (number < 1 || number >= std::ssize(kElements)) {
    ThrowInvalidInput("unknown element type {}", number);
  }
  return kElements[number].type;
}

CellType GetComputeCellType(ElementType type) {
  const bool fits = GetElementInfo(type).bits <= (IsFloating(type) ? 32 : 8);
  return fits ? CellType::kFloat : CellType::kDouble;
}

size_t GetElementBytes(ElementType type) {
  return type == kString ? sizeof(std::string_view) : CeilDiv(GetElementInfo(type).bits, 8);
}

void DecodeElements(ElementType type, const void* elements, std::span<double> values) {
  if (type == kString) {
    const auto* strings = static_cast<const std::string_view*>(elements);
    std::transform(strings, strings + values.size(), values.begin(), HashString);
    return;
  }
  const ElementInfo& info = GetElementInfo(type);
  DispatchStorageType(info, [&](auto element) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, static_cast<const char*>(elements) + i * sizeof element,
                  sizeof element);
      values[i] = DecodeElement(info, element);
    }
  });
}

void EncodeElements(ElementType type, std::span<const double> values, void* elements) {
  if (type == kString) ThrowUnsupported("cannot convert a hash back to its string");
  const ElementInfo& info = GetElementInfo(type);
  DispatchStorageType(info, [&]<typename T>(T element) {
    for (size_t i = 0; i < values.size(); ++i) {
      element = EncodeElement<T>(info, values[i]);
      std::memcpy(static_cast<char*>(elements) + i * sizeof element, &element, sizeof element);
    }
  });
}

}  // namespace oi
