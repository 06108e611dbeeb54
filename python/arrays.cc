#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace onnx_import::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>);

// Indexed by the value of ElementType.
constexpr std::array<int, 14> kNumpyTypes = {
    NPY_NOTYPE, NPY_FLOAT32, NPY_UINT8, NPY_INT8,    NPY_UINT16,  NPY_INT16,  NPY_INT32,
    NPY_INT64,  NPY_NOTYPE,  NPY_BOOL,  NPY_FLOAT16, NPY_FLOAT64, NPY_UINT32, NPY_UINT64};

int GetNumpyType(ElementType type) {
  const auto number = static_cast<size_t>(type);
  return number < kNumpyTypes.size() ? kNumpyTypes[number] : NPY_NOTYPE;
}

// Called lazily, so that the command line and the emitters do not import NumPy.
void ImportNumpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

nb::object StealOrThrow(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

PyArrayObject* ToPyArray(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

ArrayView MakeView(nb::object array) {
  PyArrayObject* raw = ToPyArray(array);
  return {std::move(array),
          PyArray_DATA(raw),
          {PyArray_DIMS(raw), static_cast<size_t>(PyArray_NDIM(raw))}};
}

// Rejects an array with masked elements, since a cast would expose the stale values under the mask.
nb::object AsArray(nb::handle value) {
  ImportNumpy();
  if (PyArray_CheckExact(value.ptr())) return nb::borrow(value);
  if (PyArray_Check(value.ptr()) && nb::hasattr(value, "filled") &&
      nb::bool_(value.attr("mask").attr("any")())) {
    throw Error("the array has masked elements; replace them with .filled(numpy.nan)");
  }
  return StealOrThrow(PyArray_FROM_O(value.ptr()));
}

// Returns a row-major, aligned array in native byte order.
ArrayView CastArray(nb::handle array, int type) {
  return MakeView(
      StealOrThrow(PyArray_FROM_OTF(array.ptr(), type, NPY_ARRAY_IN_ARRAY | NPY_ARRAY_FORCECAST)));
}

Tensor CopyToTensor(ElementType type, const void* elements, const ArrayView& view) {
  const auto size = static_cast<size_t>(PyArray_SIZE(ToPyArray(view.owner)));
  return *Tensor::Copy({type, elements, size}, {view.shape.begin(), view.shape.end()});
}

// Converts an object array, whose elements must be all strings or all numbers.
Tensor ConvertObjectArray(nb::handle array) {
  const ArrayView objects = CastArray(array, NPY_OBJECT);
  const std::span items(static_cast<PyObject**>(objects.data), PyArray_SIZE(ToPyArray(array)));
  const auto is_text = [](PyObject* item) { return PyUnicode_Check(item) || PyBytes_Check(item); };
  // Keeps integers as int64, since 2^53 + 1 would round to a double that passes the range check.
  if (std::ranges::all_of(items, [](PyObject* item) { return PyIndex_Check(item) != 0; })) {
    const ArrayView integers = CastArray(array, NPY_INT64);
    return CopyToTensor(ElementType::kInt64, integers.data, integers);
  }
  if (std::ranges::none_of(items, is_text)) {
    const ArrayView numbers = CastArray(array, NPY_FLOAT64);
    return CopyToTensor(ElementType::kDouble, numbers.data, numbers);
  }
  if (!std::ranges::all_of(items, is_text)) throw Error("the array mixes strings with other types");
  std::vector<std::string> strings;
  for (PyObject* item : items) strings.push_back(EncodeUtf8(item));
  const std::vector<std::string_view> views(strings.begin(), strings.end());
  return CopyToTensor(ElementType::kString, views.data(), objects);
}

}  // namespace

bool HasNumpyDtype(ElementType type) { return GetNumpyType(type) != NPY_NOTYPE; }

std::optional<ArrayView> ViewAs(nb::handle value, ElementType type) {
  nb::object array = AsArray(value);
  const int actual = PyArray_TYPE(ToPyArray(array));
  const int expected = GetNumpyType(type);
  if (actual == expected && PyArray_ISCARRAY_RO(ToPyArray(array)))
    return MakeView(std::move(array));
  const bool only_rounds =
      PyTypeNum_ISFLOAT(expected) && PyTypeNum_ISNUMBER(actual) && !PyTypeNum_ISCOMPLEX(actual);
  if (!only_rounds && PyArray_CanCastSafely(actual, expected) == 0) return std::nullopt;
  return CastArray(array, expected);
}

ArrayView NewArray(ElementType type, const Shape& shape) {
  ImportNumpy();
  return MakeView(StealOrThrow(
      PyArray_SimpleNew(static_cast<int>(shape.size()), shape.data(), GetNumpyType(type))));
}

Tensor ToTensor(nb::handle value) {
  const nb::object array = AsArray(value);
  const int actual = PyArray_TYPE(ToPyArray(array));
  if (PyTypeNum_ISCOMPLEX(actual) || PyTypeNum_ISDATETIME(actual)) {
    throw Error("complex and datetime dtypes are not supported");
  }
  if (!PyTypeNum_ISNUMBER(actual)) return ConvertObjectArray(array);
  const auto* match = std::ranges::find_if(kNumpyTypes, [&](int type) {
    return type != NPY_NOTYPE && PyArray_EquivTypenums(actual, type) != 0;
  });
  const auto type = match == kNumpyTypes.end()
                        ? ElementType::kDouble
                        : static_cast<ElementType>(match - kNumpyTypes.begin());
  const ArrayView numbers = CastArray(array, GetNumpyType(type));
  return CopyToTensor(type, numbers.data, numbers);
}

nb::object ToArray(const Tensor& tensor) {
  const ElementType type = tensor.type();
  if (type == ElementType::kString) {
    nb::list strings;
    for (const std::string_view text : tensor.span<std::string_view>())
      strings.append(DecodeUtf8(text));
    nb::list shape;
    for (const int64_t size : tensor.shape()) shape.append(size);
    ImportNumpy();
    return CastArray(strings, NPY_OBJECT).owner.attr("reshape")(shape);
  }
  if (HasNumpyDtype(type)) {
    const ArrayView array = NewArray(type, tensor.shape());
    std::memcpy(array.data, tensor.elements().data, tensor.elements().size * GetElementBytes(type));
    return array.owner;
  }
  const ArrayView wide = NewArray(ElementType::kDouble, tensor.shape());
  std::ranges::copy(tensor.ToDoubles(), static_cast<double*>(wide.data));
  return CastArray(wide.owner, IsFloating(type) ? NPY_FLOAT32 : NPY_INT8).owner;
}

nb::str DecodeUtf8(std::string_view text) {
  // NOLINTNEXTLINE(*-stringview-data-usage): the size is passed explicitly.
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  return nb::str(StealOrThrow(decoded));
}

std::string EncodeUtf8(nb::handle text) {
  const auto bytes = nb::borrow<nb::bytes>(
      PyBytes_Check(text.ptr())
          ? nb::borrow(text)
          : StealOrThrow(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

}  // namespace onnx_import::python
