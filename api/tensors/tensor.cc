#include "onnx_import/tensor.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <set>

#include "api/exceptions.h"
#include "api/internal_state.h"
#include "api/tensors/tensors.h"
#include "base/error.h"
#include "base/strings.h"
#include "importer/tensor_file.h"
#include "onnx_import/text.h"

namespace onnx_import {

struct Tensor::State {
  std::string name;
  ElementType type;
  Shape shape;
  size_t size;
  std::shared_ptr<const void> elements;
  std::vector<std::string> strings;  // Owns the characters of a string tensor's elements.
};

namespace {

// Whether elements of `type` have the same representation as its compute cell type.
bool IsStoredAsCells(ElementType type) {
  return type == ElementType::kFloat || type == ElementType::kDouble;
}

Tensor EncodeTensor(std::string name, ElementType type, Shape shape,
                    std::span<const double> values) {
  return BuildTensor(std::move(name), type, std::move(shape), [&](void* elements) {
    oi::EncodeElements(ToInternal(type), values, elements);
  });
}

std::vector<double> GetNumericValues(const Tensor& tensor, ElementType expected) {
  if (expected == ElementType::kString && tensor.elements().size > 0) {
    oi::ThrowInvalidInput("expected string elements, got {}", ToString(tensor.type()));
  }
  if (tensor.type() != ElementType::kString) return tensor.ToDoubles();
  std::vector<double> values;
  for (const std::string_view text : tensor.span<std::string_view>()) {
    const std::optional<double> value = ParseNonFiniteNumber(text);
    if (!value) {
      oi::ThrowInvalidInput("expected {} elements, got the string {}", ToString(expected),
                            Quoted(text));
    }
    values.push_back(*value);
  }
  return values;
}

bool IsWideInteger(ElementType type) {
  return type == ElementType::kInt64 || type == ElementType::kUint64;
}

// Converts between int64 and uint64, without rounding to double.
Tensor ConvertWideIntegers(const Tensor& tensor, ElementType type) {
  const Input elements = tensor.elements();
  for (const int64_t bits : std::span(static_cast<const int64_t*>(elements.data), elements.size)) {
    if (bits >= 0) continue;
    oi::ThrowInvalidInput("the element type {} cannot represent {}", ToString(type),
                          type == ElementType::kUint64 ? absl::StrCat(bits)
                                                       : absl::StrCat(static_cast<uint64_t>(bits)));
  }
  return *Tensor::Copy({type, elements.data, elements.size}, tensor.shape(), tensor.name());
}

std::string FormatElement(const Tensor& tensor, size_t index, double value) {
  const ElementType type = tensor.type();
  if (type == ElementType::kString) return JsonString(tensor.span<std::string_view>()[index]);
  if (type == ElementType::kBool) return value != 0 ? "true" : "false";
  if (type == ElementType::kUint64) return absl::StrCat(tensor.span<uint64_t>()[index]);
  if (type == ElementType::kInt64) return absl::StrCat(tensor.span<int64_t>()[index]);
  if (oi::IsInteger(ToInternal(type))) return absl::StrCat(static_cast<int64_t>(value));
  if (std::isnan(value)) return R"("nan")";
  if (std::isinf(value)) return value < 0 ? R"("-inf")" : R"("inf")";
  if (type == ElementType::kDouble) return oi::DoubleToString(value);
  std::array<char, 32> digits{};
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), static_cast<float>(value)).ptr};
}

}  // namespace

std::string ToString(ElementType type) {
  return GetElementBytes(type) == 0 ? "unknown" : oi::ToString(ToInternal(type));
}

size_t GetElementBytes(ElementType type) {
  return type > ElementType::kFloat6E3M2 ? 0 : oi::GetElementBytes(ToInternal(type));
}

bool IsFloating(ElementType type) {
  return GetElementBytes(type) > 0 && oi::IsFloating(ToInternal(type));
}

std::string ToString(const Shape& shape) { return oi::ToString(shape); }

Tensor BuildTensor(std::string name, ElementType type, Shape shape,
                   const std::function<void(void*)>& fill) {
  const size_t size = oi::CountCells(shape);
  const std::shared_ptr<void> elements = AllocateElements(type, size);
  if (size > 0) fill(elements.get());
  return AdoptElements(std::move(name), type, std::move(shape), elements);
}

std::shared_ptr<void> AllocateElements(ElementType type, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(size, GetElementBytes(type), &bytes)) throw std::bad_alloc();
  return std::make_shared_for_overwrite<std::max_align_t[]>(bytes / sizeof(std::max_align_t) + 1);
}

Tensor AdoptElements(std::string name, ElementType type, Shape shape,
                     const std::shared_ptr<void>& elements) {
  const size_t size = oi::CountCells(shape);
  auto state = std::make_shared<StateAccess::TensorState>(
      StateAccess::TensorState{std::move(name), type, std::move(shape), size, elements});
  if (type == ElementType::kString) {
    auto* views = static_cast<std::string_view*>(elements.get());
    state->strings = {views, views + size};
    std::ranges::copy(state->strings, views);
  }
  return StateAccess::Make<Tensor>(std::move(state));
}

Tensor FromOnnx(const oi::OnnxTensor& tensor) {
  const ElementType type = ToPublic(tensor.element);
  const Shape shape = tensor.cells.shape().ToVector();
  if (type == ElementType::kString) {
    return BuildTensor(tensor.name, type, shape, [&](void* elements) {
      std::ranges::copy(tensor.strings, static_cast<std::string_view*>(elements));
    });
  }
  if (!tensor.wide_integers.empty()) {
    return BuildTensor(tensor.name, type, shape, [&](void* elements) {
      std::ranges::copy(tensor.wide_integers, static_cast<uint64_t*>(elements));
    });
  }
  if (!IsStoredAsCells(type))
    return EncodeTensor(tensor.name, type, shape, tensor.cells.ToDoubles());
  const auto cells =
      std::make_shared<oi::Array>(tensor.cells.ConvertTo(GetComputeCellType(tensor.element)));
  return StateAccess::Make<Tensor>(
      std::make_shared<StateAccess::TensorState>(StateAccess::TensorState{
          tensor.name, type, shape, static_cast<size_t>(cells->size()), {cells, cells->data()}}));
}

oi::OnnxTensor ToOnnx(const Tensor& tensor) {
  const auto& state = StateAccess::GetState(tensor);
  const oi::CellType cell = GetComputeCellType(ToInternal(state.type));
  return {.name = state.name,
          .element = ToInternal(state.type),
          .cells = IsStoredAsCells(state.type)
                       ? oi::Array(cell, state.shape, state.elements)
                       : oi::Array::FromValues(cell, state.shape, tensor.ToDoubles()),
          .strings = state.strings,
          .wide_integers = oi::CopyWideIntegers(ToInternal(state.type),
                                                {static_cast<const char*>(state.elements.get()),
                                                 state.size * GetElementBytes(state.type)})};
}

Tensor ConvertTensor(const Tensor& tensor, ElementType type) {
  if (tensor.type() == type) return tensor;
  if (IsWideInteger(tensor.type()) && IsWideInteger(type)) return ConvertWideIntegers(tensor, type);
  const std::vector<double> original = GetNumericValues(tensor, type);
  Tensor result = EncodeTensor(tensor.name(), type, tensor.shape(), original);
  const std::vector<double> converted = result.ToDoubles();
  for (size_t i = 0; i < original.size(); ++i) {
    if (IsWideInteger(type) && std::fabs(original[i]) > oi::kMaxExactInteger) {
      oi::ThrowInvalidInput("{} exceeds 2^53, so it may be rounded; provide it as {}",
                            oi::DoubleToString(original[i]), ToString(type));
    }
    const bool rounded = IsFloating(type) && std::isfinite(original[i] - converted[i]);
    if (original[i] != converted[i] && !rounded &&
        !(std::isnan(original[i]) && std::isnan(converted[i]))) {
      oi::ThrowInvalidInput("the element type {} cannot represent {}", ToString(type),
                            oi::DoubleToString(original[i]));
    }
  }
  return result;
}

Tensor ConvertInput(const std::string& name, const Tensor& tensor, ElementType type) {
  return WithErrorContext(oi::ContextKind::kInput, name,
                          [&] { return ConvertTensor(tensor, type); });
}

void CheckInputNames(std::span<const std::string> expected, std::span<const std::string> actual) {
  std::set<std::string> unknown(actual.begin(), actual.end());
  std::vector<std::string> missing;
  for (const std::string& name : expected) {
    if (unknown.erase(name) == 0) missing.push_back(name);
  }
  if (!unknown.empty()) {
    const std::string& name = *unknown.begin();
    oi::ThrowInvalidInput("the model has no input {}{}", Quoted(name),
                          FormatSuggestion(name, missing));
  }
  if (!missing.empty()) {
    throw oi::Error("required input " + Quoted(missing[0]) + " is missing")
        .AddSubject(oi::ContextKind::kInput, missing[0]);
  }
}

std::optional<double> ParseNonFiniteNumber(std::string_view name) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (name == "nan" || name == "NaN") return std::numeric_limits<double>::quiet_NaN();
  if (name == "inf" || name == "Infinity") return kInfinity;
  if (name == "-inf" || name == "-Infinity") return -kInfinity;
  return std::nullopt;
}

Result<Tensor> Tensor::Copy(Input elements, Shape shape, std::string name) {
  return CatchExceptions("", [&] {
    const auto type = ToPublic(oi::ElementTypeFromOnnx(static_cast<int>(elements.type)));
    if (oi::CountCells(shape) != elements.size) {
      oi::ThrowInvalidInput("the shape {} requires {} values, got {}", onnx_import::ToString(shape),
                            oi::CountCells(shape), elements.size);
    }
    if (elements.data == nullptr && elements.size > 0) {
      oi::ThrowInvalidInput("elements.data is null, but elements.size is {}", elements.size);
    }
    return BuildTensor(std::move(name), type, std::move(shape), [&](void* copy) {
      std::memcpy(copy, elements.data, elements.size * GetElementBytes(type));
    });
  });
}

const std::string& Tensor::name() const { return state_->name; }

const Shape& Tensor::shape() const { return state_->shape; }

Input Tensor::elements() const { return {state_->type, state_->elements.get(), state_->size}; }

Input Tensor::GetRow(size_t index, size_t size) const {
  const auto* first = static_cast<const std::byte*>(elements().data);
  return {type(), first + index * size * GetElementBytes(type()), size};
}

std::vector<double> Tensor::ToDoubles() const {
  std::vector<double> values(state_->size);
  oi::DecodeElements(ToInternal(type()), elements().data, values);
  return values;
}

std::string Tensor::ToString() const {
  const std::vector<double> values = ToDoubles();
  if (values.empty()) return "[]";
  return oi::FormatNestedList(shape(), ", ",
                              [&](int64_t i) { return FormatElement(*this, i, values[i]); });
}

}  // namespace onnx_import
