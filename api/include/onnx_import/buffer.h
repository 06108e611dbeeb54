// Views of the caller's memory, which a Scorer reads and writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "onnx_import/result.h"

namespace onnx_import {

// The values equal those of ONNX's TensorProto::DataType. In a buffer, a sub-byte element occupies
// one byte, and a string is a std::string_view.
enum class ElementType : uint8_t {
  kFloat = 1,
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kInt32,
  kInt64,
  kString,
  kBool,
  kFloat16,
  kDouble,
  kUint32,
  kUint64,
  kBFloat16 = 16,
  kFloat8E4M3Fn,
  kFloat8E4M3Fnuz,
  kFloat8E5M2,
  kFloat8E5M2Fnuz,
  kUint4,
  kInt4,
  kFloat4E2M1,
  kFloat8E8M0,
  kUint2,
  kInt2,
  kFloat6E2M3,
  kFloat6E3M2,
};

// The ONNX name, such as "float" or "int64".
ONNX_IMPORT_EXPORT std::string ToString(ElementType type);

ONNX_IMPORT_EXPORT bool IsFloating(ElementType type);

// The size of one element in a buffer, or 0 if `type` is not an enumerator.
ONNX_IMPORT_EXPORT size_t GetElementBytes(ElementType type);

template <typename T>
constexpr ElementType ElementTypeOf() {
  using enum ElementType;
  if constexpr (std::is_same_v<T, std::string_view>) {
    return kString;
  } else if constexpr (std::is_same_v<T, bool>) {
    return kBool;
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return sizeof(T) == 4 ? kFloat : kDouble;
  } else {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 8, "ONNX has no such element type");
    if (sizeof(T) == 1) return std::is_signed_v<T> ? kInt8 : kUint8;
    if (sizeof(T) == 2) return std::is_signed_v<T> ? kInt16 : kUint16;
    if (sizeof(T) == 4) return std::is_signed_v<T> ? kInt32 : kUint32;
    return std::is_signed_v<T> ? kInt64 : kUint64;
  }
}

// A view of `size` elements in row-major order, with the document as the outermost axis.
template <typename Void>
struct Buffer {
  using AxisSizes = std::span<std::conditional_t<std::is_const_v<Void>, const int64_t, int64_t>>;

  // Accepts a contiguous range, such as a vector, an array or a span.
  template <typename Range>
    requires std::is_convertible_v<decltype(std::data(std::declval<Range&>())), Void*>
  Buffer(Range&& range, AxisSizes axis_sizes = {})  // NOLINT(*-explicit-*)
      : Buffer(ElementTypeOf<std::remove_cvref_t<decltype(*std::data(range))>>(), std::data(range),
               std::size(range), axis_sizes) {}

  // For a `type` with no C++ equivalent or known only at run time. `data` must be aligned for it.
  Buffer(ElementType type, Void* data, size_t size, AxisSizes axis_sizes = {})
      : type(type), data(data), size(size), axis_sizes(axis_sizes) {}

  ElementType type;
  Void* data;
  size_t size;

  // Only for a port with Port::dynamic_axes: for each document, the size of each of those axes. The
  // documents' elements then follow each other without padding. An output receives its sizes here,
  // unless this is empty.
  AxisSizes axis_sizes;
};

using Input = Buffer<const void>;
using Output = Buffer<void>;

}  // namespace onnx_import
