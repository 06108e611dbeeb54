// Conversions between NumPy arrays and the library's buffers and tensors. All require the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <span>
#include <string_view>

#include "onnx_import/model.h"

namespace onnx_import::python {

namespace nb = nanobind;

// Whether NumPy has a dtype with the same representation as `type`.
bool HasNumpyDtype(ElementType type);

// Elements that a scorer can access in place. `owner` keeps them alive.
struct ArrayView {
  nb::object owner;
  void* data;
  std::span<const int64_t> shape;
};

// Returns `value` without a copy if it is a contiguous array of `type`, and otherwise casts it.
// Returns nullopt if the cast could change a value by more than rounding. Requires HasNumpyDtype.
std::optional<ArrayView> ViewAs(nb::handle value, ElementType type);

ArrayView NewArray(ElementType type, const Shape& shape);

// Both copy the elements. Strings become an object array, and a type that NumPy lacks is widened.
Tensor ToTensor(nb::handle value);
nb::object ToArray(const Tensor& tensor);

// Both use the "surrogateescape" handler, so that bytes that are not UTF-8 round-trip.
nb::str DecodeUtf8(std::string_view text);
std::string EncodeUtf8(nb::handle text);

}  // namespace onnx_import::python
