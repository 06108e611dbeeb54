// Construction and conversion of the public Tensor. These functions throw on error.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "onnx_import/tensor.h"
#include "operations/model.h"

namespace onnx_import {

// `fill(elements)` must initialize every element. String characters are copied after it returns.
Tensor BuildTensor(std::string name, ElementType type, Shape shape,
                   const std::function<void(void*)>& fill);

// The two halves of BuildTensor. AdoptElements copies the characters of strings.
std::shared_ptr<void> AllocateElements(ElementType type, size_t size);
Tensor AdoptElements(std::string name, ElementType type, Shape shape,
                     const std::shared_ptr<void>& elements);

Tensor FromOnnx(const oi::OnnxTensor& tensor);
oi::OnnxTensor ToOnnx(const Tensor& tensor);

// Throws if a value would change, except by floating-point rounding.
Tensor ConvertTensor(const Tensor& tensor, ElementType type);

// ConvertTensor, whose error names the input.
Tensor ConvertInput(const std::string& name, const Tensor& tensor, ElementType type);

// Throws unless `actual` has exactly the names `expected`.
void CheckInputNames(std::span<const std::string> expected, std::span<const std::string> actual);

// Parses "nan", "inf" and "-inf", and their Python spellings, which JSON numbers cannot represent.
std::optional<double> ParseNonFiniteNumber(std::string_view name);

bool LooksLikeNpy(std::string_view bytes);
Tensor ParseNpy(std::string_view bytes);

bool LooksLikeJson(std::string_view bytes);
Tensor ParseJsonTensor(std::string_view text);

}  // namespace onnx_import
