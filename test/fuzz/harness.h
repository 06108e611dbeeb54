#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "onnx_import/options.h"
#include "onnx_import/result.h"

namespace onnx_import {

inline std::string_view ToStringView(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Far below the defaults, so that a timeout reveals work that no limit accounts for.
Limits GetFuzzingLimits();

// Aborts if `error` is an internal or out-of-memory error, or has an empty or unprintable
// diagnostic.
void ValidateError(const Error& error);

// Returns `result.ok()`, and validates the error if there is one.
template <typename T>
bool CheckResult(const Result<T>& result) {
  if (!result) ValidateError(result.error());
  return result.ok();
}

// Inspects, imports, scores, emits and reparses the model file in `bytes`. `directory` contains its
// external data or constants.
void FuzzModelFile(std::string_view bytes,
                   const std::optional<std::filesystem::path>& directory = {});

}  // namespace onnx_import
